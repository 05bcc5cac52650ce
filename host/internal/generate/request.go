// Package generate is the text layer above the engine. It renders and tokenizes a request, runs it,
// and parses the output tokens into one stream of reasoning, text and tool calls.
package generate

import (
	"encoding/json"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/images"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// Request asks for a chat completion of Messages or, if there are none, for a raw completion of Prompt.
type Request struct {
	ID     string
	Prompt []int32

	Messages []chat.Message
	// ImageBudget, unless nil, accounts for the pixels of the images in Messages.
	ImageBudget images.Budget
	// Continue extends the final assistant message (continue_final_message), and adds no generation prompt.
	Continue bool
	// TemplateVariables are passed to the chat template.
	TemplateVariables map[string]any

	// Tools are in OpenAI's form, {"type": "function", "function": {...}}, and reach the prompt as they are.
	Tools      []json.RawMessage
	ToolChoice ToolChoice
	// Thinking, unless nil, switches reasoning on or off.
	Thinking *bool
	// ThinkingBudget, if positive, is the number of tokens after which reasoning is closed.
	ThinkingBudget int
	Format         Format

	Sampling engine.Sampling
	// MaxTokens is clamped to the remaining context; 0 means all of it.
	MaxTokens int
	// Stop lists strings that end the answer. They do not apply inside reasoning or calls, unless
	// the string is exactly a control token or a reasoning marker's token.
	Stop        []string
	LineLimits  LineLimits
	IgnoreEOS   bool
	Logprobs    bool
	TopLogprobs int
	// CacheScope and NoCache are those of engine.Request.
	CacheScope string
	NoCache    bool
}

// ToolChoice restricts tool calls. The zero value leaves them to the model.
type ToolChoice struct {
	None       bool
	Required   bool
	Name       string // requires a call to this tool
	SingleCall bool   // ends the completion after one call
	// Allowed, unless nil, names the only tools that may be called (OpenAI's allowed_tools). The
	// prompt keeps every tool, so the prefix cache still matches. It combines with Required.
	Allowed []string
}

// Format constrains the text of the answer. The zero value leaves it unconstrained.
type Format struct {
	// Field is the name of the request field, for error messages.
	Field   string
	Object  bool            // any JSON object
	Schema  json.RawMessage // JSON that satisfies this schema
	Grammar string          // text that matches this GBNF
}

func (f Format) isSet() bool { return f.Object || f.Schema != nil || f.Grammar != "" }

// Event is a delta of a completion. The first one only says that the engine has queued the request.
// Reasoning comes before Text, and Text before Call.
type Event struct {
	Reasoning string
	Text      string
	Call      *toolcall.Call
	// Tokens are those generated since the last event, with their Logprobs if requested. The text
	// can lag behind them. Both are valid until the next event.
	Tokens   []int32
	Logprobs []engine.Logprob
	// Usage is the total so far.
	Usage engine.Usage
	// Done is set on the last event.
	Done *Summary
}

// Summary says how a completion ended.
type Summary struct {
	Finish Finish
	// StopString is the stop string that matched, if any.
	StopString string
	// EndsWithStopToken says that the last token was a stop token, which has no text.
	EndsWithStopToken bool
	ReasoningTokens   int
}

// Finish is OpenAI's finish_reason.
type Finish string

// The finish reasons.
const (
	FinishStop      Finish = "stop"
	FinishLength    Finish = "length"
	FinishToolCalls Finish = "tool_calls"
)

// FieldError is a validation error in one field of the request.
type FieldError struct {
	Field string
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }

func (e *FieldError) Unwrap() error { return e.Err }
