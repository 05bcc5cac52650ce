package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/jinja"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// renderer is a compiled template with its probed limitations.
type renderer struct {
	source        string
	template      *jinja.Template
	specialTokens map[string]string // by variable name, such as bos_token
	limitations
	images imageFormat // probed at the first request with images
}

// rejectionError reports an invalid request, as opposed to a faulty template.
type rejectionError string

func (e rejectionError) Error() string { return string(e) }

func newRenderer(source string, specialTokens map[string]string) (*renderer, error) {
	template, err := jinja.Compile(source)
	if err != nil {
		return nil, err
	}
	r := &renderer{source: source, template: template, specialTokens: specialTokens}
	r.probeLimitations()
	return r, nil
}

// renderRequest returns the prompt and its input ranges. It reorders request.Messages in place.
func (r *renderer) renderRequest(request Request, variables map[string]json.RawMessage) (string, []inputRange, error) {
	if len(request.Messages) == 0 {
		return "", nil, rejectionError("there are no messages")
	}
	for i, tool := range request.Tools {
		if !json.Valid(tool) {
			return "", nil, rejectionError(fmt.Sprintf("tools[%d] is not valid JSON", i))
		}
	}
	if request.ImageMarker != "" && request.ImageMarker != r.images.marker {
		r.probeImageFormat(request.ImageMarker)
	}
	orderToolResults(request.Messages)
	prompt, inputs, err := r.renderWith(r.limitations, request, variables)
	if _, isTemplateErr := errors.AsType[*jinja.Error](err); !isTemplateErr || len(request.Tools) == 0 || request.CallSyntax == nil || request.GenericToolPrompt {
		return prompt, inputs, err
	}
	// Many templates print only some JSON Schemas. The system message can list any.
	l := r.limitations
	l.dropsTools = true
	if prompt, inputs, retryErr := r.renderWith(l, request, variables); retryErr == nil {
		return prompt, inputs, nil
	}
	return "", nil, err
}

// renderWith normalizes a request for the limitations l, and renders it.
func (r *renderer) renderWith(l limitations, request Request, variables map[string]json.RawMessage) (string, []inputRange, error) {
	c := newConversation(request.Messages)
	c.tools = request.Tools
	c.addGenerationPrompt = request.AddGenerationPrompt
	c.variables = map[string]any{}
	for name, value := range variables {
		c.variables[name] = jinja.FromJSON(string(value), variablesOrigin)
	}
	r.mapEffort(c.variables)

	systemUnit := noUnit
	if c.turns[0].role == RoleSystem {
		systemUnit = 0
	}
	if request.GenericToolPrompt {
		c.applyGenericToolPrompt()
	}
	if l.needsCompleteTools {
		if err := c.completeTools(); err != nil {
			return "", nil, err
		}
	}
	if request.CallSyntax != nil {
		l.normalizeTools(c, *request.CallSyntax)
	}
	c.turns = l.normalizeTurns(c.turns)

	render := r.render
	openUnit := noUnit
	if request.ContinueFinal {
		render = r.renderPrefill
		openUnit = len(request.Messages) - 1
	}
	text, err := render(c)
	if err == nil {
		text, err = r.images.markImages(text, c.origins)
	}
	if err != nil {
		return "", nil, err
	}
	return text.Value, c.origins.describeRanges(text, systemUnit, openUnit), nil
}

// normalizeTools puts the tools, calls and results of c into the form that the template prints in full.
func (l limitations) normalizeTools(c *conversation, syntax abi.CallSyntax) {
	c.linkToolResults(syntax.ID)
	if l.dropsTools {
		c.moveToolsToSystemContent(syntax)
	}
	if l.needsToolsInSystemField {
		c.moveToolsToSystemField()
	}
	if l.dropsToolCalls {
		c.moveCallsToContent(syntax)
	}
	if l.dropsToolResults {
		c.moveResultsToUserMessages()
	}
	if l.misplacesCallContent {
		c.moveCallContentToReasoning()
	}
	if l.unescapedQuote != "" && syntax.Notation == abi.NotationPython {
		c.escapeStringArguments(l.unescapedQuote)
	}
}

// render runs the template with the variables that transformers passes.
func (r *renderer) render(c *conversation) (jinja.Text, error) {
	variables := map[string]any{"documents": nil}
	maps.Copy(variables, c.variables)
	for name, text := range r.specialTokens {
		variables[name] = jinja.NewTemplateText(text)
	}
	messages := new(jinja.List)
	for _, t := range c.turns {
		messages.Items = append(messages.Items, r.convertTurn(t, c.origins))
	}
	variables["messages"] = messages
	variables["add_generation_prompt"] = c.addGenerationPrompt
	variables["tools"] = nil
	if len(c.tools) > 0 || r.needsToolList {
		tools := new(jinja.List)
		for _, tool := range c.tools {
			tools.Items = append(tools.Items, jinja.FromJSON(string(tool), toolsOrigin))
		}
		variables["tools"] = tools
	}
	return r.template.Render(variables)
}

func (r *renderer) convertTurn(t turn, origins originTable) *jinja.Dict {
	// Some templates build a control token from the role, so the known roles count as template text.
	role := jinja.NewInputText(t.role, t.literalOrigin)
	if slices.Contains([]string{RoleSystem, RoleUser, RoleAssistant, RoleTool}, t.role) {
		role = jinja.NewTemplateText(t.role)
	}
	message := new(jinja.Dict)
	message.Set(jinja.NewTemplateText("role"), role)
	message.Set(jinja.NewTemplateText("content"), r.convertContent(t, origins))
	r.setReasoning(message, t)
	setIfNonempty(message, "tools", t.tools)
	setIfNonempty(message, "name", t.name)
	setIfNonempty(message, "tool_call_id", t.toolCallID)
	calls := new(jinja.List)
	for _, c := range t.calls {
		function := new(jinja.Dict)
		function.Set(jinja.NewTemplateText("name"), c.name)
		function.Set(jinja.NewTemplateText("arguments"), r.convertArguments(c.arguments, t.literalOrigin))
		toolCall := new(jinja.Dict)
		setIfNonempty(toolCall, "id", c.id)
		toolCall.Set(jinja.NewTemplateText("type"), jinja.NewTemplateText("function"))
		toolCall.Set(jinja.NewTemplateText("function"), function)
		calls.Items = append(calls.Items, toolCall)
	}
	if len(t.calls) > 0 {
		message.Set(jinja.NewTemplateText("tool_calls"), calls)
	}
	return message
}

// convertContent returns a turn's content as a string, a list of blocks or none.
func (r *renderer) convertContent(t turn, origins originTable) any {
	if r.needsNullContent && t.calls != nil && t.content.Value == "" {
		return nil
	}
	texts := splitAtImages(t.content, origins)
	if len(texts) > 1 && slices.Contains(r.images.listRoles, t.role) {
		return newContentList(texts)
	}
	text := jinja.Join(jinja.NewTemplateText(r.images.text), texts)
	if r.needsContentList {
		return &jinja.List{Items: []any{newContentBlock("text", text)}}
	}
	return text
}

// setReasoning stores a turn's reasoning in message, where the template reads it.
func (r *renderer) setReasoning(message *jinja.Dict, t turn) {
	if r.needsReasoningField && t.role == RoleAssistant {
		message.Set(jinja.NewTemplateText(reasoningFields[0]), jinja.Text{})
	}
	if r.reasoningField != reasoningInContent || t.reasoning.Value == "" {
		setIfNonempty(message, r.reasoningField, t.reasoning)
		return
	}
	message.Set(jinja.NewTemplateText("content"), &jinja.List{Items: []any{newContentBlock("thinking", t.reasoning), newContentBlock("text", t.content)}})
}

func newContentBlock(blockType string, text jinja.Text) *jinja.Dict {
	block := new(jinja.Dict)
	block.Set(jinja.NewTemplateText("type"), jinja.NewTemplateText(blockType))
	block.Set(jinja.NewTemplateText(blockType), text)
	return block
}

func setIfNonempty(dict *jinja.Dict, key string, text jinja.Text) {
	if text.Value != "" {
		dict.Set(jinja.NewTemplateText(key), text)
	}
}

func (r *renderer) convertArguments(text string, origin jinja.Origin) any {
	text = cmp.Or(strings.TrimSpace(text), "{}")
	switch {
	case r.needsStringArguments:
		return jinja.NewInputText(plainjson.Unescape(text), origin)
	case text[0] == '{' && json.Valid([]byte(text)):
		return jinja.FromJSON(text, origin)
	}
	// Clients echo whatever the model generated. Wrapping it keeps the conversation renderable, and
	// shows the model its malformed call.
	wrapper := new(jinja.Dict)
	wrapper.Set(jinja.NewTemplateText("arguments"), jinja.NewInputText(text, origin))
	return wrapper
}
