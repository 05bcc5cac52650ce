package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/text/jinja"
)

// limitations lists the valid inputs that a template rejects or silently drops. They are found by
// rendering probe conversations, so no template is known by name.
type limitations struct {
	needsContentList     bool // also for content that is only text
	lacksSystemRole      bool
	lacksLaterSystem     bool // a system message that is not the first message
	needsUserMessage     bool
	needsAlternation     bool
	lacksParallelCalls   bool
	needsStringArguments bool
	needsNullContent     bool // in a message with tool calls
	dropsToolCalls       bool
	dropsToolResults     bool
	dropsTools           bool
	needsToolList        bool // an empty one where there are no tools
	needsReasoningField  bool // in every assistant message, even if it is empty
	// needsCompleteTools means that the template fails on a tool that lacks an optional field.
	needsCompleteTools bool
	// needsToolsInSystemField means that the template prints the system message's field "tools" instead of the variable.
	needsToolsInSystemField bool
	// misplacesCallContent means that content beside a call fails with reasoning, or comes after the call's result.
	misplacesCallContent bool
	// unescapedQuote is the quote between which the template prints a string argument without escapes, if it does.
	unescapedQuote string
	// reasoningField is the key of a message that the template reads reasoning from, or reasoningInContent.
	reasoningField string
}

var probeTool = json.RawMessage(`{"type": "function", "function": {"name": "probe_tool", "description": "d",
	"parameters": {"type": "object", "properties": {"a": {"type": "integer", "description": "d"}}, "required": ["a"]}}}`)

// renderProbe renders c, and retries with a tool for templates that fail without one.
func (r *renderer) renderProbe(c *conversation) (jinja.Text, error) {
	if text, err := r.render(c); err == nil {
		return text, nil
	}
	withTool := *c
	withTool.tools = []json.RawMessage{probeTool}
	return r.render(&withTool)
}

// canRender reports whether the template renders messages with every content and function name.
func (r *renderer) canRender(messages ...Message) bool {
	probe := newConversation(messages)
	probe.addGenerationPrompt = true
	text, err := r.renderProbe(probe)
	return err == nil && !slices.ContainsFunc(messages, func(m Message) bool {
		return !strings.Contains(text.Value, m.Content) ||
			slices.ContainsFunc(m.ToolCalls, func(c ToolCall) bool { return !strings.Contains(text.Value, c.Name) })
	})
}

// probeMessageFormat finds the form in which the template renders plain messages, and reports whether there is one.
func (r *renderer) probeMessageFormat(messages ...Message) bool {
	for _, r.needsContentList = range []bool{false, true} {
		for _, r.needsReasoningField = range []bool{false, true} {
			if r.canRender(messages...) {
				return true
			}
		}
	}
	r.needsContentList = false
	r.needsReasoningField = false
	return false
}

func (r *renderer) probeLimitations() {
	newProbe := func(role, label string) Message { return Message{Role: role, Content: "probe_" + role + label} }
	system := newProbe(RoleSystem, "1")
	secondSystem := newProbe(RoleSystem, "2")
	user := newProbe(RoleUser, "1")
	secondUser := newProbe(RoleUser, "2")
	assistant := newProbe(RoleAssistant, "1")
	r.reasoningField = reasoningFields[0]
	for _, r.needsToolList = range []bool{false, true, false} {
		if _, err := r.render(newConversation([]Message{user})); err == nil {
			break
		}
	}
	if !r.probeMessageFormat(user, assistant, secondUser) {
		return // there is no baseline to compare with
	}
	r.lacksSystemRole = !r.canRender(system, user)
	r.lacksLaterSystem = !r.canRender(system, user, assistant, secondSystem, secondUser) || !r.canRender(system, secondSystem, user)
	r.needsUserMessage = !r.canRender(system)
	r.needsAlternation = !r.canRender(user, secondUser)
	r.probeCallFormat(user)
	r.probeToolHistory(user)
	r.probeToolDefinitions(user)
	r.probeReasoningField(user)
	r.probeCallDetails(user)
}

// normalizeTurns returns turns that the template renders in full. It never moves text towards the
// start, which would invalidate the cached prefix.
func (l limitations) normalizeTurns(turns []turn) []turn {
	var normalized []turn
	var contents [][]jinja.Text // the parts of each normalized turn's content
	for _, t := range l.splitParallelCalls(turns) {
		last := len(normalized) - 1
		merges := false
		if t.role == RoleSystem && (l.lacksSystemRole || l.lacksLaterSystem && last >= 0) {
			t.role = RoleUser
			// After a tool result, a new user turn would make templates drop the earlier reasoning.
			merges = last >= 0 && (normalized[last].role == RoleSystem || normalized[last].role == RoleTool)
		}
		if l.needsAlternation && last >= 0 && t.role == normalized[last].role && t.role != RoleTool && normalized[last].calls == nil {
			merges = true
			normalized[last].calls = t.calls
			normalized[last].literalOrigin = t.literalOrigin
		}
		if merges {
			contents[last] = append(contents[last], t.content)
		} else {
			normalized = append(normalized, t)
			contents = append(contents, []jinja.Text{t.content})
		}
	}
	for i := range normalized {
		normalized[i].content = jinja.Join(jinja.NewTemplateText("\n\n"), contents[i])
	}
	if l.needsUserMessage && !slices.ContainsFunc(normalized, func(t turn) bool { return t.role == RoleUser }) {
		index := 0
		for index < len(normalized) && normalized[index].role == RoleSystem {
			index++
		}
		normalized = slices.Insert(normalized, index, turn{role: RoleUser})
	}
	return normalized
}

// splitParallelCalls gives each call its own turn, followed by its result, if the template supports
// only one call in a turn.
func (l limitations) splitParallelCalls(turns []turn) (split []turn) {
	if !l.lacksParallelCalls {
		return turns
	}
	for len(turns) > 0 {
		t := turns[0]
		turns = turns[1:]
		if len(t.calls) < 2 {
			split = append(split, t)
			continue
		}
		for _, c := range t.calls {
			t.calls = []call{c}
			split = append(split, t)
			t = turn{role: t.role, literalOrigin: t.literalOrigin}
			// orderToolResults has put the results in the order of the calls.
			if len(turns) > 0 && turns[0].role == RoleTool && (turns[0].toolCallID.Value == c.id.Value || turns[0].toolCallID.Value == "") {
				split = append(split, turns[0])
				turns = turns[1:]
			}
		}
	}
	return split
}
