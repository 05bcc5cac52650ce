package generate

import (
	"context"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// noReasoningConstraint is the PreparedRequest.reasoningBudget of a request that needs no reasoningConstraint.
const noReasoningConstraint = -1

// reasoningMarkers are a model's delimiters of the reasoning block.
type reasoningMarkers struct {
	open, close string // without surrounding white space
	// openToken and closeToken are the special tokens of the markers. A marker that has one is never
	// matched on text; for one that does not, they are tokenizer.None.
	openToken, closeToken int32
	openSequence          []int32 // open, tokenized
	closeSequence         []int32 // close and afterClose, tokenized
	afterClose            []int32 // the white space after close and the opening of the next message, tokenized
	// canReopen means that another message may be reasoning again. distinctIndex is then the index
	// in openSequence of the first token that the opening of text does not share.
	canReopen     bool
	distinctIndex int
}

func newReasoningMarkers(syntax abi.Syntax, t *tokenizer.Tokenizer) (*reasoningMarkers, error) {
	delimiters := syntax.Reasoning
	m := &reasoningMarkers{open: strings.TrimSpace(delimiters.Open), close: strings.TrimSpace(delimiters.Close), canReopen: syntax.MessageOpen != ""}
	m.openToken, _ = t.Lookup(m.open)
	m.closeToken, _ = t.Lookup(m.close)
	_, spaceAfterClose, _ := strings.Cut(delimiters.Close, m.close)
	texts := map[*[]int32]string{&m.openSequence: m.open, &m.closeSequence: delimiters.Close + syntax.MessageOpen, &m.afterClose: spaceAfterClose + syntax.MessageOpen}
	var textSequence []int32
	if m.canReopen {
		texts[&m.openSequence] = delimiters.Open // its white space follows MessageOpen
		texts[&textSequence] = syntax.Text[0].Open
	}
	for tokens, text := range texts {
		var err error
		*tokens, err = t.Encode(text, tokenizer.Options{ParseSpecial: true})
		if err != nil {
			return nil, err
		}
	}
	for m.distinctIndex < min(len(m.openSequence)-1, len(textSequence)) && m.openSequence[m.distinctIndex] == textSequence[m.distinctIndex] {
		m.distinctIndex++
	}
	return m, nil
}

// isMarker reports whether text is one of the two markers. m may be nil.
func (m *reasoningMarkers) isMarker(text string) bool {
	return m != nil && (text == m.open || text == m.close)
}

// planReasoning sets the request's promptPhase and reasoningBudget.
func (p *PreparedRequest) planReasoning(ctx context.Context, r Request) error {
	opened, closed, err := p.findPromptReasoning(ctx, r)
	if err != nil {
		return err
	}
	switch {
	case opened && !closed:
		p.promptPhase = toolcall.InReasoning
	case r.Continue && (closed || strings.TrimSpace(r.Messages[len(r.Messages)-1].Content) != ""):
		p.promptPhase = toolcall.InAnswer
	}

	disabled := r.Thinking != nil && !*r.Thinking
	cannotOpen := r.Continue || closed || p.grammar != nil && disabled
	switch {
	case p.promptPhase != toolcall.InReasoning && cannotOpen:
	case disabled:
		p.reasoningBudget = 0 // for a template that ignores enable_thinking
	case p.grammar != nil && (r.ThinkingBudget <= 0 || r.ThinkingBudget >= p.request.MaxTokens):
		p.reasoningBudget = p.request.MaxTokens / 2 // the other half is for the constrained answer
	case r.ThinkingBudget > 0:
		p.reasoningBudget = r.ThinkingBudget
	}
	return nil
}

// findPromptReasoning reports whether the assistant turn that ends the prompt has opened a reasoning
// block, and whether it has closed one. Markers in earlier messages do not count.
func (p *PreparedRequest) findPromptReasoning(ctx context.Context, r Request) (opened, closed bool, err error) {
	const suffixTokens = 16 // more than a marker and its white space take
	g := p.generator
	markers := g.reasoning
	prompt := p.request.Prompt
	endsWithMarker := func(text string) (isOpen, isClose bool) {
		text = strings.TrimSpace(text)
		return strings.HasSuffix(text, markers.open), strings.HasSuffix(text, markers.close)
	}
	lastContent := r.Messages[len(r.Messages)-1].Content
	if isOpen, isClose := endsWithMarker(lastContent); !isOpen && !isClose && !r.Continue {
		// The usual case, which needs no second rendering: only the template can have written a final marker.
		opened, closed = endsWithMarker(g.model.Tokenizer.Decode(prompt[max(0, len(prompt)-suffixTokens):]))
		return opened, closed, nil
	}

	spans, err := g.Render(ctx, r)
	if err != nil {
		return false, false, err
	}
	turnStart := len(spans)
	if r.Continue {
		turnStart = max(0, turnStart-1) // the last span belongs to the continued message
	}
	for turnStart > 0 && !spans[turnStart-1].EndsMessage {
		turnStart--
	}
	turn := spans[turnStart:]
	if !r.Continue {
		opened, closed = endsWithMarker(tokenizer.Join(turn))
		return opened, closed, nil
	}
	templateWrote := func(marker string) bool {
		return slices.ContainsFunc(turn, func(span tokenizer.Span) bool { return span.Template && strings.Contains(span.Text, marker) })
	}
	if markers.canReopen { // the closing marker also ends every other message
		return false, true, nil
	}
	// A client may write the block in the content. Markers inside its reasoning field are only text.
	opened = templateWrote(markers.open) || strings.HasPrefix(strings.TrimSpace(lastContent), markers.open)
	closed = templateWrote(markers.close) || strings.Contains(lastContent, markers.close)
	return opened, closed, nil
}
