package npu

import (
	"slices"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// pool holds KV cache pages or recurrent state slots in host memory. A graph only receives copies.
type pool struct {
	data      []byte
	itemBytes int
	// versions has a number for each item that is unique within the pool and changes with each write.
	versions    []int
	lastVersion int
}

func (p *pool) getItem(index int32) []byte { return p.data[int(index)*p.itemBytes:][:p.itemBytes] }

func (p *pool) markModified(index int32) {
	p.lastVersion++
	p.versions[index] = p.lastVersion
}

// state is the KV cache or recurrent state of one node.
type state struct {
	*plan.State
	pool               *pool
	headCount, headDim int // of a KV cache row

	// A KV cache has its own staging area in program.ports, and stagedPages records what each page of
	// that area holds. Consecutive steps of one sequence therefore copy only its last page.
	stagingOffset int
	stagedPages   []stagedPage
}

type stagedPage struct{ version, rowCount int }

// getBytes returns the node's bytes in one page or slot.
func (s *state) getBytes(index int32) []byte { return s.pool.getItem(index)[s.Offset:][:s.Bytes] }

// getPage returns the page that holds a position of the sequence.
func (s *state) getPage(seq *devices.Sequence, position int) int32 {
	return seq.PageTables[s.Group][position/devices.PageTokens]
}

// writeKV appends the rows of a sequence's tokens to the KV cache. A page is [heads, PageTokens, headDim].
func (s *state) writeKV(seq *devices.Sequence, rows []float32) {
	for t := range seq.Tokens {
		position := seq.Position + t
		page := s.getPage(seq, position)
		for head := range s.headCount {
			offset := s.Type.Bytes((head*devices.PageTokens + position%devices.PageTokens) * s.headDim)
			quant.Encode(s.Type, s.getBytes(page)[offset:], rows[(t*s.headCount+head)*s.headDim:][:s.headDim])
		}
		s.pool.markModified(page)
	}
}

// stageKV fills staging, [heads, kvLength, headDim], with the positions [d.kvStart(), d.kvEnd()). The rest is
// zeroed, because an attention weight of 0 does not cancel a NaN.
func (s *state) stageKV(d *dispatch, staging []float32) {
	pageSize := devices.PageTokens * s.headDim // elements of one head
	pageCount := len(staging) / (s.headCount * pageSize)
	if len(s.stagedPages) != pageCount {
		s.stagedPages = slices.Repeat([]stagedPage{{version: -1}}, pageCount)
	}
	for i := range s.stagedPages {
		var current stagedPage
		var pageBytes []byte
		if position := d.kvStart() + i*devices.PageTokens; position < d.kvEnd() {
			page := s.getPage(d.sequence, position)
			current = stagedPage{s.pool.versions[page], min(d.kvEnd()-position, devices.PageTokens)}
			pageBytes = s.getBytes(page)
		}
		if s.stagedPages[i] == current {
			continue
		}
		s.stagedPages[i] = current
		validSize := current.rowCount * s.headDim
		for head := range s.headCount {
			destination := staging[(head*pageCount+i)*pageSize:][:pageSize]
			clear(destination[validSize:])
			if validSize > 0 {
				quant.Decode(s.Type, destination[:validSize], pageBytes[s.Type.Bytes(head*pageSize):])
			}
		}
	}
}

// minKVLength is the KV length of the smallest attention graph. Each further bucket doubles it.
const minKVLength = 4 * devices.PageTokens

// chooseKVLengths returns the KV length buckets to compile attention for. A window of 0 is no sliding window.
func chooseKVLengths(window, context int) (lengths []int) {
	maxLength := plan.RoundUp(context, devices.PageTokens)
	if window > 0 { // the window may start anywhere in a page
		maxLength = min(maxLength, plan.RoundUp(window+chunkRowCount, devices.PageTokens)+devices.PageTokens)
	}
	for length := minKVLength; length < maxLength; length *= 2 {
		lengths = append(lengths, length)
	}
	return append(lengths, maxLength)
}
