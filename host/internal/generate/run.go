package generate

import (
	"context"
	"iter"
	"time"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// Run generates the completion. If the request is rejected, the error is the first thing that it
// yields. Leaving the loop, or canceling ctx, cancels the request in the engine.
func (p *PreparedRequest) Run(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		constraint, closeConstraint, err := p.startConstraint()
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer closeConstraint()
		request := p.request
		request.Constraint = constraint
		processor := p.newOutputProcessor(ctx, yield)
		for event, err := range p.generator.model.Engine.Generate(ctx, request) {
			if err != nil {
				yield(Event{}, markOverload(err))
				return
			}
			processor.processEvent(event)
			if processor.done {
				return
			}
		}
	}
}

// outputProcessor detokenizes and parses the engine's events. It works token by token, so the result
// does not depend on how many tokens an event holds.
type outputProcessor struct {
	ctx         context.Context
	prepared    *PreparedRequest
	yield       func(Event, error) bool
	detokenizer *tokenizer.Stream
	parser      *toolcall.Parser
	stopMatcher stopMatcher
	lineLimiter lineLimiter

	pending        Event // not yet yielded
	summary        Summary
	generatedCount int
	hasCall        bool
	done           bool // nothing more may be yielded
}

func (p *PreparedRequest) newOutputProcessor(ctx context.Context, yield func(Event, error) bool) *outputProcessor {
	return &outputProcessor{
		ctx: ctx, prepared: p, yield: yield, detokenizer: p.generator.model.Tokenizer.NewStream(p.request.Prompt),
		parser: p.newParser(), stopMatcher: stopMatcher{patterns: p.stops.patterns}, lineLimiter: lineLimiter{LineLimits: p.lineLimits},
	}
}

func (p *outputProcessor) processEvent(event engine.Event) {
	p.pending.Usage = event.Usage
	if p.generatedCount == 0 {
		p.lineLimiter.firstTokenTime = time.Now()
	}
	usedCount := 0
	for usedCount < len(event.Tokens) && p.summary.Finish == "" {
		token := event.Tokens[usedCount]
		usedCount++
		p.generatedCount++
		p.summary.EndsWithStopToken = event.Finish == engine.FinishStop && usedCount == len(event.Tokens)
		if !p.summary.EndsWithStopToken {
			p.processToken(token)
		}
	}
	if event.Finish != "" && p.summary.Finish == "" {
		p.finish(event.Finish == engine.FinishLength, "")
	}

	p.pending.Tokens = event.Tokens[:usedCount]
	p.pending.Logprobs = event.Logprobs[:min(usedCount, len(event.Logprobs))]
	if p.summary.Finish == FinishStop && p.hasCall {
		p.summary.Finish = FinishToolCalls
	}
	if p.summary.Finish != "" {
		p.pending.Done = &p.summary
	}
	p.emitPending()
}

func (p *outputProcessor) processToken(token int32) {
	if placeholder, ok := p.prepared.stops.placeholders[token]; ok {
		if whitespace, inText := p.parser.FlushWhitespace(); inText {
			p.addParts(append(whitespace, toolcall.Part{Text: placeholder}))
		}
	}
	if stop, ok := p.prepared.stops.byToken[token]; ok {
		p.finish(false, stop)
		return
	}
	if p.prepared.isHidden(token) {
		return
	}
	wasReasoning := p.parser.InReasoning()
	text := p.detokenizer.Next(token)
	if p.prepared.syntax.tokens[token] != "" {
		p.addParts(p.parser.WriteSpecialToken(text))
	} else {
		p.addParts(p.parser.Write(text))
	}
	if wasReasoning || p.parser.InReasoning() {
		p.summary.ReasoningTokens++
	}
}

// finish flushes all buffered output, and sets the finish reason unless that output sets it.
func (p *outputProcessor) finish(truncated bool, stop string) {
	p.addParts(p.parser.Write(p.detokenizer.Flush()))
	p.addParts(p.parser.Close(truncated))
	if p.summary.Finish != "" {
		return
	}
	p.addParts([]toolcall.Part{{}}) // an empty part flushes the stop matcher
	p.summary.StopString = stop
	p.summary.Finish = FinishStop
	if truncated {
		p.summary.Finish = FinishLength
	}
}

// addParts appends parts to the pending event. A stop string cannot span a part that is not text.
func (p *outputProcessor) addParts(parts []toolcall.Part) {
	for _, part := range parts {
		if p.summary.Finish != "" {
			return
		}
		if p.pending.Call != nil {
			p.emitPending()
		}
		if part.Text != "" {
			p.addText(part.Text)
			continue
		}
		p.pending.Reasoning += part.Reasoning
		p.pending.Text += p.stopMatcher.flush()
		p.pending.Call = part.Call
		if part.Call != nil {
			p.hasCall = true
			if p.prepared.toolChoice.SingleCall {
				p.summary.Finish = FinishStop
			}
		}
	}
}

// addText appends answer text to the pending event, up to a stop string or a line limit.
func (p *outputProcessor) addText(text string) {
	text, isLimitReached := p.lineLimiter.truncateText(text)
	text, stop := p.stopMatcher.write(text)
	p.pending.Text += text
	switch {
	case stop != "":
		p.summary.Finish = FinishStop
		p.summary.StopString = stop
	case isLimitReached:
		p.pending.Text += p.stopMatcher.flush()
		p.summary.Finish = FinishLength
	}
}

func (p *outputProcessor) emitPending() {
	if p.pending.Call != nil && !p.done {
		if err := p.prepared.validateCall(p.ctx, p.pending.Call); err != nil {
			p.yield(Event{}, err)
			p.done = true
		}
	}
	p.pending.Usage.Generated = p.generatedCount
	p.done = p.done || !p.yield(p.pending, nil) || p.pending.Done != nil
	p.pending = Event{Usage: p.pending.Usage}
}
