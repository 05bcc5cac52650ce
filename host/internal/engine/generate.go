package engine

import (
	"context"
	"iter"
	"math/rand/v2"
)

// Generate completes a prompt. An error is the last element; a rejection is the only one. Breaking
// out of the loop or canceling ctx frees the request's resources within one step.
func (e *Engine) Generate(ctx context.Context, r Request) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		s, err := e.newGeneration(r)
		if err != nil {
			yield(Event{}, err)
			return
		}
		output := requestOutput{Event: Event{Usage: s.usage}}
		release, err := e.submit(ctx, s)
		if err != nil {
			yield(Event{}, err)
			return
		}
		finished := false
		defer func() { release(finished) }()
		for yield(output.Event, nil) && !finished {
			output = e.waitForOutput(ctx, s, output)
			finished = output.Finish != "" || output.err != nil && ctx.Err() == nil
			if output.err != nil {
				if len(output.Tokens) == 0 || yield(output.Event, nil) {
					yield(Event{Usage: output.Usage}, output.err)
				}
				return
			}
		}
	}
}

// newGeneration validates a request and returns its sequence, with the mask for the first token.
func (e *Engine) newGeneration(r Request) (*sequence, error) {
	switch {
	case !e.info.Generates:
		return nil, newInvalidError("this model does not generate text")
	case r.MaxTokens < 0:
		return nil, newInvalidError("max_tokens is %d, must not be negative", r.MaxTokens)
	case r.TopLogprobs < 0 || r.TopLogprobs > MaxTopLogprobs:
		return nil, newInvalidError("top_logprobs is %d, must be in [0, %d]", r.TopLogprobs, MaxTopLogprobs)
	}
	if err := validateSampling(&r.Sampling, e.info.Vocabulary); err != nil {
		return nil, err
	}
	r.Logprobs = r.Logprobs || r.TopLogprobs > 0
	r.TopLogprobs = min(r.TopLogprobs, e.info.Vocabulary)
	s, err := e.newSequence(r, 1)
	if err != nil {
		return nil, err
	}
	if err := s.addImages(&e.options.Model); err != nil {
		return nil, err
	}
	s.maxLength = e.info.Context
	if r.MaxTokens > 0 {
		s.maxLength = len(r.Prompt) + min(r.MaxTokens, e.info.Context-len(r.Prompt))
	}
	s.seed = rand.Uint64()
	if r.Sampling.Seed != nil {
		s.seed = *r.Sampling.Seed
	}
	if e.options.MaxDraft > 0 {
		s.drafts.lookup = newPromptLookup(s.tokens)
	}
	if r.Constraint == nil {
		return s, nil
	}
	s.constraint = &constraintRunner{
		constraint:     r.Constraint,
		vocabularySize: e.info.Vocabulary,
		stopTokens:     e.options.StopTokens,
		isGreedy:       r.Sampling.Temperature == 0,
		log:            &e.options.Log,
	}
	return s, s.constraint.updateMask()
}
