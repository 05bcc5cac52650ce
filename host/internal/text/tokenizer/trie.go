package tokenizer

// trie finds the tokens that a text starts with. Its root is node 0.
type trie struct{ edges pairTable }

func newTrie(tokenCount int) trie { return trie{newPairTable(2 * tokenCount)} }

func (t *trie) insert(text string, id int32) {
	node := int32(0)
	for i := range len(text) {
		edge, isNew := t.edges.add(makePairKey(node, int32(text[i])))
		if isNew {
			edge.value = int32(t.edges.count)
			edge.id = None
		}
		if i == len(text)-1 {
			edge.id = id
		}
		node = edge.value
	}
}

// visitPrefixes yields the length and id of each token that text starts with, shortest first.
func (t *trie) visitPrefixes(text string, yield func(length int, id int32)) {
	node := int32(0)
	for i := range len(text) {
		edge := t.edges.findSlot(makePairKey(node, int32(text[i])))
		if edge.key == 0 {
			return
		}
		if edge.id != None {
			yield(i+1, edge.id)
		}
		node = edge.value
	}
}
