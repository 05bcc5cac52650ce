package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

type responsesRequest struct {
	api.GenerationFields
	Instructions      string                          `json:"instructions"`
	Input             api.StringOrList[responseInput] `json:"input" jsonschema:"required"`
	Tools             []responseTool                  `json:"tools"`
	ToolChoice        json.RawMessage                 `json:"tool_choice"`
	ParallelToolCalls *bool                           `json:"parallel_tool_calls"`
	TopLogprobs       int                             `json:"top_logprobs"`
	Include           []string                        `json:"include"`
	Metadata          json.RawMessage                 `json:"metadata"`
	Reasoning         struct {
		Effort string `json:"effort"`
	} `json:"reasoning"`
	Text struct {
		Format *api.OutputFormat `json:"format"`
	} `json:"text"`

	// These are decoded only to be rejected.
	PreviousResponseID string          `json:"previous_response_id" jsonschema:"-"`
	Conversation       json.RawMessage `json:"conversation" jsonschema:"-"`
	Background         bool            `json:"background" jsonschema:"-"`
}

// CountImageBytes returns the total length of the image sources.
func (body *responsesRequest) CountImageBytes() (byteCount int) {
	for _, item := range body.Input.Items {
		byteCount += api.CountImageBytes(item.Content) + api.CountImageBytes(item.Output)
	}
	return byteCount
}

type responseInput struct {
	Type      string          `json:"type"`
	Role      string          `json:"role"`
	Content   api.Content     `json:"content"`
	Summary   api.Content     `json:"summary"`
	CallID    string          `json:"call_id"`
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	Input     string          `json:"input"`
	Output    api.Content     `json:"output"`
}

type responseTool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name,omitempty"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict"`
	Tools       []responseTool  `json:"tools,omitempty"` // of a namespace
	Format      struct {
		Definition string `json:"definition"`
	} `json:"format,omitzero"` // of a custom tool
}

// toolOrigin is the client's identification of a tool that was flattened into a function.
type toolOrigin struct {
	namespace, name string
	isCustom        bool
}

// A custom tool takes free text. Chat templates support only functions, so it becomes a function with one argument.
const (
	customArgument   = "input"
	customParameters = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`
)

// maxNamespaceLength bounds, in bytes, the prefix that is copied into the name of each tool of a namespace.
const maxNamespaceLength = 256

func flattenName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

// flattenTools adds tools to request as functions, and records each in origins. It omits hosted
// tools, such as web_search: agents offer them by default, and the model works without them.
func flattenTools(request *generate.Request, origins map[string]toolOrigin, namespace string, tools []responseTool) error {
	if len(namespace) > maxNamespaceLength {
		return api.NewFieldError("tools", "a namespace's name has %d bytes, must have at most %d", len(namespace), maxNamespaceLength)
	}
	for _, tool := range tools {
		switch tool.Type {
		case "namespace":
			if err := flattenTools(request, origins, flattenName(namespace, tool.Name), tool.Tools); err != nil {
				return err
			}
		case "custom":
			tool.Parameters = json.RawMessage(customParameters)
			if definition := tool.Format.Definition; definition != "" {
				tool.Description += "\nThe input follows this grammar:\n" + definition
			}
			fallthrough
		case "function":
			name := flattenName(namespace, tool.Name)
			if _, exists := origins[name]; exists {
				return api.NewFieldError("tools", "two are named %s", name)
			}
			origins[name] = toolOrigin{namespace: namespace, name: tool.Name, isCustom: tool.Type == "custom"}
			request.Tools = append(request.Tools, api.EncodeFunctionTool(name, tool.Description, tool.Parameters, tool.Strict))
		}
	}
	return nil
}

// translate acquires the model and returns the equivalent generate.Request.
func (body *responsesRequest) translate(c *api.Context, origins map[string]toolOrigin) (request generate.Request, err error) {
	switch {
	case body.PreviousResponseID != "":
		return request, api.NewFieldError("previous_response_id", "responses are not stored; send the whole history as input")
	case api.IsPresent(body.Conversation):
		return request, api.NewFieldError("conversation", "conversations are not stored; send the whole history as input")
	case body.Background:
		return request, api.NewUnsupportedError("background", "running in the background")
	}
	request, err = c.NewRequest(&body.GenerationFields, api.GenerationOptions{})
	if err != nil {
		return request, err
	}
	if body.Instructions != "" {
		request.Messages = []chat.Message{{Role: "system", Content: body.Instructions}}
	}
	items := body.Input.ToList(func(text string) responseInput { return responseInput{Role: "user", Content: api.Content{Text: &text}} })
	for i, item := range items {
		request.Messages, err = item.appendTo(request.Messages, fmt.Sprintf("input[%d]", i))
		if err != nil {
			return request, err
		}
	}
	if len(request.Messages) == 0 {
		return request, api.NewFieldError("input", "needs at least one message")
	}
	if err := api.CheckToolArguments("input", request.Messages); err != nil {
		return request, err
	}
	setReasoningEffort(&request, body.Reasoning.Effort)
	request.ToolChoice, err = parseToolChoice(body.ToolChoice, body.ParallelToolCalls)
	if err == nil && slices.Contains(body.Include, "message.output_text.logprobs") {
		err = api.EnableLogprobs(&request, "top_logprobs", body.TopLogprobs)
	}
	err = cmp.Or(err, flattenTools(&request, origins, "", body.Tools), body.Text.Format.Apply("text.format", &request.Format))
	return request, err
}

// appendTo adds an item to messages. An assistant's reasoning, text and tool calls are separate
// items, which it merges into one message.
func (item responseInput) appendTo(messages []chat.Message, field string) ([]chat.Message, error) {
	// getAssistantMessage returns the last message if it is the assistant's and canMerge, or else a new one.
	getAssistantMessage := func(canMerge func(*chat.Message) bool) *chat.Message {
		if n := len(messages); n == 0 || messages[n-1].Role != "assistant" || !canMerge(&messages[n-1]) {
			messages = append(messages, chat.Message{Role: "assistant"})
		}
		return &messages[len(messages)-1]
	}
	content, err := api.NewMessage(field+".content", item.Role, item.Content)
	text := content.Content
	switch item.Type {
	case "", "message":
		if item.Role != "assistant" {
			return append(messages, content), cmp.Or(err, api.CheckRole(field, item.Role))
		}
		getAssistantMessage(func(m *chat.Message) bool { return m.Content == "" || len(m.ToolCalls) > 0 }).Content += text
	case "reasoning":
		if text == "" && err == nil {
			text, err = api.JoinText(field+".summary", item.Summary)
		}
		messages = append(messages, chat.Message{Role: "assistant", Reasoning: text})
	case "function_call", "custom_tool_call":
		call := chat.ToolCall{ID: item.CallID, Name: flattenName(item.Namespace, item.Name), Arguments: api.UnquoteJSON(item.Arguments)}
		if item.Type == "custom_tool_call" {
			call.Arguments = string(plainjson.Marshal(map[string]string{customArgument: item.Input}))
		}
		message := getAssistantMessage(func(*chat.Message) bool { return true })
		message.ToolCalls = append(message.ToolCalls, call)
	case "function_call_output", "custom_tool_call_output":
		content, err = api.NewMessage(field+".output", chat.RoleTool, item.Output)
		content.ToolCallID = item.CallID
		messages = append(messages, content)
	default:
		err = api.NewUnsupportedError(field, "an item of type "+item.Type)
	}
	return messages, err
}
