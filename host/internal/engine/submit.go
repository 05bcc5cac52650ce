package engine

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
)

var lastSerial atomic.Int64

// newSequence validates a prompt that must leave minOutputTokens of the context free.
func (e *Engine) newSequence(r Request, minOutputTokens int) (*sequence, error) {
	if len(r.Prompt) == 0 {
		return nil, newInvalidError("the prompt has no tokens")
	}
	if err := e.CheckLength(len(r.Prompt), minOutputTokens); err != nil {
		return nil, err
	}
	for _, token := range r.Prompt {
		if token < 0 || int(token) >= e.info.Vocabulary {
			return nil, newInvalidError("the prompt has token %d, must be in [0, %d]", token, e.info.Vocabulary-1)
		}
	}
	return &sequence{
		sequenceParameters: sequenceParameters{
			Request:     r,
			serial:      lastSerial.Add(1),
			extraKeys:   mergeExtraKeys(r.CacheScope, r.ExtraKeys),
			queryLength: math.MaxInt,
		},
		tokens:        slices.Clone(r.Prompt),
		sequenceUsage: sequenceUsage{usage: Usage{Prompt: len(r.Prompt)}},
		output:        outputBuffer{ready: make(chan struct{}, 1)},
	}, nil
}

// CheckLength returns an *OverflowError unless the context holds promptTokens plus outputTokens.
func (e *Engine) CheckLength(promptTokens, outputTokens int) error {
	if promptTokens+outputTokens > e.info.Context {
		return &OverflowError{Prompt: promptTokens, Context: e.info.Context}
	}
	return nil
}

// submit queues the sequences of one call. The caller must call release once; unless the sequences
// have finished, that cancels them.
func (e *Engine) submit(ctx context.Context, sequences ...*sequence) (release func(finished bool), err error) {
	if err := cmp.Or(ctx.Err(), e.Health()); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.callCount >= e.info.Parallel+e.options.MaxQueue {
		e.rejectedCount++
		return nil, ErrQueueFull
	}
	e.callCount++
	e.acceptedCount++
	e.newRequests = append(e.newRequests, sequences)
	notify(e.scheduler.wake)

	cancel := func() {
		for _, s := range sequences {
			s.canceled.Store(true)
		}
		e.hasCancellations.Store(true)
		notify(e.scheduler.wake)
	}
	stopWatchingContext := context.AfterFunc(ctx, cancel) // the consumer may be blocked in a write
	return func(finished bool) {
		stopWatchingContext()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.callCount--
		if !finished {
			e.canceledCount++
			cancel()
		}
	}, nil
}

// waitForOutput returns a sequence's next output, reusing the buffers of the previous one.
func (e *Engine) waitForOutput(ctx context.Context, s *sequence, previous requestOutput) requestOutput {
	select {
	case <-s.output.ready:
		return s.output.takeOutput(previous)
	case <-ctx.Done():
		return requestOutput{Event: Event{Usage: previous.Usage}, err: ctx.Err()}
	case <-e.failed:
		return requestOutput{Event: Event{Usage: previous.Usage}, err: e.Health()}
	}
}
