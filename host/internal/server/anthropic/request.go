package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/chat"
)

type messagesRequest struct {
	api.GenerationFields
	System   api.Content `json:"system"`
	Messages []struct {
		Role    string                       `json:"role"`
		Content api.StringOrList[inputBlock] `json:"content"`
	} `json:"messages" jsonschema:"required"`
	StopSequences []string `json:"stop_sequences"`
	Tools         []struct {
		Type        string          `json:"type"`
		Name        string          `json:"name"`
		Description string          `json:"description"`
		InputSchema json.RawMessage `json:"input_schema"`
		Strict      bool            `json:"strict"`
	} `json:"tools"`
	ToolChoice struct {
		Type            string `json:"type"`
		Name            string `json:"name"`
		DisableParallel bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	Thinking struct {
		Type   string `json:"type"`
		Budget int    `json:"budget_tokens"`
	} `json:"thinking"`
	OutputFormat *api.OutputFormat `json:"output_format"`
	OutputConfig struct {
		Format *api.OutputFormat `json:"format"`
		Effort string            `json:"effort"`
	} `json:"output_config"`
	Metadata struct {
		UserID string `json:"user_id"`
	} `json:"metadata"`
}

type inputBlock struct {
	Type      string          `json:"type"`
	Text      string          `json:"text"`
	Thinking  string          `json:"thinking"`
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Input     json.RawMessage `json:"input"`
	ToolUseID string          `json:"tool_use_id"`
	Content   resultContent   `json:"content"`
	Source    api.ImageSource `json:"source"`
}

// resultContent is the content of a tool result. Unsupported block types have other values under that name,
// and are rejected by their type, so decoding does not fail on those.
type resultContent struct {
	content   api.Content
	isInvalid bool
}

func (r *resultContent) UnmarshalJSON(text []byte) error {
	r.isInvalid = api.Unmarshal(text, &r.content) != nil
	return nil
}

// JSONSchemaAlias gives the type for the OpenAPI document.
func (resultContent) JSONSchemaAlias() any { return api.Content{} }

// CountImageBytes returns the total length of the image sources.
func (body *messagesRequest) CountImageBytes() (byteCount int) {
	for _, message := range body.Messages {
		for _, block := range message.Content.Items {
			byteCount += block.Source.CountBytes() + api.CountImageBytes(block.Content.content)
		}
	}
	return byteCount
}

// isPrefillOnly reports whether the request only fills the prefix cache, with max_tokens 0.
func (body *messagesRequest) isPrefillOnly() bool {
	return body.MaxTokens != nil && *body.MaxTokens == 0
}

// translate acquires the model and returns the equivalent generate.Request.
func (body *messagesRequest) translate(c *api.Context) (request generate.Request, err error) {
	if len(body.Messages) == 0 {
		return request, api.NewFieldError("messages", "needs at least one message")
	}
	fields := body.GenerationFields
	if body.isPrefillOnly() {
		fields.MaxTokens = new(1) // the engine samples at least one token, which the translator discards
	}
	request, err = c.NewRequest(&fields, api.GenerationOptions{UserID: removeSessionID(body.Metadata.UserID)})
	if err != nil {
		return request, err
	}
	request.Messages, err = body.translateMessages()
	if err != nil {
		return request, err
	}
	last := request.Messages[len(request.Messages)-1]
	request.Continue = last.Role == "assistant" && last.Content != "" && len(last.ToolCalls) == 0
	request.Stop = append(request.Stop, body.StopSequences...)
	body.translateThinking(&request)
	format := cmp.Or(body.OutputConfig.Format, body.OutputFormat)
	err = cmp.Or(body.translateTools(&request), format.Apply("output_config.format", &request.Format))
	return request, err
}

func (body *messagesRequest) translateMessages() (messages []chat.Message, err error) {
	system, err := api.JoinText("system", body.System)
	if err != nil {
		return nil, err
	}
	system = removeBillingHeader(system)
	if system != "" {
		messages = []chat.Message{{Role: "system", Content: system}}
	}
	for i, message := range body.Messages {
		blocks := message.Content.ToList(func(text string) inputBlock { return inputBlock{Type: "text", Text: text} })
		messages, err = appendBlocks(messages, fmt.Sprintf("messages[%d]", i), message.Role, blocks)
		if err != nil {
			return nil, err
		}
	}
	return messages, api.CheckToolArguments("messages", messages)
}

// translateThinking leaves the type adaptive to the chat template's default.
func (body *messagesRequest) translateThinking(request *generate.Request) {
	if effort := body.OutputConfig.Effort; effort != "" {
		api.SetTemplateVariable(request, "reasoning_effort", effort)
	}
	switch body.Thinking.Type {
	case "enabled":
		request.Thinking = new(true)
		request.ThinkingBudget = body.Thinking.Budget
	case "", "disabled":
		if _, isExplicit := request.TemplateVariables["enable_thinking"]; !isExplicit {
			request.Thinking = new(false)
		}
	}
}

func (body *messagesRequest) translateTools(request *generate.Request) error {
	for i, tool := range body.Tools {
		if tool.Type != "" && tool.Type != "custom" {
			return api.NewUnsupportedError(fmt.Sprintf("tools[%d]", i), "a tool of type "+tool.Type)
		}
		request.Tools = append(request.Tools, api.EncodeFunctionTool(tool.Name, tool.Description, tool.InputSchema, tool.Strict))
	}
	request.ToolChoice.SingleCall = body.ToolChoice.DisableParallel
	switch body.ToolChoice.Type {
	case "", "auto":
	case "none":
		request.ToolChoice.None = true
	case "any", "tool":
		request.ToolChoice.Required = true
		request.ToolChoice.Name = body.ToolChoice.Name
	default:
		return api.NewFieldError("tool_choice.type", "is %.40q, must be auto, none, any or tool", body.ToolChoice.Type)
	}
	return nil
}

// appendBlocks appends a tool message for each tool result in blocks, then one message for the other blocks.
func appendBlocks(messages []chat.Message, field, role string, blocks []inputBlock) ([]chat.Message, error) {
	builder := api.MessageBuilder{Field: field + ".content", Role: role}
	var reasoning strings.Builder
	var calls []chat.ToolCall
	hasToolResults := false
	for i, block := range blocks {
		switch block.Type {
		case "text", "image":
			if err := builder.AddPart(i, api.ContentPart{Type: block.Type, Text: block.Text, Source: block.Source}); err != nil {
				return nil, err
			}
		case "thinking", "redacted_thinking":
			reasoning.WriteString(block.Thinking)
		case "tool_use":
			calls = append(calls, chat.ToolCall{ID: block.ID, Name: block.Name, Arguments: api.UnquoteJSON(block.Input)})
		case "tool_result":
			if block.Content.isInvalid {
				return nil, api.NewFieldError(field+".content", "a tool result must hold text or a list of blocks")
			}
			result, err := api.NewMessage(fmt.Sprintf("%s.content[%d].content", field, i), chat.RoleTool, block.Content.content)
			if err != nil {
				return nil, err
			}
			result.ToolCallID = block.ToolUseID
			messages = append(messages, result)
			hasToolResults = true
		default:
			return nil, api.NewUnsupportedError(field+".content", "content of type "+block.Type)
		}
	}
	message := builder.Build()
	message.ToolCalls = calls
	message.Reasoning = reasoning.String()
	if message.Content != "" || len(message.Images) > 0 || !hasToolResults {
		messages = append(messages, message)
	}
	return messages, api.CheckRole(field, role)
}
