package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/load"
)

func TestRequestedSamplingHasNoHiddenTruncation(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	getTruncation := func(path, fields string) []any {
		f.sendOK(path, buildDefaultBody(fields))
		s := f.getLastSampling()
		return list(path, s.TopK, s.TopP, s.MinP)
	}
	for _, path := range []string{chatPath, "/v1/completions", "/v1/responses", "/v1/messages"} {
		assertEqual(t, getTruncation(path, `"temperature":1`), list(path, 0, 1, 0))
		assertEqual(t, getTruncation(path, `"top_p":0.5`), list(path, 0, 0.5, 0))
		assertEqual(t, getTruncation(path, `"seed":1`), list(path, 40, 0.95, 0.05))
	}
	assertEqual(t, getTruncation("/completion", `"temperature":1`), list("/completion", 40, 0.95, 0.05))
	assertEqual(t, getTruncation("/completion", `"samplers":["dry","top_k","temperature"]`), list("/completion", 40, 1, 0))

	f.server.Pool.ListLoaded()[0].File.Metadata = abi.Metadata{"general.sampling.top_k": int64(20)}
	assertEqual(t, getTruncation(chatPath, `"temperature":1`), list(chatPath, 20, 1, 0))
	f.sendOK(chatPath, buildDefaultBody(`"do_sample":false,"temperature":1`))
	assertEqual(t, f.getLastSampling().Temperature, 0)
}

func TestUnsupportedFieldsAreRejectedByName(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for _, c := range []struct{ name, enabled, disabled string }{
		{"prompt_logprobs", "0", "null"},
		{"lora", `[{"id":0,"scale":1}]`, "[ ]"},
		{"chat_template", `"{{ x }}"`, `""`},
		{"documents", `[{"text":"d"}]`, "[]"},
		{"guided_regex", `"a+"`, "null"},
		{"structured_outputs", `{"regex":"a+"}`, `{"regex":null}`},
		{"min_tokens", "3", "0"},
		{"typical_p", "0.5", "1.0"},
		{"xtc_probability", "0.5", "0"},
		{"skip_special_tokens", "false", "true"},
		{"reasoning_format", `"none"`, `"auto"`},
		{"truncate_prompt_tokens", "5", "null"},
		{"stop_token_ids", "[97]", "[256]"},
		{"samplers", `["temperature","top_k"]`, `["top_k","temperature"]`},
	} {
		for _, path := range generationPaths {
			a := f.send(path, buildDefaultBody(fmt.Sprintf("%q:%s", c.name, c.enabled)))
			assertEqual(t, list(path, c.name, a.status), list(path, c.name, 400))
			assertContains(t, a.get("error.message").Str, c.name)
			f.sendOK(path, buildDefaultBody(fmt.Sprintf("%q:%s", c.name, c.disabled)))
		}
	}
	assertContains(t, f.send("/completion", buildDefaultBody(`"n":2`)).body, "n: the value 2")
	assertContains(t, f.send("/v1/embeddings", buildDefaultBody(`"embd_normalize":-1`)).body, "embd_normalize: the value -1")
}

func TestVLLMConstraints(t *testing.T) {
	f := startServer(t, &scriptedProgram{template: plainTemplate})
	const text = "a\"\\\n\té"
	choices := fmt.Sprintf("[%q]", text)
	for fields, expected := range map[string]string{
		`"guided_choice":` + choices:                         text,
		`"structured_outputs":{"choice":` + choices + `}`:    text,
		`"guided_json":{"const":7}`:                          "7",
		`"structured_outputs":{"json":"{\"const\":7}"}`:      "7",
		`"guided_grammar":"root ::= \"ok\""`:                 "ok",
		`"structured_outputs":{"grammar":"root ::= \"ok\""}`: "ok",
	} {
		assertEqual(t, strings.TrimSpace(f.sendOK("/v1/completions", buildDefaultBody(fields)).get("choices.0.text").Str), expected)
	}
	f.setOutputs("no")
	assertEqual(t, f.completeChat(`"guided_choice":["yes","no"]`).Text, "no")
	assertContains(t, f.send(chatPath, buildDefaultBody(`"guided_choice":["a"],"guided_json":{}`)).body, "guided_choice: cannot be used with guided_json")
	assertContains(t, f.send(chatPath, buildDefaultBody(`"guided_choice":[]`)).body, "guided_choice: is empty")
}

func TestEffortAndDocumentsReachTheTemplate(t *testing.T) {
	f := startServer(t, &scriptedProgram{template: `effort={{ reasoning_effort }};{% for d in documents or [] %}{{ d.title }};{% endfor %}` + plainTemplate})
	for path, fields := range map[string]string{
		chatPath: `"reasoning_effort":"low"`, "/v1/responses": `"reasoning":{"effort":"low"}`,
		"/v1/messages": `"thinking":{"type":"adaptive"},"output_config":{"effort":"low"}`,
	} {
		f.sendOK(path, buildDefaultBody(fields))
		assertContains(t, f.getLastPrompt(), "effort=low;")
	}
	f.sendOK(chatPath, buildDefaultBody(`"documents":[{"title":"Moon","text":"..."}]`))
	assertContains(t, f.getLastPrompt(), "Moon;")
}

func TestAllowedTools(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	const parameters = `"parameters":{"type":"object","properties":{},"additionalProperties":false}`
	for range 5 {
		chat := f.sendOK(chatPath, buildDefaultBody(`"tools":[{"function":{"name":"a",`+parameters+`}},{"function":{"name":"b",`+parameters+`}}],"parallel_tool_calls":false,
			"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"required","tools":[{"type":"function","function":{"name":"b"}}]}}`))
		assertEqual(t, chat.get("choices.0.message.tool_calls.#.function.name").Raw, `["b"]`)
		assertContains(t, f.getLastPrompt(), `"name": "a"`)
		response := f.sendOK("/v1/responses", buildDefaultBody(`"tools":[{"type":"function","name":"a",`+parameters+`},{"type":"function","name":"b",`+parameters+`}],"parallel_tool_calls":false,
			"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"type":"function","name":"a"}]}`))
		assertEqual(t, response.get(`output.#(type=="function_call")#.name`).Raw, `["a"]`)
	}
	assertContains(t, f.send(chatPath, buildDefaultBody(`"tool_choice":{"type":"allowed_tools","mode":"any","tools":[]}`)).body, "must be auto or required")
}

func TestZeroMaxTokensOnlyPrefills(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("text")
	prompt := strings.Repeat("x", 200)
	assertEqual(t, f.sendOK("/v1/messages", buildBody(prompt, `"max_tokens":0`)).get("[content,stop_reason,usage.output_tokens]").Raw, `[[],"max_tokens",0]`)
	streamed := f.sendOK("/v1/messages", buildBody(prompt, `"max_tokens":0,"stream":true`))
	assertEqual(t, strings.ReplaceAll(streamed.joinEventField("type"), "ping", ""), "message_startmessage_deltamessage_stop")
	assertEqual(t, streamed.joinEventField("usage.cache_read_input_tokens") != "0", true)
}

func TestOverflowNamesTheInput(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 256})
	inputs := `["a","` + strings.Repeat("x", 300) + `"]`
	embedding := f.send("/v1/embeddings", `{"input":`+inputs+`}`)
	assertEqual(t, embedding.get("error.[code,param]").Raw, `["context_length_exceeded","input[1]"]`)
	assertContains(t, embedding.get("error.message").Str, "input[1]")
	assertContains(t, f.send("/v1/rerank", `{"query":"q","documents":`+inputs+`}`).get("error.message").Str, "documents[1]")
	assertContains(t, f.send("/v1/completions", `{"prompt":`+inputs+`}`).get("error.message").Str, "prompt[1]")
}

func TestRequestsThatWaitForALoadAreQueued(t *testing.T) {
	f, finish := startSlowLoadingServer(t, nil)
	done := f.sendAsync(chatPath, buildDefaultBody(""))
	f.waitUntil("the request is queued", func() bool { return f.sendOK("/status", "").get("models.0.queued").Int() == 1 })
	assertContains(t, f.sendOK("/metrics", "").body, `archhost_requests_queued{model="slow"} 1`)
	finish()
	assertEqual(t, (<-done).status, 200)
}

func TestAChangedFileIs503AndNotUnhealthy(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setStepError(load.ErrFileChanged)
	a := f.send(chatPath, buildDefaultBody(""))
	assertEqual(t, list(a.status, a.get("error.code").Str), list(503, "model_file_changed"))
	f.sendOK("/health", "")
}
