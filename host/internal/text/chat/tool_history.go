package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/jinja"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// moveCallsToContent appends each turn's tool calls to its content. The delimiters of syntax count
// as the template's text; names and arguments stay literal input.
func (c *conversation) moveCallsToContent(syntax abi.CallSyntax) {
	for i := range c.turns {
		t := &c.turns[i]
		if len(t.calls) == 0 {
			continue
		}
		if t.content.Value != "" {
			t.content = jinja.Concat(t.content, jinja.NewTemplateText("\n"))
		}
		t.content = jinja.Concat(t.content, formatCalls(syntax, t.calls, t.literalOrigin))
		t.calls = nil
	}
}

// moveResultsToUserMessages replaces each run of tool results with one user turn, in the Hermes format.
func (c *conversation) moveResultsToUserMessages() {
	var turns []turn
	for remaining := c.turns; len(remaining) > 0; {
		if remaining[0].role != RoleTool {
			turns = append(turns, remaining[0])
			remaining = remaining[1:]
			continue
		}
		var results []jinja.Text
		for len(remaining) > 0 && remaining[0].role == RoleTool {
			results = append(results, encloseText(abi.Delimiters{Open: "<tool_response>\n", Close: "\n</tool_response>"}, remaining[0].content))
			remaining = remaining[1:]
		}
		turns = append(turns, turn{role: RoleUser, content: joinText("\n", results)})
	}
	c.turns = turns
}

// linkToolResults gives each tool result the name of its call, and each call and its result an id
// in the syntax's form, if it has one. orderToolResults has put the results in the order of the calls.
func (c *conversation) linkToolResults(idPattern string) {
	var calls []call           // of the last assistant turn
	var indices map[string]int // of calls, by the client's id
	var clientIDs []string
	next := 0
	callCount := 0
	assignID := func(target *jinja.Text, name jinja.Text) {
		if idPattern != "" {
			id := fmt.Sprintf("%09d", callCount)
			*target = name.Derive(formatPattern(idPattern, call{name: name, id: jinja.NewTemplateText(id)}, callCount).Value)
			callCount++
		}
	}
	for i := range c.turns {
		t := &c.turns[i]
		if t.role == RoleAssistant {
			calls = t.calls
			indices = map[string]int{}
			clientIDs = nil
			next = 0
			for j := range calls {
				indices[calls[j].id.Value] = j
				clientIDs = append(clientIDs, calls[j].id.Value)
				assignID(&calls[j].id, calls[j].name)
			}
		}
		if t.role != RoleTool {
			continue
		}
		if index, ok := indices[t.toolCallID.Value]; ok && index > next && clientIDs[next] != t.toolCallID.Value {
			next = index // the calls before it have no result
		}
		if next >= len(calls) {
			assignID(&t.toolCallID, t.name)
			continue
		}
		if t.name.Value == "" {
			t.name = calls[next].name
		}
		if idPattern != "" {
			t.toolCallID = calls[next].id
		}
		next++
	}
}

// moveCallContentToReasoning serves a template that cannot print content beside calls. Such templates
// print reasoning only after the last user message, so earlier turns keep their content instead.
func (c *conversation) moveCallContentToReasoning() {
	isCurrentRound := true
	for i := range slices.Backward(c.turns) {
		t := &c.turns[i]
		isCurrentRound = isCurrentRound && t.role != RoleUser
		switch {
		case t.calls == nil || t.content.Value == "":
		case !isCurrentRound:
			t.reasoning = jinja.Text{}
		case t.reasoning.Value == "":
			t.reasoning = t.content
			t.content = jinja.Text{}
		default:
			t.reasoning = jinja.Concat(t.reasoning, jinja.NewTemplateText("\n\n"), t.content)
			t.content = jinja.Text{}
		}
	}
}

// escapeStringArguments escapes backslashes and quote in each top-level string argument, for a
// template that prints those between quotes as they are.
func (c *conversation) escapeStringArguments(quote string) {
	escaper := strings.NewReplacer(`\`, `\\`, quote, `\`+quote)
	for _, t := range c.turns {
		for i := range t.calls {
			var members []string
			for key, value := range parseArguments(t.calls[i].arguments).ForEach {
				if value.Type == gjson.String {
					value.Raw = plainjson.Quote(escaper.Replace(value.Str))
				}
				members = append(members, key.Raw+": "+value.Raw)
			}
			t.calls[i].arguments = "{" + strings.Join(members, ", ") + "}"
		}
	}
}
