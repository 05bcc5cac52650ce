// Package chat renders conversations with a model's own template.
//
// A template is code from a model file, so it runs in a worker process. The result is a list of
// spans with their provenance, so that the tokenizer produces structure only from trusted text.
package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/worker"
)

var (
	// ErrNoTemplate means that the model's file has no chat template.
	ErrNoTemplate = errors.New("the model has no chat template")
	// ErrRejected reports a conversation that is invalid, or that the template itself rejects.
	ErrRejected = errors.New("the chat template rejects the request")
)

// Message roles.
const (
	RoleSystem    = "system"
	RoleUser      = "user"
	RoleAssistant = "assistant"
	RoleTool      = "tool"

	roleDeveloper = "developer" // rendered as RoleSystem
)

// Message is one turn of a conversation.
type Message struct {
	Role, Content string
	// Reasoning is an assistant's reasoning_content, which precedes Content.
	Reasoning string
	// Name and ToolCallID identify the call that a tool result belongs to.
	Name, ToolCallID string
	ToolCalls        []ToolCall
	Images           []Image
}

// ToolCall is an assistant's call of a function.
type ToolCall struct {
	ID, Name string
	// Arguments is a JSON object as text.
	Arguments string
}

// Request is a conversation to render.
type Request struct {
	Messages []Message
	// Tools holds objects of the form {"type": "function", "function": {…}}. Their keys keep their order.
	Tools []json.RawMessage
	// GenericToolPrompt writes tools, calls and results into the messages' content, for a template
	// that has no supported tool syntax.
	GenericToolPrompt bool
	// CallSyntax is the model's tool call syntax, or nil if it has none. Where the template drops the
	// tools or the history's calls or results, they are written into the messages' content, the calls in this syntax.
	CallSyntax *abi.CallSyntax
	// ImageMarker is the text that the template writes for an image. It is required if a message has images. The result
	// has one span with this text and Span.Image for each.
	ImageMarker string
	// AddGenerationPrompt appends the header of the assistant's next turn.
	AddGenerationPrompt bool
	// ContinueFinal instead ends the prompt inside the last message, for the model to continue (prefill).
	ContinueFinal bool
	// Variables are chat_template_kwargs, such as enable_thinking, as JSON-encodable values.
	// reasoning_effort is mapped to the nearest level that the template accepts.
	Variables map[string]any
}

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	source        string
	toolSource    string // for requests with tools
	specialTokens map[string]string
	worker        *worker.Worker
}

// New returns the template in a model's metadata. It starts no process until the first Render.
func New(meta abi.Metadata) (*Template, error) {
	source, _ := meta["tokenizer.chat_template"].(string)
	if source == "" {
		return nil, ErrNoTemplate
	}
	t := &Template{source: source, toolSource: source, specialTokens: map[string]string{}, worker: worker.New(serviceName, workerLimits)}
	if source, ok := meta["tokenizer.chat_template.tool_use"].(string); ok {
		t.toolSource = source
	}
	tokens, _ := meta["tokenizer.ggml.tokens"].([]string)
	for variable, role := range map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"} {
		if id, ok := meta["tokenizer.ggml."+role+"_token_id"].(int64); ok && id >= 0 && id < int64(len(tokens)) {
			t.specialTokens[variable] = tokens[id]
		}
	}
	return t, nil
}

// Source returns the source of the tool_use template if the model has one, else of the default template.
func (t *Template) Source() string { return t.toolSource }

// Close kills the worker processes.
func (t *Template) Close() { t.worker.Close() }

// Render returns the prompt for a conversation. It first normalizes input that is valid in the APIs
// but that this template would drop or reject.
func (t *Template) Render(ctx context.Context, r Request) ([]tokenizer.Span, error) {
	request, err := t.newWorkerRequest(r)
	if err != nil {
		return nil, err
	}
	isLarge := request.isLarge()
	if isLarge {
		select {
		case largeRenderSemaphore <- struct{}{}:
			defer func() { <-largeRenderSemaphore }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	data, err := encodeMessage(request)
	if err != nil {
		return nil, err
	}
	data, err = t.worker.Call(ctx, data)
	if isLarge && (errors.Is(err, worker.ErrTimeout) || errors.Is(err, worker.ErrMemory)) {
		return nil, fmt.Errorf("%w: %s", ErrRejected, request.describeTooLarge(err))
	}
	if err != nil {
		return nil, fmt.Errorf("the chat template failed: %w", err)
	}
	var response workerResponse
	if err := decodeMessage(data, &response); err != nil {
		return nil, err
	}
	if response.Rejection != "" {
		return nil, fmt.Errorf("%w: %s", ErrRejected, response.Rejection)
	}
	return splitSpans(response.Prompt, response.Inputs), nil
}

// newWorkerRequest copies the slices of r that encodeMessage modifies.
func (t *Template) newWorkerRequest(r Request) (*workerRequest, error) {
	request := &workerRequest{Source: t.source, SpecialTokens: t.specialTokens, Variables: map[string]json.RawMessage{}}
	if len(r.Tools) > 0 && !r.GenericToolPrompt {
		request.Source = t.toolSource
	}
	for name, value := range r.Variables {
		encoded, err := json.Marshal(value)
		if err != nil {
			return nil, fmt.Errorf("%w: template variable %s: %w", ErrRejected, name, err)
		}
		request.Variables[name] = encoded
	}
	r.Variables = nil
	r.Messages = slices.Clone(r.Messages)
	for i := range r.Messages {
		r.Messages[i].ToolCalls = slices.Clone(r.Messages[i].ToolCalls)
	}
	request.Request = r
	return request, nil
}
