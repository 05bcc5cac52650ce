package generate

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/testenv"
)

func loadToolTemplate(t *testing.T, name string) *Generator {
	return loadPublishedTemplate(t, testenv.FindSharedData(t, "data", "tool-templates", name+".jinja")).Generator
}

func renderText(t *testing.T, g *Generator, r Request) string {
	t.Helper()
	if r.Messages == nil {
		r.Messages = []chat.Message{question}
	}
	spans, err := g.Render(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer.Join(spans)
}

var (
	toolsF     = []json.RawMessage{defineTool("f", `{"type": "object", "properties": {"p": {"type": "string"}}}`)}
	autoCall   = Request{Tools: toolsF}
	forcedCall = Request{Tools: toolsF, ToolChoice: ToolChoice{Required: true}}
	anyObject  = Request{Format: Format{Object: true}}
)

func TestHarmony(t *testing.T) {
	const (
		analysis = "<|channel|>analysis<|message|>"
		final    = "<|channel|>final<|message|>"
		next     = "<|end|><|start|>assistant"
		call     = `<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"p":"x"}`
		parsed   = `f{"p":"x"}`
	)
	g := loadToolTemplate(t, "openai-gpt-oss-120b")
	continued := Request{Messages: []chat.Message{question, {Role: chat.RoleAssistant, Content: "So"}}, Continue: true}
	checkScripts(t, g, []scriptCase{
		{Request{}, analysis + "hm" + next + final + "ok<|return|>", completion{Reasoning: "hm", Text: "ok"}},
		{Request{}, "<|channel|>final <|constrain|>json<|message|>{}", completion{Text: "{}"}},
		{Request{}, analysis + "a" + next + analysis + "b" + next + final + "c<|¦end|>d", completion{Reasoning: "ab", Text: "c<|end|>d"}},
		{autoCall, analysis + "hm" + next + "<|channel|>commentary<|message|>Wait." + next + call + "<|call|>", completion{"hm", "Wait.", parsed, ""}},
		{autoCall, `<|channel|>analysis to=functions.f code<|message|>{"p":"x"}`, completion{Calls: parsed}},
		{autoCall, final + ` to=functions.f<|¦message|>{}`, completion{Text: " to=functions.f<|message|>{}"}},
		{Request{ThinkingBudget: 2}, analysis + "hm" + final + "ok", completion{Reasoning: "hm", Text: "ok"}},
		{Request{Thinking: new(false)}, analysis + final + "ok", completion{Text: "ok"}},
		{forcedCall, analysis + "hm<|end|>" + call + next + call, completion{Reasoning: "hm", Calls: parsed + parsed}},
		{forcedCall, call, completion{Calls: parsed}},
		{anyObject, analysis + "hm<|end|>" + final + `{"a":"<|end|>"}<|end|>`, completion{Reasoning: "hm", Text: `{"a":"<|end|>"}`}},
		{continued, " it is", completion{Text: " it is"}},
	})

	// After the budget is spent, the next message cannot be reasoning.
	opening, err := g.model.Tokenizer.Encode(analysis+"hm<|channel|>", tokenizer.Options{ParseSpecial: true})
	if err != nil {
		t.Fatal(err)
	}
	replay := newReplaySampler(opening)
	var lastMask []uint32
	runSampler(t, g, Request{ThinkingBudget: 2}, func(mask []uint32) int32 {
		lastMask = slices.Clone(mask)
		return replay(mask)
	})
	if isInMask(lastMask, 'a') || !isInMask(lastMask, 'f') {
		t.Errorf("after the budget, analysis is allowed: %t, and final: %t", isInMask(lastMask, 'a'), isInMask(lastMask, 'f'))
	}
}

func TestTextDelimiters(t *testing.T) {
	checkScripts(t, loadToolTemplate(t, "muse-glimmer"), []scriptCase{
		{Request{}, " to=self<|message|>hm<|eom|><|start|>assistant to=user<|message|>ok<|eot|>", completion{Reasoning: "hm", Text: "ok"}},
		{anyObject, " to=self<|message|>hm<|eom|> to=user<|message|>{}", completion{Reasoning: "hm", Text: "{}"}},
		{autoCall, ` to=f<|message|><atem:function_calls><atem:invoke name="f"></atem:invoke><atem:invoke name="f"></atem:invoke></atem:function_calls>`, completion{Calls: "f{}f{}"}},
	})
	checkScripts(t, loadToolTemplate(t, "thinkingmachines-Inkling-2-Small"), []scriptCase{
		{autoCall, `<|content_text|>ok<|end_message|><|message_model|><|content_invoke_tool_json|>{"name":"f","args":{}}<|end_message|>`, completion{Text: "ok", Calls: "f{}"}},
		{anyObject, "<|content_text|>{}<|end_message|>", completion{Text: "{}"}},
	})
	checkScripts(t, loadToolTemplate(t, "google-gemma-4-31B-it"), []scriptCase{
		{Request{Thinking: new(true)}, "<|channel>thought\nhm\n<channel|>ok<|channel>thought\n<channel|>", completion{Reasoning: "hm", Text: "ok"}},
		{Request{Thinking: new(true), ThinkingBudget: 3}, "<|channel>thought\nhmok", completion{Reasoning: "hm", Text: "ok"}},
		{Request{Thinking: new(true), Tools: toolsF}, "<|channel>thought\nhm<|tool_call>call:f{p:<|\"|>x<|\"|>}<tool_call|><|tool_response>", completion{Reasoning: "hm", Calls: `f{"p":"x"}`}},
	})
	checkScripts(t, newTestGenerator(t, turnsTemplate+"{# <|start_of_role|> <response> #}"), []scriptCase{
		{Request{}, "<think>hm</think><response>a</response>b</response>\n", completion{Reasoning: "hm", Text: "a</response>b"}},
		{Request{}, "<response>a</response>", completion{Text: "<response>a</response>"}},
	})
	checkScripts(t, newTestGenerator(t, turnsTemplate+"{# <|START_RESPONSE|> <|START_ACTION|> #}", "<|START_RESPONSE|>", "<|END_RESPONSE|>"), []scriptCase{
		{Request{}, "<|START_RESPONSE|>ok<|END_RESPONSE|>", completion{Text: "ok"}},
		{anyObject, "<|START_RESPONSE|>{}<|END_RESPONSE|>", completion{Text: "{}"}},
	})
}

func TestGemma4WithItsVocabulary(t *testing.T) {
	model := loadToolTemplate(t, "google-gemma-4-31B-it").model
	var err error
	model.Tokenizer, err = tokenizer.New(testtext.ReadMetadata(t, "gemma-4"), nil)
	if err != nil {
		t.Fatal(err)
	}
	g, err := New(model)
	if err != nil {
		t.Fatal(err)
	}
	const call = `<|tool_call>call:f{p:<|"|>a "b"<|"|>}<tool_call|><|tool_response>`
	checkScripts(t, g, []scriptCase{
		{Request{Tools: toolsF, Thinking: new(true)}, "<|channel>thought\nhm\n<channel|>" + call, completion{Reasoning: "hm", Calls: `f{"p":"a \"b\""}`}},
		{autoCall, `<|tool_call>call:f{p:<|"|><|¦"|>,q:<|"|>}<tool_call|><turn|>`, completion{Calls: `f{"p":"<|\"|>,q:"}`}},
		{forcedCall, call, completion{Calls: `f{"p":"a \"b\""}`}},
	})
}

// The comments hold the strings by which each family is detected.
func TestCallsOfFamiliesWithoutAStoredTemplate(t *testing.T) {
	const calls = `f{"p":"x"}f{"p":"x"}`
	const object = `{"name": "f", "arguments": {"p":"x"}}`
	const action = "\n    " + `{"tool_call_id": "0", "tool_name": "f", "parameters": {"p":"x"}}`
	for detection, script := range map[string]string{
		"<|header_start|> func_name1(":      `[f(p="x"), f(p="x")]`,
		"<|header_start|> <|python_start|>": strings.Repeat(`{"name": "f", "parameters": {"p":"x"}}`, 2),
		"<|/tool|>":                         "<|tool_call|>[" + object + ", " + object + "]<|/tool_call|>",
		"<TOOLCALL>":                        "<TOOLCALL>[" + object + ", " + object + "]</TOOLCALL>",
		"<|START_ACTION|>":                  "<|START_ACTION|>[" + action + "," + action + "\n]<|END_ACTION|>",
		"[TOOL_CALLS] [CALL_ID]":            strings.Repeat(`[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"p":"x"}`, 2),
		"<zyphra_tool_call>":                strings.Repeat("<zyphra_tool_call>\n<function=f>\n<parameter=p>\nx\n</parameter>\n</function>\n</zyphra_tool_call>\n", 2),
	} {
		checkScripts(t, newTestGenerator(t, turnsTemplate+"{# "+detection+" #}"), []scriptCase{
			{autoCall, script, completion{Calls: calls}}, {forcedCall, script, completion{Calls: calls}},
		})
	}
}

func TestPythonCalls(t *testing.T) {
	newCase := func(arguments, expected string) scriptCase {
		return scriptCase{autoCall, "<|tool_call_start|>[f(" + arguments + ")]<|tool_call_end|>", completion{Calls: "f" + expected}}
	}
	checkScripts(t, loadToolTemplate(t, "LFM2.5-8B-A1B"), []scriptCase{
		newCase(`p='it's print('a')', n=None`, `{"p":"it's print('a')","n":null}`),
		newCase(`p='\d\n\x41\'',`, `{"p":"\\d\nA'"}`),
		newCase(`p="\ud83d\ude00"`, `{"p":"😀"}`),
		newCase(`p="""a "b", c=1"""`, `{"p":"a \"b\", c=1"}`),
		{autoCall, "[g(p=1)] is not offered, and [f](url) is a link.", completion{Text: "[g(p=1)] is not offered, and [f](url) is a link."}},
	})
}

func TestForcedStringsMayHoldOtherMarkers(t *testing.T) {
	r := forcedCall
	r.Tools = []json.RawMessage{defineTool("f", `{"type": "object", "properties": {"p": {"type": "string", "maxLength": 60}, "o": {"type": "array"}, "n": {}}}`)}
	checkScripts(t, newTestGenerator(t, glmTemplate), []scriptCase{
		{r, "<tool_call>f<arg_key>p</arg_key><arg_value></tool_call><tool_call></arg_value></tool_call>", completion{Calls: `f{"p":"</tool_call><tool_call>"}`}},
		{r, "<tool_call>f<arg_key>p</arg_key><arg_value><arg_key>n</arg_key><arg_value>1</arg_value></tool_call>", completion{Calls: `f{"p":"<arg_key>n</arg_key><arg_value>1"}`}},
		{r, `<tool_call>f<arg_key>o</arg_key><arg_value>["</arg_value></tool_call>"]</arg_value></tool_call>`, completion{Calls: `f{"o":["</arg_value></tool_call>"]}`}},
	})
}

func TestReasoningControlsReachTheTemplate(t *testing.T) {
	for _, c := range []struct {
		template string
		request  Request
		expected string
	}{
		{"ByteDance-Seed-OSS", Request{ThinkingBudget: 512}, "within 512 tokens"},
		{"ByteDance-Seed-OSS", Request{Thinking: new(false)}, "thinking budget is 0"},
		{"ibm-granite-granite-3.3-2B-Instruct", Request{Thinking: new(true)}, "Write your thoughts"},
		{"thinkingmachines-Inkling-2-Small", Request{Thinking: new(false)}, "effort level: 0<"},
		{"openai-gpt-oss-120b", Request{Thinking: new(false)}, "Reasoning: low"},
		{"openai-gpt-oss-120b", Request{TemplateVariables: map[string]any{"reasoning_effort": "max"}}, "Reasoning: high"},
	} {
		if prompt := renderText(t, loadToolTemplate(t, c.template), c.request); !strings.Contains(prompt, c.expected) {
			t.Errorf("%s: %q is missing from %q", c.template, c.expected, prompt)
		}
	}
}

func TestToolHistoryHasTheFormThatTheTemplateExpects(t *testing.T) {
	round := Request{Tools: awkwardTools, Messages: buildToolRound("Searching.", clockCall, clockCall)}
	for template, expected := range map[string]string{
		"openai-gpt-oss-120b":                      "<|channel|>analysis<|message|>thought_1\n\nSearching.<|end|>",
		"google-gemma-4-31B-it":                    "thought_1\n\nSearching.\n<channel|><|tool_call>",
		"mistralai-Ministral-3-14B-Reasoning-2512": "[THINK]thought_1[/THINK]Searching.[TOOL_CALLS]",
		"mistralai-Mistral-Nemo-Instruct-2407":     `{"content": result_1, "call_id": "000000001"}`,
		"Kimi-K2-Thinking":                         "functions.mcp__clock-now:1\nresult_1",
		"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "To call one, write:\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\n",
	} {
		if prompt := renderText(t, loadToolTemplate(t, template), round); !strings.Contains(prompt, expected) {
			t.Errorf("%s: %q is missing from %q", template, expected, prompt)
		}
	}
}

func TestToolsReachEveryKindOfTemplate(t *testing.T) {
	const listed = `You can call these tools:` + "\n" + `{"name":"f",`
	const printsTools = turnsTemplate + `{{ tools | tojson if tools }}`
	for template, expected := range map[string]string{
		// Its calls look like Hermes's in the source, but do not parse.
		printsTools + `{% for m in messages %}{% for c in m.tool_calls %}<tool_call><{{ c.function.name }}>{{ c.function.arguments }}{% endfor %}{% endfor %}`: listed,
		// It fails on a property without a description.
		turnsTemplate + `{% for t in tools %}{{ t.function.name }}{% for p in t.function.parameters.properties.values() %}{{ p.description + "" }}{% endfor %}{% endfor %}{# <TOOLCALL> #}`: listed,
		`{% for m in messages %}{{ m.content }}{% if 'tools' in m %}{{ '<|tool|>' + m.tools + '<|/tool|>' }}{% endif %}{% endfor %}`:                                                        `<|tool|>[{"name":"f",`,
	} {
		if prompt := renderText(t, newTestGenerator(t, template), autoCall); !strings.Contains(prompt, expected) || strings.Contains(prompt, `"function"`) {
			t.Errorf("got %q, expected the tools only in %q", prompt, expected)
		}
	}
}
