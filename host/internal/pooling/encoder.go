// Package pooling renders, tokenizes and truncates the inputs of embedding and reranking models.
package pooling

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Truncation selects what happens to a long input. The zero value truncates to the model's
// max_seq_length if it has one, as sentence-transformers does, and otherwise rejects the input.
type Truncation struct {
	// Enabled, unless nil, selects truncation or rejection at the model's maximum length (TEI's truncate).
	Enabled *bool
	// MaxTokens, unless nil, is the length to truncate to, special tokens included; -1 is the
	// model's maximum length (vLLM's truncate_prompt_tokens). It takes precedence over Enabled.
	MaxTokens *int
	// Left removes tokens from the start of a text instead of its end.
	Left bool
}

// Encoder tokenizes inputs with one model, Truncation and Prompt.
type Encoder struct {
	model     *load.Model
	maxTokens int
	truncates bool
	left      bool
	// The special tokens before a text, between the texts of a pair, and after the last text.
	prefix, separator, suffix []int32
	hasSegments               bool

	prompt           tokenizer.Span
	promptLength     int // in tokens, prefix included
	usesChatTemplate bool
}

// NewEncoder returns a *generate.FieldError if truncation or prompt is invalid for the model.
func NewEncoder(model *load.Model, truncation Truncation, prompt Prompt) (*Encoder, error) {
	e := &Encoder{model: model, left: truncation.Left}
	e.usesChatTemplate = model.File.Metadata[modelfile.UsesChatTemplateKey] == true
	if e.usesChatTemplate && model.Template == nil {
		return nil, chat.ErrNoTemplate
	}
	if err := e.findSpecialTokens(); err != nil {
		return nil, err
	}
	if err := e.setMaxTokens(truncation); err != nil {
		return nil, err
	}
	var err error
	e.prompt, err = prompt.resolve(model.File.Metadata)
	if err != nil {
		return nil, err
	}
	return e, e.measurePrompt()
}

func (e *Encoder) setMaxTokens(truncation Truncation) error {
	contextLength := e.model.Engine.Info().Context
	e.maxTokens = contextLength
	if length, ok := e.model.File.Metadata[modelfile.MaxSequenceLengthKey].(int64); ok && length > 0 {
		e.maxTokens = int(min(length, int64(contextLength)))
		// Truncating to a smaller context would silently differ from sentence-transformers.
		e.truncates = length <= int64(contextLength)
	}
	if truncation.Enabled != nil {
		e.truncates = *truncation.Enabled
	}
	if truncation.MaxTokens == nil {
		return nil
	}
	e.truncates = true
	if requested := *truncation.MaxTokens; requested != -1 {
		minTokens := len(e.prefix) + len(e.suffix) + 1
		if requested < minTokens || requested > contextLength {
			err := fmt.Errorf("is %d, must be -1 or in [%d, %d]", requested, minTokens, contextLength)
			return &generate.FieldError{Field: "truncate_prompt_tokens", Err: err}
		}
		e.maxTokens = requested
	}
	return nil
}

// findSpecialTokens locates the special tokens by encoding a probe text with and without them.
func (e *Encoder) findSpecialTokens() error {
	const probe = "a"
	plain, plainErr := e.model.Tokenizer.Encode(probe, tokenizer.Options{})
	single, singleErr := e.model.Tokenizer.Encode(probe, tokenizer.Options{AddSpecial: true})
	pair, secondSegment, pairErr := e.model.Tokenizer.EncodePair(probe, probe)
	if err := cmp.Or(plainErr, singleErr, pairErr); err != nil {
		return err
	}
	start := 0
	for start+len(plain) < len(single) && !slices.Equal(single[start:start+len(plain)], plain) {
		start++
	}
	end := start + len(plain)
	e.prefix = single[:start]
	e.suffix = single[end:]
	e.separator = pair[end : len(pair)-len(plain)-len(e.suffix)]
	e.hasSegments = secondSegment < len(pair)
	return nil
}

// Truncates reports whether long inputs are truncated instead of rejected.
func (e *Encoder) Truncates() bool { return e.truncates }

// Fit truncates a tokenized input, keeping the special tokens that it starts and ends with, or
// returns an *engine.OverflowError.
func (e *Encoder) Fit(tokens []int32) ([]int32, error) {
	if len(tokens) <= e.maxTokens {
		return tokens, nil
	}
	var prefixLength, suffixLength int
	if len(tokens) >= len(e.prefix) && slices.Equal(tokens[:len(e.prefix)], e.prefix) {
		prefixLength = len(e.prefix)
	}
	if len(tokens) >= len(e.suffix) && slices.Equal(tokens[len(tokens)-len(e.suffix):], e.suffix) {
		suffixLength = len(e.suffix)
	}
	return e.truncateBetween(tokens, prefixLength, suffixLength)
}

// truncateBetween shortens more than maxTokens tokens to that count, and keeps the first prefixLength and the last
// suffixLength of them.
func (e *Encoder) truncateBetween(tokens []int32, prefixLength, suffixLength int) ([]int32, error) {
	textLength := e.maxTokens - prefixLength - suffixLength
	if !e.truncates || textLength <= 0 {
		return nil, &engine.OverflowError{Prompt: len(tokens), Context: e.maxTokens}
	}
	end := len(tokens) - suffixLength
	return slices.Concat(tokens[:prefixLength], e.truncate(tokens[prefixLength:end], textLength), tokens[end:]), nil
}

// JoinPair adds the special tokens to a query and a document that were tokenized without them. It
// truncates by the longest_first strategy of Hugging Face tokenizers, or returns an *engine.OverflowError.
func (e *Encoder) JoinPair(query, document []int32) (engine.Pair, error) {
	specialCount := len(e.prefix) + len(e.separator) + len(e.suffix)
	available := e.maxTokens - specialCount
	if textCount := len(query) + len(document); textCount > available {
		if !e.truncates || available <= 0 {
			return engine.Pair{}, &engine.OverflowError{Prompt: specialCount + textCount, Context: e.maxTokens}
		}
		// The shorter text keeps up to half, rounded down, and the longer one gets the remainder.
		queryLength := min(len(query), available/2)
		if len(query) > len(document) {
			queryLength = available - min(len(document), available/2)
		}
		query = e.truncate(query, queryLength)
		document = e.truncate(document, available-queryLength)
	}
	pair := engine.Pair{Tokens: slices.Concat(e.prefix, query, e.separator, document, e.suffix)}
	pair.QueryLength = len(pair.Tokens)
	if e.hasSegments {
		pair.QueryLength = len(e.prefix) + len(query) + len(e.separator)
	}
	return pair, nil
}

func (e *Encoder) truncate(tokens []int32, length int) []int32 {
	if e.left {
		return tokens[len(tokens)-length:]
	}
	return tokens[:length]
}
