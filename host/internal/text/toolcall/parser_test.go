package toolcall

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/testenv"
)

// Each constant holds only the strings by which Detect recognizes a family's template.
const (
	coder   = "<tool_call><function=<parameter="
	qwen35  = coder + `</think>\n\n`
	glm     = "<tool_call><arg_key></think>"
	minicpm = `<function name=<param name=</think>\n\n`
	qwen25  = "<tool_call> arguments"
	qwen3   = qwen25 + `</think>\n\n`
	llama3  = `<|start_header_id|>"parameters"`
)

var offeredTools = []Tool{
	{Name: "f", Parameters: json.RawMessage(`{"type":"object","$defs":{"a text":{"type":"string"},"count":{"type":"integer"},"loop":{"$ref":"#/$defs/loop"}},
		"properties":{"p":{"type":"string"},"b":{"type":"boolean"},"n":{"$ref":"#/$defs/count"},"o":{"type":"object"},
		"maybe":{"anyOf":[{"type":"string"},{"type":"null"}]},"a.b":{"enum":["1","2"]},"loop":{"$ref":"#/$defs/loop"},
		"escaped":{"$ref":"#/$defs/a%20text"},"child":{"anyOf":[{"$ref":"#"},{"type":"string"}]}}}`)},
	{Name: "ls"}, {Name: "now"},
}

type parsedOutput struct {
	Reasoning, Text string
	Calls           []Call
}

func (r *parsedOutput) add(parts []Part) {
	for _, part := range parts {
		r.Reasoning += part.Reasoning
		r.Text += part.Text
		if part.Call != nil {
			r.Calls = append(r.Calls, *part.Call)
		}
	}
}

func detectSyntax(t testing.TB, template string) abi.Syntax {
	syntax, err := DetectSyntax(template, nil)
	if err != nil {
		t.Fatal(err)
	}
	return syntax
}

func parseChunks(syntax abi.Syntax, inReasoning, isTruncated bool, chunks ...string) parsedOutput {
	var r parsedOutput
	p := NewParser(Options{Syntax: syntax, Tools: offeredTools, Phase: map[bool]Phase{true: InReasoning}[inReasoning]})
	for _, chunk := range chunks {
		r.add(p.Write(chunk))
	}
	r.add(p.Close(isTruncated))
	return r
}

func splitBytes(text string) []string {
	chunks := make([]string, len(text))
	for i := range chunks {
		chunks[i] = text[i : i+1]
	}
	return chunks
}

func coderCall(key, value string) string {
	return "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value + "\n</parameter>\n</function>\n</tool_call>"
}

func expectCall(arguments string) parsedOutput { return parsedOutput{Calls: []Call{{"f", arguments}}} }

const (
	bareLs     = "<function=ls>\n</function>\n</tool_call>"
	example    = `{"p":"x","b":true}`
	spaced     = `{"p": "x", "b": true}`
	twoStrings = `{"p":"a.txt","escaped":"hi"}`
	jsonCall   = `{"name": "f", "arguments": ` + spaced + `}`
	glmCall    = "<tool_call>now</tool_call>"
)

func hermesCall(body string) string { return HermesSyntax.Call.Open + body + HermesSyntax.Call.Close }

var parseCases = []struct {
	name, template string
	inReasoning    bool
	output         string
	expected       parsedOutput // the zero value means that the output stays text
}{
	{"tags", coder, false, "<tool_call>\n<function=f>\n<parameter=p>\nx\n</parameter>\n<parameter=b>\nTrue\n</parameter>\n</function>\n</tool_call>", expectCall(example)},
	{"text and two calls", qwen35, true, "hm\n</think>\n\nOn it.\n\n" + coderCall("n", "3") + "\n" + coderCall("b", "false") + "\n",
		parsedOutput{"hm", "On it.", []Call{{"f", `{"n":3}`}, {"f", `{"b":false}`}}}},
	{"no opening tag", coder, false, "Let me look.\n" + bareLs, parsedOutput{Text: "Let me look.", Calls: []Call{{"ls", "{}"}}}},
	{"in a fence", coder, false, "Like so:\n```xml\n" + bareLs + "\n```\n", parsedOutput{}},
	{"marked, in a fence", coder, false, "~~~\n" + coderCall("p", "x") + "\n~~~", parsedOutput{}},
	{"in a code span", coder, false, "Write `<function=ls></function>` for that.", parsedOutput{}},
	{"not offered", coder, false, "Let me look.\n<function=rm>\n</function>\n</tool_call>", parsedOutput{}},
	{"marked, not offered", coder, false, "<tool_call>\n<function=rm>\n</function>\n</tool_call>", parsedOutput{Calls: []Call{{"rm", "{}"}}}},
	{"shell characters", coder, false, coderCall("p", "make && cat <in"), expectCall(`{"p":"make && cat <in"}`)},
	{"closer in mid-line", coder, false, coderCall("p", "a</parameter><parameter=b>c</parameter>"), expectCall(`{"p":"a</parameter><parameter=b>c</parameter>"}`)},
	{"closer on its own line", coder, false, coderCall("p", "a\n</parameter>\nb"), expectCall(`{"p":"a\n</parameter>\nb"}`)},
	{"framing left out", coder, false, "<function=f>\n<parameter=p>x</parameter>\n</function>", expectCall(`{"p":"x"}`)},
	{"own white space", coder, false, coderCall("p", "    x\n"), expectCall(`{"p":"    x\n"}`)},
	{"empty string", coder, false, coderCall("p", ""), expectCall(`{"p":""}`)},
	{"digits as a string", coder, false, coderCall("p", "007"), expectCall(`{"p":"007"}`)},
	{"JSON as a string", coder, false, coderCall("p", `{"a": 1}`), expectCall(`{"p":"{\"a\": 1}"}`)},
	{"enum of strings", coder, false, coderCall("a.b", "1"), expectCall(`{"a.b":"1"}`)},
	{"None", coder, false, coderCall("maybe", "None"), expectCall(`{"maybe":null}`)},
	{"nullable string", coder, false, coderCall("maybe", "12"), expectCall(`{"maybe":"12"}`)},
	{"circular schema", coder, false, coderCall("loop", "12"), expectCall(`{"loop":12}`)},
	{"escaped reference", coder, false, coderCall("escaped", "12"), expectCall(`{"escaped":"12"}`)},
	{"reference to the root", coder, false, coderCall("child", "{}"), expectCall(`{"child":{}}`)},
	{"long value", coder, false, coderCall("p", strings.Repeat("<a>", 300)), expectCall(`{"p":"` + strings.Repeat("<a>", 300) + `"}`)},
	{"talk of tags", coder, false, "a < b, and <tool_call> opens a call. <", parsedOutput{}},

	{"key and value", glm, true, "hm</think>ok<tool_call>f<arg_key>p</arg_key><arg_value>x</arg_value><arg_key>b</arg_key><arg_value>true</arg_value></tool_call>",
		parsedOutput{"hm", "ok", []Call{{"f", example}}}},
	{"no arguments", glm, true, "</think><tool_call>now</tool_call>", parsedOutput{Calls: []Call{{"now", "{}"}}}},
	{"newlines between tags", glm, false, "<tool_call>f\n<arg_key>p</arg_key>\n<arg_value> x\n</arg_value>\n</tool_call>", expectCall(`{"p":" x\n"}`)},
	{"right after a fence", glm, false, "```\nx\n```<tool_call>now</tool_call>", parsedOutput{Text: "```\nx\n```", Calls: []Call{{"now", "{}"}}}},
	{"prompt opens reasoning", glm, true, "hm</think>ok", parsedOutput{Reasoning: "hm", Text: "ok"}},

	{"attributes", minicpm, false, `<function name="f"><param name="p">x</param><param name="b">True</param></function>`, expectCall(example)},
	{"CDATA", minicpm, false, "<function name=\"f\"><param name=\"p\"><![CDATA[a</param></function>\n]]></param></function>", expectCall(`{"p":"a</param></function>\n"}`)},
	{"Python literal", minicpm, false, `<function name="f"><param name="o">{'a': ['it\'s "None"', None, "True"]}</param></function>`,
		expectCall(`{"o":{"a": ["it's \"None\"", null, "True"]}}`)},

	{"JSON", qwen25, false, "<tool_call>\n{\"name\": \"f\", \"arguments\": " + spaced + "}\n</tool_call>", expectCall(spaced)},
	{"closer in a JSON string", qwen25, false, `<tool_call>{"arguments": {"p": "</tool_call>"}, "name": "f"}</tool_call>`, expectCall(`{"p": "</tool_call>"}`)},
	{"arguments in a string", qwen25, false, `<tool_call>{"name": "f", "arguments": "{\"n\": 1}"}`, expectCall(`{"n": 1}`)},
	{"broken JSON", qwen25, false, `<tool_call>{"name": "f", "arguments": {p}}</tool_call>`, parsedOutput{}},
	{"model opens reasoning", qwen3, false, "<think>\na\n\nb\n</think>\n\n  c\n", parsedOutput{Reasoning: "a\n\nb", Text: "  c\n"}},
	{"late think tag", qwen3, false, " Use <think>x</think>.", parsedOutput{}},

	{"bare JSON", llama3, false, `{"name": "f", "parameters": ` + spaced + `}`, expectCall(spaced)},
	{"bare JSON, not offered", llama3, false, `{"name": "Ada", "parameters": {}}`, parsedOutput{}},
	{"other JSON", llama3, false, `{"name": "f"} {"a": 1}`, parsedOutput{}},
	{"tagged JSON", llama3, false, `<|python_tag|>{"type": "function", "name": "f", "parameters": {}}`, expectCall("{}")},
	{"built-in tool", llama3, false, `<|python_tag|>f.call(p="a "b" c", n="2")`, expectCall(`{"p":"a \"b\" c","n":2}`)},

	{"unclosed value", coder, false, coderCall("p", "a.txt\n<parameter=escaped>\nhi"), expectCall(twoStrings)},
	{"unclosed value, key and value", glm, false, "<tool_call>f<arg_key>p</arg_key><arg_value>a.txt<arg_key>escaped</arg_key><arg_value>hi</arg_value></tool_call>", expectCall(twoStrings)},
	{"unclosed value, attributes", minicpm, false, `<function name="f"><param name="p">a.txt<param name="escaped"><![CDATA[hi]]></param></function>`, expectCall(twoStrings)},
	{"unclosed value, built-in tool", llama3, false, `<|python_tag|>f.call(p="a.txt, escaped="hi")`, expectCall(twoStrings)},
	{"no value closed", coder, false, "<tool_call>\n<function=f>\n<parameter=p>\na.txt\n<parameter=escaped>\nhi\n</function>\n</tool_call>", expectCall(twoStrings)},
	{"unclosed value before a call", coder, false, "<tool_call>\n<function=f>\n<parameter=p>\nx\n</function>\n</tool_call>\n" + coderCall("n", "3"),
		parsedOutput{Calls: []Call{{"f", `{"p":"x"}`}, {"f", `{"n":3}`}}}},
	{"undeclared key in a value", coder, false, coderCall("p", "a\n<parameter=z>\nb"), expectCall(`{"p":"a\n<parameter=z>\nb"}`)},
	{"key in a value and later", coder, false, coderCall("p", "a\n<parameter=n>\n1\n</parameter>\n<parameter=n>\n2"), expectCall(`{"p":"a\n<parameter=n>\n1","n":2}`)},
	{"key in CDATA", minicpm, false, `<function name="f"><param name="p"><![CDATA[<param name="n">1]]></param></function>`, expectCall(`{"p":"<param name=\"n\">1"}`)},
	{"all on one line", coder, false, "<tool_call><function=f><parameter=p>x</parameter><parameter=b>true</parameter></function></tool_call>", expectCall(example)},
	{"no function closer", coder, false, "<tool_call>\n<function=f>\n<parameter=p>\nx\n</parameter>\n</tool_call>", expectCall(`{"p":"x"}`)},
	{"repeated argument", coder, false, coderCall("n", "1\n</parameter>\n<parameter=n>\n1"), expectCall(`{"n":1}`)},
	{"conflicting arguments", coder, false, coderCall("n", "1\n</parameter>\n<parameter=n>\n2"), parsedOutput{}},
	{"misspelled closer", coder, false, "<tool_call>\n<function=f>\n<parameter=p>\nx\n</param>\n</function>\n</tool_call>", parsedOutput{}},
	{"unfinished value", coder, false, "<tool_call>\n<function=f>\n<parameter=p>\nx", parsedOutput{}},
	{"JSON in a tagged syntax", coder, false, hermesCall(jsonCall), expectCall(spaced)},

	{"missing brace", qwen25, false, hermesCall(`{"name": "f", "arguments": ` + spaced), expectCall(spaced)},
	{"misplaced brace", qwen25, false, hermesCall(`{"name": "f", "arguments": {"o": {"k": 1, "p": "x"}}`), parsedOutput{}},
	{"doubled braces", qwen25, false, hermesCall("{" + jsonCall + "}"), expectCall(spaced)},
	{"early brace", qwen25, false, hermesCall(`{"name": "f", "arguments": {"p": "x"}}, "b": true}}`), parsedOutput{}},
	{"Python call", qwen25, false, hermesCall(`{'name': 'f', 'arguments': {'p': 'x', 'b': True,}}`), expectCall(spaced)},
	{"raw newline", qwen25, false, hermesCall("{\"name\": \"f\", \"arguments\": {\"p\": \"a\nb\"}}"), expectCall(`{"p": "a\u000ab"}`)},
	{"invalid escape", qwen25, false, hermesCall(`{"name": "f", "arguments": {"p": "C:\apps"}}`), parsedOutput{}},
	{"inlined arguments", qwen25, false, hermesCall(`{"name": "f", "p": "x", "b": true}`), expectCall(example)},
	{"unknown key for arguments", qwen25, false, hermesCall(`{"name": "f", "with": {"p": "x"}}`), parsedOutput{}},
	{"two sets of arguments", qwen25, false, hermesCall(`{"name": "f", "arguments": {"n": 1}, "parameters": {"n": 2}}`), parsedOutput{}},
	{"two names", qwen25, false, hermesCall(`{"name": "f", "name": "ls", "arguments": {}}`), parsedOutput{}},
	{"OpenAI's form", qwen25, false, hermesCall(`{"type": "function", "function": ` + jsonCall + `}`), expectCall(spaced)},

	{"only JSON", qwen25, false, " " + jsonCall + "\n", expectCall(spaced)},
	{"only JSON, tagged syntax", coder, false, jsonCall, expectCall(spaced)},
	{"only JSON, after reasoning", glm, true, "hm</think>" + jsonCall, parsedOutput{Reasoning: "hm", Calls: []Call{{"f", spaced}}}},
	{"only JSON, attributes", minicpm, false, jsonCall, expectCall(spaced)},
	{"only JSON, other key first", llama3, false, `{"arguments": {}, "name": "f"}`, expectCall("{}")},
	{"only JSON, not offered", qwen25, false, `{"name": "rm", "arguments": {}}`, parsedOutput{}},
	{"only a tool definition", qwen25, false, `{"name": "f", "description": "x", "parameters": {}}`, parsedOutput{}},
	{"JSON and text", qwen25, false, jsonCall + " is an example.", parsedOutput{}},
	{"text and JSON", qwen25, false, "An example:\n" + jsonCall, parsedOutput{}},

	{"calls end the reasoning", qwen35, true, "hm\n" + coderCall("n", "1") + "\n" + coderCall("n", "2"), parsedOutput{Reasoning: "hm", Calls: []Call{{"f", `{"n":1}`}, {"f", `{"n":2}`}}}},
	{"call before the closer", qwen3, true, "hm\n" + hermesCall(jsonCall) + "\n</think>\n\n", parsedOutput{Reasoning: "hm", Calls: []Call{{"f", spaced}}}},
	{"call in reasoning, attributes", minicpm, true, `hm <function name="now"></function>`, parsedOutput{Reasoning: "hm", Calls: []Call{{"now", "{}"}}}},
	{"call amid reasoning", glm, true, glmCall + " it is</think>", parsedOutput{Reasoning: glmCall + " it is", Calls: []Call{{"now", "{}"}}}},
	{"call in reasoning, then an answer", glm, true, "hm " + glmCall + "</think>no", parsedOutput{Reasoning: "hm " + glmCall, Text: "no"}},
	{"two drafts in reasoning", glm, true, glmCall + " or " + glmCall + "?", parsedOutput{Reasoning: glmCall + " or " + glmCall + "?"}},
	{"unknown tool in reasoning", glm, true, "<tool_call>rm</tool_call>", parsedOutput{Reasoning: "<tool_call>rm</tool_call>"}},
	{"fenced call in reasoning", glm, true, "```\n" + glmCall, parsedOutput{Reasoning: "```\n" + glmCall}},
}

func TestResultIsIndependentOfChunking(t *testing.T) {
	for _, c := range parseCases {
		t.Run(c.name, func(t *testing.T) {
			syntax, expected := detectSyntax(t, c.template), c.expected
			if reflect.DeepEqual(expected, parsedOutput{}) {
				expected.Text = c.output
			}
			chunkings := [][]string{splitBytes(c.output)}
			for at := range len(c.output) {
				chunkings = append(chunkings, []string{c.output[:at], c.output[at:]})
			}
			for _, chunks := range chunkings {
				if got := parseChunks(syntax, c.inReasoning, false, chunks...); !reflect.DeepEqual(got, expected) {
					t.Fatalf("%q:\n got %q\nwant %q", chunks, got, expected)
				}
			}
		})
	}
}

func TestTruncatedOutputHasNoMarkupOrPartialCall(t *testing.T) {
	for _, c := range parseCases {
		if len(c.expected.Calls) == 0 {
			continue
		}
		for at := range len(c.output) {
			got := parseChunks(detectSyntax(t, c.template), c.inReasoning, true, splitBytes(c.output[:at])...)
			if !strings.HasPrefix(c.expected.Text, trimSpace(got.Text)) || !strings.HasPrefix(c.expected.Reasoning, got.Reasoning) ||
				len(got.Calls) > 0 && !reflect.DeepEqual(got.Calls, c.expected.Calls[:len(got.Calls)]) {
				t.Fatalf("%s: %q gave %q", c.name, c.output[:at], got)
			}
		}
	}
}

// In these outputs, | separates the tokens.
func TestMarkersWithATokenAreNotMatchedOnText(t *testing.T) {
	markers := []string{"<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}
	for _, c := range []struct {
		template, tokens string
		expected         parsedOutput
	}{
		{glm, "<think>|a |</|think>| b|</think>|c", parsedOutput{Reasoning: "a </think> b", Text: "c"}},
		{glm, "<|think>|a", parsedOutput{Text: "<think>a"}},
		{glm, "<|tool_call>|now|</|tool_call>", parsedOutput{Text: glmCall}},
		{glm, "<tool_call>|f|<arg_key>|p|</arg_key>|<arg_value>|a</arg_value><arg_key>n</arg_key><arg_value>1|</arg_value>|</tool_call>",
			expectCall(`{"p":"a</arg_value><arg_key>n</arg_key><arg_value>1"}`)},
		{qwen3, "<tool_call>|\n" + jsonCall + "\n|</|tool_call>", expectCall(spaced)},
		{coder, "<|tool_call>\n" + bareLs, parsedOutput{Calls: []Call{{"ls", "{}"}}}},
	} {
		var got parsedOutput
		p := NewParser(Options{Syntax: detectSyntax(t, c.template), Tools: offeredTools, TokenMarkers: markers})
		for token := range strings.SplitSeq(c.tokens, "|") {
			if slices.Contains(markers, token) {
				got.add(p.WriteSpecialToken(token))
			} else {
				got.add(p.Write(token))
			}
		}
		got.add(p.Close(false))
		if !reflect.DeepEqual(got, c.expected) {
			t.Errorf("%q:\n got %q\nwant %q", c.tokens, got, c.expected)
		}
	}
}

func TestALongCallArrivesWithItsLastToken(t *testing.T) {
	var r parsedOutput
	p := NewParser(Options{Syntax: detectSyntax(t, coder), Tools: offeredTools})
	for _, chunk := range splitBytes(coderCall("p", strings.Repeat("x", 3000))) {
		r.add(p.Write(chunk))
	}
	if len(r.Calls) != 1 {
		t.Fatalf("got %d calls before Close", len(r.Calls))
	}
}

func TestStreamedEqualsWholeOnAnyOutput(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(r *rapid.T) {
		syntax := detectSyntax(t, rapid.SampledFrom([]string{qwen35, glm, minicpm, qwen3, llama3}).Draw(r, "template"))
		pieces := append(ListMarkers(syntax), "f", "p", "\n", " ", "```", "`", "<", "{", "}", `{"name": "f", "parameters": {}}`, coderCall("p", "x"), glmCall, jsonCall, "<parameter=p>", "'", ",")
		output := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30).Draw(r, "pieces"), "")
		inReasoning, isTruncated := rapid.Bool().Draw(r, "inReasoning"), rapid.Bool().Draw(r, "cut")
		whole, streamed := parseChunks(syntax, inReasoning, isTruncated, output), parseChunks(syntax, inReasoning, isTruncated, splitBytes(output)...)
		if !reflect.DeepEqual(whole, streamed) {
			r.Fatalf("whole %q\nstreamed %q", whole, streamed)
		}
		for _, call := range whole.Calls {
			if getJSONType(call.Arguments) != typeObject {
				r.Fatalf("arguments %q", call.Arguments)
			}
		}
	})
}

func TestPublishedTemplatesAreDetected(t *testing.T) {
	for file, detectStrings := range map[string]string{
		"Qwen3-Coder": coder, "Qwen3.5-4B": qwen35, "GLM-4.7-Flash": glm, "openbmb-MiniCPM5-1B": minicpm,
		"Qwen-Qwen2.5-7B-Instruct": qwen25, "Qwen-Qwen3-0.6B": qwen3, "google-gemma-2-2b-it": "",
		"meta-llama-Llama-3.1-8B-Instruct": llama3, "meta-llama-Llama-3.2-3B-Instruct": llama3,
	} {
		source, err := os.ReadFile(testenv.FindSharedData(t, "data", "templates", file+".jinja"))
		if err != nil {
			t.Fatal(err)
		}
		if got, expected := detectSyntax(t, string(source)), detectSyntax(t, detectStrings); !reflect.DeepEqual(got, expected) {
			t.Errorf("%s:\n got %+v\nwant %+v", file, got, expected)
		}
	}
}

func TestAPluginSuppliesASyntax(t *testing.T) {
	callSyntax := abi.CallSyntax{Call: abi.Delimiters{Open: "[CALL]", Close: "[/CALL]"}, ArgumentsKey: "input"}
	syntax, err := DetectSyntax(qwen3+"[CALL]", []abi.Syntax{{Detect: []string{"[CALL]"}, Calls: []abi.CallSyntax{callSyntax}}})
	if err != nil {
		t.Fatal(err)
	}
	got := parseChunks(syntax, true, false, `hm</think>[CALL]{"name":"f","input":{}}[/CALL]`)
	if expected := (parsedOutput{Reasoning: "hm", Calls: []Call{{"f", "{}"}}}); !reflect.DeepEqual(got, expected) {
		t.Errorf("got %q", got)
	}
	if _, err := DetectSyntax("", []abi.Syntax{{Calls: []abi.CallSyntax{{Bare: true}}}}); err == nil {
		t.Error("a form with no markers was accepted")
	}
}
