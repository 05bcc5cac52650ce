package generate

import (
	"testing"

	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Like SmolLM3's, this template describes a call syntax but never renders tool_calls.
func TestPromptHasTheCallsThatTheTemplateOmits(t *testing.T) {
	g := newTestGenerator(t, "{# <tool_call> arguments #}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}")
	spans, err := g.Render(t.Context(), Request{Messages: []chat.Message{
		{Role: chat.RoleAssistant, ToolCalls: []chat.ToolCall{{Name: "f", Arguments: `{"a": 1}`}}},
		{Role: chat.RoleTool, Content: "ok"},
	}})
	expected := "[assistant]<tool_call>\n" + `{"name": "f", "arguments": {"a": 1}}` + "\n</tool_call>[tool]ok"
	if got := tokenizer.Join(spans); err != nil || got != expected {
		t.Errorf("got %q and error %v, expected %q", got, err, expected)
	}
}
