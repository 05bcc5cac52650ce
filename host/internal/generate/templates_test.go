package generate

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/plugins/syntax"
)

// markupPattern matches the delimiters in published templates.
var markupPattern = regexp.MustCompile(`<\|"\|>|</?[|｜]?/?[A-Za-z][\w:▁|]*?[|｜]?>|\[/?[A-Z_]{4,}\]|\[e~\[|｜DSML｜`)

// publishedTemplate is a template with a vocabulary in which each delimiter is a special token.
type publishedTemplate struct {
	*Generator
	name    string
	markers []string
}

func loadPublishedTemplate(t *testing.T, path string) publishedTemplate {
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	// Some templates omit markers that their model writes.
	detected, err := toolcall.DetectSyntax(string(source), syntax.All())
	if err != nil {
		t.Fatal(err)
	}
	syntaxMarkers := toolcall.ListMarkers(detected)
	markers := markupPattern.FindAllString(string(source)+strings.Join(syntaxMarkers, " "), -1)
	markers = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(markers))), func(m string) bool { return m == "<|im_end|>" || m == "<|im_start|>" })
	return publishedTemplate{newTestGenerator(t, string(source), markers...), strings.TrimSuffix(filepath.Base(path), ".jinja"), markers}
}

// These templates have no syntax for tools.
var genericTemplates = []string{"google-gemma-2-2b-it", "HuggingFaceTB-SmolLM3-3B", "microsoft-Phi-3.5-mini-instruct"}

// These templates render a call differently from the grammar. TestOutputVariants forces a call in each.
var templatesOutsideGrammar = []string{
	"openai-gpt-oss-120b",                  // puts the recipient before the channel, and the model after it
	"LFM2.5-8B-A1B",                        // has strings in single quotes
	"mistralai-Mistral-Nemo-Instruct-2407", // adds each call's id
}

func TestPublishedTemplates(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testenv.FindSharedData(t, "data"), "*templates", "*.jinja"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %d templates: %v", len(paths), err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			p := loadPublishedTemplate(t, path)
			selected, err := p.selectSyntax(t.Context(), Request{Tools: awkwardTools})
			if err != nil {
				t.Fatal(err)
			}
			if expected := slices.Contains(genericTemplates, p.name); selected.isGeneric != expected {
				t.Errorf("isGeneric is %t, expected %t", selected.isGeneric, expected)
			}
			t.Run("conversation", p.checkConversation)
			t.Run("round trip", p.checkRoundTrip)
			if !slices.Contains(templatesOutsideGrammar, p.name) {
				t.Run("forced replay", p.checkForcedReplay)
			}
			t.Run("constraints", p.checkConstraints)
		})
	}
}

// awkwardTools lack the descriptions, types and parameters that templates take for granted.
var awkwardTools = []json.RawMessage{
	defineTool("get_data", `{"type": "object", "properties": {"text": {"type": "string"}, "digits": {"type": "string"}, "flag": {"type": "boolean"},
		"count": {"type": "number"}, "nested": {"type": "object"}, "list": {"type": "array"}, "optional": {"type": ["string", "null"]},
		"choice": {"anyOf": [{"type": "integer"}, {"$ref": "#/$defs/pair"}]}, "untyped": {}}, "$defs": {"pair": {"type": "array", "items": {"enum": [1, 2]}}}}`),
	json.RawMessage(`{"type": "function", "function": {"name": "mcp__clock-now"}}`),
	defineTool("set_alarm", `{"type": "object", "properties": {"hour": {"type": "integer"}}}`),
}

var question = chat.Message{Role: chat.RoleUser, Content: "question_1"}

// buildToolRound returns a question, a turn with calls, and their results. The ids have the form that the APIs generate.
func buildToolRound(content string, calls ...toolcall.Call) []chat.Message {
	messages := []chat.Message{question, {Role: chat.RoleAssistant, Reasoning: "thought_1", Content: content}}
	for i, call := range calls {
		id := fmt.Sprintf("call_0123456789abcdef%d", i)
		messages[1].ToolCalls = append(messages[1].ToolCalls, chat.ToolCall{ID: id, Name: call.Name, Arguments: call.Arguments})
		messages = append(messages, chat.Message{Role: chat.RoleTool, ToolCallID: id, Content: fmt.Sprintf("result_%d", i)})
	}
	return messages
}

func (p publishedTemplate) checkConversation(t *testing.T) {
	for _, content := range []string{"", "Searching."} {
		round := buildToolRound(content, toolcall.Call{Name: "get_data", Arguments: `{"text": "argument_0"}`}, toolcall.Call{Name: "get_data", Arguments: `{"text": "argument_1"}`})
		whole := slices.Concat([]chat.Message{{Role: chat.RoleSystem, Content: "Help."}}, round,
			[]chat.Message{{Role: chat.RoleAssistant, Content: "answer_1"}, {Role: chat.RoleUser, Content: "question_2"}})
		for _, messages := range [][]chat.Message{round, whole} {
			spans, err := p.Render(t.Context(), Request{Messages: messages, Tools: awkwardTools})
			if err != nil {
				t.Fatal(err)
			}
			prompt := tokenizer.Join(spans)
			for _, text := range []string{"mcp__clock-now", "digits", "argument_0", "argument_1", "result_0", "result_1", messages[len(messages)-1].Content} {
				if !strings.Contains(prompt, text) {
					t.Fatalf("%s is missing from %q", text, prompt)
				}
			}
		}
	}
}

// replayTurn renders calls with the template, and feeds the tokens of that turn to r as the model's
// output. It checks that the same calls are parsed, or only the first if the template gives each its own turn.
func (p publishedTemplate) replayTurn(t *testing.T, r Request, calls ...toolcall.Call) {
	t.Helper()
	r.Tools = awkwardTools
	r.Thinking = new(true)
	prepare := func(messages ...chat.Message) (*PreparedRequest, []int32) {
		r.Messages = messages
		prepared, err := p.Prepare(t.Context(), r)
		if err != nil {
			t.Fatal(err)
		}
		// The vocabulary has a token for each byte, so the question ends with this run of tokens.
		prompt := prepared.Prompt()
		for !strings.HasPrefix(p.model.Tokenizer.Decode(prompt[:len(question.Content)]), question.Content) {
			prompt = prompt[1:]
		}
		return prepared, prompt
	}
	_, turn := prepare(buildToolRound("", calls...)...)
	prepared, prompt := prepare(question)
	for i := 0; i < len(prompt) && prompt[i] == turn[0]; i++ {
		turn = turn[1:]
	}
	observation, _ := p.model.Tokenizer.Lookup("<|observation|>") // a stop token by GLM's metadata
	if end := slices.IndexFunc(turn, func(token int32) bool { return p.model.Tokenizer.IsStop(token) || token == observation }); end >= 0 {
		turn = turn[:end]
	}
	text := p.model.Tokenizer.Decode(turn)
	if prepared.promptPhase == toolcall.InReasoning && !strings.Contains(text, p.reasoning.close) {
		turn = slices.Concat(p.reasoning.closeSequence, turn)
	}
	if prepared.reasoningBudget != noReasoningConstraint { // the constraint itself writes what follows the reasoning
		if i := slices.Index(turn, p.reasoning.closeToken) + 1; i > 0 && slices.Equal(turn[i:i+len(p.reasoning.afterClose)], p.reasoning.afterClose) {
			turn = slices.Delete(turn, i, i+len(p.reasoning.afterClose))
		}
	}
	if !strings.Contains(text, calls[1].Name) {
		calls = calls[:1]
	}
	result, parsed := runSampler(t, p.Generator, r, newReplaySampler(turn))
	if !slices.EqualFunc(parsed, calls, func(a, b toolcall.Call) bool {
		return a.Name == b.Name && reflect.DeepEqual(decodeJSON(t, a.Arguments), decodeJSON(t, b.Arguments))
	}) || strings.TrimSpace(result.Text) != "" || strings.Contains(text, "thought_1") != (result.Reasoning == "thought_1") {
		t.Errorf("got %q, expected the calls %q", result, calls)
	}
}

func decodeJSON(t *testing.T, text string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

var clockCall = toolcall.Call{Name: "mcp__clock-now", Arguments: "{}"}

func (p publishedTemplate) checkRoundTrip(t *testing.T) {
	for _, arguments := range []string{
		`{"text": "  a \"b\" 'c', d=\"e\")]\n\tC:\\new <i> & 日本\n", "digits": "007", "flag": true, "count": -1.5}`,
		`{"nested": {"a b": {"c": [1, "2", null, false, {}]}, "d": "it's \"}]\n"}, "list": ["x'y", 3, [], {"k": true}], "digits": "12", "text": "", "optional": null}`,
		`{"text": ` + plainjson.Quote(strings.Join(p.markers, "")) + `, "digits": "true"}`,
	} {
		p.replayTurn(t, Request{}, toolcall.Call{Name: "get_data", Arguments: arguments}, clockCall)
	}
}

// checkForcedReplay checks that the grammar allows a call as the template writes it.
func (p publishedTemplate) checkForcedReplay(t *testing.T) {
	call := toolcall.Call{Name: "get_data", Arguments: `{"count": 2, "digits": "007", "list": [1], "text": "x y"}`}
	p.replayTurn(t, Request{ToolChoice: ToolChoice{Required: true}}, call, toolcall.Call{Name: "set_alarm", Arguments: `{"hour": 7}`})
}

const strictSchema = `{"type": "object", "additionalProperties": false, "required": ["text", "nested", "a-b"], "properties": {
	"text": {"type": "string", "maxLength": 12}, "a-b": {"enum": ["x", 1, null]}, "flag": {"type": "boolean"}, "code": {"type": "string", "pattern": "^0[0-9]{2}$"},
	"nested": {"type": "object", "required": ["a b"], "properties": {"a b": {"type": "array", "maxItems": 2, "items": {"type": "string", "maxLength": 3}},
		"n": {"type": "integer", "minimum": 1, "maximum": 9}}}}}`

// newRandomSampler returns a sampler that picks any allowed token, and often a special one inside a string or at the end.
func (p publishedTemplate) newRandomSampler(seed uint64) sampler {
	random := rand.New(rand.NewPCG(seed, 1))
	return func(mask []uint32) int32 {
		var allowed []int32
		for token := range int32(p.model.Tokenizer.Size()) {
			if isInMask(mask, token) {
				allowed = append(allowed, token)
			}
		}
		if first, _ := slices.BinarySearch(allowed, endToken); first < len(allowed) && (len(allowed) > 100 || allowed[first] == endToken) && random.IntN(2) == 0 {
			allowed = allowed[first:]
		}
		return allowed[random.IntN(len(allowed))]
	}
}

// checkConstraints checks that whatever a constraint allows parses to valid output, with each reasoning control.
func (p publishedTemplate) checkConstraints(t *testing.T) {
	schema, err := compileSchema(decodeJSON(t, strictSchema))
	if err != nil {
		t.Fatal(err)
	}
	tools := []json.RawMessage{json.RawMessage(`{"type": "function", "function": {"name": "f.g", "strict": true, "parameters": ` + strictSchema + `}}`)}
	format := Format{Schema: json.RawMessage(strictSchema)}
	for i, r := range []Request{
		{Tools: tools, ToolChoice: ToolChoice{Required: true}, Thinking: new(true)}, {Tools: tools, ToolChoice: ToolChoice{Name: "f.g"}, Thinking: new(false)},
		{Format: format, Thinking: new(true)}, {Tools: tools, Format: format, Thinking: new(false)},
	} {
		r.ThinkingBudget = 5
		result, calls := runSampler(t, p.Generator, r, p.newRandomSampler(uint64(len(p.name)+i)))
		values := []string{result.Text}
		if len(calls) > 0 && strings.TrimSpace(result.Text) == "" {
			values = nil
		}
		for _, call := range calls {
			values = append(values, call.Arguments)
		}
		if r.ToolChoice.requiresCall() && len(calls) == 0 || r.ToolChoice.Name != "" && len(calls) > 1 || !*r.Thinking && result.Reasoning != "" {
			t.Fatalf("request %d: got %q", i, result)
		}
		for _, value := range values {
			if err := schema.Validate(decodeJSON(t, value)); err != nil {
				t.Fatalf("request %d: %q: %v", i, result, err)
			}
		}
	}
}
