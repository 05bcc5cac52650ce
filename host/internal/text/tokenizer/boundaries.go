package tokenizer

import (
	"slices"
	"strings"
)

// Boundary is the end of a message in a tokenized chat prompt.
type Boundary struct {
	// Offset is the number of tokens up to and including the message's closing marker.
	Offset int
	// Anchor is that of the message's spans.
	Anchor bool
}

// tokenEnd is the end of a token, as a byte offset in the text and as a count of tokens.
type tokenEnd struct{ byteOffset, tokenCount int }

// templateToken is a special token that starts in the template's text, at byte offset start.
type templateToken struct {
	start int
	tokenEnd
}

// findBoundaries returns the message ends of a prompt. Each follows the template's own text, so
// input cannot create one. Every stop token ends a message. A message without one ends after the
// next control token, else after the next added token, else after its plain-text delimiter.
func (t *Tokenizer) findBoundaries(prompt *chatPrompt, ids []int32, templateTokens []templateToken) (boundaries []Boundary) {
	var cursor tokenEnd // the last known alignment of text and tokens
	// Index -1 stands for the template's text before any input, which may be a default system prompt.
	for i := -1; i < len(prompt.inputs); i++ {
		span := &Span{Anchor: true}
		if i >= 0 {
			span = prompt.inputs[i].Span
		}
		textEnd := prompt.getInputStart(i + 1)
		count, _ := slices.BinarySearchFunc(templateTokens, textEnd, func(token templateToken, offset int) int { return token.start - offset })
		following := templateTokens[:count]
		templateTokens = templateTokens[count:]

		foundStop := false
		for _, token := range following {
			if token.start > 0 && t.IsStop(ids[token.tokenCount-1]) { // BOS can have the id of EOS
				boundaries = append(boundaries, Boundary{token.tokenCount, span.Anchor && !foundStop})
				foundStop = true
			}
		}
		if span.EndsMessage && !foundStop {
			tokenCount, found := t.findClosingToken(ids, following)
			if !found {
				_, tagEnd := findClosingTag(prompt.getTextAfter(i))
				delimiterEnd := prompt.inputs[i].end + max(tagEnd, 1)
				cursor = t.advanceCursor(cursor, ids, prompt.text, delimiterEnd)
				tokenCount = cursor.tokenCount
				found = cursor.byteOffset >= delimiterEnd && cursor.byteOffset <= textEnd
			}
			if found {
				boundaries = append(boundaries, Boundary{tokenCount, span.Anchor})
			}
		}
		if count > 0 && following[count-1].tokenCount > cursor.tokenCount {
			cursor = following[count-1].tokenEnd
		}
	}
	return boundaries
}

// findClosingToken returns the token count after the first control token among candidates, or else
// after the first added one. It skips tokens such as whitespace runs and quotation marks.
func (t *Tokenizer) findClosingToken(ids []int32, candidates []templateToken) (tokenCount int, found bool) {
	for _, token := range candidates {
		switch id := ids[token.tokenCount-1]; {
		case !hasMarkerShape(t.tokens[id]):
		case t.IsControl(id):
			return token.tokenCount, true
		case tokenCount == 0:
			tokenCount = token.tokenCount
		}
	}
	return tokenCount, tokenCount > 0
}

// advanceCursor moves cursor to the first token end at or after byteOffset. It stops early at a
// token that differs from the text, as after Unicode normalization.
func (t *Tokenizer) advanceCursor(cursor tokenEnd, ids []int32, text string, byteOffset int) tokenEnd {
	for cursor.byteOffset < byteOffset && cursor.tokenCount < len(ids) {
		piece := string(t.Piece(ids[cursor.tokenCount]))
		remaining := text[cursor.byteOffset:]
		if !strings.HasPrefix(remaining, piece) {
			piece = strings.TrimPrefix(piece, " ") // SentencePiece's dummy prefix
		}
		if !strings.HasPrefix(remaining, piece) {
			break
		}
		cursor.byteOffset += len(piece)
		cursor.tokenCount++
	}
	return cursor
}
