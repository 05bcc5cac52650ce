package toolcall

import (
	"iter"
	"strings"

	"github.com/archhost/archhost/abi"
)

// cutPattern returns the first element of a pattern, which is a placeholder or literal text, and the rest.
func cutPattern(pattern string) (element, rest string, isPlaceholder bool) {
	literalLength := len(pattern)
	for _, placeholder := range abi.Placeholders {
		switch index := strings.Index(pattern, placeholder); {
		case index == 0:
			return placeholder, pattern[len(placeholder):], true
		case index > 0:
			literalLength = min(literalLength, index)
		}
	}
	return pattern[:literalLength], pattern[literalLength:], false
}

// SplitPattern iterates over the elements of a pattern, with whether each is a placeholder.
func SplitPattern(pattern string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for pattern != "" {
			element, rest, isPlaceholder := cutPattern(pattern)
			if !yield(element, isPlaceholder) {
				return
			}
			pattern = rest
		}
	}
}

// acceptPattern consumes text that matches a pattern, or nothing.
func (s *scanner) acceptPattern(pattern string) bool {
	_, ok := s.readPattern(pattern)
	return ok
}

// readPattern is acceptPattern, and also returns the text of the last abi.PlaceholderName.
func (s *scanner) readPattern(pattern string) (name string, ok bool) {
	if pattern == "" {
		return "", true
	}
	before := s.rest
	element, rest, isPlaceholder := cutPattern(pattern)
	if isPlaceholder {
		name, ok = s.readPlaceholder(element, rest)
	} else if s.acceptWords(element) {
		name, ok = s.readPattern(rest)
	}
	if !ok {
		s.rest = before
	}
	return name, ok
}

func (s *scanner) acceptWords(text string) bool {
	for word := range strings.FieldsSeq(text) {
		if !s.acceptMarker(word) {
			return false
		}
	}
	return true
}

// readPlaceholder consumes the shortest text after which the pattern rest matches or, if no literal
// text follows the placeholder, the longest. It then consumes rest.
func (s *scanner) readPlaceholder(placeholder, rest string) (name string, ok bool) {
	minLength := 0
	if placeholder != abi.PlaceholderAny {
		s.rest = strings.TrimLeft(s.rest, whitespace)
		minLength = 1
	}
	start := s.rest
	maxLength := measurePlaceholder(placeholder, start)
	if _, _, isPlaceholder := cutPattern(rest); isPlaceholder || rest == "" {
		minLength = max(minLength, maxLength)
		s.needsInput = s.needsInput || maxLength == len(start)
	}
	for length := minLength; length <= maxLength; length++ {
		s.rest = start[length:]
		if name, ok = s.readPattern(rest); !ok {
			continue
		}
		if name == "" && placeholder == abi.PlaceholderName {
			name = start[:length]
		}
		return name, true
	}
	s.needsInput = s.needsInput || maxLength == len(start)
	return "", false
}

// measurePlaceholder returns the length of the longest prefix of text that a placeholder can stand for.
func measurePlaceholder(placeholder, text string) int {
	const maxAnyBytes = 64
	text = text[:min(len(text), maxNameBytes)]
	terminators := whitespace + `<>{"`
	switch placeholder {
	case abi.PlaceholderIndex:
		return len(text) - len(strings.TrimLeft(text, "0123456789"))
	case abi.PlaceholderAny:
		text = text[:min(len(text), maxAnyBytes)]
		terminators = "\n"
	}
	if index := strings.IndexAny(text, terminators); index >= 0 {
		return index
	}
	return len(text)
}
