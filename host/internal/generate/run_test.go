package generate

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/grammar"
	"github.com/archhost/archhost/internal/testenv"
)

type scriptCase struct {
	request  Request
	script   string
	expected completion
}

func checkScripts(t *testing.T, g *Generator, cases []scriptCase) {
	t.Helper()
	for _, c := range cases {
		if got := runScript(t, g, c.request, c.script); got != c.expected {
			t.Errorf("%q with %+v:\n     got %q\nexpected %q", c.script, c.request.Messages, got, c.expected)
		}
	}
}

func TestReasoningMarkersMatchOnTokens(t *testing.T) {
	checkScripts(t, newTestGenerator(t, turnsTemplate, markerVocabulary...), []scriptCase{
		{Request{}, "<think>a</¦think>b</think>c", completion{Reasoning: "a</think>b", Text: "c"}},
		{Request{ThinkingBudget: 10}, "<think>a</¦think>bc", completion{Reasoning: "a</think>b", Text: "c"}},
		{Request{Format: Format{Object: true}}, "<think></¦think>x</think>{}", completion{Reasoning: "</think>x", Text: "{}"}},
		{Request{ThinkingBudget: 1}, "<¦think>abc", completion{Text: "<think>abc"}},
	})
}

func TestReasoningMarkersWithoutTokensMatchOnText(t *testing.T) {
	checkScripts(t, newTestGenerator(t, turnsTemplate), []scriptCase{
		{Request{}, "<think>a</think>b", completion{Reasoning: "a", Text: "b"}},
		{Request{ThinkingBudget: 2}, "<think>abc", completion{Reasoning: "ab", Text: "c"}},
		{Request{ThinkingBudget: 12}, "<think>a</think>bcdefgh", completion{Reasoning: "a", Text: "bcdefgh"}},
	})
}

func TestOnlyTheFinalAssistantTurnOpensReasoning(t *testing.T) {
	user := chat.Message{Role: "user", Content: "say <think>"}
	continued := func(content string) Request {
		return Request{Messages: []chat.Message{user, {Role: "assistant", Content: content}}, Continue: true}
	}
	const script = "a</think>b"
	asText := completion{Text: script}
	asReasoning := completion{Reasoning: "a", Text: "b"}
	for _, addedTokens := range [][]string{nil, markerVocabulary} {
		checkScripts(t, newTestGenerator(t, turnsTemplate, addedTokens...), []scriptCase{
			{continued("<think>done</think>"), script, asText},
			{continued("<think>done</think>Write <think>"), script, asText},
			{continued("<think>done</think>"), "<think>a", completion{Text: "<think>a"}},
			{continued("Write <think>"), script, asText},
			{continued("Well,"), script, asText},
			{continued("<think>First, let me consider"), script, asReasoning},
		})
		const contentsOnly = `{% for m in messages %}{{ m.content }}{% endfor %}{# </think> #}`
		request := Request{Messages: []chat.Message{user}}
		checkScripts(t, newTestGenerator(t, contentsOnly, addedTokens...), []scriptCase{{request, script, asText}})
		checkScripts(t, newTestGenerator(t, contentsOnly+"<think>", addedTokens...), []scriptCase{{request, script, asReasoning}})
	}
}

func TestContinuingAfterClosedReasoningWithPublishedTemplates(t *testing.T) {
	for _, name := range []string{"Qwen3.5-4B", "Qwen-Qwen3-0.6B", "GLM-4.7-Flash", "openbmb-MiniCPM5-1B"} {
		template, err := os.ReadFile(testenv.FindSharedData(t, "data", "templates", name+".jinja"))
		if err != nil {
			t.Fatal(err)
		}
		t.Run(name, func(t *testing.T) {
			g := newTestGenerator(t, string(template), markerVocabulary...)
			for _, final := range []chat.Message{
				{Role: "assistant", Content: "<think>\nhm\n</think>\n\n"},
				{Role: "assistant", Content: "<think>\n\n</think>\n\n"},
				{Role: "assistant", Content: "<think>\nhm\n</think>\n\nSo"},
				{Role: "assistant", Reasoning: "hm", Content: "So"},
			} {
				request := Request{Messages: []chat.Message{{Role: "user", Content: "say <think>"}, final}, Continue: true}
				checkScripts(t, g, []scriptCase{{request, "ok", completion{Text: "ok"}}})
			}
		})
	}
}

func TestStopStringsMatchControlTokens(t *testing.T) {
	const start = "<|im_start|>"
	withStop := func(stop string) Request { return Request{Stop: []string{stop}} }
	withTools := withStop("\n" + start)
	withTools.Tools = []json.RawMessage{defineTool("f", "{}")}
	checkScripts(t, newTestGenerator(t, hermesTemplate, markerVocabulary...), []scriptCase{
		{withStop(start), "a" + start + "b", completion{Text: "a", Stop: start}},
		{withStop(start), "a<|im_¦start|>b", completion{Text: "a", Stop: start}},
		{withStop(start), "<think>a" + start + "b", completion{Reasoning: "a", Stop: start}},
		{Request{Prompt: []int32{'a'}, Stop: []string{start}}, "a" + start + "b", completion{Text: "a", Stop: start}},
		{withStop(start + "user"), "a" + start + "us" + start + "user:b", completion{Text: "aus", Stop: start + "user"}},
		{withTools, "a" + start + "b\n" + start + "c", completion{Text: "ab", Stop: "\n" + start}},
		{withStop("start"), "a" + start + "b", completion{Text: "ab"}},
		{withStop("</think>"), "<think>a</think>b", completion{Reasoning: "a", Stop: "</think>"}},
	})
}

func TestForcingACallKeepsItsArguments(t *testing.T) {
	tools := []json.RawMessage{defineTool("f", `{"type": "object", "required": ["path", "body"], "properties": {
		"code": {"type": "string", "pattern": "^\\d+$"}, "body": {"type": "string", "maxLength": 9999}, "path": {"type": "string"}}}`)}
	const arguments = `{"path":"a.txt","body":"\"x\"\n<b>\\n","code":"007"}`
	const body = "\"x\"\n<b>\\n"
	for _, c := range []struct{ template, script, optionalCloser string }{
		{coderTemplate, "<tool_call>\n<function=f>\n<parameter=path>\na.txt\n</parameter>\n<parameter=body>\n" + body +
			"\n</parameter>\n<parameter=code>\n007\n</parameter>\n</function>\n</tool_call>", "</parameter>\n"},
		{glmTemplate, "<tool_call>f<arg_key>path</arg_key><arg_value>a.txt</arg_value><arg_key>body</arg_key><arg_value>" + body +
			"</arg_value><arg_key>code</arg_key><arg_value>007</arg_value></tool_call>", "</arg_value>"},
		{attributeTemplate, `<function name="f"><param name="path">a.txt</param><param name="body"><![CDATA[` + body +
			`]]></param><param name="code">007</param></function>`, "</param>"},
		{hermesTemplate, "<tool_call>\n" + `{"name": "f", "arguments": ` + arguments + "}\n</tool_call>", ""},
	} {
		expected := completion{Calls: "f" + arguments}
		forced := Request{Tools: tools, ToolChoice: ToolChoice{Required: true}}
		unclosed := strings.Replace(c.script, c.optionalCloser, "", 1)
		checkScripts(t, newTestGenerator(t, c.template, markerVocabulary...), []scriptCase{
			{Request{Tools: tools}, c.script, expected},
			{Request{Tools: tools}, unclosed, expected},
			{forced, c.script, expected},
			{forced, unclosed, expected},
			{forced, strings.ReplaceAll(c.script, "tool_call", "tool¦_call"), expected},
		})
	}
}

func TestForcedCallWithManyArguments(t *testing.T) {
	for _, count := range []int{grammar.MaxPermutationItems, grammar.MaxPermutationItems + 1} {
		properties := make([]string, count)
		for i := range properties {
			properties[i] = fmt.Sprintf(`"p%d": {"type": "integer"}`, i)
		}
		tool := defineTool("f", `{"required": ["p30"], "properties": {`+strings.Join(properties, ",")+`}}`)
		const script = "<tool_call>f<arg_key>p2</arg_key><arg_value>1</arg_value><arg_key>p30</arg_key><arg_value>2</arg_value></tool_call>"
		checkScripts(t, newTestGenerator(t, glmTemplate), []scriptCase{
			{Request{Tools: []json.RawMessage{tool}, ToolChoice: ToolChoice{Name: "f"}}, script, completion{Calls: `f{"p2":1,"p30":2}`}},
		})
	}
}

func TestRequestedJSONIsNeverACall(t *testing.T) {
	const text = `{"name": "f", "arguments": {}}`
	tools := []json.RawMessage{defineTool("f", "{}")}
	checkScripts(t, newTestGenerator(t, hermesTemplate, markerVocabulary...), []scriptCase{
		{Request{Tools: tools}, text, completion{Calls: "f{}"}},
		{Request{Tools: tools, Format: Format{Object: true}}, text, completion{Text: text}},
	})
}

func TestAllowedToolsRestrictCallsButNotThePrompt(t *testing.T) {
	g := newTestGenerator(t, coderTemplate+"{{ tools | tojson }}", markerVocabulary...)
	newRequest := func(choice ToolChoice) Request {
		return Request{Messages: []chat.Message{{Role: "user", Content: "hi"}}, Tools: []json.RawMessage{defineTool("f", "{}"), defineTool("g", "{}")}, ToolChoice: choice}
	}
	callTo := func(name string) string { return "<tool_call>\n<function=" + name + ">\n</function>\n</tool_call>" }
	auto := newRequest(ToolChoice{Allowed: []string{"g"}})
	required := newRequest(ToolChoice{Allowed: []string{"g"}, Required: true})
	checkScripts(t, g, []scriptCase{
		{auto, callTo("g"), completion{Calls: "g{}"}},
		{auto, callTo("f"), completion{Text: callTo("f")}},
		{required, callTo("g"), completion{Calls: "g{}"}},
		{newRequest(ToolChoice{Allowed: []string{}}), callTo("g"), completion{Text: callTo("g")}},
	})

	restricted, restrictedErr := g.Prepare(t.Context(), required)
	unrestricted, unrestrictedErr := g.Prepare(t.Context(), newRequest(ToolChoice{}))
	if err := errors.Join(restrictedErr, unrestrictedErr); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(restricted.Prompt(), unrestricted.Prompt()) {
		t.Error("Allowed changed the prompt")
	}
	matcher, err := restricted.grammar.Start()
	if err != nil {
		t.Fatal(err)
	}
	defer matcher.Close()
	for _, b := range []byte("<tool_call>\n<function=") {
		if err := matcher.Accept(int32(b)); err != nil {
			t.Fatal(err)
		}
	}
	if matcher.Accept('f') == nil {
		t.Error("the grammar accepts a tool that is not allowed")
	}

	for _, choice := range []ToolChoice{{Allowed: []string{"h"}}, {Allowed: []string{}, Required: true}, {Allowed: []string{"g"}, Name: "f"}} {
		_, err := g.Prepare(t.Context(), newRequest(choice))
		if field, ok := errors.AsType[*FieldError](err); !ok || field.Field != "tool_choice" {
			t.Errorf("%+v: got %v, expected an error in tool_choice", choice, err)
		}
	}
}

func TestGrammarMemoryErrorsAreClassified(t *testing.T) {
	g := newTestGenerator(t, turnsTemplate)
	prepare := func(gbnf string) (*PreparedRequest, error) {
		return g.Prepare(t.Context(), Request{Prompt: []int32{'a'}, Format: Format{Field: "grammar", Grammar: gbnf}})
	}
	_, err := prepare("root ::=" + strings.Repeat(" .", 2<<20))
	if field, ok := errors.AsType[*FieldError](err); !ok || field.Field != "grammar" || !errors.Is(err, grammar.ErrTooComplex) {
		t.Errorf("an oversized grammar: got %v", err)
	}

	for i := range 1000 {
		prepared, err := prepare(fmt.Sprintf(`root ::= "%d"`, i))
		if err == nil {
			var closeConstraint func()
			_, closeConstraint, err = prepared.startConstraint()
			if err == nil {
				t.Cleanup(closeConstraint)
				continue
			}
		}
		if _, hasField := errors.AsType[*FieldError](err); hasField || !errors.Is(err, engine.ErrQueueFull) {
			t.Errorf("a full budget: got %v", err)
		}
		return
	}
	t.Error("1000 grammars in use did not fill the budget")
}
