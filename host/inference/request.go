package inference

import (
	"encoding/json"
	"time"

	"github.com/archhost/archhost/host/internal/sampling"
)

// Sampling overrides the model's sampling parameters. It has a *float32 or *int field for each numeric sampling
// parameter of the HTTP API, such as Temperature, TopK, TopP, MinP and RepeatPenalty; Seed, a *uint64; and LogitBias,
// a map[int32]float32. A nil field keeps the model's own default, or else llama-server's. This is greedy decoding:
//
//	inference.Sampling{Temperature: new(float32(0))}
type Sampling = sampling.Overrides

// GenerateOptions configures a completion.
type GenerateOptions struct {
	// MaxTokens limits the generated tokens. The default is the rest of the context.
	MaxTokens int
	Sampling  Sampling
	// Stop lists strings that end the text, which does not include them.
	Stop []string
	// Schema is a JSON Schema, and Grammar a GBNF grammar, that the text must match. At most one may be set.
	// A completion that ends with [FinishLength] can be incomplete.
	Schema  json.RawMessage
	Grammar string
	// CacheScope isolates the prefix cache: only calls with equal scopes share cached prompts. Give each
	// tenant its own, since the latency of a call reveals a cache hit.
	CacheScope string
}

// ChatOptions configures the response to a conversation.
type ChatOptions struct {
	GenerateOptions
	// Tools are the functions that the model may call. With RequireToolCall, it must call one.
	Tools           []Tool
	RequireToolCall bool
	// Reasoning, unless nil, switches reasoning on or off, where the model has it.
	Reasoning *bool
	// ReasoningBudget, if positive, is the number of tokens after which reasoning is ended.
	ReasoningBudget int
	// TemplateVariables are passed to the chat template (chat_template_kwargs), as JSON-encodable values.
	TemplateVariables map[string]any
}

// Message is one turn of a conversation.
type Message struct {
	// Role is "system", "user", "assistant" or "tool".
	Role    string
	Content string
	// Images belong to a user's or a tool's message. If the model does not support images, one in the
	// newest user message is an error, and any other is replaced with a short note.
	Images []Image
	// Reasoning and ToolCalls belong to an assistant's message.
	Reasoning string
	ToolCalls []ToolCall
	// ToolCallID is the ID of the call whose result a tool's message holds.
	ToolCallID string
}

// Image is an image in a [Message].
type Image struct {
	// Data is the content of a PNG, JPEG, WebP or GIF file.
	Data []byte
	// Offset is the image's position in the message's Content, in bytes; 0 puts it before the text.
	// The offsets of a message must not decrease.
	Offset int
	// Name identifies the image in errors. The default has its indices, as in messages[0].Images[1].
	Name string
}

// Tool describes a function to the model.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Parameters is the JSON Schema of the arguments. With Strict, every call satisfies it.
	Parameters json.RawMessage `json:"parameters,omitempty"`
	Strict     bool            `json:"strict,omitempty"`
}

// ToolCall is a complete call of a [Tool]. The caller runs the function.
type ToolCall struct {
	ID, Name string
	// Arguments is a JSON object.
	Arguments string
}

// Event is what a completion has added since the previous event. Within it, Reasoning precedes Text, and Text
// precedes ToolCall. An event may have none of them, as when it reports prefill progress.
type Event struct {
	Reasoning string
	Text      string
	ToolCall  *ToolCall
	// Usage is cumulative.
	Usage Usage
	// FinishReason is set in the last event only.
	FinishReason FinishReason
}

// FinishReason says why a completion ended.
type FinishReason string

// The finish reasons.
const (
	FinishStop      FinishReason = "stop"       // a stop token or a stop string
	FinishLength    FinishReason = "length"     // MaxTokens or the context length
	FinishToolCalls FinishReason = "tool_calls" // the model waits for the results of its calls
)

// Usage counts the tokens and the time of a completion.
type Usage struct {
	PromptTokens    int
	CachedTokens    int // of PromptTokens, those that came from the prefix cache
	GeneratedTokens int

	PrefillTime time.Duration // from admission to the first token
	DecodeTime  time.Duration // from the first token to the latest
}
