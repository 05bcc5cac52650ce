package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// unknownPenalty is how far an unknown character scores below the worst token.
const unknownPenalty = 10

// latticeNode is the best Viterbi path found so far that ends at one byte offset.
type latticeNode struct {
	score float64
	size  int32 // in bytes, of the last token; 0 if there is no path yet
	id    int32
}

// newUnigram returns the model that selects the tokens with the highest total score (Viterbi).
func newUnigram(v *vocabulary, scores []float64) stage {
	tokens := newTrie(v.Size())
	for id, text := range v.tokens {
		if v.isEncodable(int32(id)) {
			tokens.insert(text, int32(id))
		}
	}
	unknownScore := slices.Min(scores) - unknownPenalty
	fallback := v.newByteFallback()

	return func(e *encoder, piece string) {
		e.lattice = slices.Grow(e.lattice[:0], len(piece)+1)
		paths := e.lattice[:len(piece)+1]
		clear(paths)
		relax := func(start, size int, id int32, score float64) {
			if p, sum := &paths[start+size], paths[start].score+score; p.size == 0 || sum > p.score {
				*p = latticeNode{sum, int32(size), id}
			}
		}
		for start := 0; start < len(piece); {
			_, character := utf8.DecodeRuneInString(piece[start:])
			known := false
			tokens.visitPrefixes(piece[start:], func(size int, id int32) {
				relax(start, size, id, scores[id])
				known = known || size == character
			})
			if !known {
				relax(start, character, None, unknownScore)
			}
			start += character
		}

		// Backtracking yields the ids in reverse order.
		before := len(e.ids)
		for end := len(piece); end > 0; end -= int(paths[end].size) {
			if p := paths[end]; p.id != None {
				e.ids = append(e.ids, p.id)
			} else {
				first := len(e.ids)
				fallback(e, piece[end-int(p.size):end])
				slices.Reverse(e.ids[first:])
			}
		}
		slices.Reverse(e.ids[before:])
	}
}
