package toolcall

import (
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// parseSectionStart decides whether reasoning, a message with calls or text begins here, and
// reports whether it could.
func (p *Parser) parseSectionStart(status inputStatus) bool {
	mayContinue := status == streaming || status == truncated && !isBlank(p.pending())
	s := p.newStrictScanner(p.consumed)
	if p.reasoning != nil && s.acceptMarker(p.reasoning.Open) {
		p.consumed = s.offset()
		p.enterPhase(InReasoning, whitespace)
		return true
	}
	if s.needsInput && mayContinue {
		return false
	}
	if p.messageOpen != "" {
		match := p.matchCall(p.consumed, p.output.Len(), "")
		if match.needsInput && mayContinue {
			p.holdCalls(match, status)
			return false
		}
		if match.calls != nil {
			p.emitCalls(match.calls...)
			p.consumed += match.length
			p.enterPhase(BeforeReasoning, whitespace)
			return true
		}
	}

	s = p.newScanner(p.consumed, p.output.Len())
	isSeparator := p.messageOpen != "" && (s.acceptMarker(p.messageOpen) || s.acceptMarker(p.text[0].Close))
	isText := !isSeparator && slices.ContainsFunc(p.text, func(d abi.Delimiters) bool { return p.mayOpenText(d) && s.acceptPattern(d.Open) })
	if s.needsInput && mayContinue {
		return false
	}
	opener := p.output.String()[p.consumed:s.offset()]
	p.consumed = s.offset()
	switch {
	case isSeparator:
		p.enterPhase(BeforeReasoning, whitespace)
	case p.reasoning != nil && strings.HasSuffix(opener, trimSpace(p.reasoning.Open)): // a stray header precedes the marker
		p.enterPhase(InReasoning, whitespace)
	default:
		p.enterPhase(InAnswer, "")
		p.isTextEnclosed = isText
	}
	return true
}

// mayOpenText reports whether d.Open counts as a marker. Without a special token it could be the
// answer's own markup, so it counts only after reasoning.
func (p *Parser) mayOpenText(d abi.Delimiters) bool {
	return !isBlank(d.Open) && (p.messageOpen != "" || p.hasReasoning || p.tokens.occursIn(d.Open))
}

// listTextEndBytes returns the bytes with which a marker that ends the text can begin.
func (p *Parser) listTextEndBytes() string {
	firstBytes := getFirstByte(p.messageOpen)
	for _, d := range p.text {
		firstBytes += getFirstByte(d.Close)
	}
	if p.text != nil && p.reasoning != nil {
		firstBytes += getFirstByte(p.reasoning.Open)
	}
	return firstBytes
}

// matchTextEnd reports whether the text ends at an offset, and returns the offset of the next section.
func (p *Parser) matchTextEnd(offset int) (next int, ends, needsInput bool) {
	if strings.IndexByte(p.textEndBytes, p.output.String()[offset]) < 0 {
		return 0, false, false
	}
	// Under a grammar, a marker inside the answer is the answer's text.
	isInsideConstrained := p.constrained && (p.hasAnswer || offset > p.consumed)
	for _, d := range p.text {
		isUnambiguous := p.messageOpen != "" || p.tokens.occursIn(d.Close)
		s := p.newScanner(offset, p.output.Len())
		ends = (isUnambiguous || p.isTextEnclosed) && s.acceptMarker(d.Close) && (isUnambiguous && !isInsideConstrained || s.atEnd())
		needsInput = needsInput || s.needsInput
		if ends {
			return s.offset(), true, needsInput
		}
	}
	s := p.newStrictScanner(offset)
	ends = !p.constrained && (s.peek(p.messageOpen) || p.reasoning != nil && p.tokens.occursIn(p.reasoning.Open) && s.peek(p.reasoning.Open))
	return offset, ends, needsInput || s.needsInput
}
