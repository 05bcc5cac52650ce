package generate

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// outputSyntax is a syntax with the special tokens of its markers in one vocabulary.
type outputSyntax struct {
	abi.Syntax
	// isGeneric means that Calls is the syntax of the generic tool prompt, and not the template's.
	isGeneric bool
	markers   []string // all delimiters
	// tokens has the special tokens in markers, and sectionTokens those that delimit reasoning and text.
	tokens, sectionTokens map[int32]string
}

// newOutputSyntax gives a syntax without calls that of the generic tool prompt.
func newOutputSyntax(syntax abi.Syntax, t *tokenizer.Tokenizer) (*outputSyntax, error) {
	s := &outputSyntax{Syntax: syntax, isGeneric: len(syntax.Calls) == 0}
	if s.isGeneric {
		s.Calls = []abi.CallSyntax{toolcall.HermesSyntax}
	}
	s.markers = toolcall.ListMarkers(s.Syntax)
	syntax.Calls = nil
	var err, sectionErr error
	s.tokens, err = findSpecialTokens(t, s.markers)
	s.sectionTokens, sectionErr = findSpecialTokens(t, toolcall.ListMarkers(syntax))
	return s, errors.Join(err, sectionErr)
}

// findSpecialTokens returns the text of each special token in markers, except runs of white space.
func findSpecialTokens(t *tokenizer.Tokenizer, markers []string) (map[int32]string, error) {
	found := map[int32]string{}
	for _, marker := range markers {
		tokens, err := t.Encode(marker, tokenizer.Options{ParseSpecial: true})
		if err != nil {
			return nil, err
		}
		for _, token := range tokens {
			text := string(t.Piece(token))
			if _, isSpecial := t.Lookup(text); isSpecial && strings.TrimSpace(text) != "" && strings.Contains(marker, text) {
				found[token] = text
			}
		}
	}
	return found, nil
}

// hasTextTokens reports whether the answer's text is a message, or begins and ends with special tokens.
func (s *outputSyntax) hasTextTokens() bool {
	hasToken := func(marker string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(s.sectionTokens)), func(text string) bool { return strings.Contains(marker, text) })
	}
	return s.MessageOpen != "" || s.Text != nil && hasToken(s.Text[0].Open) && hasToken(s.Text[0].Close)
}

// detectSyntaxes sets the syntax that the template's source indicates. The host's own entries match
// on common tags, so their calls stay unverified until selectSyntax has parsed one.
func (g *Generator) detectSyntaxes(template string) error {
	syntax, err := toolcall.DetectSyntax(template, g.model.Plugin.Architecture.Syntaxes)
	if err != nil {
		return err
	}
	hostSyntax, err := toolcall.DetectSyntax(template, nil)
	if err != nil {
		return err
	}
	g.detectedSyntax, err = newOutputSyntax(syntax, g.model.Tokenizer)
	if len(syntax.Calls) == 0 || !reflect.DeepEqual(syntax.Calls, hostSyntax.Calls) {
		g.verifiedSyntax.Store(g.detectedSyntax)
	}
	return err
}

// selectSyntax returns the syntax for a chat. If it involves tools, that is the generic one unless
// the template's own calls can be parsed.
func (g *Generator) selectSyntax(ctx context.Context, r Request) (*outputSyntax, error) {
	if len(r.Tools) == 0 && !slices.ContainsFunc(r.Messages, func(m chat.Message) bool { return m.Role == chat.RoleTool || len(m.ToolCalls) > 0 }) {
		return g.detectedSyntax, nil
	}
	if syntax := g.verifiedSyntax.Load(); syntax != nil {
		return syntax, nil
	}
	syntax := g.detectedSyntax
	isParsed, err := g.parseTemplateCall(ctx, syntax.Calls)
	if err == nil && !isParsed {
		withoutCalls := syntax.Syntax
		withoutCalls.Calls = nil
		syntax, err = newOutputSyntax(withoutCalls, g.model.Tokenizer)
	}
	if err != nil {
		return nil, err
	}
	g.verifiedSyntax.Store(syntax)
	return syntax, nil
}

// parseTemplateCall reports whether a call that the template renders parses back with forms.
func (g *Generator) parseTemplateCall(ctx context.Context, forms []abi.CallSyntax) (bool, error) {
	const parameters = `{"type": "object", "properties": {"key": {"type": "string", "description": "d"}}, "required": ["key"]}`
	call := chat.ToolCall{ID: "call00001", Name: "probe_f", Arguments: `{"key":"value"}`}
	spans, err := g.model.Template.Render(ctx, chat.Request{
		Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "probe_f", "description": "d", "parameters": ` + parameters + `}}`)},
		Messages: []chat.Message{
			{Role: chat.RoleUser, Content: "probe_user"}, {Role: chat.RoleAssistant, ToolCalls: []chat.ToolCall{call}},
			{Role: chat.RoleTool, ToolCallID: call.ID, Content: "probe_result"},
		},
		CallSyntax: &forms[0], AddGenerationPrompt: true,
	})
	if errors.Is(err, chat.ErrRejected) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	_, history, _ := strings.Cut(tokenizer.Join(spans), "probe_user")
	parser := toolcall.NewParser(toolcall.Options{Syntax: abi.Syntax{Calls: forms}, Tools: []toolcall.Tool{{Name: call.Name, Parameters: []byte(parameters)}}})
	parts := slices.Clone(parser.Write(history))
	return slices.ContainsFunc(append(parts, parser.Close(false)...), func(part toolcall.Part) bool {
		return part.Call != nil && part.Call.Name == call.Name && strings.Join(strings.Fields(part.Call.Arguments), "") == call.Arguments
	}), nil
}
