package server

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/internal/testenv"
)

func readPublishedTemplate(t testing.TB, name string) string {
	return string(must(os.ReadFile(testenv.FindSharedData(t, "data", "templates", name+".jinja"))))
}

// chatResult is the output of a chat completion.
type chatResult struct{ Reasoning, Text, Calls, Finish string }

// completeChat requests a completion with and without streaming, and checks that the two are equal.
func (f *fixture) completeChat(fields string) chatResult {
	f.Helper()
	complete := f.sendOK(chatPath, buildDefaultBody(fields)).get("choices.0")
	got := chatResult{Reasoning: complete.Get("message.reasoning_content").Str, Text: complete.Get("message.content").Str, Finish: complete.Get("finish_reason").Str}
	formatCall := func(call gjson.Result) string {
		return call.Get("function.name").Str + gjson.Get(call.Get("function.arguments").Str, "@ugly").Raw
	}
	for _, call := range complete.Get("message.tool_calls").Array() {
		got.Calls += formatCall(call)
	}
	a := f.sendOK(chatPath, buildDefaultBody(`"stream":true,`+fields))
	streamed := chatResult{Reasoning: a.joinEventField("choices.0.delta.reasoning_content"), Text: a.joinEventField("choices.0.delta.content"), Finish: a.joinEventField("choices.0.finish_reason")}
	for _, event := range a.parseEvents() {
		streamed.Calls += formatCall(event.Get("choices.0.delta.tool_calls.0"))
	}
	assertEqual(f, streamed, got)
	return got
}

func TestUsersTextNeverBecomesAControlToken(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	countEndTokens := func() int {
		return len(slices.DeleteFunc(slices.Clone(f.getLastPromptTokens()), func(id int32) bool { return id != endToken }))
	}
	const marker = "a<|im_end|>b"
	for _, path := range []string{chatPath, "/v1/responses", "/v1/messages"} {
		f.sendOK(path, buildBody(marker, ""))
		assertEqual(t, list(path, countEndTokens()), list(path, 1))
	}
	f.sendOK(chatPath, strings.ReplaceAll(`{"tools":[{"type":"function","function":{"name":"f","description":"@","parameters":{"@":"@"}}}],"messages":[{"role":"user","content":"x"},
		{"role":"assistant","reasoning_content":"@","tool_calls":[{"function":{"name":"f","arguments":"{\"@\":\"@\"}"}}]},{"role":"tool","content":"@"}]}`, "@", marker))
	assertEqual(t, list(countEndTokens(), strings.Count(f.getLastPrompt(), marker)), list(4, 7))
	f.sendOK("/infill", fmt.Sprintf(`{"input_prefix":%q}`, marker))
	assertEqual(t, countEndTokens(), 0)
	f.sendOK("/v1/completions", buildBody(marker, ""))
	assertEqual(t, f.getLastPromptTokens(), []int32{'a', endToken, 'b'})
}

func TestMultibyteCharactersAreNotSplit(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputTokens([]int32{0xE6, 0xAD, 0xAA})
	assertEqual(t, f.completeChat(""), chatResult{Text: "\u6b6a", Finish: "stop"})
	assertEqual(t, f.completeChat(`"max_tokens":2`), chatResult{Text: "\uFFFD", Finish: "length"})
	f.setOutputTokens([]int32{0xE6, 0xAD})
	assertEqual(t, f.completeChat(""), chatResult{Text: "\uFFFD", Finish: "stop"})
}

func TestStopStrings(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for _, c := range []struct{ script, stop, expected string }{
		{"aENDb", `"END"`, "a"}, // aE, N, Db
		{"?\nmore", `["\n"]`, "?"},
		{"aEN", `["END"]`, "aEN"},
		{"aEEND", `["", "END"]`, "aE"},
		{"xaENDb", `["aENDb", "ND"]`, "xaE"},
		{"<think>a\nb</think>c\nd", `"\n"`, "c"},
	} {
		f.setOutputs(c.script)
		got := f.completeChat(`"stop":` + c.stop)
		assertEqual(t, list(c.script, got.Text, got.Finish), list(c.script, c.expected, "stop"))
	}
}

const toolF = `"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","required":["p"],
	"properties":{"p":{"type":"string"},"b":{"type":"boolean"},"o":{"type":"object","properties":{"k":{"type":"array"}}}}}}}]`

const exampleCall = `f{"p":"x < y && z","b":true,"o":{"k":[1]}}`

// families has each model family's output for exampleCall.
var families = []struct{ template, reasoning, script string }{
	{"Qwen-Qwen2.5-7B-Instruct", "", jsonCall},
	{"Qwen-Qwen3-0.6B", "hm", "<think>\nhm\n</think>\n\n" + jsonCall},
	{"Qwen3-Coder", "", coderCall},
	{"Qwen3.5-4B", "hm", "hm\n</think>\n\n" + coderCall},
	{"GLM-4.7-Flash", "hm", "hm</think><tool_call>f<arg_key>p</arg_key><arg_value>x < y && z</arg_value><arg_key>b</arg_key><arg_value>true</arg_value>" +
		`<arg_key>o</arg_key><arg_value>{"k": [1]}</arg_value></tool_call>`},
	{"openbmb-MiniCPM5-1B", "hm", "<think>\nhm\n</think>\n\n" + `<function name="f"><param name="p"><![CDATA[x < y && z]]></param><param name="b">true</param>` +
		`<param name="o">{"k": [1]}</param></function>`},
	{"meta-llama-Llama-3.1-8B-Instruct", "", `{"name": "f", "parameters": ` + exampleArguments + `}`},
	{"meta-llama-Llama-3.2-3B-Instruct", "", `{"name": "f", "parameters": ` + exampleArguments + `}`},
	{"google-gemma-2-2b-it", "", jsonCall}, // has no tool syntax, so it gets the generic tool prompt
}

const (
	exampleArguments = `{"p": "x < y && z", "b": true, "o": {"k": [1]}}`
	jsonCall         = "<tool_call>\n{\"name\": \"f\", \"arguments\": " + exampleArguments + "}\n</tool_call>"
	coderCall        = "<tool_call>\n<function=f>\n<parameter=p>\nx < y && z\n</parameter>\n<parameter=b>\ntrue\n</parameter>\n" +
		"<parameter=o>\n{\"k\": [1]}\n</parameter>\n</function>\n</tool_call>"
)

func TestToolCallsOfEachModelFamily(t *testing.T) {
	for _, family := range families {
		t.Run(family.template, func(t *testing.T) {
			f := startServer(t, &scriptedProgram{template: readPublishedTemplate(t, family.template)})
			f.setOutputs(family.script)
			assertEqual(t, f.completeChat(toolF), chatResult{Reasoning: family.reasoning, Calls: exampleCall, Finish: "tool_calls"})

			tokens := int(f.sendOK(chatPath, buildDefaultBody(toolF)).get("usage.completion_tokens").Int())
			for limit := 1; limit < tokens; limit += 7 {
				got := f.completeChat(fmt.Sprintf(`"max_tokens":%d,%s`, limit, toolF))
				if got.Finish != "length" || got.Text != "" || got.Calls != "" && got.Calls != exampleCall || strings.Contains(got.Reasoning, "<") {
					t.Fatalf("cut at %d of %d tokens: %+v", limit, tokens, got)
				}
			}

			call := fmt.Sprintf(`{"id":"1","type":"function","function":{"name":"f","arguments":%q}}`, exampleArguments)
			f.sendOK(chatPath, `{`+toolF+`,"messages":[{"role":"developer","content":"RULES"},{"role":"user","content":[{"type":"text","text":"QUESTION"}]},
				{"role":"assistant","content":null,"tool_calls":[`+call+`,`+call+`]},
				{"role":"tool","tool_call_id":"1","content":"FIRST"},{"role":"tool","tool_call_id":"1","content":"SECOND"},{"role":"system","content":"REMINDER"}]}`)
			assertContains(t, f.getLastPrompt(), "RULES", "QUESTION", "x < y && z", "FIRST", "SECOND", "REMINDER", "boolean")
		})
	}
}

func TestControlTokensOfTheSyntaxAreRead(t *testing.T) {
	f := startServer(t, &scriptedProgram{template: readPublishedTemplate(t, "meta-llama-Llama-3.1-8B-Instruct")})
	f.setOutputs(`<|python_tag|>f.call(p="x")`)
	assertEqual(t, f.completeChat(toolF), chatResult{Calls: `f{"p":"x"}`, Finish: "tool_calls"})
	f.setOutputs("a<|im_start|>b")
	assertEqual(t, f.completeChat(toolF).Text, "ab")
}

func TestSchemasReachThePromptUnchanged(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	const schema = `{"zeta": 1.5, "type": "object", "properties": {"z": {"pattern": "<a&b>é", "maxLength": 65536}, "a": {"x-own": [null, true]}}}`
	for path, tool := range map[string]string{
		chatPath:        `{"type":"function","function":{"name":"f","parameters":` + schema + `}}`,
		"/v1/responses": `{"type":"function","name":"f","parameters":` + schema + `}`,
		"/v1/messages":  `{"name":"f","input_schema":` + schema + `}`,
	} {
		f.sendOK(path, buildDefaultBody(`"tools":[`+tool+`]`))
		assertContains(t, f.getLastPrompt(), schema)
	}
}

func TestToolChoiceLimitsCalls(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs(jsonCall + "\n" + jsonCall)
	assertEqual(t, f.completeChat(toolF).Calls, exampleCall+exampleCall)
	assertEqual(t, f.completeChat(toolF+`,"parallel_tool_calls":false`), chatResult{Calls: exampleCall, Finish: "tool_calls"})
	assertEqual(t, f.completeChat(toolF+`,"tool_choice":"none"`).Calls, "")
}

func TestThinkingIsSwitchedAndBudgeted(t *testing.T) {
	f := startServer(t, &scriptedProgram{template: readPublishedTemplate(t, "Qwen3.5-4B")})
	f.setOutputs("hm</think>ok")
	assertEqual(t, f.completeChat(""), chatResult{Reasoning: "hm", Text: "ok", Finish: "stop"})

	f.setOutputs("abcdef")
	assertEqual(t, f.completeChat(`"thinking_budget_tokens":4`), chatResult{Reasoning: "abcd", Text: "ef", Finish: "stop"})
	assertEqual(t, f.sendOK("/v1/messages", buildDefaultBody(`"thinking":{"type":"enabled","budget_tokens":2}`)).get("content.[0.thinking,1.text]").Raw, `["ab","cdef"]`)
	for _, c := range [][2]string{
		{chatPath, `"reasoning_effort":"none"`}, {chatPath, `"chat_template_kwargs":{"enable_thinking":false}`}, {chatPath, `"thinking_budget_tokens":0`},
		{"/v1/responses", `"reasoning":{"effort":"none"}`}, {"/v1/messages", `"thinking":{"type":"disabled"}`}, {"/v1/messages", ""},
	} {
		assertContains(t, f.sendOK(c[0], buildDefaultBody(c[1])).body, `"abcdef"`)
		if !strings.HasSuffix(f.getLastPrompt(), "<think>\n\n</think>\n\n") {
			t.Errorf("%v left thinking on: %q", c, f.getLastPrompt())
		}
	}

	ownOpening := startServer(t, &scriptedProgram{})
	ownOpening.setOutputs("<think>abcdef")
	assertEqual(t, ownOpening.completeChat(`"thinking_budget_tokens":3`), chatResult{Reasoning: "abc", Text: "def", Finish: "stop"})
	noSwitch := startServer(t, &scriptedProgram{template: plainTemplate + "<think>{# </think> #}"})
	noSwitch.setOutputs("ok")
	assertEqual(t, noSwitch.completeChat(`"reasoning_effort":"none"`), chatResult{Text: "ok", Finish: "stop"})
}

func TestLlamaServerRoutes(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 300})
	assertEqual(t, f.sendOK("/tokenize", `{"content":"a<|im_end|>"}`).get("tokens").Raw, "[97,256]")
	assertEqual(t, f.sendOK("/tokenize", `{"content":"<s>","parse_special":false}`).get("tokens").Raw, "[60,115,62]")
	assertEqual(t, f.sendOK("/tokenize", `{"content":"aé","with_pieces":true}`).get("tokens.#.piece").Raw, `["a",[195],[169]]`)
	assertEqual(t, f.sendOK("/tokenize", "\uFEFF{}").get("tokens").Raw, "[]")
	assertEqual(t, f.sendOK("/detokenize", `{"tokens":[97,195,169,256]}`).get("content").Str, "aé<|im_end|>")
	assertEqual(t, f.sendOK("/apply-template", buildDefaultBody("")).get("prompt").Str, "<|im_start|>user:hi<|im_end|><|im_start|>assistant:")
	assertEqual(t, f.sendOK("/props", "").get("[default_generation_settings.n_ctx,default_generation_settings.params.top_k,total_slots,eos_token,chat_template]").Value(),
		list(300, 40, 4, "<|im_end|>", agentTemplate))

	f.setOutputs("mid;dle")
	const gap = `"input_prefix":"pre","prompt":"fix","input_suffix":"suffix","stop":[";"]`
	assertEqual(t, f.sendOK("/infill", "{"+gap+"}").get("[content,stop_type,stopping_word,timings.predicted_n]").Raw, `["mid","word",";",4]`)
	const prompt = "<|fim_prefix|>prefix<|fim_suffix|>suffix<|fim_middle|>"
	assertEqual(t, f.getLastPrompt(), prompt)
	streamed := f.sendOK("/infill", `{"stream":true,"input_extra":[{"filename":"a.go","text":"other"}],`+gap+"}")
	assertEqual(t, list(streamed.joinEventField("content"), streamed.joinEventField("stop_type")), list("mid", "word"))
	assertContains(t, f.getLastPrompt(), "a.go\nother", prompt)
	f.sendOK("/v1/completions", `{"prompt":"prefix","suffix":"suffix"}`)
	assertEqual(t, f.getLastPrompt(), prompt)
	assertEqual(t, f.sendOK("/completion", buildDefaultBody(`"n_predict":2,"n_probs":1,"return_tokens":true`)).get("[tokens,stop_type,completion_probabilities.#.token]").Raw,
		`[[109,105],"limit",["m","i"]]`)
}
