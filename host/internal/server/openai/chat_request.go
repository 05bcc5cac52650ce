package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/chat"
)

// ChatRequest is the body of a chat completion request.
type ChatRequest struct {
	api.GenerationFields
	choiceFields
	Messages            []chatMessage     `json:"messages" jsonschema:"required"`
	Continue            bool              `json:"continue_final_message"`
	AddGenerationPrompt *bool             `json:"add_generation_prompt"`
	Documents           json.RawMessage   `json:"documents"`
	Tools               []json.RawMessage `json:"tools"`
	ToolChoice          json.RawMessage   `json:"tool_choice"`
	ParallelToolCalls   *bool             `json:"parallel_tool_calls"`
	ReasoningEffort     string            `json:"reasoning_effort"`
	Logprobs            bool              `json:"logprobs"`
	TopLogprobs         int               `json:"top_logprobs"`

	// These are decoded only to be rejected.
	Functions  []json.RawMessage `json:"functions" jsonschema:"-"`
	Modalities []string          `json:"modalities" jsonschema:"-"`
}

var unsupportedChatFields = api.UnsupportedFields{
	"add_special_tokens": api.OneOf(false),
	"audio":              api.IsEmpty,
	"best_of":            api.AtMost(1),
	"echo":               api.IsEmpty,
	"web_search_options": api.OneOf(),
}

// ListUnsupportedFields returns the fields that decoding rejects.
func (*ChatRequest) ListUnsupportedFields() []api.UnsupportedFields {
	return []api.UnsupportedFields{api.UnsupportedGenerationFields, api.UnsupportedChoiceCountFields, unsupportedChatFields}
}

// CountImageBytes returns the total length of the image sources.
func (body *ChatRequest) CountImageBytes() (byteCount int) {
	for _, message := range body.Messages {
		byteCount += api.CountImageBytes(message.Content)
	}
	return byteCount
}

type chatMessage struct {
	Role             string      `json:"role"`
	Content          api.Content `json:"content"`
	Name             string      `json:"name"`
	ReasoningContent string      `json:"reasoning_content"`
	Reasoning        string      `json:"reasoning"`
	ToolCallID       string      `json:"tool_call_id"`
	ToolCalls        []struct {
		ID       string `json:"id"`
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
}

func (m chatMessage) translate(field string) (chat.Message, error) {
	message, err := api.NewMessage(field+".content", m.Role, m.Content)
	message.Name = m.Name
	message.ToolCallID = m.ToolCallID
	message.Reasoning = cmp.Or(m.ReasoningContent, m.Reasoning)
	for _, call := range m.ToolCalls {
		arguments := api.UnquoteJSON(call.Function.Arguments)
		message.ToolCalls = append(message.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: arguments})
	}
	return message, cmp.Or(api.CheckRole(field, m.Role), err)
}

func (body *ChatRequest) validate() error {
	switch {
	case len(body.Messages) == 0:
		return api.NewFieldError("messages", "needs at least one message")
	case body.AddGenerationPrompt != nil && !*body.AddGenerationPrompt && !body.Continue:
		return api.NewFieldError("add_generation_prompt", "can be false only with continue_final_message")
	case len(body.Functions) > 0:
		return api.NewFieldError("functions", "is not supported; send tools")
	case slices.Contains(body.Modalities, "audio"):
		return api.NewUnsupportedError("modalities", "audio")
	}
	for i, tool := range body.Tools {
		if toolType := gjson.GetBytes(tool, "type").Str; toolType != "function" && toolType != "" {
			return api.NewUnsupportedError(fmt.Sprintf("tools[%d]", i), "a tool of type "+toolType)
		}
	}
	return nil
}

// documentsVariable matches a Jinja statement or expression that mentions documents.
var documentsVariable = regexp.MustCompile(`\{[{%][^}]*\bdocuments\b`)

// Translate acquires the model and returns the equivalent generate.Request.
func (body *ChatRequest) Translate(c *api.Context) (generate.Request, error) {
	if err := body.validate(); err != nil {
		return generate.Request{}, err
	}
	request, err := c.NewRequest(&body.GenerationFields, api.GenerationOptions{})
	if err != nil {
		return request, err
	}
	request.Tools = body.Tools
	request.Continue = body.Continue
	request.Messages = make([]chat.Message, len(body.Messages))
	for i, message := range body.Messages {
		request.Messages[i], err = message.translate(fmt.Sprintf("messages[%d]", i))
		if err != nil {
			return request, err
		}
	}
	if err := api.CheckToolArguments("messages", request.Messages); err != nil {
		return request, err
	}
	if api.IsPresent(body.Documents) && !api.IsEmpty(gjson.ParseBytes(body.Documents)) {
		if c.Model.Template == nil || !documentsVariable.MatchString(c.Model.Template.Source()) {
			return request, api.NewFieldError("documents", "the model's chat template does not use documents; put them in a message")
		}
		api.SetTemplateVariable(&request, "documents", body.Documents)
	}
	setReasoningEffort(&request, body.ReasoningEffort)
	request.ToolChoice, err = parseToolChoice(body.ToolChoice, body.ParallelToolCalls)
	if err == nil && (body.Logprobs || body.TopLogprobs != 0) {
		err = api.EnableLogprobs(&request, "top_logprobs", body.TopLogprobs)
	}
	return request, err
}

// setReasoningEffort passes effort to the chat template. It also enables reasoning, or disables it
// for the effort none, unless the request has done so explicitly.
func setReasoningEffort(request *generate.Request, effort string) {
	if effort == "" {
		return
	}
	api.SetTemplateVariable(request, "reasoning_effort", effort)
	if _, isExplicit := request.TemplateVariables["enable_thinking"]; !isExplicit && request.Thinking == nil {
		request.Thinking = new(effort != "none")
	}
}
