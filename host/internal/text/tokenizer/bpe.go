package tokenizer

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// bpeModel is byte-pair encoding. It starts from single characters and repeatedly merges the adjacent pair of
// lowest rank, the leftmost on a tie. Ranks come from the list of merges or from the tokens' scores.
type bpeModel struct {
	*vocabulary
	merges       pairTable
	scores       []float64
	byteTokens   *[256]int32 // non-nil for byte-level BPE
	ignoreMerges bool
	fallback     stage // for a character that has no token
}

// symbol is a part of a piece, in a doubly linked list. A symbol that was merged into its predecessor has
// noRank.
type symbol struct {
	id, start  int32 // start is a byte offset in the piece
	prev, next int32
	rank       uint32 // of the merge with the next symbol
	mergedID   int32  // the token that this merge produces
}

const noRank = math.MaxUint32

// minQueueSymbols is the symbol count from which a priority queue is faster than a linear search for each merge.
const minQueueSymbols = 96

func newRankedBPE(v *vocabulary, merges []string, ignoreMerges bool) (*bpeModel, error) {
	m := &bpeModel{vocabulary: v, merges: newPairTable(len(merges)), ignoreMerges: ignoreMerges, fallback: v.newByteFallback()}
	// Looking up the ids and filling the table in separate loops lets the cache misses of each overlap.
	slots := make([]pairSlot, 0, len(merges))
	merged := None
	for rank, merge := range merges {
		left, right, ok := splitMerge(merge)
		if !ok {
			return nil, fmt.Errorf("%smerges has %q, which is not two tokens", keyPrefix, merge)
		}
		a := v.find(left)
		b := v.find(right)
		merged = v.findMerged(left, right, merged)
		if a != None && b != None && merged != None {
			slots = append(slots, pairSlot{makePairKey(a, b), int32(rank), merged})
		}
	}
	for _, s := range slots {
		if slot, isNew := m.merges.add(s.key); isNew {
			*slot = s
		}
	}
	if v.model == modelByteBPE {
		m.byteTokens = new([256]int32)
		for b, r := range byteRunes {
			m.byteTokens[b] = v.find(string(r))
		}
	}
	return m, nil
}

// findMerged returns the token left+right. Merges are listed in the order of their result tokens, so it is
// nearly always last or last+1.
func (v *vocabulary) findMerged(left, right string, last int32) int32 {
	for id := max(last, 0); id <= last+1 && v.isValidID(id); id++ {
		if rest, ok := strings.CutPrefix(v.tokens[id], left); ok && rest == right && v.isEncodable(id) {
			return id
		}
	}
	return v.find(left + right)
}

// splitMerge splits a merge at the first space after its first byte.
func splitMerge(merge string) (left, right string, ok bool) {
	if merge == "" {
		return "", "", false
	}
	left, right, ok = strings.Cut(merge[1:], " ")
	return merge[:1+len(left)], right, ok
}

func (m *bpeModel) encode(e *encoder, piece string) {
	if m.ignoreMerges {
		if m.byteTokens != nil {
			e.bytes = appendMapped(e.bytes[:0], piece)
		} else {
			e.bytes = append(e.bytes[:0], piece...)
		}
		if id, ok := m.index[string(e.bytes)]; ok && m.isEncodable(id) {
			e.ids = append(e.ids, id)
			return
		}
	}
	s := m.initSymbols(e, piece)
	last := int32(len(s) - 1)
	for i := range last {
		m.rankPair(s, i, piece)
	}
	if last < minQueueSymbols {
		m.mergeBySearch(s, piece)
	} else {
		m.mergeByQueue(s, piece)
	}
	for i := int32(0); i < last; i = s[i].next {
		if s[i].id != None {
			e.ids = append(e.ids, s[i].id)
		} else {
			m.fallback(e, piece[s[i].start:s[s[i].next].start])
		}
	}
}

// initSymbols returns one symbol for each character of piece, followed by a sentinel.
func (m *bpeModel) initSymbols(e *encoder, piece string) []symbol {
	s := slices.Grow(e.symbols[:0], len(piece)+1)
	for start, size := 0, 1; start < len(piece); start += size {
		var id int32
		if m.byteTokens == nil {
			_, size = utf8.DecodeRuneInString(piece[start:])
			id = m.find(piece[start : start+size])
		} else {
			id = m.byteTokens[piece[start]]
			if id == None {
				continue // some vocabularies lack a few control bytes, and their tokenizers drop them
			}
		}
		s = append(s, symbol{id: id, start: int32(start), prev: int32(len(s) - 1), next: int32(len(s) + 1)})
	}
	e.symbols = append(s, symbol{start: int32(len(piece)), rank: noRank})
	return e.symbols
}

// rankPair sets the rank and result of merging symbol i with the next.
func (m *bpeModel) rankPair(s []symbol, i int32, piece string) {
	left := &s[i]
	left.rank = noRank
	if int(left.next) == len(s)-1 {
		return
	}
	right := &s[left.next]
	if m.scores == nil {
		if slot := m.merges.findSlot(makePairKey(left.id, right.id)); slot.key != 0 {
			left.rank = uint32(slot.value)
			left.mergedID = slot.id
		}
	} else if id := m.find(piece[left.start:s[right.next].start]); id != None {
		left.rank = convertScoreToRank(m.scores[id])
		left.mergedID = id
	}
}

// convertScoreToRank maps scores to unsigned ranks, with the highest score as the lowest rank.
func convertScoreToRank(score float64) uint32 {
	if score <= 0 {
		return math.Float32bits(float32(score)) | 1<<31
	}
	return 1<<31 - math.Float32bits(float32(score))
}

// mergePair merges symbol i with the next, and ranks the two affected pairs again.
func (m *bpeModel) mergePair(s []symbol, i int32, piece string) {
	left := &s[i]
	right := &s[s[i].next]
	left.id = left.mergedID
	left.next = right.next
	right.rank = noRank
	s[left.next].prev = i
	m.rankPair(s, i, piece)
	if left.prev >= 0 {
		m.rankPair(s, left.prev, piece)
	}
}

func (m *bpeModel) mergeBySearch(s []symbol, piece string) {
	for {
		best := uint64(math.MaxUint64)
		for i := range s {
			best = min(best, uint64(s[i].rank)<<32|uint64(i))
		}
		if best>>32 == noRank {
			return
		}
		m.mergePair(s, int32(best), piece)
	}
}

func (m *bpeModel) mergeByQueue(s []symbol, piece string) {
	q := mergeQueue{buckets: map[uint32]*[]int32{}}
	for i := range s {
		q.push(s[i].rank, int32(i))
	}
	for rank, i, ok := q.pop(); ok; rank, i, ok = q.pop() {
		if s[i].rank != rank {
			continue // an earlier merge changed this pair
		}
		m.mergePair(s, i, piece)
		q.push(s[i].rank, i)
		if prev := s[i].prev; prev >= 0 {
			q.push(s[prev].rank, prev)
		}
	}
}
