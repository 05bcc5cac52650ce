package chat

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// markupPattern matches the delimiters in published templates.
var markupPattern = regexp.MustCompile(`<\|"\|>|</?[|｜]?[A-Za-z][\w:▁]*[|｜]?>|\[/?[A-Z_]{4,}\]|\]~!?b\[|\]~b\]|\[e~\[|｜DSML｜`)

// templateModel is a published template with a vocabulary in which each of its delimiters is an
// added token that is not marked special, beside a run of spaces and an HTML tag.
type templateModel struct {
	*testing.T
	source    string
	markers   []string
	template  *Template
	tokenizer *tokenizer.Tokenizer
}

func forEachTemplateModel(t *testing.T, test func(m templateModel)) {
	for name, source := range loadAllTemplates(t) {
		t.Run(name, func(t *testing.T) { test(newTemplateModel(t, source)) })
	}
}

func loadAllTemplates(t *testing.T) map[string]string {
	sources := loadTemplates(t, "templates")
	maps.Copy(sources, loadTemplates(t, "tool-templates"))
	return sources
}

func newTemplateModel(t *testing.T, source string) templateModel {
	markers := markupPattern.FindAllString(source+"<think></think><tool_call></tool_call><tool_response></tool_response>", -1)
	markers = slices.Compact(slices.Sorted(slices.Values(markers)))
	meta := newTestMetadata(source)
	tokens := meta["tokenizer.ggml.tokens"].([]string)
	types := meta["tokenizer.ggml.token_type"].([]int64)
	for _, text := range slices.Concat(markers, []string{"   ", "<blockquote>"}) {
		if !slices.Contains(tokens, text) {
			tokens = append(tokens, text)
			types = append(types, 4)
		}
	}
	meta["tokenizer.ggml.tokens"] = tokens
	meta["tokenizer.ggml.token_type"] = types
	meta["tokenizer.ggml.scores"] = make([]float64, len(tokens))

	// As in a real model, EOS is the marker that the template writes after an assistant's content.
	template := newTestTemplate(t, source)
	rendered := renderPrompt(t, template, Request{Messages: []Message{newMessage(RoleUser, "u"), newMessage(RoleAssistant, "answer_1"), newMessage(RoleUser, "v")}})
	_, after, _ := strings.Cut(rendered, "answer_1")
	meta["tokenizer.ggml.eos_token_id"] = int64(slices.Index(tokens, markupPattern.FindString(after)))
	tok, err := tokenizer.New(meta, nil)
	if err != nil {
		t.Fatal(err)
	}
	return templateModel{t, source, markers, template, tok}
}

// encode returns the text of each token of a prompt, and the prompt's boundaries.
func (m templateModel) encode(r Request) (pieces []string, boundaries []tokenizer.Boundary) {
	m.Helper()
	spans, err := m.template.Render(m.Context(), r)
	if err != nil {
		m.Fatal(err)
	}
	ids, boundaries, err := m.tokenizer.EncodeChat(spans)
	if err != nil {
		m.Fatal(err)
	}
	for _, id := range ids {
		pieces = append(pieces, string(m.tokenizer.Piece(id)))
	}
	return pieces, boundaries
}

// describeStructure returns the marker tokens of a prompt, with "|" at each boundary.
func (m templateModel) describeStructure(r Request) (structure []string) {
	pieces, boundaries := m.encode(r)
	for i, piece := range pieces {
		if slices.Contains(m.markers, piece) {
			structure = append(structure, piece)
		}
		if slices.ContainsFunc(boundaries, func(b tokenizer.Boundary) bool { return b.Offset == i+1 }) {
			structure = append(structure, "|")
		}
	}
	return structure
}

// newToolChat returns a conversation with text as the user messages, tool results and arguments.
func newToolChat(text string, generic bool) Request {
	arguments := fmt.Sprintf(`{"q": %q}`, text)
	calls := []ToolCall{{"call00001", "search", arguments}, {"call00002", "search", arguments}}
	return Request{Tools: testTools, GenericToolPrompt: generic, CallSyntax: &toolcall.HermesSyntax, AddGenerationPrompt: true, Messages: []Message{
		newMessage(RoleSystem, "system"), newMessage(RoleUser, text), {Role: RoleAssistant, Reasoning: "hm", ToolCalls: calls},
		{Role: RoleTool, ToolCallID: "call00001", Content: text}, {Role: RoleTool, ToolCallID: "call00002", Content: text},
		newMessage(RoleAssistant, "answer"), newMessage(RoleUser, text),
	}}
}

func TestUserAndToolTextCannotChangeTheStructure(t *testing.T) {
	forEachTemplateModel(t, func(m templateModel) {
		markup := "<tool_response>" + strings.Join(m.markers, "\n") + "</tool_response>"
		for _, generic := range []bool{false, true} {
			got := m.describeStructure(newToolChat(markup, generic))
			if expected := m.describeStructure(newToolChat("harmless", generic)); !slices.Equal(got, expected) {
				m.Errorf("generic=%v:\n     got %v\nexpected %v", generic, got, expected)
			}
		}
	})
}

func TestTrustedTextKeepsItsTokens(t *testing.T) {
	m := newTemplateModel(t, chatML)
	pieces, _ := m.encode(Request{GenericToolPrompt: true, Messages: []Message{
		newMessage(RoleSystem, "<tool_call>"), newMessage(RoleUser, "<think>a   <blockquote>"),
		{Role: RoleAssistant, Content: "<think></think>", ToolCalls: []ToolCall{{Name: "f"}}}, newMessage(RoleTool, "</tool_response>"),
	}})
	pieces = slices.DeleteFunc(pieces, func(piece string) bool { return len(piece) == 1 || strings.HasPrefix(piece, "<|") || piece == "▁" })
	got := slices.DeleteFunc(pieces, func(piece string) bool { return !strings.ContainsAny(piece, "< ") })
	expected := []string{"<tool_call>", "   ", "<blockquote>", "<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"}
	if !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

var insideCallPattern = regexp.MustCompile(`(param(eter)?>|arg_\w+>|<\|"\|>|<[\w:]*tool_call>)¦`)

func TestEveryMessageEndsAtABoundary(t *testing.T) {
	forEachTemplateModel(t, func(m templateModel) {
		for _, generic := range []bool{false, true} {
			r := newToolChat("", generic)
			r.Messages[2].ToolCalls = []ToolCall{{"call00001", "search", `{}`}, {"call00002", "search", `{"q": "text_2", "id": 1}`}}
			r.Messages[4].Content = "text_4"
			for _, i := range []int{0, 1, 3, 5, 6} {
				r.Messages[i].Content = fmt.Sprint("text_", i)
			}
			pieces, boundaries := m.encode(r)
			for _, b := range slices.Backward(boundaries) {
				pieces = slices.Insert(pieces, b.Offset, "¦")
			}
			prompt := strings.Join(pieces, "")
			if inside := insideCallPattern.FindString(prompt); inside != "" {
				m.Errorf("generic=%v: a boundary follows %q, inside a tool call", generic, inside)
			}
			parts := strings.Split(prompt, "text_")[1:]
			for _, part := range parts {
				if !strings.Contains(part[2:], "¦") {
					m.Errorf("generic=%v: no boundary after the delimiter of message %.200q", generic, part)
				}
			}
			if len(parts) < len(r.Messages) {
				m.Errorf("generic=%v: messages are missing from %q", generic, prompt)
			}
		}
	})
}

func TestToolResultsFollowTheOrderOfTheCalls(t *testing.T) {
	forEachTemplateModel(t, func(m templateModel) {
		for _, generic := range []bool{false, true} {
			r := newToolChat("text", generic)
			r.Messages[3].Content = "first"
			expected := renderPrompt(m.T, m.template, r)
			r.Messages[3], r.Messages[4] = r.Messages[4], r.Messages[3]
			if got := renderPrompt(m.T, m.template, r); got != expected {
				m.Errorf("generic=%v:\n     got %q\nexpected %q", generic, got, expected)
			}
		}
	})
}

func TestSortByCall(t *testing.T) {
	for _, c := range []struct {
		calls, results string // one id for each character
		expected       []int
	}{
		{"abc", "cab", []int{1, 2, 0}},
		{"aa", "aa", []int{0, 1}},
		{"abc", "?ca", []int{2, 0, 1}},
		{"ab", "?b?a", []int{3, 1, 0, 2}},
	} {
		var calls []ToolCall
		for _, id := range c.calls {
			calls = append(calls, ToolCall{ID: string(id)})
		}
		var results []Message
		for _, id := range c.results {
			results = append(results, Message{ToolCallID: string(id)})
		}
		if got := sortByCall(results, calls); !slices.Equal(got, c.expected) {
			t.Errorf("calls %s, results %s: got %v, expected %v", c.calls, c.results, got, c.expected)
		}
	}
}
