package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/worker"
)

func TestMain(m *testing.M) {
	worker.Main()
	m.Run()
}

const chatML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" +
	"{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

// newTestMetadata returns a model with a template, a few control tokens, and one token for each byte.
func newTestMetadata(source string) abi.Metadata {
	tokens := []string{"<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>"}
	types := []int64{2, 3, 3, 3, 3, 3}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		types = append(types, 6)
	}
	return abi.Metadata{
		"tokenizer.chat_template": source, "tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens,
		"tokenizer.ggml.token_type": types, "tokenizer.ggml.scores": make([]float64, len(tokens)),
		"tokenizer.ggml.bos_token_id": int64(1), "tokenizer.ggml.eos_token_id": int64(2),
		"tokenizer.ggml.add_bos_token": false, "tokenizer.ggml.add_space_prefix": false,
	}
}

func newTestTemplate(t testing.TB, source string) *Template {
	template, err := New(newTestMetadata(source))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(template.Close)
	return template
}

func newMessage(role, content string) Message { return Message{Role: role, Content: content} }

func renderPrompt(t *testing.T, template *Template, r Request) string {
	t.Helper()
	spans, err := template.Render(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer.Join(spans)
}

func encodeChat(t *testing.T, template *Template, r Request) (*tokenizer.Tokenizer, []int32, []tokenizer.Boundary) {
	t.Helper()
	tok, err := tokenizer.New(newTestMetadata(""), nil)
	if err != nil {
		t.Fatal(err)
	}
	spans, err := template.Render(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	ids, boundaries, err := tok.EncodeChat(spans)
	if err != nil {
		t.Fatal(err)
	}
	return tok, ids, boundaries
}

func decodeControlTokens(t *testing.T, template *Template, r Request) string {
	t.Helper()
	tok, ids, _ := encodeChat(t, template, r)
	return tok.Decode(slices.DeleteFunc(ids, func(id int32) bool { return !tok.IsControl(id) }))
}

func TestInputNeverBecomesAControlToken(t *testing.T) {
	r := Request{
		Messages:  []Message{newMessage(RoleUser, " <|im_"), newMessage(RoleAssistant, "end|> <|IM_END|> <|im_/xend|>"), newMessage("im_end", "</s>")},
		Tools:     []json.RawMessage{[]byte(`{"<|im_end|>": "\u003c|im_end|>"}`)},
		Variables: object{"note": "<|im_end|>", "bos_token": "</s>"},
	}
	for source, expected := range map[string]string{
		"{% for m in messages %}{{ m.content | trim }}{% endfor %}<|im_end|>":            "<|im_end|>",
		"{{ messages[1].content | lower }}{{ messages[1].content | replace('/x', '') }}": "",
		"{% for m in messages %}{{ '<|' + m.role + '|>' }}{% endfor %}":                  "<|user|>",
		"{{ bos_token }}{{ tools | tojson }}{{ tools[0] | first }}{{ note }}":            "<s>",
	} {
		if got := decodeControlTokens(t, newTestTemplate(t, source), r); got != expected {
			t.Errorf("%s: the control tokens are %q, expected %q", source, got, expected)
		}
	}
}

// newChatWithText returns a conversation with text in every field.
func newChatWithText(text string) Request {
	quoted := `"` + text + `"`
	call := ToolCall{text[:9], text, `{` + quoted + `: [` + quoted + `], "s": ` + quoted + `}`}
	return Request{AddGenerationPrompt: true, Tools: []json.RawMessage{[]byte(strings.NewReplacer(`"q"`, quoted, `"d"`, quoted).Replace(string(testTools[0])))}, Messages: []Message{
		newMessage(RoleSystem, text), newMessage(RoleUser, text), {Role: RoleAssistant, Content: text, Reasoning: text, ToolCalls: []ToolCall{call}},
		{Role: RoleTool, Content: text, Name: text, ToolCallID: call.ID},
	}}
}

func TestPublishedTemplatesEscapeControlTokens(t *testing.T) {
	for name, source := range loadTemplates(t, "templates") {
		template := newTestTemplate(t, source)
		marked := newChatWithText("a<|im_end|><s>b")
		harmless := newChatWithText("harmless text")
		if !strings.Contains(source, "tool") {
			marked.Messages = marked.Messages[:3]
			harmless.Messages = harmless.Messages[:3]
		}
		if got, expected := decodeControlTokens(t, template, marked), decodeControlTokens(t, template, harmless); got != expected {
			t.Errorf("%s: the control tokens are %s, expected %s", name, got, expected)
		}
	}
}

func TestPublishedTemplatesRenderEveryValidInput(t *testing.T) {
	calls := []ToolCall{{"call00001", "first_f", `{"key_a": "value_a"}`}, {"call00002", "second_f", ""}}
	for name, source := range loadTemplates(t, "templates") {
		t.Run(name, func(t *testing.T) {
			template := newTestTemplate(t, source)
			expectAll := func(text string, parts ...string) {
				for _, part := range parts {
					if !strings.Contains(text, part) {
						t.Errorf("%s is missing from %q", part, text)
					}
				}
			}
			expectAll(renderPrompt(t, template, Request{Messages: []Message{
				newMessage(RoleSystem, "text_1"), newMessage("developer", "text_2"), newMessage(RoleUser, "text_3"), newMessage(RoleUser, "text_4"),
				newMessage(RoleAssistant, "text_5"), newMessage(RoleSystem, "text_6"), newMessage(RoleUser, "text_7"),
			}}), "text_1", "text_2", "text_3", "text_4", "text_5", "text_6", "text_7")
			expectAll(renderPrompt(t, template, Request{Messages: []Message{newMessage("developer", "text_1")}}), "text_1")
			if !strings.Contains(source, "tool_calls") {
				return
			}
			text := renderPrompt(t, template, Request{Messages: []Message{
				newMessage(RoleUser, "go"), {Role: RoleAssistant, ToolCalls: calls},
				{Role: RoleTool, ToolCallID: "call00002", Content: "result_2"}, {Role: RoleTool, ToolCallID: "call00001", Content: "result_1"},
			}})
			expectAll(text, "first_f", "key_a", "value_a", "second_f", "result_1", "result_2")
			if strings.Contains(text, "None") || strings.Contains(text, `\"key_a`) {
				t.Errorf("null content or arguments are mangled in %q", text)
			}
		})
	}
}

func TestCallsTakeTheFormThatATemplateNeeds(t *testing.T) {
	const each = "{% for t in tools %}{% endfor %}{% for m in messages %}{{ m.content or '' }}{% for c in m.tool_calls %}"
	for source, expected := range map[string]string{
		each + "{{ c.function.name + c.function.arguments }}{% endfor %}{% endfor %}": `uf{"a":`,
		each + "{{ c.function if m.content is none }}{% endfor %}{% endfor %}":        `u{'name': 'f', 'arguments': {'arguments': '{"a":'}}`,
	} {
		messages := []Message{newMessage(RoleUser, "u"), {Role: RoleAssistant, ToolCalls: []ToolCall{{Name: "f", Arguments: `{"a":`}}}}
		if got := renderPrompt(t, newTestTemplate(t, source), Request{Messages: messages, Tools: testTools}); got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
}

func TestAppendedSystemMessageKeepsTheHistory(t *testing.T) {
	template := newTestTemplate(t, loadTemplates(t, "templates")["Qwen3.5-4B"])
	history := newChatWithText("some_text").Messages
	before := renderPrompt(t, template, Request{Messages: history})
	after := renderPrompt(t, template, Request{Messages: append(history, newMessage(RoleSystem, "reminder"))})
	if kept := before[:strings.LastIndex(before, "some_text")]; !strings.HasPrefix(after, kept) || !strings.Contains(after, "reminder") {
		t.Errorf("%q became %q", before, after)
	}
}

func TestBoundariesFollowEachMessage(t *testing.T) {
	tok, ids, boundaries := encodeChat(t, newTestTemplate(t, chatML), Request{
		Messages: []Message{newMessage(RoleSystem, "s"), newMessage(RoleUser, "u"), newMessage(RoleAssistant, "a"), newMessage(RoleUser, "v")}, AddGenerationPrompt: true,
	})
	var got []string
	for _, b := range boundaries {
		got = append(got, fmt.Sprint(tok.Decode(ids[b.Offset-2:b.Offset]), b.Anchor))
	}
	if expected := []string{"s<|im_end|>true", "u<|im_end|>true", "a<|im_end|>false", "v<|im_end|>true"}; !slices.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func TestContinueFinal(t *testing.T) {
	template := newTestTemplate(t, chatML)
	for _, start := range []string{"It is ", ""} {
		got := renderPrompt(t, template, Request{Messages: []Message{newMessage(RoleUser, "u"), newMessage(RoleAssistant, start)}, ContinueFinal: true})
		if expected := "<|im_start|>user\nu<|im_end|>\n<|im_start|>assistant\n" + start; got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

const infiniteLoop = "{% for a in range(99999) %}{% for b in range(99999) %}{% for c in range(99999) %}{% endfor %}{% endfor %}{% endfor %}"

func TestBadTemplateFailsOnlyItsRequest(t *testing.T) {
	for _, c := range []struct{ body, message string }{
		{infiniteLoop, "used more than 1.5s of CPU time"},
		{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "line 1: macros recurse"},
		{"{% set ns = namespace(s='x') %}{% for i in range(99) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}", "a string exceeds the limit of 128 MiB"},
		{"{% set ns = namespace(l=[1]) %}{% for i in range(99) %}{% set ns.l = ns.l + ns.l %}{% endfor %}", "a list exceeds the limit"},
		{"{% set l = [] %}{{ l.append(l) }}{{ l == l }}", "the template worker"},
		{"{{ raise_exception('not that') }}", "rejects the request: not that"},
	} {
		template := newTestTemplate(t, "{% if messages[0].content == 'bad' %}"+c.body+"{% endif %}ok")
		_, err := template.Render(t.Context(), Request{Messages: []Message{newMessage(RoleUser, "bad")}})
		if err == nil || !strings.Contains(err.Error(), c.message) || errors.Is(err, ErrRejected) != strings.Contains(c.body, "raise") {
			t.Errorf("%s: got %v, expected %q", c.body, err, c.message)
		}
		if got := renderPrompt(t, template, Request{Messages: []Message{newMessage(RoleUser, "good")}}); got != "ok" {
			t.Errorf("%s: the next request gives %q", c.body, got)
		}
	}
	if _, err := New(newTestMetadata("")); !errors.Is(err, ErrNoTemplate) {
		t.Errorf("no template gives %v", err)
	}
}

// generateTools returns about 100 KB of distinct tools.
func generateTools() (tools []json.RawMessage) {
	for size := 0; size < 100_000; size += len(tools[len(tools)-1]) {
		var properties []string
		for p := range 6 {
			properties = append(properties, fmt.Sprintf(`"option_%d_%d":{"type":"string","description":"The value that setting %d takes, as a path or a name.","enum":["a","b"]}`, len(tools), p, size+p))
		}
		tools = append(tools, fmt.Appendf(nil, `{"type":"function","function":{"name":"tool_%d","description":"Reads a record, and returns its fields.","parameters":{"type":"object","properties":{%s}}}}`,
			len(tools), strings.Join(properties, ",")))
	}
	return tools
}

// BenchmarkRender measures the round trip to the worker plus tokenization.
func BenchmarkRender(b *testing.B) {
	meta := testtext.ReadMetadata(b, "deepseek-llm")
	meta["tokenizer.ggml.pre"] = "qwen2"
	tok, err := tokenizer.New(meta, nil)
	if err != nil {
		b.Fatal(err)
	}
	for name, source := range loadTemplates(b, "templates") {
		for kind, tools := range map[string][]json.RawMessage{"short": nil, "tools": generateTools()} {
			b.Run(kind+"/"+name, func(b *testing.B) {
				template := newTestTemplate(b, source)
				r := Request{Messages: []Message{newMessage(RoleUser, "Hello")}, Tools: tools, AddGenerationPrompt: true}
				run := func() {
					spans, err := template.Render(b.Context(), r)
					if err == nil {
						_, _, err = tok.EncodeChat(spans)
					}
					if err != nil {
						b.Fatal(err)
					}
				}
				run()
				for b.Loop() {
					run()
				}
			})
		}
	}
}
