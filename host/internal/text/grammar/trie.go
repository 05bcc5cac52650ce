package grammar

import (
	"bytes"
	"slices"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// tokenTrie is a byte trie of the text tokens, flattened in preorder.
type tokenTrie struct {
	nodes         []trieNode
	maxTokenBytes int
	// plainMasks[n] is the mask of the plain tokens of up to n characters.
	plainMasks [maxPlainLength + 1][]uint32
}

type trieNode struct {
	token          int32
	subtreeEnd     int32 // the index of the first node after this subtree
	depth          int32
	label          byte
	maxPlainLength uint8 // the maximum of getPlainLength over the subtree's tokens
}

func newTokenTrie(t *tokenizer.Tokenizer) *tokenTrie {
	trie := new(tokenTrie)
	for n := range trie.plainMasks {
		trie.plainMasks[n] = make([]uint32, (t.Size()+31)/32)
	}
	var ids []int32
	for id := range int32(t.Size()) {
		trie.maxTokenBytes = max(trie.maxTokenBytes, len(t.Piece(id)))
		if len(t.Piece(id)) > 0 && !t.IsControl(id) && !t.IsStop(id) {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b int32) int { return bytes.Compare(t.Piece(a), t.Piece(b)) })

	var path []int // the node indices of the previous token
	truncatePath := func(depth int) {
		for _, i := range path[depth:] {
			trie.nodes[i].subtreeEnd = int32(len(trie.nodes))
		}
		path = path[:depth]
	}
	for _, id := range ids {
		piece := t.Piece(id)
		// The last byte always gets its own node, since two tokens may have the same text.
		prefixLength := 0
		for prefixLength < min(len(path), len(piece)-1) && trie.nodes[path[prefixLength]].label == piece[prefixLength] {
			prefixLength++
		}
		truncatePath(prefixLength)
		for len(path) < len(piece) {
			trie.nodes = append(trie.nodes, trieNode{token: tokenizer.None, depth: int32(len(path)), label: piece[len(path)]})
			path = append(path, len(trie.nodes)-1)
		}
		trie.nodes[len(trie.nodes)-1].token = id
		length := getPlainLength(piece)
		for _, i := range path {
			trie.nodes[i].maxPlainLength = max(trie.nodes[i].maxPlainLength, length)
		}
		for _, mask := range trie.plainMasks[length:] {
			allowToken(mask, id)
		}
	}
	truncatePath(0)
	return trie
}
