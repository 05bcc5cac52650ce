package api

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// TokenLogprob is a token and its log probability.
type TokenLogprob struct {
	ID      int32   `json:"id"`
	Token   string  `json:"token"`
	Bytes   []int   `json:"bytes"`
	Logprob float32 `json:"logprob"`
}

// SampledLogprob is a sampled token with the top tokens at its position.
type SampledLogprob struct {
	TokenLogprob
	Top []TokenLogprob `json:"top_logprobs"`
}

// EnableLogprobs requests log probabilities with topCount alternatives, which is the value of field.
func EnableLogprobs(request *generate.Request, field string, topCount int) error {
	if topCount < 0 || topCount > engine.MaxTopLogprobs {
		return NewFieldError(field, "is %d, must be in [0, %d]", topCount, engine.MaxTopLogprobs)
	}
	request.Logprobs = true
	request.TopLogprobs = topCount
	return nil
}

// ConvertLogprobs returns the log probabilities of an event's tokens.
func ConvertLogprobs(t *tokenizer.Tokenizer, event generate.Event, includeStopToken bool) []SampledLogprob {
	convert := func(token int32, logprob float32) TokenLogprob {
		const minLogprob = -9999 // OpenAI's value for −∞, which JSON cannot represent
		piece := t.Piece(token)
		return TokenLogprob{ID: token, Token: formatPiece(piece), Bytes: ToByteValues(piece), Logprob: max(logprob, minLogprob)}
	}
	count := len(event.Logprobs)
	if !includeStopToken && event.Done != nil && event.Done.EndsWithStopToken {
		count = max(count-1, 0)
	}
	converted := make([]SampledLogprob, count)
	for i, logprob := range event.Logprobs[:count] {
		converted[i] = SampledLogprob{convert(event.Tokens[i], logprob.Logprob), make([]TokenLogprob, len(logprob.Top))}
		for k, top := range logprob.Top {
			converted[i].Top[k] = convert(top.Token, top.Logprob)
		}
	}
	return converted
}

// formatPiece writes a piece that is not valid UTF-8 as OpenAI does: bytes:\xe6\xad.
func formatPiece(piece []byte) string {
	if utf8.Valid(piece) {
		return string(piece)
	}
	var text strings.Builder
	for _, b := range piece {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return "bytes:" + text.String()
}

// ToByteValues returns bytes as integers, which JSON encodes as numbers instead of base64.
func ToByteValues(piece []byte) []int {
	values := make([]int, len(piece))
	for i, b := range piece {
		values[i] = int(b)
	}
	return values
}
