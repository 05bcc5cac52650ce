package server

import (
	"strings"
	"testing"
)

// The bodies have the fields that each client sends with its default settings.
func TestDefaultRequestsOfClients(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	const infill = `"id_slot":0,"input_prefix":"a","input_suffix":"b","input_extra":[{"text":"c","time":[1,2],"filename":"c.go"}],"cache_prompt":true,"t_max_prompt_ms":500,`
	for _, c := range []struct{ client, path, fields string }{
		{"llama.vim, warm-up", "/infill", infill + `"n_predict":0,"temperature":0.0,"samplers":[],"t_max_predict_ms":1,"response_fields":[""]`},
		{"llama.vim", "/infill", infill + `"n_predict":128,"stop":[],"n_cmpl":1,"n_indent":4,"top_k":40,"top_p":0.9,"samplers":["top_k","top_p","infill"],"t_max_predict_ms":250`},
		{"llama.vim, instruction warm-up", chatPath, `"id_slot":1,"samplers":[],"n_predict":0,"stop":[],"cache_prompt":true,"response_fields":[""]`},
		{"llama.vim, instruction", chatPath, `"id_slot":1,"min_p":0.1,"temperature":0.1,"samplers":["min_p","temperature"],"stop":[],"stream":true`},
		{"llama.vscode", "/infill", infill + `"n_predict":128,"n_cmpl":3,"top_k":40,"top_p":0.99,"samplers":["top_k","top_p","infill"],"n_indent":2,"t_max_predict_ms":2500`},
		{"llama-server's web UI", chatPath, `"stream":true,"return_progress":true,"reasoning_format":"auto","reasoning_control":true,
			"chat_template_kwargs":{"enable_thinking":false},"backend_sampling":false,"timings_per_token":true`},
		{"Continue", "/completion", `"stream":true,"n_predict":4096,"stop":["<|endoftext|>"],"temperature":0.01`},
		{"LangChain", "/v1/completions", `"temperature":0.7,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"n":1,"best_of":1,"seed":null,"logprobs":null,"logit_bias":{},"max_tokens":256`},
		{"SillyTavern", "/completion", `"max_new_tokens":300,"max_tokens":300,"n_predict":300,"temperature":1,"top_p":0.95,"typical_p":1,"min_p":0.01,"top_k":0,
			"repetition_penalty":1.1,"repeat_penalty":1.1,"repeat_last_n":0,"frequency_penalty":0,"presence_penalty":0,"min_tokens":0,"add_bos_token":true,
			"dry_multiplier":0,"dry_sequence_breakers":["\n"],"stop":[],"skip_special_tokens":true,"include_reasoning":true,"mirostat":0,"xtc_probability":0,
			"top_n_sigma":0,"min_keep":0,"adaptive_target":-0.01,"ignore_eos":false,"n":1,"logit_bias":[],"grammar":"","cache_prompt":true,
			"samplers":["penalties","dry","top_n_sigma","top_k","typ_p","top_p","min_p","xtc","temperature","adaptive_p"]`},
	} {
		f.setOutputs("ok")
		if response := f.send(c.path, buildDefaultBody(c.fields)); response.status != 200 || strings.Contains(response.body, `"error"`) {
			t.Errorf("%s: %d %s", c.client, response.status, response.body)
		}
	}
}

func TestIndentationLimitAndResponseFields(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("a\n  b\nc\n  d")
	response := f.sendOK("/infill", `{"input_prefix":"x","n_indent":2,"stop":["\ne"],"response_fields":["content","stop_type","timings/cache_n","absent"]}`)
	assertEqual(t, strings.TrimSpace(response.body), `{"content":"a\n  b\n","stop_type":"limit","timings/cache_n":0}`)
}
