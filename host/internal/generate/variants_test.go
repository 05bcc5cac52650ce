package generate

import (
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/text/chat"
)

// TestOutputVariants has output that models generate and that their templates do not render.
func TestOutputVariants(t *testing.T) {
	const (
		parsed    = `f{"p":"x"}`
		object    = `{"name": "f", "arguments": {"p":"x"}}`
		kimiCall  = `<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"p":"x"}`
		recipient = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>"
	)
	for template, cases := range map[string][]scriptCase{
		"openai-gpt-oss-120b": {
			{autoCall, "<|channel|>commentary to=assistant<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>ok", completion{Reasoning: "hm", Text: "ok"}},
			{autoCall, `<|channel|>commentary to=f <|constrain|>json<|message|>{"p":"x"}`, completion{Calls: parsed}},
			{autoCall, `<|channel|>analysis to=f<|message|>{"p":"x"}`, completion{Calls: parsed}},
			{autoCall, ` to=f<|channel|>commentary json<|message|>{"p":"x"}`, completion{Calls: parsed}},
			{autoCall, `<|channel|>commentary to=assistant<|channel|>final<|message|>{"p":"x"}`, completion{Text: `{"p":"x"}`}},
			{autoCall, recipient + `{"o":{"a":1}`, completion{Calls: `f{"o":{"a":1}}`}},
			// The missing brace could also precede the comma.
			{autoCall, recipient + `{"o":{"a":1,"p":"x"}`, completion{Text: `{"o":{"a":1,"p":"x"}`}},
			{forcedCall, recipient + `{"p":"x"}`, completion{Calls: parsed}},
		},
		"google-gemma-4-31B-it": {
			{Request{Thinking: new(true)}, "<|channel><|channel>thought\nhm<channel|>ok", completion{Reasoning: "hm", Text: "ok"}},
			{autoCall, `<|tool_call>call:f{o:{<|"|>a:b<|"|>:1.5e10,'c-d':[]}}<tool_call|>`, completion{Calls: `f{"o":{"a:b":1.5e10,"c-d":[]}}`}},
		},
		"Kimi-K2-Thinking": {
			{autoCall, kimiCall, completion{Calls: parsed}},
			{autoCall, "<think>hm" + kimiCall + kimiCall, completion{Reasoning: "hm", Calls: parsed + parsed}},
			{autoCall, "ok" + kimiCall + "<|tool_call_end|><|tool_calls_section_end|>", completion{Text: "ok", Calls: parsed}},
		},
		"LFM2.5-8B-A1B": {
			{autoCall, "<|tool_call_start|>[" + object + "]<|tool_call_end|>", completion{Calls: parsed}},
			{forcedCall, `<|tool_call_start|>[f(p="x")]<|tool_call_end|>`, completion{Calls: parsed}},
		},
		"mistralai-Mistral-Nemo-Instruct-2407": {
			{forcedCall, "[TOOL_CALLS][" + object + "]", completion{Calls: parsed}},
		},
	} {
		t.Run(template, func(t *testing.T) { checkScripts(t, loadToolTemplate(t, template), cases) })
	}
}

func TestDeepSeekTagsWithASpace(t *testing.T) {
	const script = "<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"f\">\n<｜DSML｜ parameter name=\"p\" string=\"true\">1</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>"
	expected := completion{Calls: `f{"p":"1"}`}
	checkScripts(t, newTestGenerator(t, turnsTemplate+"{# <｜DSML｜ calls> #}", "｜DSML｜"), []scriptCase{{autoCall, script, expected}, {forcedCall, script, expected}})
}

func TestTemplatesThatRejectEmptyValues(t *testing.T) {
	const printCalls = `{% for c in m.tool_calls %}<TOOLCALL>{{ c.function.name }} ` +
		`{{ c.function.arguments if c.function.arguments is string else c.function.arguments | tojson }}{% endfor %}`
	messages := append(buildToolRound("", clockCall), chat.Message{Role: chat.RoleAssistant, Content: "answer_1"}, question)
	for _, condition := range []string{
		`m.role == "assistant" and m.reasoning_content is not defined`, // as in K2-Horizon
		`m.tool_calls and not m.tool_calls[0].function.arguments`,      // as in Apertus 1.5
	} {
		template := `{% for m in messages %}{% if ` + condition + ` %}{{ raise_exception("empty value") }}{% endif %}{{ m.content }}` + printCalls + `{% endfor %}`
		prompt := renderText(t, newTestGenerator(t, template), Request{Tools: awkwardTools, Messages: messages})
		if expected := "<TOOLCALL>mcp__clock-now {}result_0answer_1"; !strings.Contains(prompt, expected) {
			t.Errorf("%s: %q is missing from %q", condition, expected, prompt)
		}
	}
}
