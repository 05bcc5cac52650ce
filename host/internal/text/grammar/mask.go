package grammar

import (
	"slices"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

func allowToken(mask []uint32, token int32) { mask[token/32] |= 1 << (token % 32) }

func isAllowed(mask []uint32, token int32) bool { return mask[token/32]&(1<<(token%32)) != 0 }

// getMask returns the tokens that s allows, from the cache if possible. With an error it returns
// the empty mask.
func (a *automaton) getMask(g *Grammar, s *state) ([]uint32, error) {
	if s.mask == nil {
		clamped := a.clampState(s)
		if clamped.mask == nil && clamped != a.dead {
			mask := a.computeMask(g, clamped)
			if !a.overLimit() {
				clamped.mask = a.internMask(mask)
			}
		}
		s.mask = clamped.mask
	}
	emptyMask := g.vocabulary.trie().plainMasks[0]
	switch {
	case a.memory.err != nil:
		return emptyMask, a.memory.err
	case s.mask == nil:
		return emptyMask, errStepWork
	}
	return s.mask, nil
}

// computeMask walks the token trie from s. It skips subtrees that reach the dead state, and those
// that hold only plain tokens which are already allowed.
func (a *automaton) computeMask(g *Grammar, s *state) []uint32 {
	trie := g.vocabulary.trie()
	plainLength := a.countPlainCharacters(s)
	mask := slices.Clone(trie.plainMasks[plainLength])
	stateAtDepth := make([]*state, trie.maxTokenBytes+1)
	stateAtDepth[0] = s
	nodes := trie.nodes
	for i := 0; i < len(nodes); {
		n := &nodes[i]
		next := a.dead
		if n.maxPlainLength > plainLength {
			next = a.step(stateAtDepth[n.depth], n.label)
		}
		if next == a.dead {
			i = int(n.subtreeEnd)
			continue
		}
		if n.token != tokenizer.None {
			allowToken(mask, n.token)
		}
		stateAtDepth[n.depth+1] = next
		i++
	}
	for _, id := range g.markerTokens {
		if a.consume(s, g.vocabulary.tokenizer.Piece(id)) != a.dead {
			allowToken(mask, id)
		}
	}
	if s.accepting {
		for _, id := range g.vocabulary.tokenizer.Stops() {
			allowToken(mask, id)
		}
	}
	return mask
}

// internMask deduplicates masks, since most states have the same mask as some other.
func (a *automaton) internMask(mask []uint32) []uint32 {
	var hash uint64
	for _, word := range mask {
		hash = (hash ^ uint64(word)) * 0x100000001B3 // FNV-1a, a word at a time
	}
	if !slices.Equal(a.masks[hash], mask) {
		a.masks[hash] = mask
		a.chargeCache(maskBytes + 4*cap(mask))
	}
	return a.masks[hash]
}
