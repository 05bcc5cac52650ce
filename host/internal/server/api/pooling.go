package api

import (
	"cmp"
	"strings"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/pooling"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// PoolingFields are TEI's and vLLM's truncation and prompt parameters for embeddings and reranking.
type PoolingFields struct {
	Truncate             *bool   `json:"truncate"`
	TruncationDirection  string  `json:"truncation_direction"`
	TruncatePromptTokens *int    `json:"truncate_prompt_tokens"`
	TruncationSide       string  `json:"truncation_side"`
	PromptName           string  `json:"prompt_name"`
	Instruction          *string `json:"instruction"`
}

// NewEncoder returns the encoder that applies the fields to model's inputs.
func (f *PoolingFields) NewEncoder(model *load.Model) (*pooling.Encoder, error) {
	side := cmp.Or(f.TruncationSide, f.TruncationDirection, "right")
	isLeft := strings.EqualFold(side, "left")
	if !isLeft && !strings.EqualFold(side, "right") {
		field := "truncation_side"
		if f.TruncationSide == "" {
			field = "truncation_direction"
		}
		return nil, NewFieldError(field, "is %.40q, must be left or right", side)
	}
	truncation := pooling.Truncation{Enabled: f.Truncate, MaxTokens: f.TruncatePromptTokens, Left: isLeft}
	return pooling.NewEncoder(model, truncation, pooling.Prompt{Name: f.PromptName, Instruction: f.Instruction})
}

// CheckInputStart rejects a huge text before it is tokenized, unless encoder will truncate it.
func (c *Context) CheckInputStart(encoder *pooling.Encoder, text string) error {
	if encoder.Truncates() {
		return nil
	}
	return c.Model.Generator.CheckPrefixLength(tokenizer.Span{Text: text})
}

// AddInputTokens counts an embedding or reranking input in the usage, and reserves memory for its
// tokens, which both the request and the engine's sequence retain.
func (c *Context) AddInputTokens(tokens []int32) error {
	c.Usage.Prompt += len(tokens)
	return c.Memory.Grow(2 * len(tokens) * BytesPerToken)
}

// InputUsage is the usage object of a request that generates no tokens.
type InputUsage struct {
	Prompt int `json:"prompt_tokens"`
	Total  int `json:"total_tokens"`
}

// ToInputUsage returns the usage object for embeddings and reranking.
func (u *Usage) ToInputUsage() InputUsage { return InputUsage{Prompt: u.Prompt, Total: u.Prompt} }
