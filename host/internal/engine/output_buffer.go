package engine

import (
	"slices"
	"sync"

	"github.com/archhost/archhost/devices"
)

// requestOutput is the progress of a sequence since its consumer last read.
type requestOutput struct {
	Event
	vector []float32 // the result of a sequence that has an outputName
	err    error
}

func (o *requestOutput) isFinal() bool { return o.Finish != "" || o.err != nil }

// reset empties o and keeps its buffers.
func (o *requestOutput) reset() {
	*o = requestOutput{Event: Event{Tokens: o.Tokens[:0], Logprobs: o.Logprobs[:0]}}
}

func (o *requestOutput) addChoices(choices []devices.Choice, withLogprobs bool) {
	for _, choice := range choices {
		o.Tokens = append(o.Tokens, choice.Token)
		if withLogprobs {
			o.Logprobs = append(o.Logprobs, Logprob{choice.Logprob, slices.Clone(choice.Top)})
		}
	}
}

// outputBuffer passes outputs to a request's goroutine. It never blocks the scheduler: unread
// outputs are merged into one.
type outputBuffer struct {
	mu     sync.Mutex
	unread requestOutput
	ready  chan struct{} // has a signal while there is unread output
}

// appendOutput merges a copy of output into the unread output, and wakes the consumer.
func (b *outputBuffer) appendOutput(output requestOutput) {
	b.mu.Lock()
	defer b.mu.Unlock()
	output.Tokens = append(b.unread.Tokens, output.Tokens...)
	output.Logprobs = append(b.unread.Logprobs, output.Logprobs...)
	b.unread = output
	notify(b.ready)
}

// takeOutput returns the unread output. The buffers of previous are reused for the next one.
func (b *outputBuffer) takeOutput(previous requestOutput) requestOutput {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-b.ready: // a signal for output that this call returns
	default:
	}
	output := b.unread
	b.unread = previous
	b.unread.reset()
	return output
}

// notify leaves a signal in a channel of capacity 1, without blocking.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
