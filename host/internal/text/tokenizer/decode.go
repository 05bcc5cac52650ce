package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// prefixRule is where encoding prepends a space (the dummy prefix), which decoding removes.
type prefixRule uint8

const (
	prefixNever  prefixRule = iota
	prefixFirst             // at the start of the text
	prefixAlways            // at the start, and after each special token
)

// Stream is an incremental detokenizer.
type Stream struct {
	tokenizer *Tokenizer
	dropSpace bool
	pending   []byte // the bytes of an incomplete UTF-8 character
}

// NewStream returns a stream for the tokens that follow prompt, which may be empty.
func (t *Tokenizer) NewStream(prompt []int32) *Stream {
	s := &Stream{tokenizer: t, dropSpace: t.leadingSpace != prefixNever}
	for _, id := range prompt[max(0, len(prompt)-2):] { // the last token decides, or the one before a BOS
		s.decodePiece(id)
	}
	return s
}

// Decode returns the text of ids, including control tokens.
func (t *Tokenizer) Decode(ids []int32) string {
	var text strings.Builder
	s := t.NewStream(nil)
	for _, id := range ids {
		text.Write(s.decodePiece(id))
	}
	return text.String()
}

// decodePiece returns a token's bytes, without a space that encoding prepended.
func (s *Stream) decodePiece(id int32) []byte {
	t := s.tokenizer
	piece := t.Piece(id)
	switch {
	case t.isSpecial(id) && !strings.HasPrefix(t.tokens[id], metaspace): // BPE produces those with a metaspace inside a text
		s.dropSpace = t.leadingSpace == prefixAlways || s.dropSpace && id == t.named.BOS
	case s.dropSpace && len(piece) > 0:
		s.dropSpace = false
		if piece[0] == ' ' {
			return piece[1:]
		}
	}
	return piece
}

// Next returns the text that a token completes, including control tokens. It is always valid UTF-8, with U+FFFD
// for each invalid sequence.
func (s *Stream) Next(id int32) string {
	piece := s.decodePiece(id)
	if len(s.pending) == 0 && utf8.Valid(piece) {
		return string(piece)
	}
	var text strings.Builder
	for _, b := range piece {
		s.pending = append(s.pending, b)
		if len(s.pending) > 1 && utf8.FullRune(s.pending) && !utf8.Valid(s.pending) {
			text.WriteRune(utf8.RuneError) // b does not continue the pending bytes, so it starts a new character
			s.pending = append(s.pending[:0], b)
		}
		if utf8.FullRune(s.pending) {
			r, _ := utf8.DecodeRune(s.pending)
			text.WriteRune(r)
			s.pending = s.pending[:0]
		}
	}
	return text.String()
}

// Flush ends the stream. It returns U+FFFD if the last character is incomplete.
func (s *Stream) Flush() string {
	if len(s.pending) == 0 {
		return ""
	}
	s.pending = s.pending[:0]
	return string(utf8.RuneError)
}
