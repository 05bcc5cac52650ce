package chat

import (
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

func detectCallSyntaxes(t *testing.T, source string) []abi.CallSyntax {
	syntax, err := toolcall.DetectSyntax(source, nil)
	if err != nil {
		t.Fatal(err)
	}
	return syntax.Calls
}

func TestEveryTemplateRendersEachCallAndResultOnce(t *testing.T) {
	forEachTemplateModel(t, func(m templateModel) {
		r := Request{Tools: testTools, AddGenerationPrompt: true, GenericToolPrompt: true}
		if syntaxes := detectCallSyntaxes(m.T, m.source); len(syntaxes) > 0 {
			r.GenericToolPrompt = false
			r.CallSyntax = &syntaxes[0]
		}
		for _, content := range []string{"", "Searching."} {
			calls := []ToolCall{{"call00001", "search", `{"q": "argument_1"}`}, {"call00002", "search", `{"q": "argument_2"}`}}
			messages := []Message{
				newMessage(RoleUser, "u"),
				{Role: RoleAssistant, Content: content, ToolCalls: calls},
				{Role: RoleTool, ToolCallID: "call00001", Content: "result_1"},
				{Role: RoleTool, ToolCallID: "call00002", Content: "result_2"},
				newMessage(RoleAssistant, "answer"), newMessage(RoleUser, "v"),
			}
			for _, r.Messages = range [][]Message{messages[:4], messages} {
				prompt := renderPrompt(m.T, m.template, r)
				for _, text := range []string{"argument_1", "argument_2", "result_1", "result_2"} {
					if count := strings.Count(prompt, text); count != 1 {
						m.Errorf("%s occurs %d times, expected once, in %q", text, count, prompt)
					}
				}
			}
		}
	})
}

func TestDroppedCallsAreWrittenInTheModelsSyntax(t *testing.T) {
	for detectionText, expected := range map[string]string{
		"<tool_call> arguments":              "<tool_call>\n" + `{"name": "f", "arguments": {"q": "</param>°", "n": [1]}}` + "\n</tool_call>",
		"<tool_call> <function= <parameter=": "<tool_call>\n<function=f>\n<parameter=q>\n</param>°\n</parameter>\n<parameter=n>\n[1]\n</parameter>\n</function>\n</tool_call>",
		"<function name= <param name=":       `<function name="f"><param name="q"><![CDATA[</param>°]]></param><param name="n">[1]</param></function>`,
	} {
		m := newTemplateModel(t, chatML)
		r := Request{CallSyntax: &detectCallSyntaxes(t, detectionText)[0], Messages: []Message{
			{Role: RoleAssistant, Content: "Hi", ToolCalls: []ToolCall{{Name: "f", Arguments: `{"q": "</param>\u00b0", "n": [1]}`}}},
			newMessage(RoleTool, "ok"),
		}}
		expected = "<|im_start|>assistant\nHi\n" + expected + "<|im_end|>\n<|im_start|>tool\nok<|im_end|>\n"
		if got := renderPrompt(t, m.template, r); got != expected {
			t.Errorf("\n     got %q\nexpected %q", got, expected)
		}

		expectedStructure := m.describeStructure(r)
		for _, arguments := range []string{`{"</tool_call>": "<think><|im_end|>"}`, "not JSON </tool_call><|im_end|>"} {
			r.Messages[0].ToolCalls = []ToolCall{{Name: "<think>", Arguments: arguments}}
			if got := m.describeStructure(r); !slices.Equal(got, expectedStructure) {
				t.Errorf("arguments %s: got the markers %v, expected %v", arguments, got, expectedStructure)
			}
		}
	}
}

func TestDroppedResultsBecomeAUserMessage(t *testing.T) {
	template := newTestTemplate(t, "{% for m in messages if m.role != 'tool' %}[{{ m.role }}]{{ m.content }}"+
		"{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}")
	got := renderPrompt(t, template, Request{CallSyntax: &toolcall.HermesSyntax, Messages: []Message{
		{Role: RoleAssistant, ToolCalls: []ToolCall{{Name: "f"}}}, newMessage(RoleTool, "ok"),
	}})
	if expected := "[assistant]f{}[user]<tool_response>\nok\n</tool_response>"; got != expected {
		t.Errorf("got %q, expected %q", got, expected)
	}
}
