package inference

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/sampling"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Generate continues prompt as it is, without the chat template. The text of a control token in prompt becomes that
// token, so pass untrusted text to [Model.Chat] instead.
//
// Each loop over the result runs one completion. An error ends the loop. Leaving the loop, or canceling
// ctx, cancels the completion.
func (m *Model) Generate(ctx context.Context, prompt string, options GenerateOptions) iter.Seq2[Event, error] {
	return m.streamCompletion(ctx, &options, func(lease *modelpool.Model) (r generate.Request, err error) {
		r.Prompt, err = lease.Tokenizer.Encode(prompt, tokenizer.Options{AddSpecial: true, ParseSpecial: true})
		return r, err
	})
}

// Chat generates the assistant's response to messages, which it renders with the model's chat template. The content
// of a user's or a tool's message never becomes a control token. The result behaves as that of [Model.Generate].
func (m *Model) Chat(ctx context.Context, messages []Message, options ChatOptions) iter.Seq2[Event, error] {
	return m.streamCompletion(ctx, &options.GenerateOptions, func(*modelpool.Model) (generate.Request, error) {
		return newChatRequest(messages, &options)
	})
}

func (m *Model) streamCompletion(
	ctx context.Context, options *GenerateOptions, newRequest func(*modelpool.Model) (generate.Request, error),
) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		lease, err := m.pool.Acquire(ctx, m.source)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer m.pool.Release(lease)
		var prepared *generate.PreparedRequest
		request, err := newRequest(lease)
		if err == nil {
			prepared, err = prepareJob(ctx, lease, request, options)
		}
		if err != nil {
			yield(Event{}, err)
			return
		}
		for event, err := range prepared.Run(ctx) {
			if !yield(convertEvent(&event), err) {
				return
			}
		}
	}
}

func newChatRequest(messages []Message, options *ChatOptions) (generate.Request, error) {
	r := generate.Request{
		ToolChoice: generate.ToolChoice{Required: options.RequireToolCall}, TemplateVariables: options.TemplateVariables,
		Thinking: options.Reasoning, ThinkingBudget: options.ReasoningBudget,
	}
	if len(messages) == 0 {
		return r, errors.New("messages is empty, must have at least one element")
	}
	if _, err := json.Marshal(options.TemplateVariables); err != nil {
		return r, fmt.Errorf("TemplateVariables: %w", err)
	}
	for i, m := range messages {
		message := chat.Message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		var err error
		message.Images, err = convertImages(m, i)
		if err != nil {
			return r, err
		}
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, chat.ToolCall(call))
		}
		r.Messages = append(r.Messages, message)
	}
	for i, tool := range options.Tools {
		if len(tool.Parameters) > 0 && !json.Valid(tool.Parameters) {
			return r, fmt.Errorf("Tools[%d].Parameters is not valid JSON", i)
		}
		r.Tools = append(r.Tools, fmt.Appendf(nil, `{"type":"function","function":%s}`, plainjson.Marshal(tool)))
	}
	return r, nil
}

func convertImages(m Message, messageIndex int) (images []chat.Image, err error) {
	minOffset := 0
	for i, image := range m.Images {
		name := cmp.Or(image.Name, fmt.Sprintf("messages[%d].Images[%d]", messageIndex, i))
		switch {
		case m.Role != chat.RoleUser && m.Role != chat.RoleTool:
			return nil, fmt.Errorf("%s: the message's Role is %q, must be user or tool", name, m.Role)
		case image.Offset < minOffset || image.Offset > len(m.Content):
			return nil, fmt.Errorf("%s: Offset is %d, must be in [%d, %d]", name, image.Offset, minOffset, len(m.Content))
		case image.Offset < len(m.Content) && !utf8.RuneStart(m.Content[image.Offset]):
			return nil, fmt.Errorf("%s: Offset %d is inside a UTF-8 sequence", name, image.Offset)
		}
		images = append(images, chat.Image{Offset: image.Offset, Name: name, ReadFile: func() ([]byte, error) { return image.Data, nil }})
		minOffset = image.Offset
	}
	return images, nil
}

// prepareJob adds options to a request that has its prompt or messages, and validates and tokenizes it.
func prepareJob(ctx context.Context, lease *modelpool.Model, r generate.Request, options *GenerateOptions) (*generate.PreparedRequest, error) {
	switch {
	case options.MaxTokens < 0:
		return nil, fmt.Errorf("MaxTokens is %d, must not be negative", options.MaxTokens)
	case options.Schema != nil && options.Grammar != "":
		return nil, errors.New("both Schema and Grammar are set, at most one may be")
	case options.Schema != nil:
		r.Format = generate.Format{Field: "Schema", Schema: options.Schema}
	case options.Grammar != "":
		r.Format = generate.Format{Field: "Grammar", Grammar: options.Grammar}
	}
	r.MaxTokens = options.MaxTokens
	r.Sampling = sampling.ApplyOverrides(lease.Sampling, &options.Sampling)
	r.Stop = options.Stop
	r.CacheScope = options.CacheScope
	return lease.Generator.Prepare(ctx, r)
}

func convertEvent(e *generate.Event) Event {
	event := Event{Reasoning: e.Reasoning, Text: e.Text, Usage: Usage{
		PromptTokens: e.Usage.Prompt, CachedTokens: e.Usage.Cached, GeneratedTokens: e.Usage.Generated,
		PrefillTime: e.Usage.PromptTime, DecodeTime: e.Usage.DecodeTime,
	}}
	if e.Call != nil {
		event.ToolCall = &ToolCall{ID: "call_" + rand.Text(), Name: e.Call.Name, Arguments: e.Call.Arguments}
	}
	if e.Done != nil {
		event.FinishReason = FinishReason(e.Done.Finish)
	}
	return event
}
