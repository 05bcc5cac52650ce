package chat

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/testenv"
)

type object = map[string]any

// loadTemplates returns the published templates in a directory of the shared data, by name.
func loadTemplates(t testing.TB, directory string) map[string]string {
	dir := testenv.FindSharedData(t, "data", directory)
	paths, _ := filepath.Glob(filepath.Join(dir, "*.jinja"))
	sources := map[string]string{}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		sources[strings.TrimSuffix(filepath.Base(path), ".jinja")] = string(source)
	}
	if len(sources) == 0 {
		t.Fatalf("%s has no templates", dir)
	}
	return sources
}

var testTools = []json.RawMessage{
	[]byte(`{"type": "function", "function": {"name": "search", "description": " Finds <b>&</b> “it's” \u2028é😀 ", "strict": true,
		"parameters": {"type": "object", "required": ["q"], "additionalProperties": false, "properties": {
			"q": {"type": "string", "description": "a\nb", "maxLength": 65536, "pattern": "^\\w+$", "default": null},
			"items": {"type": "array", "description": "d", "items": {"type": "number", "minimum": 1.0, "maximum": 1e21, "multipleOf": 0.00001}},
			"mode": {"type": ["string", "null"], "description": "d", "enum": ["z", "a'"]},
			"id": {"type": "integer", "description": "d", "maximum": 18446744073709551615}}}}}`),
	[]byte(`{"type": "function", "function": {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}}}`),
}

func listConversations() (requests []Request) {
	system := newMessage(RoleSystem, " Be brief. /no_think\n")
	user := newMessage(RoleUser, "\u00a0 héllo <tool_sep> {{ x }}\n\n")
	search := ToolCall{"call00001", "search", `{"q": "a<b\n", "z": true, "items": [1.0, 2.5e-7, {"it's": null}], "a": null, "n": 3}`}
	now := ToolCall{"call00002", "now", `{}`}
	result := func(c ToolCall) Message {
		return Message{Role: RoleTool, Name: c.Name, ToolCallID: c.ID, Content: `{"ok": "é"} `}
	}
	for _, messages := range [][]Message{
		{user},
		{system, user, newMessage(RoleAssistant, "<think>\nhm\n</think>\n\nHi</think>!"), user, newMessage(RoleAssistant, " Yes ")},
		{user, {Role: RoleAssistant, Content: "Hi", Reasoning: "\nhm\n"}, user},
		{system, user, {Role: RoleAssistant, Reasoning: "hm", ToolCalls: []ToolCall{search}}, result(search)},
		{user, {Role: RoleAssistant, Content: "One<tool_sep>two", ToolCalls: []ToolCall{now, search}}, result(now), result(search), newMessage(RoleAssistant, "Done"), user},
	} {
		for _, tools := range [][]json.RawMessage{nil, testTools} {
			for i, variables := range []object{nil, nil, {"enable_thinking": false}, {"enable_thinking": true, "clear_thinking": false}} {
				requests = append(requests, Request{Messages: messages, Tools: tools, AddGenerationPrompt: i > 0, Variables: variables})
			}
		}
	}
	return requests
}

// buildTransformersVariables returns the variables that apply_chat_template would pass.
func buildTransformersVariables(r Request) object {
	var messages []object
	for _, m := range r.Messages {
		message := object{"role": m.Role, "content": m.Content}
		for key, text := range map[string]string{"reasoning_content": m.Reasoning, "name": m.Name, "tool_call_id": m.ToolCallID} {
			if text != "" {
				message[key] = text
			}
		}
		var calls []json.RawMessage
		for _, c := range m.ToolCalls {
			calls = append(calls, []byte(`{"id": "`+c.ID+`", "type": "function", "function": {"name": "`+c.Name+`", "arguments": `+c.Arguments+`}}`))
			message["tool_calls"] = calls
		}
		messages = append(messages, message)
	}
	variables := object{
		"messages": messages, "tools": r.Tools, "documents": nil, "add_generation_prompt": r.AddGenerationPrompt,
		"bos_token": "<s>", "eos_token": "</s>",
	}
	maps.Copy(variables, r.Variables)
	return variables
}

func TestPublishedTemplatesMatchJinja2(t *testing.T) {
	requests := listConversations()
	for name, source := range loadTemplates(t, "templates") {
		t.Run(name, func(t *testing.T) {
			var cases []object
			for _, r := range requests {
				cases = append(cases, object{"source": source, "variables": buildTransformersVariables(r)})
			}
			path := filepath.Join(t.TempDir(), "cases.json")
			data, err := json.Marshal(cases)
			if err = cmp.Or(err, os.WriteFile(path, data, 0o600)); err != nil {
				t.Fatal(err)
			}
			var results []struct{ Text, Error string }
			script := filepath.Join(testenv.FindRoot(t), "tools", "jinja_oracle.py")
			if err := json.Unmarshal(testenv.Run(t, testenv.FindPython(t), script, path), &results); err != nil {
				t.Fatal(err)
			}
			template := newTestTemplate(t, source)
			compared := 0
			for i, r := range requests {
				if results[i].Error != "" {
					continue // Render normalizes these conversations
				}
				spans, err := template.Render(t.Context(), r)
				got := tokenizer.Join(spans)
				expected := results[i].Text
				compared++
				if err != nil || got != expected {
					commonLength := 0
					for commonLength < min(len(got), len(expected)) && got[commonLength] == expected[commonLength] {
						commonLength++
					}
					t.Fatalf("conversation %d: %v\n     got %.200q\nexpected %.200q", i, err, got[max(0, commonLength-40):], expected[max(0, commonLength-40):])
				}
			}
			if compared < len(requests)/4 {
				t.Errorf("Jinja2 rendered only %d conversations: %s", compared, results[0].Error)
			}
		})
	}
}
