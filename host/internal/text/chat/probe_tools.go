package chat

import (
	"encoding/json"
	"strings"
)

// reasoningInContent stands for a block of type "thinking" in a message's list of content.
const reasoningInContent = "content"

// reasoningFields are the keys under which templates read an assistant's reasoning.
var reasoningFields = []string{"reasoning_content", "thinking", "reasoning", "tool_plan", reasoningInContent}

// probeCallFormat finds the form in which the template accepts tool calls that follow user.
func (r *renderer) probeCallFormat(user Message) {
	// Mistral's templates require ids of nine characters.
	calls := []ToolCall{{"call00001", "probe_f", `{"a": 1}`}, {"call00002", "probe_g", `{"b": 2}`}}
	withoutArguments := ToolCall{"call00001", "probe_f", "{}"}
	canRenderCalls := func(calls ...ToolCall) bool {
		messages := []Message{user, {Role: RoleAssistant, ToolCalls: calls}}
		for _, c := range calls {
			messages = append(messages, Message{Role: RoleTool, Name: c.Name, ToolCallID: c.ID})
		}
		return r.canRender(messages...)
	}
	for _, r.needsStringArguments = range []bool{false, true} {
		for _, r.needsNullContent = range []bool{false, true} {
			if canRenderCalls(calls[0]) && canRenderCalls(withoutArguments) {
				r.lacksParallelCalls = !canRenderCalls(calls...)
				return
			}
		}
	}
	// The template does not support tool calls.
	r.needsStringArguments = false
	r.needsNullContent = false
}

// renderCallProbe renders user, an assistant's call beside content and reasoning, and the call's
// result. It returns "" if the template fails.
func (r *renderer) renderCallProbe(user Message, content, reasoning string) string {
	call := ToolCall{"call00001", "probe_f", `{"a": "probe_argument\\"}`}
	probe := newConversation([]Message{
		user, {Role: RoleAssistant, Content: content, Reasoning: reasoning, ToolCalls: []ToolCall{call}},
		{Role: RoleTool, Name: call.Name, ToolCallID: call.ID, Content: "probe_result"},
	})
	probe.addGenerationPrompt = true
	text, err := r.renderProbe(probe)
	if err != nil {
		return ""
	}
	return text.Value
}

// probeToolHistory finds whether the template omits a call or its result, with or without content
// beside the call. It searches for an argument, since a template may print the name with the result.
func (r *renderer) probeToolHistory(user Message) {
	for _, content := range []string{"", "probe_content"} {
		text := r.renderCallProbe(user, content, "")
		r.dropsToolCalls = r.dropsToolCalls || !strings.Contains(text, "probe_argument")
		r.dropsToolResults = r.dropsToolResults || !strings.Contains(text, "probe_result")
	}
}

// probeToolDefinitions finds where the template reads the tools from, if anywhere, and whether it
// needs their optional fields.
func (r *renderer) probeToolDefinitions(user Message) {
	probe := newConversation([]Message{user})
	probe.tools = []json.RawMessage{probeTool}
	printsTool := func() bool {
		text, err := r.render(probe)
		return err == nil && strings.Contains(text.Value, "probe_tool")
	}
	if !printsTool() {
		probe.moveToolsToSystemField()
		r.needsToolsInSystemField = printsTool()
		r.dropsTools = !r.needsToolsInSystemField
		return
	}
	probe.tools = []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "probe_tool"}}`)}
	r.needsCompleteTools = !printsTool()
}

func (r *renderer) probeReasoningField(user Message) {
	for _, r.reasoningField = range reasoningFields {
		// A template that prints a list of content as it is would print the block's type too.
		if text := r.renderCallProbe(user, "", "probe_reasoning"); strings.Contains(text, "probe_reasoning") && !strings.Contains(text, "'thinking'") && !strings.Contains(text, `"thinking"`) {
			return
		}
	}
	r.reasoningField = reasoningFields[0]
}

// probeCallDetails finds the faults of a template that prints calls.
func (r *renderer) probeCallDetails(user Message) {
	if r.dropsToolCalls {
		return
	}
	withoutContent := r.renderCallProbe(user, "", "")
	for _, quote := range []string{"'", `"`} {
		if strings.Contains(withoutContent, "="+quote+`probe_argument\`+quote) {
			r.unescapedQuote = quote
		}
	}
	printsReasoning := strings.Contains(r.renderCallProbe(user, "", "probe_reasoning"), "probe_reasoning")
	text := r.renderCallProbe(user, "probe_content", "probe_reasoning")
	r.misplacesCallContent = printsReasoning && (text == "" || strings.Index(text, "probe_content") > strings.Index(text, "probe_result"))

	// A template that compares content with none prints an extra, empty turn for an empty string.
	if !r.needsNullContent {
		r.needsNullContent = true
		withNull := r.renderCallProbe(user, "", "")
		r.needsNullContent = strings.Contains(withNull, "probe_argument") && len(withNull) < len(strings.TrimSpace(withoutContent))-len("\n\n")
	}
}
