package pooling

import (
	"context"
	"errors"
	"slices"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// EncodeText returns an embedding model's input for a text. Its QueryLength is the prompt's token count.
func (e *Encoder) EncodeText(ctx context.Context, text string) (input engine.Pair, err error) {
	if e.usesChatTemplate {
		input.Tokens, err = e.encodeMessages(ctx, chat.Message{Role: chat.RoleUser, Content: text})
		return input, err
	}
	tokens, err := e.encodeAfterPrompt(text)
	if err != nil {
		return input, err
	}
	input.QueryLength = e.promptLength
	input.Tokens, err = e.Fit(slices.Concat(e.prefix, tokens, e.suffix))
	return input, err
}

// encodeAfterPrompt tokenizes the prompt and text as one string, and adds no special tokens.
func (e *Encoder) encodeAfterPrompt(text string) ([]int32, error) {
	if !e.prompt.Template || e.prompt.Text == "" {
		return e.model.Tokenizer.Encode(e.prompt.Text+text, tokenizer.Options{})
	}
	return e.encodeSpans(e.prompt, tokenizer.Span{Text: text})
}

// measurePrompt sets promptLength as sentence-transformers does: the token count of the prompt alone, without a final
// special token.
func (e *Encoder) measurePrompt() error {
	if e.prompt.Text == "" {
		return nil
	}
	tokens, err := e.encodeAfterPrompt("")
	if err != nil {
		return err
	}
	tokens = slices.Concat(e.prefix, tokens, e.suffix)
	if len(tokens) > e.maxTokens && !e.prompt.Template {
		return &generate.FieldError{Field: "instruction", Err: &engine.OverflowError{Prompt: len(tokens), Context: e.maxTokens}}
	}
	e.promptLength = len(tokens)
	if len(tokens) > 0 && e.model.Tokenizer.IsControl(tokens[len(tokens)-1]) {
		e.promptLength--
	}
	return nil
}

// PairEncoder returns a reranker's input for a document.
type PairEncoder func(ctx context.Context, document string) (engine.Pair, error)

// NewPairEncoder returns the function that pairs documents with query: by the chat template, by llama.cpp's
// rerank template, or else with the tokenizer's separator.
func (e *Encoder) NewPairEncoder(query string) (PairEncoder, error) {
	rerankTemplate, _ := e.model.File.Metadata[modelfile.RerankTemplateKey].(string)
	if !e.usesChatTemplate && rerankTemplate == "" {
		queryTokens, err := e.encodeAfterPrompt(query)
		return func(_ context.Context, document string) (engine.Pair, error) {
			documentTokens, err := e.model.Tokenizer.Encode(document, tokenizer.Options{})
			if err != nil {
				return engine.Pair{}, err
			}
			return e.JoinPair(queryTokens, documentTokens)
		}, err
	}
	if !e.usesChatTemplate && e.prompt.Text != "" {
		return nil, errors.New("the model's rerank template has a fixed instruction, so a request can have no instruction or prompt_name")
	}
	query, err := e.limitQuery(query)
	return func(ctx context.Context, document string) (pair engine.Pair, err error) {
		if e.usesChatTemplate {
			pair.Tokens, err = e.encodeMessages(ctx, chat.Message{Role: roleQuery, Content: query}, chat.Message{Role: roleDocument, Content: document})
		} else {
			pair.Tokens, err = e.encodeRendered(fillPlaceholders(rerankTemplate, query, document))
		}
		return pair, err
	}, err
}

// limitQuery removes the part of a query that truncation would remove from every pair, since a template's pairs
// each tokenize the query again.
func (e *Encoder) limitQuery(query string) (string, error) {
	tokens, err := e.model.Tokenizer.Encode(query, tokenizer.Options{})
	if err != nil || len(tokens) <= e.maxTokens {
		return query, err
	}
	tokens, err = e.truncateBetween(tokens, 0, 0)
	return e.model.Tokenizer.Decode(tokens), err
}
