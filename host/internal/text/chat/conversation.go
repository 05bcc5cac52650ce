package chat

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/archhost/archhost/host/internal/text/jinja"
)

// conversation is a Request whose strings carry their origins, so that provenance survives when
// messages are merged or change role.
type conversation struct {
	turns               []turn
	tools               []json.RawMessage
	variables           map[string]any // Jinja values
	addGenerationPrompt bool
	origins             originTable
}

// turn is one item of the template's "messages".
type turn struct {
	role                                 string
	content, reasoning, name, toolCallID jinja.Text
	calls                                []call
	tools                                jinja.Text   // of a system turn; see limitations.needsToolsInSystemField
	literalOrigin                        jinja.Origin // for the arguments of calls, and an unknown role
}

type call struct {
	id, name  jinja.Text
	arguments string
}

func newConversation(messages []Message) *conversation {
	c := &conversation{origins: newOriginTable()}
	for i, m := range messages {
		c.turns = append(c.turns, c.newTurn(m, i))
	}
	return c
}

// newTurn converts the message at index. Only system and assistant content may contain marker
// tokens: the first is the operator's, and the second can replay a <think> block or a call as it
// was generated. Reasoning and arguments lie between markers, so a marker in them was plain text.
func (c *conversation) newTurn(m Message, index int) turn {
	if m.Role == roleDeveloper {
		m.Role = RoleSystem
	}
	info := originInfo{unit: index, anchor: m.Role == RoleSystem || m.Role == RoleUser}
	literal := c.origins.add(info, true)
	contentOrigin := literal
	contentOrigin.Literal = m.Role != RoleSystem && m.Role != RoleAssistant
	t := turn{
		role:          m.Role,
		content:       c.newContent(m, contentOrigin),
		reasoning:     jinja.NewInputText(m.Reasoning, literal),
		name:          jinja.NewInputText(m.Name, literal),
		toolCallID:    jinja.NewInputText(m.ToolCallID, literal),
		literalOrigin: literal,
	}
	info.isReference = true
	for _, toolCall := range m.ToolCalls {
		t.calls = append(t.calls, call{
			id:        jinja.NewInputText(toolCall.ID, c.origins.add(info, true)),
			name:      jinja.NewInputText(toolCall.Name, c.origins.add(info, true)),
			arguments: toolCall.Arguments,
		})
	}
	return t
}

// orderToolResults sorts, in place, the tool results after each assistant message into the order of
// its calls, since most templates pair them by position.
func orderToolResults(messages []Message) {
	for i, m := range messages {
		if m.Role != RoleAssistant || len(m.ToolCalls) < 2 {
			continue
		}
		var positions []int
		var results []Message
		for j := i + 1; j < len(messages) && messages[j].Role != RoleAssistant; j++ {
			if messages[j].Role == RoleTool {
				positions = append(positions, j)
				results = append(results, messages[j])
			}
		}
		for k, resultIndex := range sortByCall(results, m.ToolCalls) {
			messages[positions[k]] = results[resultIndex]
		}
	}
}

// sortByCall returns the indices of results in the order of calls. Results with a missing or unknown
// id take the unanswered calls in order.
func sortByCall(results []Message, calls []ToolCall) []int {
	unanswered := map[string][]int{} // call indices by id; some clients repeat an id
	for i, c := range calls {
		unanswered[c.ID] = append(unanswered[c.ID], i)
	}
	callIndices := slices.Repeat([]int{-1}, len(results))
	answered := make([]bool, len(calls))
	for i, result := range results {
		if queue := unanswered[result.ToolCallID]; len(queue) > 0 {
			callIndices[i] = queue[0]
			answered[queue[0]] = true
			unanswered[result.ToolCallID] = queue[1:]
		}
	}
	order := make([]int, len(results))
	nextCall := 0
	for i := range results {
		order[i] = i
		if callIndices[i] >= 0 {
			continue
		}
		for nextCall < len(calls) && answered[nextCall] {
			nextCall++
		}
		callIndices[i] = nextCall
		nextCall++
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(callIndices[a], callIndices[b]) })
	return order
}
