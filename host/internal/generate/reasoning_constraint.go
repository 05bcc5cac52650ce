package generate

import (
	"bytes"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/text/grammar"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// reasoningConstraint enforces the reasoning budget, and applies the answer's constraint only after
// the reasoning block. It implements engine.Constraint.
type reasoningConstraint struct {
	markers   *reasoningMarkers
	tokenizer *tokenizer.Tokenizer
	answer    *grammar.Matcher // nil leaves the answer unconstrained

	phase           toolcall.Phase
	remainingBudget int     // in tokens
	forcedTokens    []int32 // must come next
	recentText      []byte  // the end of the output, for markers that are matched on text
	// openLength is the number of tokens of the opening marker that the section consists of, or noOpening.
	openLength int
	// isOpening means that those tokens cannot begin the constrained answer.
	isOpening bool
	hasClosed bool
	mask      []uint32
}

// noOpening is the openLength of a section that differs from the opening marker's tokens.
const noOpening = -1

// constrainReasoning wraps answer, which may be nil, in a reasoningConstraint if the request needs one.
func (p *PreparedRequest) constrainReasoning(answer *grammar.Matcher) engine.Constraint {
	switch {
	case p.reasoningBudget == noReasoningConstraint && answer == nil:
		return nil
	case p.reasoningBudget == noReasoningConstraint:
		return answer
	}
	model := p.generator.model
	c := &reasoningConstraint{
		markers: p.generator.reasoning, tokenizer: model.Tokenizer, answer: answer, remainingBudget: p.reasoningBudget,
		mask: make([]uint32, (model.Engine.Info().Vocabulary+31)/32),
	}
	if p.promptPhase == toolcall.InReasoning {
		c.beginReasoning()
	}
	return c
}

// Mask implements engine.Constraint.
func (c *reasoningConstraint) Mask() []uint32 {
	mayOpen := c.phase == toolcall.BeforeReasoning && c.openLength != noOpening
	switch {
	case len(c.forcedTokens) > 0:
		clear(c.mask)
		c.allowToken(c.forcedTokens[0])
	case c.answer == nil && mayOpen && c.hasClosed && c.remainingBudget <= 0 && c.openLength == c.markers.distinctIndex:
		c.allowAllExcept(c.markers.openSequence[c.openLength])
	case c.answer == nil:
		return nil
	case mayOpen:
		clear(c.mask)
		if !c.isOpening {
			copy(c.mask, c.answer.Mask())
		}
		c.allowToken(c.markers.openSequence[c.openLength])
	case c.phase != toolcall.InReasoning:
		return c.answer.Mask()
	}
	return c.mask
}

func (c *reasoningConstraint) allowToken(token int32) { c.mask[token/32] |= 1 << (token % 32) }

func (c *reasoningConstraint) allowAllExcept(tokens ...int32) {
	for i := range c.mask {
		c.mask[i] = ^uint32(0)
	}
	for _, token := range tokens {
		c.mask[token/32] &^= 1 << (token % 32)
	}
}

// Accept implements engine.Constraint.
func (c *reasoningConstraint) Accept(token int32) error {
	switch {
	case len(c.forcedTokens) > 0:
		c.forcedTokens = c.forcedTokens[1:]
	case c.phase == toolcall.InReasoning:
		c.acceptReasoningToken(token)
	case c.phase == toolcall.BeforeReasoning:
		return c.acceptOpeningToken(token)
	case c.answer != nil:
		return c.answer.Accept(token)
	}
	return nil
}

// acceptOpeningToken advances through the opening marker and the answer together, since both may
// begin with the same tokens.
func (c *reasoningConstraint) acceptOpeningToken(token int32) error {
	opened, mayOpen := c.matchOpenMarker(token)
	switch {
	case c.openLength != noOpening && token == c.markers.openSequence[c.openLength]:
		c.openLength++
	case c.openLength == 0 && len(c.recentText) == 0 && c.answer != nil: // white space may precede both
		return c.answer.Accept(token)
	default:
		c.openLength = noOpening
	}
	switch {
	case c.openLength == len(c.markers.openSequence) || opened && c.answer == nil:
		c.beginReasoning()
		if c.answer != nil {
			return c.answer.Reset()
		}
		return nil
	case c.answer == nil:
		if !mayOpen {
			c.phase = toolcall.InAnswer
		}
		return nil
	case c.openLength == noOpening:
		c.phase = toolcall.InAnswer
	case c.isOpening || !c.answer.Allows(token):
		c.isOpening = true
		return nil
	}
	return c.answer.Accept(token)
}

// matchOpenMarker reports whether token completes the opening marker, or whether a later one still may.
func (c *reasoningConstraint) matchOpenMarker(token int32) (opened, mayOpen bool) {
	c.recentText = bytes.TrimSpace(append(c.recentText, c.tokenizer.Piece(token)...))
	if c.markers.openToken != tokenizer.None {
		return token == c.markers.openToken, len(c.recentText) == 0
	}
	open := []byte(c.markers.open)
	return bytes.HasPrefix(c.recentText, open), bytes.HasPrefix(open, c.recentText)
}

func (c *reasoningConstraint) acceptReasoningToken(token int32) {
	closed := token == c.markers.closeToken
	if c.markers.closeToken == tokenizer.None {
		c.recentText = append(c.recentText[max(0, len(c.recentText)-len(c.markers.close)):], c.tokenizer.Piece(token)...)
		closed = bytes.Contains(c.recentText, []byte(c.markers.close))
	}
	c.remainingBudget--
	switch {
	case closed:
		c.endReasoning()
		if c.answer != nil || c.markers.canReopen {
			c.forcedTokens = c.markers.afterClose // which the grammar would not allow
		}
	case c.remainingBudget <= 0:
		c.forceClose()
	}
}

// beginReasoning enters the reasoning block. Before a constrained answer, it masks only the stop tokens.
func (c *reasoningConstraint) beginReasoning() {
	c.phase = toolcall.InReasoning
	c.recentText = nil
	c.allowAllExcept(c.tokenizer.Stops()...)
	if c.remainingBudget <= 0 {
		c.forceClose()
	}
}

// endReasoning leaves the reasoning block. An unconstrained message after it may be reasoning again.
func (c *reasoningConstraint) endReasoning() {
	c.phase = toolcall.InAnswer
	c.hasClosed = true
	if c.markers.canReopen && c.answer == nil {
		c.phase = toolcall.BeforeReasoning
		c.recentText = nil
		c.openLength = 0
	}
}

func (c *reasoningConstraint) forceClose() {
	c.endReasoning()
	c.forcedTokens = c.markers.closeSequence
}
