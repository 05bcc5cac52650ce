package pooling

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// The message roles of a reranker's pair, in sentence-transformers and vLLM.
const (
	roleQuery    = "query"
	roleDocument = "document"
)

var placeholderPattern = regexp.MustCompile(`\{(query|document)\}`)

// fillPlaceholders renders a rerank template of llama.cpp.
func fillPlaceholders(template, query, document string) (spans []tokenizer.Span) {
	values := map[string]string{"{query}": query, "{document}": document}
	offset := 0
	for _, match := range placeholderPattern.FindAllStringIndex(template, -1) {
		spans = append(spans, tokenizer.Span{Text: template[offset:match[0]], Template: true})
		spans = append(spans, tokenizer.Span{Text: values[template[match[0]:match[1]]], Literal: true})
		offset = match[1]
	}
	return append(spans, tokenizer.Span{Text: template[offset:], Template: true})
}

// encodeMessages renders messages with the chat template, after the prompt as the system message.
func (e *Encoder) encodeMessages(ctx context.Context, messages ...chat.Message) ([]int32, error) {
	if e.prompt.Text != "" {
		messages = slices.Insert(messages, 0, chat.Message{Role: chat.RoleSystem, Content: e.prompt.Text})
	}
	spans, err := e.model.Template.Render(ctx, chat.Request{Messages: messages})
	if err != nil {
		return nil, err
	}
	for i := range spans {
		spans[i].Literal = !spans[i].Template
	}
	return e.encodeRendered(spans)
}

// encodeRendered tokenizes a rendered template. Truncation keeps the template's first and last spans.
func (e *Encoder) encodeRendered(spans []tokenizer.Span) ([]int32, error) {
	tokens, err := e.encodeSpans(spans...)
	if err != nil || len(tokens) <= e.maxTokens {
		return tokens, err
	}
	var edgeLengths [2]int
	for i, span := range []tokenizer.Span{spans[0], spans[len(spans)-1]} {
		if !span.Template {
			continue
		}
		edge, err := e.encodeSpans(span)
		if err != nil {
			return nil, err
		}
		edgeLengths[i] = len(edge)
	}
	return e.truncateBetween(tokens, edgeLengths[0], edgeLengths[1])
}

// encodeSpans tokenizes spans as one text, and adds no special tokens.
func (e *Encoder) encodeSpans(spans ...tokenizer.Span) ([]int32, error) {
	tokens, _, err := e.model.Tokenizer.EncodeChat(spans)
	if err != nil || len(e.prefix) == 0 {
		return tokens, err
	}
	// EncodeChat adds the prefix unless the template wrote it.
	if len(spans) > 0 && spans[0].Template && strings.HasPrefix(spans[0].Text, e.model.Tokenizer.Decode(e.prefix[:1])) {
		return tokens, nil
	}
	return tokens[min(len(e.prefix), len(tokens)):], nil
}
