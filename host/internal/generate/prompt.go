package generate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Above these counts, a valid template could exceed its timeout.
const (
	maxMessages = 1 << 14
	maxTools    = 1 << 12
)

// Render returns the prompt of a chat, with the template's marker for each image.
func (g *Generator) Render(ctx context.Context, r Request) ([]tokenizer.Span, error) {
	if g.model.Template == nil {
		return nil, &FieldError{"messages", errors.New("this model has no chat template; send it a plain prompt")}
	}
	if len(r.Messages) > maxMessages {
		return nil, &FieldError{"messages", fmt.Errorf("has more than %d items", maxMessages)}
	}
	if len(r.Tools) > maxTools {
		return nil, &FieldError{"tools", fmt.Errorf("has more than %d items", maxTools)}
	}
	syntax, err := g.selectSyntax(ctx, r)
	if err != nil {
		return nil, err
	}
	request := chat.Request{
		Messages: r.Messages, Tools: r.Tools, AddGenerationPrompt: !r.Continue, ContinueFinal: r.Continue,
		GenericToolPrompt: syntax.isGeneric, CallSyntax: &syntax.Calls[0], Variables: listTemplateVariables(syntax.Syntax, r),
	}
	if !g.SupportsImages() {
		request.Messages, err = replaceImagesWithNotes(r.Messages)
		if err != nil {
			return nil, err
		}
	} else if imageCount := len(chat.ListImages(r.Messages)); imageCount > maxImages {
		return nil, &FieldError{"messages", fmt.Errorf("has %d images, must have at most %d", imageCount, maxImages)}
	} else if imageCount > 0 {
		request.ImageMarker = g.model.Graph.Image.Tokens.Marker
	}
	if r.ToolChoice.None {
		request.Tools = nil
	}
	spans, err := g.model.Template.Render(ctx, request)
	if errors.Is(err, chat.ErrRejected) {
		err = &FieldError{"messages", err}
	}
	// A template without a generation prompt leaves it to the model to open its first message.
	if last := len(spans) - 1; syntax.MessageOpen != "" && last >= 0 && spans[last].Template && strings.HasSuffix(spans[last].Text, syntax.Text[0].Close) {
		spans[last].Text += syntax.MessageOpen
	}
	return spans, err
}

// listTemplateVariables returns the request's variables, and those for its reasoning controls.
func listTemplateVariables(syntax abi.Syntax, r Request) map[string]any {
	variables := map[string]any{}
	if r.ThinkingBudget > 0 {
		variables[syntax.BudgetVariable] = r.ThinkingBudget
	}
	enabled, isSet := r.TemplateVariables["enable_thinking"].(bool)
	if r.Thinking != nil {
		enabled = *r.Thinking
		isSet = true
	}
	if isSet {
		variables[syntax.EnableVariable] = enabled
	}
	if isSet && !enabled {
		variables[syntax.BudgetVariable] = 0
		variables["reasoning_effort"] = "none"
	}
	delete(variables, "") // set for each variable that the syntax lacks
	maps.Copy(variables, r.TemplateVariables)
	if r.Thinking != nil {
		variables["enable_thinking"] = enabled
	}
	return variables
}

// dropEmptyContinuation turns the continuation of an empty assistant message into a request for a new one.
func dropEmptyContinuation(r Request) Request {
	last := r.Messages[len(r.Messages)-1]
	if r.Continue && len(r.Messages) > 1 && last.Content == "" && last.Reasoning == "" && len(last.ToolCalls)+len(last.Images) == 0 {
		r.Messages = r.Messages[:len(r.Messages)-1]
		r.Continue = false
	}
	return r
}

// CountTokens returns the number of tokens in the prompt of a chat, even if it exceeds the context.
func (g *Generator) CountTokens(ctx context.Context, r Request) (int, error) {
	spans, err := g.Render(ctx, r)
	if err != nil {
		return 0, err
	}
	prompt, err := g.encodeChat(r.Messages, spans)
	if err != nil {
		return 0, err
	}
	return prompt.countTokens(), nil
}

// encodeChatPrompt returns the prompt of a chat that fits the context, with all its placeholder tokens.
func (g *Generator) encodeChatPrompt(ctx context.Context, r Request) (*chatPrompt, error) {
	// Templates drop old reasoning but no other text, so this rejects most oversized chats unrendered.
	var contents []tokenizer.Span
	for _, m := range r.Messages {
		if m.Role != chat.RoleAssistant {
			contents = append(contents, tokenizer.Span{Text: m.Content})
		}
	}
	if err := g.CheckPrefixLength(contents...); err != nil {
		return nil, err
	}
	spans, err := g.Render(ctx, r)
	if err == nil {
		err = g.CheckPrefixLength(spans...)
	}
	if err != nil {
		return nil, err
	}
	prompt, err := g.encodeChat(r.Messages, spans)
	if err != nil {
		return nil, err
	}
	if err := g.model.Engine.CheckLength(prompt.countTokens(), 1); err != nil {
		return nil, err
	}
	return prompt, g.expandPlaceholders(prompt)
}

// encodeChat tokenizes spans, which Render returned for messages.
func (g *Generator) encodeChat(messages []chat.Message, spans []tokenizer.Span) (prompt *chatPrompt, err error) {
	prompt = new(chatPrompt)
	prompt.images, err = g.openImages(messages, spans)
	if err != nil {
		return nil, err
	}
	prompt.tokens, prompt.boundaries, err = g.encode("messages", spans)
	return prompt, err
}

// CheckPrefixLength rejects a text of several MiB whose prefix alone has over twice as many tokens as the
// context, without tokenizing the rest. Any other text passes, so that an overflow that a client can fix reports
// the exact token count.
func (g *Generator) CheckPrefixLength(spans ...tokenizer.Span) error {
	contextLength := g.model.Engine.Info().Context
	prefixBytes := max(1<<20, 16*contextLength)
	size := 0
	for _, span := range spans {
		size += len(span.Text)
	}
	if size <= 2*prefixBytes {
		return nil
	}
	var prefix strings.Builder
	for _, span := range spans {
		prefix.WriteString(span.Text[:min(len(span.Text), prefixBytes-prefix.Len())])
	}
	// Truncation can change the last tokens, hence the factor of 2.
	if tokens, err := g.model.Tokenizer.Encode(prefix.String(), tokenizer.Options{ParseSpecial: true}); err == nil && len(tokens) > 2*contextLength {
		return &engine.OverflowError{Prompt: len(tokens), Context: contextLength, Partial: true}
	}
	return nil
}

func (g *Generator) encode(field string, spans []tokenizer.Span) ([]int32, []engine.Boundary, error) {
	markers := g.detectedSyntax.markers
	if g.SupportsImages() {
		image := g.model.Graph.Image.Tokens
		markers = slices.Concat(markers, []string{image.Marker, image.Prefix, image.Suffix, image.RowSeparator, image.TilePrefix, image.OverviewPrefix})
	}
	tokens, ends, err := g.model.Tokenizer.EncodeChat(spans, markers...)
	if err != nil {
		return nil, nil, &FieldError{field, err}
	}
	boundaries := make([]engine.Boundary, len(ends))
	for i, end := range ends {
		boundaries[i] = engine.Boundary{Tokens: end.Offset, IsHighPriority: end.Anchor}
	}
	return tokens, boundaries, nil
}
