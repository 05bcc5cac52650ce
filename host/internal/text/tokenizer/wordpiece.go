package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// newWordPiece returns the greedy longest-match-first model. A word that it cannot fully cover becomes one
// unknown token.
func newWordPiece(v *vocabulary, maxWordLength int) stage {
	starts := newTrie(v.Size())
	continuations := newTrie(v.Size() / 4)
	for id, text := range v.tokens {
		if !v.isEncodable(int32(id)) {
			continue
		}
		// A lone metaspace is the continuation "##▁". An imported added token is a word without its metaspace.
		if word, marked := strings.CutPrefix(text, metaspace); marked && word != "" || v.types[id] == typeUserDefined {
			starts.insert(word, int32(id))
		} else {
			continuations.insert(text, int32(id))
		}
	}
	unknown := listTokenIf(true, v.unknown)
	return func(e *encoder, word string) {
		before := len(e.ids)
		fits := utf8.RuneCountInString(word) <= maxWordLength
		for tokens := &starts; word != ""; tokens = &continuations {
			best := None
			size := 0
			tokens.visitPrefixes(word, func(length int, id int32) { best, size = id, length })
			if best == None || !fits {
				e.ids = append(e.ids[:before], unknown...)
				return
			}
			e.ids = append(e.ids, best)
			word = word[size:]
		}
	}
}
