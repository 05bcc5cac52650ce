package server

import (
	"fmt"
	"strings"
	"testing"

	sdk "github.com/anthropics/anthropic-sdk-go"
)

func TestMessagesToolRoundTrip(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		f := startServer(t, &scriptedProgram{})
		f.setOutputs("<think>hm</think>Looking.\n"+weatherCall, "Cold. END more")
		sendParams := func(params sdk.MessageNewParams) *sdk.Message {
			if !streamed {
				return must(f.anthropic.Messages.New(t.Context(), params))
			}
			var sum sdk.Message
			stream := f.anthropic.Messages.NewStreaming(t.Context(), params)
			for stream.Next() {
				assertEqual(t, sum.Accumulate(stream.Current()), nil)
			}
			return must(&sum, stream.Err())
		}
		params := sdk.MessageNewParams{
			Model: "claude-anything", MaxTokens: 2000, StopSequences: []string{"END"}, Thinking: sdk.ThinkingConfigParamOfEnabled(1024),
			System:   []sdk.TextBlockParam{{Text: "Be brief."}},
			Messages: []sdk.MessageParam{sdk.NewUserMessage(sdk.NewTextBlock("Weather?"))},
			Tools:    []sdk.ToolUnionParam{sdk.ToolUnionParamOfTool(sdk.ToolInputSchemaParam{Properties: weatherSchema["properties"]}, "weather")},
		}
		first := sendParams(params)
		call := first.Content[2]
		assertEqual(t, list(first.StopReason, first.Content[0].Thinking, first.Content[1].Text, call.Name, call.Input),
			list("tool_use", "hm", "Looking.", "weather", map[string]string{"city": "Oslo"}))

		params.Messages = append(params.Messages, first.ToParam(), sdk.NewUserMessage(sdk.NewToolResultBlock(call.ID, "-3", false), sdk.NewTextBlock("Well?")))
		second := sendParams(params)
		assertEqual(t, list(second.Content[0].Text, second.StopReason, second.StopSequence, second.Usage.OutputTokens), list("Cold. ", "stop_sequence", "END", 9))
		assertEqual(t, list(second.Usage.InputTokens+second.Usage.CacheReadInputTokens, second.Usage.CacheReadInputTokens),
			list(len(f.getLastPromptTokens()), first.Usage.InputTokens-1))
		assertContains(t, f.getLastPrompt(), "system:Be brief.",
			`<think>hm</think>Looking.<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call><|im_end|><|im_start|>tool:-3<|im_end|><|im_start|>user:Well?`)
	}
}

func TestCountTokensCountsTheWholePrompt(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	messages := []sdk.MessageParam{sdk.NewUserMessage(sdk.NewTextBlock("Weather?"))}
	tool := sdk.ToolParam{Name: "weather", InputSchema: sdk.ToolInputSchemaParam{Properties: weatherSchema["properties"]}}
	count := must(f.anthropic.Messages.CountTokens(t.Context(), sdk.MessageCountTokensParams{Messages: messages, Tools: []sdk.MessageCountTokensToolUnionParam{{OfTool: &tool}}}))
	must(f.anthropic.Messages.New(t.Context(), sdk.MessageNewParams{MaxTokens: 1, Messages: messages, Tools: []sdk.ToolUnionParam{{OfTool: &tool}}}))
	assertEqual(t, count.InputTokens, len(f.getLastPromptTokens()))
	assertEqual(t, must(f.anthropic.Models.List(t.Context(), sdk.ModelListParams{})).Data[0].ID, "scripted")
}

func TestAFinalAssistantMessageIsContinued(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("ue")
	const messages = `"messages":[{"role":"user","content":"Colour?"},{"role":"assistant","content":"Bl"}]`
	assertEqual(t, f.sendOK("/v1/messages", "{"+messages+"}").get("content.0.text").Str, "ue")
	const expected = "<|im_start|>user:Colour?<|im_end|><|im_start|>assistant:Bl"
	assertEqual(t, f.getLastPrompt(), expected)
	assertEqual(t, f.sendOK("/apply-template", `{"continue_final_message":true,`+messages+"}").get("prompt").Str, expected)
}

func TestClaudeCodeHistoryHitsThePrefixCache(t *testing.T) {
	for name, template := range map[string]string{"own": agentTemplate, "Qwen3.5-4B": ""} {
		t.Run(name, func(t *testing.T) {
			if template == "" {
				template = readPublishedTemplate(t, name)
			}
			f := startServer(t, &scriptedProgram{template: template})
			question := strings.Repeat("why? ", 100)
			sendParams := func(billing, more string) httpResult {
				return f.sendOK("/v1/messages?beta=true", fmt.Sprintf(`{"max_tokens":32000,"thinking":{"type":"adaptive"},"context_management":{"edits":[]},
					"output_config":{"effort":"high"},"metadata":{"user_id":"u"},
					"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2; cch=%s;"},{"type":"text","text":"Help.","cache_control":{"type":"ephemeral"}}],
					"tools":[{"name":"Read","description":"","strict":true,"defer_loading":false,"input_schema":{"type":"object"}}],
					"messages":[{"role":"user","content":%q}%s]}`, billing, question, more))
			}
			complete := sendParams("1a", "").get("usage.input_tokens").Int()
			assertEqual(t, sendParams("2b", "").get("usage.cache_read_input_tokens").Int(), complete-1)
			const assistantPrefixTokens = 24 // at most this many tokens open the assistant's turn
			if cached := sendParams("2b", `,{"role":"system","content":"Plan mode is on."}`).get("usage.cache_read_input_tokens").Int(); cached < complete-assistantPrefixTokens {
				t.Errorf("a late system message left %d of %d tokens cached", cached, complete)
			}
			assertContains(t, f.getLastPrompt(), "Help.", "Plan mode is on.")
		})
	}
}
