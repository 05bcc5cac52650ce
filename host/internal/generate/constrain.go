package generate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/text/grammar"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// filterAllowedTools returns the tools that choice.Allowed leaves callable.
func filterAllowedTools(tools []toolcall.Tool, choice ToolChoice) ([]toolcall.Tool, error) {
	if choice.Allowed == nil || choice.None {
		return tools, nil
	}
	offered := map[string]bool{}
	for _, tool := range tools {
		offered[tool.Name] = true
	}
	allowed := map[string]bool{}
	for _, name := range choice.Allowed {
		if !offered[name] && choice.Name == "" { // with a Name, tools holds only that tool
			return nil, &FieldError{"tool_choice", fmt.Errorf("allows %.200q, which is not among the tools", name)}
		}
		allowed[name] = true
	}
	tools = slices.DeleteFunc(tools, func(tool toolcall.Tool) bool { return !allowed[tool.Name] })
	if len(tools) == 0 && choice.requiresCall() {
		return nil, &FieldError{"tool_choice", errors.New("requires a call, but allows no tool that could be called")}
	}
	return tools, nil
}

// compileGrammar sets the grammar of the answer, if the request constrains it. isContinued means
// that the prompt ends inside the answer's text.
func (p *PreparedRequest) compileGrammar(format Format, choice ToolChoice, isContinued bool) error {
	hasFormat := format.isSet() && !choice.requiresCall()
	hasCalls := len(p.tools) > 0 && p.tools[0].Constrained
	if !hasFormat && !hasCalls {
		return nil
	}
	field := format.Field
	enclosesText := p.syntax.hasTextTokens()
	var markerTokens map[int32]string
	switch {
	case hasCalls:
		field = "tools"
		markerTokens = p.syntax.tokens
	case enclosesText:
		markerTokens = p.syntax.sectionTokens
	}
	source := func(b *grammar.Builder) (string, error) {
		var alternatives []string
		if hasFormat {
			text, err := format.writeGrammar(b)
			if err != nil {
				return "", wrapGrammarError(format.Field, err)
			}
			if enclosesText {
				text = toolcall.WriteEnclosedText(p.syntax.Syntax, text, isContinued)
			}
			alternatives = append(alternatives, text)
		}
		if hasCalls {
			calls, needsValidation, err := toolcall.WriteGrammar(b, p.syntax.Syntax, p.tools, !choice.SingleCall && choice.Name == "")
			if err != nil {
				return "", wrapGrammarError("tools", err)
			}
			if p.needsValidation == nil { // only the first call, inside Prepare, writes to p
				p.needsValidation = needsValidation
			}
			if isContinued && p.syntax.MessageOpen != "" {
				calls = grammar.Literal(p.syntax.Text[0].Close+p.syntax.MessageOpen) + " " + calls
			}
			alternatives = append(alternatives, calls)
		}
		return strings.Join(alternatives, " | "), nil
	}
	var err error
	p.grammar, err = p.generator.vocabulary.Compile(source, slices.Sorted(maps.Values(markerTokens))...)
	if err != nil {
		return wrapGrammarError(field, err)
	}
	return nil
}

// startConstraint returns the constraint for one run, or nil, and the function that releases it.
func (p *PreparedRequest) startConstraint() (constraint engine.Constraint, closeConstraint func(), err error) {
	if p.grammar == nil {
		return p.constrainReasoning(nil), func() {}, nil
	}
	matcher, err := p.grammar.Start()
	if err != nil {
		return nil, nil, markOverload(err)
	}
	return p.constrainReasoning(matcher), matcher.Close, nil
}

// wrapGrammarError attributes err to a request field, unless it has one or the server's load caused it.
func wrapGrammarError(field string, err error) error {
	_, hasField := errors.AsType[*FieldError](err)
	if hasField || errors.Is(err, grammar.ErrMemoryExhausted) {
		return markOverload(err)
	}
	return &FieldError{field, err}
}

// markOverload makes an exhausted grammar budget an engine.ErrQueueFull, which tells clients to retry.
func markOverload(err error) error {
	if errors.Is(err, grammar.ErrMemoryExhausted) && !errors.Is(err, engine.ErrQueueFull) {
		return fmt.Errorf("%w: %w", engine.ErrQueueFull, err)
	}
	return err
}

func (f Format) writeGrammar(b *grammar.Builder) (string, error) {
	switch {
	case f.Grammar != "":
		return b.Import(f.Grammar)
	case f.Schema != nil:
		return b.Schema(f.Schema)
	}
	return b.Object()
}
