package server

import (
	"os"
	"slices"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// The scripted vocabulary has none of these families' special tokens, so their markers are matched on text.
func TestPluginSyntaxesCompleteAToolRoundTrip(t *testing.T) {
	for template, outputs := range map[string][]string{
		"openai-gpt-oss-120b":                  {`<|channel|>commentary to=functions.get_temperature <|constrain|>json<|message|>{"city":"Paris"}`, "<|channel|>final<|message|>23"},
		"google-gemma-4-31B-it":                {`<|tool_call>call:get_temperature{city:<|"|>Paris<|"|>}<tool_call|>`, "23"},
		"mistralai-Mistral-Nemo-Instruct-2407": {`[TOOL_CALLS][{"name": "get_temperature", "arguments": {"city": "Paris"}}]`, "23"},
		"LFM2.5-8B-A1B":                        {"<|tool_call_start|>[get_temperature(city='Paris')]<|tool_call_end|>", "23"},
	} {
		t.Run(template, func(t *testing.T) {
			source := must(os.ReadFile(testenv.FindSharedData(t, "data", "tool-templates", template+".jinja")))
			f := startServer(t, &scriptedProgram{template: string(source)})
			f.setOutputs(slices.Repeat(outputs, 3)...)
			checkToolRoundTrips(t, f)
		})
	}
}
