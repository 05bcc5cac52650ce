package server

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/shared"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/server/api"
)

const weatherCall = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>"

var weatherSchema = map[string]any{"type": "object", "properties": map[string]any{"city": map[string]any{"type": "string"}}}

// runStreamedAndUnstreamed runs a test with non-streamed responses and with streamed ones that the SDK accumulates.
func runStreamedAndUnstreamed(t *testing.T, test func(*testing.T, *fixture, func(openai.ChatCompletionNewParams) *openai.ChatCompletion)) {
	t.Run("unstreamed", func(t *testing.T) {
		f := startServer(t, &scriptedProgram{})
		test(t, f, func(params openai.ChatCompletionNewParams) *openai.ChatCompletion {
			return must(f.openai.Chat.Completions.New(t.Context(), params))
		})
	})
	t.Run("streamed", func(t *testing.T) {
		f := startServer(t, &scriptedProgram{})
		test(t, f, func(params openai.ChatCompletionNewParams) *openai.ChatCompletion {
			params.StreamOptions.IncludeUsage = openai.Bool(true)
			var sum openai.ChatCompletionAccumulator
			stream := f.openai.Chat.Completions.NewStreaming(t.Context(), params)
			for stream.Next() {
				if !sum.AddChunk(stream.Current()) {
					t.Fatalf("the SDK rejected %s", stream.Current().RawJSON())
				}
			}
			return must(&sum.ChatCompletion, stream.Err())
		})
	})
}

func newChatParams(text string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "any name", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)}}
}

func TestChatToolRoundTrip(t *testing.T) {
	runStreamedAndUnstreamed(t, func(t *testing.T, f *fixture, sendParams func(openai.ChatCompletionNewParams) *openai.ChatCompletion) {
		f.setOutputs("<think>hm</think>Looking.\n"+weatherCall+"\n"+weatherCall, "Cold.")
		params := newChatParams("Weather?")
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{Name: "weather", Parameters: weatherSchema}))
		first := sendParams(params)
		m := first.Choices[0].Message
		assertEqual(t, list(first.Model, m.Content, first.Choices[0].FinishReason, len(m.ToolCalls)), list("scripted", "Looking.", "tool_calls", 2))
		assertEqual(t, list(m.ToolCalls[1].Function.Name, m.ToolCalls[1].Function.Arguments), list("weather", `{"city": "Oslo"}`))
		assertEqual(t, list(first.Usage.PromptTokens, first.Usage.CompletionTokensDetails.ReasoningTokens), list(len(f.getLastPromptTokens()), 4))

		params.Messages = append(params.Messages, m.ToParam(), openai.ToolMessage("-3", m.ToolCalls[0].ID), openai.ToolMessage("-4", m.ToolCalls[1].ID))
		second := sendParams(params)
		assertEqual(t, list(second.Choices[0].Message.Content, second.Choices[0].FinishReason, second.Usage.CompletionTokens), list("Cold.", "stop", 6))
		assertContains(t, f.getLastPrompt(), `<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call><|im_end|><|im_start|>tool:-3<|im_end|><|im_start|>tool:-4`)
		// The template renders the tool call differently, so the hit covers the first prompt except its last token.
		assertEqual(t, second.Usage.PromptTokensDetails.CachedTokens, first.Usage.PromptTokens-1)
	})
}

func TestChatChoicesAndLogprobs(t *testing.T) {
	runStreamedAndUnstreamed(t, func(t *testing.T, f *fixture, sendParams func(openai.ChatCompletionNewParams) *openai.ChatCompletion) {
		f.setOutputs("ab")
		params := newChatParams("hi")
		params.N = openai.Int(3)
		params.Logprobs = openai.Bool(true)
		params.TopLogprobs = openai.Int(2)
		result := sendParams(params)
		assertEqual(t, list(len(result.Choices), result.Usage.PromptTokens, result.Usage.CompletionTokens), list(3, len(f.getLastPromptTokens()), 9))
		for i, choice := range result.Choices {
			tokens := choice.Logprobs.Content
			assertEqual(t, list(choice.Index, choice.Message.Content, len(tokens)), list(i, "ab", 2))
			assertEqual(t, list(tokens[1].Token, tokens[1].Logprob, tokens[1].TopLogprobs[1].Bytes), list("b", -0.25, []int{0xE6}))
		}
	})
}

func TestCompletions(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("xy")
	params := openai.CompletionNewParams{Logprobs: openai.Int(2)}
	params.Prompt.OfArrayOfTokens = []int64{'a', 'b', 'c'}
	complete := must(f.openai.Completions.New(t.Context(), params))
	choice := complete.Choices[0]
	assertEqual(t, list(f.getLastPrompt(), choice.Text, choice.FinishReason, complete.Usage.TotalTokens), list("abc", "xy", "stop", 6))
	assertEqual(t, list(choice.Logprobs.Tokens, choice.Logprobs.TextOffset, choice.Logprobs.TopLogprobs[0]),
		list([]string{"x", "y", "<|im_end|>"}, []int{3, 4, 5}, map[string]float64{"x": -0.25, `bytes:\xe6`: -2}))

	var text string
	var offsets []int64
	stream := f.openai.Completions.NewStreaming(t.Context(), params)
	for stream.Next() {
		choice = stream.Current().Choices[0]
		text = text + choice.Text
		offsets = append(offsets, choice.Logprobs.TextOffset...)
	}
	assertEqual(t, list(stream.Err(), text, offsets, choice.FinishReason), list(nil, "xy", []int{3, 4, 5}, "stop"))

	batch := f.sendOK("/v1/completions", `{"prompt":["a",[98]],"echo":true,"n":2}`)
	assertEqual(t, batch.get("[choices.#.text,usage.prompt_tokens]").Raw, `[["axy","axy","bxy","bxy"],2]`)
	unstoppable := f.sendOK("/v1/completions", `{"prompt":"abc","ignore_eos":true,"max_tokens":7}`)
	assertEqual(t, unstoppable.get("[choices.0.text,choices.0.finish_reason,timings.predicted_n]").Raw, `["xy","length",7]`)
}

func TestTimingsAndCachedTokens(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("one two")
	prompt := strings.Repeat("x", 200)
	const counts = "[timings.cache_n,timings.prompt_n,timings.predicted_n,usage.prompt_tokens_details.cached_tokens]"
	cold := f.sendOK("/v1/completions", buildBody(prompt, ""))
	assertEqual(t, cold.get(counts).Raw, "[0,200,8,0]")
	if cold.get("timings.prompt_ms").Num <= 0 || cold.get("timings.predicted_per_second").Num <= 0 {
		t.Errorf("no rates in %s", cold.body)
	}
	assertEqual(t, f.sendOK("/v1/completions", buildBody(prompt+"yz", "")).get(counts).Raw, "[199,3,8,199]")
	assertEqual(t, f.sendOK("/v1/completions", buildBody(prompt, `"cache_prompt":false`)).get(counts).Raw, "[0,200,8,0]")
	assertEqual(t, f.sendOK(chatPath, buildDefaultBody(`"stream":true`)).joinEventField("timings.predicted_n"), "8")
}

func TestSamplingReachesTheDevice(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.sendOK(chatPath, buildDefaultBody(`"temperature":null,"unknown_field":{"x":1}`))
	s := f.getLastSampling()
	assertEqual(t, list(s.Temperature, s.TopK, s.TopP, s.MinP), list(0.8, 40, 0.95, 0.05))

	const fields = `"temperature":0.5,"top_k":-1,"top_p":0.7,"min_p":0,"seed":3,"logit_bias":{"65":2.5}`
	var draws []float32
	for _, path := range generationPaths {
		f.sendOK(path, buildDefaultBody(fields))
		s = f.getLastSampling()
		assertEqual(t, list(s.Temperature, s.TopK, s.TopP, s.MinP, s.Adjust), list(0.5, 0, 0.7, 0, []devices.Adjustment{{Token: 65, Penalty: 1, Bias: 2.5}}))
		draws = append(draws, s.Draw)
	}
	f.sendOK(chatPath, buildDefaultBody(fields))
	assertEqual(t, f.getLastSampling().Draw, draws[0])

	f.setOutputs("q")
	f.sendOK("/v1/completions", `{"prompt":[1],"repeat_penalty":1.5,"presence_penalty":0.25,"frequency_penalty":0.5,"logit_bias":[["z",-1]]}`)
	for _, expected := range []devices.Adjustment{{Token: 'q', Penalty: 1.5, Bias: -0.75}, {Token: 'z', Penalty: 1, Bias: -1}} {
		if adjusted := f.getLastSampling().Adjust; !slices.Contains(adjusted, expected) {
			t.Errorf("%v is not in %v", expected, adjusted)
		}
	}
}

func TestIntegersInAnyNotation(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs(strings.Repeat("x", 30))
	for limit, expected := range map[string]int{"10": 10, "10.0": 10, "1e1": 10, "null": 31, "1e30": 31, "18446744073709551615": 31} {
		assertEqual(t, list(limit, f.sendOK(chatPath, buildDefaultBody(`"n":1.0,"top_k":5.0,"max_tokens":`+limit)).get("usage.completion_tokens").Int()), list(limit, expected))
	}
	f.sendOK("/v1/messages", buildDefaultBody(`"thinking":{"type":"enabled","budget_tokens":1024.0}`))

	assertEqual(t, f.sendOK("/detokenize", `{"tokens":[100.0,1.01e2]}`).body, f.sendOK("/detokenize", `{"tokens":[100,101]}`).body)
	for _, prompt := range []string{"[100.0,1.01e2]", "[[100.0,1.01e2]]"} {
		echo := func(prompt string) string {
			return f.sendOK("/v1/completions", `{"echo":true,"prompt":`+prompt+`}`).get("choices.0.text").Str
		}
		assertEqual(t, echo(prompt), echo("[100,101]"))
	}

	for text, expected := range map[string]api.Seed{
		"7": 7, "7.0": 7, "-1": api.RandomSeed, "-2": 1<<64 - 2, "9007199254740993": 1<<53 + 1,
		"9223372036854775809": 1<<63 + 1, "1e19": 1e19, "18446744073709551616": 0,
	} {
		var got api.Seed
		assertEqual(t, list(text, api.Unmarshal([]byte(text), &got), got), list(text, nil, expected))
		f.sendOK(chatPath, buildDefaultBody(`"seed":`+text))
	}
}

func TestLastDuplicateFieldWins(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("x")
	twice := `{"messages":[{"role":"user","content":"first","content":[{"type":"text","text":"second"}]}]}`
	assertEqual(t, f.sendOK("/apply-template", twice).body, f.sendOK("/apply-template", buildBody("second", "")).body)
	assertEqual(t, f.sendOK("/v1/completions", `{"prompt":"a","prompt":"b","echo":true}`).get("choices.#.text").Raw, `["bx"]`)
}

func TestInvalidUTF8IsNotEchoed(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("x")
	assertEqual(t, f.sendOK("/v1/responses", "{\"input\":\"hi\",\"metadata\":{\"name\":\"caf\xe9\"}}").get("metadata.name").Str, "caf\uFFFD")
}

func TestModels(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 300}, func(o *Options) {
		o.Models[0].Name = "owner/repo:Q4"
		o.Models[0].Aliases = []string{"short", "claude-*"}
	})
	page := must(f.openai.Models.List(t.Context()))
	assertEqual(t, list(len(page.Data), page.Data[0].ID, f.sendOK("/v1/models", "").get("data.0.aliases").Raw), list(1, "owner/repo:Q4", `["short","claude-*"]`))
	assertEqual(t, must(f.openai.Models.Get(t.Context(), "owner/repo:Q4")).ID, "owner/repo:Q4")
	assertEqual(t, f.sendOK("/v1/models?limit=1000", "").get("data.0.[context_length,meta.n_ctx_train]").Raw, "[300,512]")
}

func TestBadRequestsNameTheirField(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for _, c := range []struct{ path, body, expected string }{
		{chatPath, `{"messages":`, "not JSON"},
		{chatPath, `[]`, "body: cannot be this JSON array"},
		{chatPath, `{}`, "messages: needs"},
		{chatPath, buildDefaultBody(`"temperature":"hot"`), `"temperature: cannot be this JSON string`},
		{chatPath, buildDefaultBody(`"temperature":-1`), "temperature is -1"},
		{chatPath, buildDefaultBody(`"max_tokens":0`), "max_tokens"},
		{chatPath, buildDefaultBody(`"max_tokens":1.5`), `"max_tokens: must be an integer`},
		{chatPath, buildDefaultBody(`"seed":"1"`), `"seed: must be an integer`},
		{chatPath, buildDefaultBody(`"thinking_budget_tokens":[1]`), `"thinking_budget_tokens: must be an integer`},
		{chatPath, `{"messages":[{"role":"user","content":[{"text":5}]}]}`, `"messages[0].content[0].text: cannot be this JSON number`},
		{chatPath, `{"messages":[{"role":"user","content":true}]}`, `"messages[0].content: cannot be this JSON boolean`},
		{chatPath, `{"messages":[{}` + strings.Repeat(",{}", api.MaxObjects) + `]}`, "more than 131072 objects"},
		{chatPath, `{"messages":[ null` + strings.Repeat(", null", api.MaxObjects-1) + `]}`, "more than 131072 objects"},
		{"/detokenize", `{"tokens":[1` + strings.Repeat(",1", api.MaxTokenIDs) + `]}`, "more than 2097152 token ids"},
		{chatPath, buildDefaultBody(`"tools":[[1` + strings.Repeat(",1", api.MaxValues) + `]]`), "more than 262144 values"},
		{chatPath, `{"messages":[{"role":"assistant","tool_calls":[{"function":{"arguments":"[1` + strings.Repeat(",1", api.MaxValues) + `]"}}]}]}`, "messages: the arguments of its tool calls"},
		{chatPath, `{"messages":[` + strings.Repeat(`{"role":"user"},`, 1<<14) + `{"role":"user"}]}`, "messages: has more than 16384"},
		{"/apply-template", buildDefaultBody(`"tools":[{}` + strings.Repeat(",{}", 1<<12) + `]`), "tools: has more than 4096"},
		{"/v1/embeddings", `{"input":["a"` + strings.Repeat(`,"a"`, 2*api.MaxInputs) + `]}`, "input: has more than 2048"},
		{"/v1/completions", `{"prompt":[1,"a"]}`, `"prompt[1]: must be an integer`},
		{"/v1/completions", `{"prompt":[[1],[2,2.5]]}`, `"prompt[1][1]: must be an integer`},
		{"/detokenize", `{"tokens":[1,null]}`, `"tokens[1]: must be a token id`},
		{"/detokenize", `{"tokens":[4294967297]}`, `"tokens[0]: must be a token id`},
		{"/detokenize", `{"tokens":7}`, `"tokens: cannot be this JSON number`},
		{"/v1/completions", `{"prompt":null}`, "prompt: is required"},
		{"/v1/completions", `{"prompt":["a"`, "not JSON"},
		{"/v1/completions", `{"prompt":[1,`, "not JSON"},
		{"/v1/completions", `{"prompt":["a"` + strings.Repeat(`,"a"`, api.MaxChoices) + `]}`, "prompt: has more than 128"},
		{chatPath, buildDefaultBody(`"n":0`), "n: "},
		{chatPath, buildDefaultBody(`"n":9223372036854775807`), "n: "},
		{chatPath, buildDefaultBody(`"top_logprobs":21`), "top_logprobs"},
		{chatPath, buildDefaultBody(`"logit_bias":{"99999":1}`), "logit_bias: token 99999"},
		{chatPath, buildDefaultBody(`"logit_bias":7`), "logit_bias"},
		{chatPath, buildDefaultBody(`"mirostat":2`), "mirostat"},
		{chatPath, buildDefaultBody(`"modalities":["audio"]`), "audio"},
		{chatPath, buildDefaultBody(`"tool_choice":"required"`), "tool_choice"},
		{chatPath, buildDefaultBody(`"tools":[{"type":"function"}]`), "tools[0]"},
		{chatPath, buildDefaultBody(`"stop":["` + strings.Repeat("s", 2000) + `"]`), "stop"},
		{chatPath, `{"messages":[{"role":"robot","content":"x"}]}`, "messages[0].role"},
		{chatPath, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,"}}]}]}`, "messages[0].content[0]: this model takes no images"},
		{"/v1/completions", `{}`, "prompt: is required"},
		{"/v1/completions", `{"prompt":[]}`, "prompt: is empty"},
		{"/v1/completions", `{"prompt":[-1]}`, "token -1"},
		{"/v1/completions", buildDefaultBody(`"echo":true,"logprobs":1`), "echo"},
		{"/v1/responses", buildDefaultBody(`"previous_response_id":"resp_1"`), "previous_response_id"},
		{"/v1/responses", `{"input":[{"role":"user","content":[{"type":"input_image"}]}]}`, "input[0].content[0]: this model takes no images"},
		{"/v1/messages", `{"messages":[{"role":"user","content":[{"type":"image"}]}]}`, "takes no images"},
		{"/v1/messages", `{"messages":[{"role":"user","content":[{"type":"tool_result","content":[{"type":"document"}]}]}]}`, "type document"},
		{"/v1/embeddings", buildDefaultBody(""), "no embeddings"},
		{"/v1/rerank", `{"query":"q","documents":["d"]}`, "no scores"},
		{"/detokenize", `{"tokens":[99999]}`, "token 99999"},
	} {
		if a := f.send(c.path, c.body); a.status != http.StatusBadRequest || !strings.Contains(a.body, c.expected) {
			t.Errorf("%s %.80s: got %d %s, expected 400 with %q", c.path, c.body, a.status, a.body, c.expected)
		}
	}
}

func TestNullFieldsAreNotCountedAsObjects(t *testing.T) {
	startServer(t, &scriptedProgram{}).sendOK("/tokenize", `{"a": null`+strings.Repeat(`, "a": null`, api.MaxObjects)+`}`)
}

// The scriptedProgram has a token for each byte.
func TestOnlyTheStartOfAHugePromptIsCounted(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 256})
	const start = 1 << 20
	complete := strings.Repeat("x ", start)
	assertEqual(t, f.send("/completion", buildBody(complete, "")).get("error.n_prompt_tokens").Int(), int64(2*start))
	for _, path := range []string{chatPath, "/completion", "/v1/messages", "/v1/embeddings"} {
		assertContains(t, f.send(path, buildBody(complete+"x", "")).get("error.message").Str, "10485", "only the start of the prompt was counted")
	}
	if count := f.sendOK("/v1/messages/count_tokens", buildBody(complete+"x", "")).get("input_tokens").Int(); count <= 2*start {
		t.Errorf("count_tokens gave %d", count)
	}
}

// The second document would be rejected for another reason, were it reached.
func TestRerankingStopsAtTheFirstOverflow(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 256})
	assertEqual(t, f.send("/v1/rerank", `{"query":"`+strings.Repeat("x", 300)+`","documents":["d",5]}`).get("error.type").Str, "exceed_context_size_error")
}

func TestOverflowIsEachAPIsOwnError(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 256})
	const framing = 18 // tokens that the template adds
	long := strings.Repeat("x", 300-framing)
	_, err := f.openai.Chat.Completions.New(t.Context(), newChatParams(long))
	apiError, _ := errors.AsType[*openai.Error](err)
	assertEqual(t, list(apiError.StatusCode, apiError.Code), list(400, "context_length_exceeded"))
	assertContains(t, apiError.Message, "maximum context length is 256 tokens", "resulted in 300 tokens")

	plain := buildBody(strings.Repeat("x", 300), `"stream":true`)
	assertEqual(t, f.send("/v1/completions", plain).get("error.message").Str, apiError.Message)
	assertEqual(t, f.send("/completion", plain).get("error.[code,type,n_prompt_tokens,n_ctx]").Raw, `[400,"exceed_context_size_error",300,256]`)
	assertEqual(t, f.send("/v1/messages", buildBody(long[2:], `"stream":true`)).get("[type,error.type,error.message]").Value(),
		list("error", "invalid_request_error", "prompt is too long: 300 tokens > 256 maximum"))
	assertEqual(t, f.send("/v1/responses", buildBody(long, "")).get("error.code").Str, "context_length_exceeded")
	events := f.sendOK("/v1/responses", buildBody(long, `"stream":true`)).parseEvents()
	assertEqual(t, events[len(events)-1].Get("[type,response.error.code,response.error.message]").Value(),
		list("response.failed", "context_length_exceeded", apiError.Message))

	f.setOutputs(long)
	clamped := f.sendOK(chatPath, buildDefaultBody(`"max_tokens":32000`))
	assertEqual(t, clamped.get("[choices.0.finish_reason,usage.total_tokens]").Raw, `["length",256]`)
}

func TestAFailureInsideAStreamIsEachAPIsOwnEvent(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputTokens([]int32{'a', devices.NonFinite})
	for path, field := range map[string]string{
		chatPath: "error.message", "/v1/completions": "error.message", "/completion": "error.message",
		"/v1/messages": "error.message", "/v1/responses": "response.error.message",
	} {
		assertContains(t, fmt.Sprint(path, f.sendOK(path, buildDefaultBody(`"stream":true`)).joinEventField(field)), "not finite")
		assertEqual(t, f.send(path, buildDefaultBody("")).status, 500)
	}
	f.sendOK("/health", "")
}
