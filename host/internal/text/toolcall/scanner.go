package toolcall

import (
	"slices"
	"strings"
)

// maxNameBytes limits a tool's name and an argument's key.
const maxNameBytes = 256

// markerTokens records where the model generated the special tokens of markers.
type markerTokens struct {
	texts   []string     // of the tokens
	offsets map[int]bool // in the output, of each such token
}

// occursIn reports whether marker has a special token.
func (t *markerTokens) occursIn(marker string) bool {
	return slices.ContainsFunc(t.texts, func(text string) bool { return strings.Contains(marker, text) })
}

// isMarkerAt reports whether output[offset:end] can begin with marker: each of its special tokens
// that lies before end was generated as that token.
func (t *markerTokens) isMarkerAt(marker string, offset, end int) bool {
	return !slices.ContainsFunc(t.texts, func(text string) bool {
		index := strings.Index(marker, text)
		return index >= 0 && offset+index < end && !t.offsets[offset+index]
	})
}

// scanner reads output that may be incomplete.
type scanner struct {
	rest      string
	endOffset int // the offset in the output at which rest ends
	tokens    *markerTokens
	// needsInput is set once any result has depended on where the output ends.
	needsInput bool
}

func (s *scanner) offset() int { return s.endOffset - len(s.rest) }

// acceptLiteral consumes text if it comes next.
func (s *scanner) acceptLiteral(text string) bool {
	rest, ok := strings.CutPrefix(s.rest, text)
	if !ok && strings.HasPrefix(text, s.rest) {
		s.needsInput = true
	}
	s.rest = rest
	return ok
}

// acceptText consumes white space and then text, or nothing. Blank text always matches.
func (s *scanner) acceptText(text string) bool {
	text = trimSpace(text)
	if text == "" {
		return true
	}
	before := s.rest
	s.rest = strings.TrimLeft(s.rest, whitespace)
	if s.acceptLiteral(text) {
		return true
	}
	s.rest = before
	return false
}

// acceptMarker is acceptText, but requires the special tokens that the marker has.
func (s *scanner) acceptMarker(marker string) bool {
	next := strings.TrimLeft(s.rest, whitespace)
	return s.tokens.isMarkerAt(trimSpace(marker), s.endOffset-len(next), s.endOffset) && s.acceptText(marker)
}

// peek reports whether one of the markers comes next. It ignores blank markers.
func (s *scanner) peek(markers ...string) bool {
	before := s.rest
	for _, marker := range markers {
		if !isBlank(marker) && s.acceptMarker(marker) {
			s.rest = before
			return true
		}
	}
	return false
}

// atEnd reports whether only white space is left.
func (s *scanner) atEnd() bool {
	if !isBlank(s.rest) {
		return false
	}
	s.needsInput = true
	return true
}

// readName consumes a tool name or an argument key, which ends at the first of the terminators.
func (s *scanner) readName(terminators ...string) (string, bool) {
	s.rest = strings.TrimLeft(s.rest, whitespace)
	start := s.rest
	for length := range min(len(start), maxNameBytes) {
		s.rest = start[length:]
		if s.peek(terminators...) {
			return start[:length], length > 0
		}
		if strings.IndexByte("\n<>{\"", start[length]) >= 0 {
			return "", false
		}
	}
	s.needsInput = s.needsInput || len(start) < maxNameBytes
	return "", false
}
