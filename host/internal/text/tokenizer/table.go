package tokenizer

import "math/bits"

// pairTable is an open-addressing hash table from two int32 keys to two int32 values. It holds BPE merges and
// trie edges, whose lookup is the inner loop; a Go map takes twice as long.
type pairTable struct {
	slots []pairSlot
	shift uint // 64 - log2(len(slots))
	count int
}

type pairSlot struct {
	key uint64 // 0 when empty
	// For a merge, its rank and its result token. For a trie edge, its target node and the token that ends
	// there.
	value, id int32
}

func newPairTable(entries int) pairTable {
	size := bits.Len(uint(entries+entries/2) | 7)
	return pairTable{slots: make([]pairSlot, 1<<size), shift: uint(64 - size)}
}

// makePairKey sets the top bit, so that no key is 0.
func makePairKey(a, b int32) uint64 { return uint64(uint32(a))<<32 | uint64(uint32(b)) | 1<<63 }

// findSlot returns the entry for key, or the empty slot where it would be inserted.
func (t *pairTable) findSlot(key uint64) *pairSlot {
	for i := key * 0x9E3779B97F4A7C15 >> t.shift; ; i = (i + 1) & uint64(len(t.slots)-1) {
		if s := &t.slots[i]; s.key == key || s.key == 0 {
			return s
		}
	}
}

// add returns the entry for a key, and whether it is new. It is valid until the next add.
func (t *pairTable) add(key uint64) (*pairSlot, bool) {
	if t.count*4 >= len(t.slots)*3 {
		old := *t
		*t = newPairTable(old.count)
		t.count = old.count
		for _, s := range old.slots {
			if s.key != 0 {
				*t.findSlot(s.key) = s
			}
		}
	}
	s := t.findSlot(key)
	if s.key != 0 {
		return s, false
	}
	s.key = key
	t.count++
	return s, true
}
