package cpu

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func init() {
	anchorCompilers[abi.OpSparseAttention] = (*compiler).compileAttention
	anchorCompilers[abi.OpCompressedAttention] = (*compiler).compileAttention
}

// sparsity describes the KV rows of sparse and compressed attention. Either a query block masks the positions that
// its tokens have not selected, or it has one token, and gathers that token's rows into consecutive pages. The
// positions of such a block are indices of gathered rows:
//
//	sparse:     the tokens of the selected blocks, then those of the incomplete block
//	compressed: the sliding window, which ends at recentEnd, then the selected compressed rows
type sparsity struct {
	selection      *value // nil selects every visible block
	selectedBlocks int    // the most that a token selects
	blockTokens    int    // 0 for dense attention
	// recentEnd is a multiple of pageTokens. It is 0 except in compressed attention, whose keys are the
	// recent KV cache and whose values are the compressed one.
	recentEnd  int
	compressed blockCache
}

func (c *compiler) getSparsity(n *plan.Node) (s sparsity) {
	s.selectedBlocks = abi.MaxContext
	if selection := n.FindInput("selection"); selection != nil {
		s = sparsity{selection: c.getValue(selection), selectedBlocks: selection.Last(), blockTokens: selection.BlockTokens()}
	}
	if compressed := n.FindInput("compressed"); compressed != nil {
		s.blockTokens = compressed.BlockTokens()
		s.compressed = c.getBlockCache(compressed)
		s.recentEnd = plan.RoundUp(n.In[1].Limit, pageTokens)
	}
	return s
}

func (s *sparsity) countVisibleBlocks(position int) int { return (position + 1) / s.blockTokens }

func (s *sparsity) countSelectedBlocks(position int) int {
	return min(s.selectedBlocks, s.countVisibleBlocks(position))
}

// shouldGather reports whether gathering is faster than masking for a sequence's tokens.
func (a *attentionJob) shouldGather(s *devices.Sequence) bool {
	if a.blockTokens == 0 || a.recentEnd > 0 {
		return a.recentEnd > 0
	}
	// With the few queries of one token, a KV row costs this many times as much as in a large int16 block.
	relativeCost := 1
	if a.headsPerKV <= maxSplitQueries && len(s.Tokens)*a.headsPerKV > maxSplitQueries {
		relativeCost = 3
	}
	return a.countVisibleBlocks(s.Position+len(s.Tokens)/2) > relativeCost*a.selectedBlocks
}

// getGatheredRange returns the indices [from, to) of the rows that the token at position gathers.
func (a *attentionJob) getGatheredRange(position int) (from, to int) {
	if a.recentEnd > 0 {
		return a.recentEnd - min(a.window, position+1), a.recentEnd + a.countSelectedBlocks(position)
	}
	return 0, a.countSelectedBlocks(position)*a.blockTokens + (position+1)%a.blockTokens
}

// getSelection returns the selected blocks of a token row, or nil if it selects every visible block.
func (b *queryBlock) getSelection(row int) []int32 {
	if b.countVisibleBlocks(b.tokens[row].position) <= b.selectedBlocks {
		return nil
	}
	return b.w.indexRow(b.selection, row)
}

// maskUnselected masks query i's scores, which are for the positions from start on, outside its selected blocks.
func (b *queryBlock) maskUnselected(i int, scores []float32, start int) {
	row, _ := b.locateQuery(i)
	selection := b.getSelection(row)
	if selection == nil {
		return
	}
	maskedEnd := min(len(scores), b.countVisibleBlocks(b.tokens[row].position)*b.blockTokens-start)
	first, _ := slices.BinarySearch(selection, int32(start/b.blockTokens))
	next := 0 // the first score that is neither masked nor selected yet
	for _, block := range selection[first:] {
		blockStart := int(block)*b.blockTokens - start
		if blockStart >= maskedEnd {
			break
		}
		fill(scores[next:max(next, blockStart)], minusInf)
		next = blockStart + b.blockTokens
	}
	if next < maskedEnd {
		fill(scores[next:maskedEnd], minusInf)
	}
}

// gatheredFloats is the size of a chunk's gathered keys and values, in any format.
func (a *attentionJob) gatheredFloats() int { return chunkTokens * (a.keys.headDim + a.values.headDim) }

// getGatheredPage returns the copy of the keys or values that holds the gathered row with the given index.
func (b *queryBlock) getGatheredPage(cache *kvCache, index int) kernels.Matrix {
	memory := b.gathered
	switch {
	case index < b.recentEnd:
		cache = &b.keys
	case b.recentEnd > 0:
		cache = &b.values
	case cache.State != b.keys.State:
		memory = memory[quant.F32.Bytes(chunkTokens*b.keys.headDim):]
	}
	data := chunkAt(memory, index%chunkTokens/pageTokens, quant.F32.Bytes(pageTokens*cache.headDim))
	return kernels.Matrix{Type: cache.Type, Data: data[:cache.Type.Bytes(pageTokens*cache.headDim)], Rows: pageTokens, K: cache.headDim}
}

// gatherRows copies the rows with the indices [start, end), at most chunkTokens, from the KV cache.
func (b *queryBlock) gatherRows(start, end int) {
	row, _ := b.locateQuery(0)
	position, selection := b.tokens[row].position, b.getSelection(row)
	getBlock := func(i int) int {
		switch {
		case selection == nil:
			return i
		case i < len(selection):
			return int(selection[i])
		}
		return b.countVisibleBlocks(position)
	}
	for index := max(start, b.from); index < end; index++ {
		switch {
		case index < b.recentEnd:
			b.copyRow(&b.keys, index, position+1+index-b.recentEnd)
		case b.recentEnd > 0:
			copy(b.getGatheredRow(&b.values, index), b.compressed.getRows(b.Sequence, getBlock(index-b.recentEnd)))
		default:
			kvPosition := getBlock(index/b.blockTokens)*b.blockTokens + index%b.blockTokens
			b.copyRow(&b.keys, index, kvPosition)
			if b.values.State != b.keys.State {
				b.copyRow(&b.values, index, kvPosition)
			}
		}
	}
}

func (b *queryBlock) getGatheredRow(cache *kvCache, index int) []byte {
	return b.getGatheredPage(cache, index).Slice(index%pageTokens, index%pageTokens+1).Data
}

func (b *queryBlock) copyRow(cache *kvCache, index, position int) {
	page := cache.getPage(b.Sequence, b.kvHead, position)
	copy(b.getGatheredRow(cache, index), page.Slice(position%pageTokens, pageTokens).Data)
}
