package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedTokenFlags are tokenizer.json's options for an added token.
type addedTokenFlags struct {
	// LStrip and RStrip make the token consume the whitespace on that side.
	LStrip bool `json:"lstrip,omitempty"`
	RStrip bool `json:"rstrip,omitempty"`
	// SingleWord matches the token only if no word character is adjacent to it.
	SingleWord bool `json:"single_word,omitempty"`
	// Normalized matches the token in the normalized text.
	Normalized bool `json:"normalized,omitempty"`
}

// specialMatcher finds control and user-defined tokens, with leftmost-longest matching.
type specialMatcher struct {
	flags      map[int32]addedTokenFlags
	firstBytes [256]bool // the tokens' first bytes
	trie       trie
}

func (t *Tokenizer) indexSpecials(flagsByID map[int32]addedTokenFlags) {
	t.raw = specialMatcher{flags: flagsByID, trie: newTrie(0)}
	t.normalized = specialMatcher{flags: flagsByID, trie: newTrie(0)}
	for id, text := range t.tokens {
		id := int32(id)
		set := &t.raw
		if !t.isSpecial(id) {
			continue
		}
		// Normalized text has no provenance, so control and marker tokens are never matched in it.
		if flagsByID[id].Normalized && t.types[id] == typeUserDefined {
			e := t.acquireEncoder(0)
			set = &t.normalized
			text = t.normalize(e, text)
			t.releaseEncoder(e)
		}
		if text != "" {
			set.firstBytes[text[0]] = true
			set.trie.insert(text, id)
		}
	}
}

// specialFilter reports whether the bytes [start, end) of a text may become the special token id.
type specialFilter func(id int32, start, end int) bool

func allowAll(int32, int, int) bool { return true }

// newSpecialFilter returns the filter for raw text, in which added tokens always match and control
// tokens match only if parseSpecial is set.
func (v *vocabulary) newSpecialFilter(parseSpecial bool) specialFilter {
	return func(id int32, _, _ int) bool { return parseSpecial || !v.IsControl(id) }
}

// split appends the special tokens of text that isAllowed accepts, and passes the fragments between them to
// encodeFragment. onSpecial, unless nil, receives each token's byte range right after it is appended.
func (s *specialMatcher) split(e *encoder, text string, isAllowed specialFilter, onSpecial func(start, end int), encodeFragment stage) {
	offset := 0
	for position := 0; position < len(text) && s.trie.edges.count > 0; position++ {
		if !s.firstBytes[text[position]] {
			continue
		}
		id, end := s.matchLongest(text, position, isAllowed)
		if id == None {
			continue
		}
		if s.flags[id].SingleWord && isAdjacentToWord(text[:position], text[end:]) {
			position = end - 1
			continue
		}
		before := text[offset:position]
		if s.flags[id].LStrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if s.flags[id].RStrip {
			end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
		if before != "" {
			encodeFragment(e, before)
		}
		e.ids = append(e.ids, id)
		e.atStart = false
		if onSpecial != nil {
			onSpecial(position, end)
		}
		offset = end
		position = end - 1
	}
	if offset < len(text) {
		encodeFragment(e, text[offset:])
	}
}

// matchLongest returns the longest allowed token at byte offset start and its end offset, or None.
func (s *specialMatcher) matchLongest(text string, start int, isAllowed specialFilter) (best int32, end int) {
	best = None
	s.trie.visitPrefixes(text[start:], func(length int, id int32) {
		if isAllowed(id, start, start+length) {
			best = id
			end = start + length
		}
	})
	return best, end
}

// isAdjacentToWord reports whether before ends, or after starts, with a word character.
func isAdjacentToWord(before, after string) bool {
	left, _ := utf8.DecodeLastRuneInString(before)
	right, _ := utf8.DecodeRuneInString(after)
	return isWordCharacter(left) || isWordCharacter(right)
}

// isWordCharacter is \w as Unicode defines it (UTS 18, annex C).
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc, unicode.Join_Control)
}
