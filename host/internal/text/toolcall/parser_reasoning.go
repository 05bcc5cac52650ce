package toolcall

import (
	"slices"
	"strings"
)

// parseReasoning emits reasoning, and reports whether the block has been closed. Calls at the end
// of the block are held back: they are emitted as calls if no answer follows, and else as reasoning.
func (p *Parser) parseReasoning(status inputStatus) bool {
	output := p.output.String()
	end, answerStart, closed := p.findReasoningEnd(status)
	for offset := p.consumed; offset < end && !p.constrained; offset++ {
		if strings.IndexByte(p.openingBytes, output[offset]) < 0 {
			continue
		}
		calls, runEnd, needsInput := p.matchCallRun(offset, end)
		isTrailing := len(calls) > 0 && isBlank(output[runEnd:end]) && isBlank(output[answerStart:])
		switch {
		case status != finished && (isTrailing || needsInput && !closed):
			p.emitReasoning(offset)
			p.incompleteBytes = len(output) - offset
			return false
		case isTrailing:
			p.emitReasoning(offset)
			p.emitCalls(calls...)
			p.consumed = len(output)
			return false
		case len(calls) > 0:
			p.reasoningCalls = append(p.reasoningCalls, calls)
		}
		offset = max(offset, runEnd-1)
	}
	p.emitReasoning(end)
	if closed {
		p.consumed = answerStart
		p.hasReasoning = true
		p.enterPhase(InAnswer, "\r\n")
		if p.text != nil {
			p.phase = BeforeReasoning
		}
	}
	return closed
}

// findReasoningEnd returns the offsets before and after the closing marker. Without one, end
// excludes a suffix that may be its beginning, and answerStart is the end of the output.
func (p *Parser) findReasoningEnd(status inputStatus) (end, answerStart int, closed bool) {
	output := p.output.String()
	closer := trimSpace(p.reasoning.Close)
	for offset := p.consumed; ; offset++ {
		index := strings.Index(output[offset:], closer)
		if index < 0 {
			break
		}
		offset += index
		if p.tokens.isMarkerAt(closer, offset, len(output)) {
			return offset, offset + len(closer), true
		}
	}
	end = len(output)
	if status != finished && !slices.Contains(p.tokens.texts, closer) {
		end -= PartialSuffixLength(p.pending(), closer)
	}
	return end, len(output), false
}

// matchCallRun matches adjacent calls at the beginning of output[start:end], and returns the offset after them.
func (p *Parser) matchCallRun(start, end int) (calls []*Call, runEnd int, needsInput bool) {
	runEnd = start
	for match := p.matchUnfencedCall(start, end); ; match = p.matchCall(runEnd, end, "") {
		needsInput = needsInput || match.needsInput
		if match.calls == nil && len(calls) > 0 {
			return calls, runEnd, needsInput
		}
		runEnd += match.length
		if match.calls == nil {
			return nil, runEnd, needsInput
		}
		calls = append(calls, match.calls...)
	}
}

// emitReasoning emits the output up to end, except trailing white space.
func (p *Parser) emitReasoning(end int) {
	if text := strings.TrimRight(p.output.String()[p.consumed:end], whitespace); text != "" {
		p.parts = append(p.parts, Part{Reasoning: text})
		p.consumed += len(text)
	}
}
