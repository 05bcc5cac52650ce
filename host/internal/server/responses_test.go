package server

import (
	"reflect"
	"slices"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/respjson"
	"github.com/openai/openai-go/v3/responses"
)

// findMissingFields returns the fields that the SDK marks as required and a decoded response lacks. The Go SDK
// lets them pass, but clients that validate do not.
func findMissingFields(value reflect.Value, path string) (paths []string) {
	switch value.Kind() {
	case reflect.Slice:
		for _, item := range value.Seq2() {
			paths = append(paths, findMissingFields(item, path)...)
		}
	case reflect.Struct:
		if union := value.MethodByName("AsAny"); union.IsValid() {
			return findMissingFields(union.Call(nil)[0].Elem(), path)
		}
		for field, inner := range value.Fields() {
			presence := value.FieldByName("JSON")
			if !presence.IsValid() || !presence.FieldByName(field.Name).IsValid() {
				continue
			}
			if raw := presence.FieldByName(field.Name).Interface().(respjson.Field).Raw(); raw != "" && raw != "null" {
				paths = append(paths, findMissingFields(inner, path+"."+field.Name)...)
			} else if raw == "" && field.Tag.Get("api") == "required" {
				paths = append(paths, path+"."+field.Name)
			}
		}
	}
	return paths
}

func TestResponsesToolRoundTrip(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		f := startServer(t, &scriptedProgram{})
		f.setOutputs("<think>hm</think>Looking.\n"+weatherCall, "Cold.")
		sendParams := func(params responses.ResponseNewParams) *responses.Response {
			if !streamed {
				return must(f.openai.Responses.New(t.Context(), params))
			}
			var last responses.ResponseStreamEventUnion
			var text string
			stream := f.openai.Responses.NewStreaming(t.Context(), params)
			for sequence := 0; stream.Next(); sequence++ {
				last = stream.Current()
				if last.Type == "response.output_text.delta" {
					text += last.Delta
				}
				assertEqual(t, list(last.SequenceNumber, findMissingFields(reflect.ValueOf(last.AsAny()), last.Type)), list(sequence, nil))
			}
			assertEqual(t, list(stream.Err(), last.Type, text), list(nil, "response.completed", last.Response.OutputText()))
			return &last.Response
		}
		params := responses.ResponseNewParams{
			Instructions: openai.String("Be brief."), Tools: []responses.ToolUnionParam{responses.ToolParamOfFunction("weather", weatherSchema, false)},
		}
		items := &params.Input.OfInputItemList
		*items = append(*items, responses.ResponseInputItemParamOfMessage("Weather?", responses.EasyInputMessageRoleUser))
		first := sendParams(params)
		reasoning := first.Output[0].AsReasoning()
		message := first.Output[1].AsMessage()
		call := first.Output[2].AsFunctionCall()
		assertEqual(t, list(first.Status, reasoning.Content[0].Text, first.OutputText(), call.Name, call.Arguments),
			list("completed", "hm", "Looking.", "weather", `{"city": "Oslo"}`))

		*items = append(*items, responses.ResponseInputItemUnionParam{OfReasoning: new(reasoning.ToParam())},
			responses.ResponseInputItemUnionParam{OfOutputMessage: new(message.ToParam())},
			responses.ResponseInputItemUnionParam{OfFunctionCall: new(call.ToParam())},
			responses.ResponseInputItemParamOfFunctionCallOutput("-3"))
		second := sendParams(params)
		assertEqual(t, list(second.OutputText(), second.Usage.OutputTokens, second.Usage.InputTokensDetails.CachedTokens), list("Cold.", 6, first.Usage.InputTokens-1))
		assertContains(t, f.getLastPrompt(), "system:Be brief.",
			`assistant:<think>hm</think>Looking.<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call><|im_end|><|im_start|>tool:-3`)
	}
}

func TestResponsesAsCodexSendsThem(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs(`<tool_call>{"name": "mcp__docs__find", "arguments": {"q": "x"}}</tool_call><tool_call>{"name": "apply_patch", "arguments": {"input": "*** Begin\n"}}</tool_call>`)
	result := f.sendOK("/v1/responses", `{"stream":true,"store":false,"include":["reasoning.encrypted_content"],"prompt_cache_key":"k","reasoning":null,
		"instructions":"Code well.","tool_choice":"auto","parallel_tool_calls":true,"client_metadata":{},
		"tools":[{"type":"function","name":"shell","strict":false,"parameters":{"type":"object"}},{"type":"web_search","external_web_access":false},
			{"type":"custom","name":"apply_patch","format":{"type":"grammar","syntax":"lark","definition":"start: patch"}},
			{"type":"namespace","name":"mcp__docs__","tools":[{"type":"function","name":"find"}]}],
		"input":[{"type":"message","role":"developer","content":[{"type":"input_text","text":"No network."}]},
			{"type":"message","role":"user","content":[{"type":"input_text","text":"Go."}]},
			{"type":"function_call","call_id":"1","namespace":"mcp__docs__","name":"find","arguments":"{}"},
			{"type":"custom_tool_call","call_id":"2","name":"apply_patch","input":"a<b"},
			{"type":"function_call_output","call_id":"1","output":[{"type":"input_text","text":"found"}]},
			{"type":"custom_tool_call_output","call_id":"2","output":"patched"}]}`)
	assertContains(t, f.getLastPrompt(), "Code well.", "No network.", `"name": "shell"`, "start: patch", "tool:found", "tool:patched",
		`<tool_call>{"name": "mcp__docs__find", "arguments": {}}</tool_call><tool_call>{"name": "apply_patch", "arguments": {"input": "a<b"}}`)
	var done []any
	for _, event := range result.parseEvents() {
		if event.Get("type").Str == "response.output_item.done" {
			done = append(done, event.Get("item.[type,namespace,name,arguments,input]").Value())
		}
	}
	assertEqual(t, done, list(list("function_call", "mcp__docs__", "find", `{"q": "x"}`), list("custom_tool_call", "apply_patch", "*** Begin\n")))
}

func TestResponsesEventOrder(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("<think>hm</think>okay")
	var kinds []string
	events := f.sendOK("/v1/responses", buildDefaultBody(`"stream":true,"max_output_tokens":6`)).parseEvents()
	for _, event := range events {
		if kind := event.Get("type").Str[len("response."):]; kind != "in_progress" {
			kinds = append(kinds, kind+event.Get("content_index").Raw)
		}
	}
	assertEqual(t, slices.Compact(kinds), []string{
		"created",
		"output_item.added", "content_part.added0", "reasoning_text.delta0", "reasoning_text.done0", "content_part.done0", "output_item.done",
		"output_item.added", "content_part.added0", "output_text.delta0", "output_text.done0", "content_part.done0", "output_item.done",
		"incomplete",
	})
	assertEqual(t, events[len(events)-1].Get("response.[incomplete_details.reason,output.1.status,output.1.content.0.text]").Raw, `["max_output_tokens","incomplete","ok"]`)
}
