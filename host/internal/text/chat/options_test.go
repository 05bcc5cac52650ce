package chat

import (
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
)

func TestGenericToolPromptHasNoUnicodeEscapes(t *testing.T) {
	got := renderPrompt(t, newTestTemplate(t, chatML), Request{
		GenericToolPrompt: true,
		Tools:             []json.RawMessage{[]byte(`{"function": {"name": "f", "description": "\u00b0C \u003c \\u0041 \""}}`)},
		Messages:          []Message{newMessage(RoleUser, "u"), {Role: RoleAssistant, ToolCalls: []ToolCall{{Name: "f", Arguments: `{"unit": "\u00b0F"}`}}}},
	})
	for _, expected := range []string{`{"name":"f","description":"°C < \\u0041 \""}`, `{"name": "f", "arguments": {"unit": "°F"}}`} {
		if !strings.Contains(got, expected) {
			t.Errorf("%s is missing from %s", expected, got)
		}
	}
}

func TestContinueFinalKeepsReasoningClosed(t *testing.T) {
	sources := loadAllTemplates(t)
	for _, c := range []struct {
		template string
		message  Message
		suffix   string
	}{
		{"Qwen-Qwen3-0.6B", Message{Content: "<think>\nhm\n</think>\n\n"}, "assistant\n<think>\nhm\n</think>\n\n"},
		{"Qwen-Qwen3-0.6B", Message{Reasoning: "hm"}, "assistant\n<think>\nhm\n</think>\n\n"},
		{"Qwen-Qwen3-0.6B", Message{Reasoning: "hm", Content: "It is "}, "</think>\n\nIt is "},
		{"Qwen3.5-4B", Message{Content: "<think>\nhm\n</think>"}, "assistant\n<think>\nhm\n</think>\n\n"},
		{"Qwen3.5-4B", Message{Reasoning: "hm", Content: "It is "}, "</think>\n\nIt is"}, // this template trims
		{"GLM-4.7-Flash", Message{Content: "<think>hm</think>"}, "<|assistant|><think>hm</think>"},
	} {
		c.message.Role = RoleAssistant
		got := renderPrompt(t, newTestTemplate(t, sources[c.template]), Request{Messages: []Message{newMessage(RoleUser, "u"), c.message}, ContinueFinal: true})
		if !strings.HasSuffix(got, c.suffix) {
			t.Errorf("%s: got %q, expected the suffix %q", c.template, got, c.suffix)
		}
	}
	for name, source := range sources {
		t.Run(name, func(t *testing.T) {
			got := renderPrompt(t, newTestTemplate(t, source), Request{Messages: []Message{newMessage(RoleUser, "u"), newMessage(RoleAssistant, "It is")}, ContinueFinal: true})
			if !strings.HasSuffix(got, "It is") {
				t.Errorf("got %q", got)
			}
		})
	}
	messages := []Message{newMessage(RoleUser, "u"), {Role: RoleAssistant, ToolCalls: []ToolCall{{Name: "f"}}}}
	if _, err := newTestTemplate(t, chatML).Render(t.Context(), Request{Messages: messages, ContinueFinal: true}); !errors.Is(err, ErrRejected) {
		t.Errorf("continuing a tool call: got %v, expected a rejection", err)
	}
}

func TestEffortIsMappedToTheNearestAcceptedLevel(t *testing.T) {
	sources := loadAllTemplates(t)
	sources["three levels"] = `{% if reasoning_effort not in ('xhigh', 'medium', 'low') %}{{ raise_exception('no') }}{% endif %}={{ reasoning_effort }}.`
	for name, cases := range map[string]map[string]string{
		"three levels":        {"high": "=xhigh.", "max": "=xhigh.", "medium": "=medium.", "minimal": "=low."},
		"Qwen4-35B-A3B":       {"medium": "set to high.", "max": "set to xhigh.", "minimal": "set to low.", "none": "set to off."},
		"openai-gpt-oss-120b": {"xhigh": "Reasoning: high", "none": "Reasoning: low", "custom": "Reasoning: custom"},
		"muse-glimmer":        {"low": "strength: low", "medium": "strength: medium"},

		"deepseek-ai-DeepSeek-V4":          {"xhigh": "Absolute maximum"},
		"thinkingmachines-Inkling-2-Small": {"minimal": "level: 0.1"},
	} {
		template := newTestTemplate(t, sources[name])
		for effort, expected := range cases {
			variables := object{"reasoning_effort": effort, "enable_thinking": effort != "none"}
			if got := renderPrompt(t, template, Request{Messages: []Message{newMessage(RoleUser, "u")}, Variables: variables}); !strings.Contains(got, expected) {
				t.Errorf("%s, effort %s: %q is missing from %q", name, effort, expected, got)
			}
		}
	}
	conflicting := object{"reasoning_effort": "high", "enable_thinking": false}
	got := renderPrompt(t, newTestTemplate(t, sources["Qwen4-35B-A3B"]), Request{Messages: []Message{newMessage(RoleUser, "u")}, Variables: conflicting})
	if !strings.Contains(got, "set to off.") {
		t.Errorf("enable_thinking=false: got %q", got)
	}
}

func TestLargeRequestsQueueAndAllocateLittle(t *testing.T) {
	const requestCount, maxBytesPerByte = 6, 4
	template := newTestTemplate(t, chatML)
	content := strings.Repeat("a b ", 2<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var renders sync.WaitGroup
	for range requestCount {
		renders.Go(func() {
			spans, err := template.Render(t.Context(), Request{Messages: []Message{newMessage(RoleUser, content)}})
			if err != nil || spans[1].Text != content {
				t.Errorf("got %d spans, %v", len(spans), err)
			}
		})
	}
	renders.Wait()
	runtime.ReadMemStats(&after)
	if ratio := float64(after.TotalAlloc-before.TotalAlloc) / float64(requestCount*len(content)); ratio > maxBytesPerByte {
		t.Errorf("allocated %.1f bytes for each input byte, expected at most %d", ratio, maxBytesPerByte)
	}
}

func TestLargeRequestOverALimitIsRejected(t *testing.T) {
	r := Request{Messages: []Message{newMessage(RoleUser, strings.Repeat("a", largeRequestBytes+1))}}
	for _, body := range []string{"{{ messages[0].content * 200 }}", infiniteLoop} {
		_, err := newTestTemplate(t, "{% if messages[0].content | length > 99 %}"+body+"{% endif %}").Render(t.Context(), r)
		if !errors.Is(err, ErrRejected) || !strings.Contains(err.Error(), "too large to render") {
			t.Errorf("%s: got %v, expected a rejection", body, err)
		}
	}
}
