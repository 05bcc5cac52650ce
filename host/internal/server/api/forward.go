package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/host/internal/generate"
)

// Translator builds one protocol's response from generation events, and sends it on Context.Stream
// incrementally. Its methods are never called concurrently.
type Translator interface {
	// Begin is called once the engine has admitted every choice.
	Begin()
	AddEvent(choice int, event generate.Event)
	// Ping sends a keep-alive. It may be called before Begin.
	Ping()
	End()
	// Fail sends an error in the stream. It may be called before Begin.
	Fail(*Error)
}

// forwarder passes the events of a request's choices to its Translator.
type forwarder struct {
	*Context
	isStreamed bool
	// allAdmitted is closed when pendingCount reaches 0.
	allAdmitted chan struct{}
	firstToken  sync.Once

	mu           sync.Mutex // guards pendingCount and the Context's Translator, Stream and Usage
	pendingCount int
}

// ForwardEvents runs choices concurrently and passes their events to c.Translator. A stream begins
// only when the engine has admitted every choice, so that a rejection still has its own HTTP status.
func (c *Context) ForwardEvents(choices []*generate.PreparedRequest, isStreamed bool) error {
	c.Memory.EndPreprocessing()
	f := &forwarder{Context: c, isStreamed: isStreamed, allAdmitted: make(chan struct{}), pendingCount: len(choices)}
	group, ctx := errgroup.WithContext(c.Request.Context())
	for choice, prepared := range choices {
		group.Go(func() error {
			return c.RunWithRecovery(func() error { return f.runChoice(ctx, choice, prepared) })
		})
	}
	stopPinging := startTicker(c.KeepAliveInterval/2, f.pingIfIdle)
	err := group.Wait()
	stopPinging()
	if err != nil {
		return err
	}
	c.Translator.End()
	return c.Stream.Flush()
}

func (f *forwarder) runChoice(ctx context.Context, choice int, prepared *generate.PreparedRequest) error {
	isAdmitted := false
	for event, err := range prepared.Run(ctx) {
		if err != nil {
			return err
		}
		if !isAdmitted {
			isAdmitted = true
			if err := f.waitForAdmission(ctx); err != nil {
				return err
			}
		}
		if err := f.forwardEvent(choice, event); err != nil {
			return err
		}
	}
	return nil
}

// waitForAdmission counts one choice as admitted and waits for the others.
func (f *forwarder) waitForAdmission(ctx context.Context) error {
	err := f.updateAndFlush(func() {
		f.pendingCount--
		if f.pendingCount > 0 {
			return
		}
		if f.isStreamed {
			f.BeginStream()
		}
		f.Translator.Begin()
		close(f.allAdmitted)
	})
	select {
	case <-f.allAdmitted:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *forwarder) forwardEvent(choice int, event generate.Event) error {
	if event.Usage.Generated > 0 {
		f.firstToken.Do(func() { f.ObserveFirstToken(f.Source.Name, time.Since(f.Arrived)) })
	}
	if len(event.Logprobs) > 0 && (!f.isStreamed || f.StreamRetainsLogprobs) {
		logprobCount := len(event.Logprobs) * (1 + len(event.Logprobs[0].Top))
		if err := f.Memory.Grow(logprobCount * bytesPerLogprob); err != nil {
			return err
		}
	}
	return f.updateAndFlush(func() {
		f.Usage.addEvent(choice, event)
		f.Translator.AddEvent(choice, event)
	})
}

func (f *forwarder) pingIfIdle() {
	_ = f.updateAndFlush(func() { // the next event reports a failed write
		if f.Stream != nil && time.Since(f.Stream.lastFlush) >= f.KeepAliveInterval/2 {
			f.Translator.Ping()
		}
	})
}

// updateAndFlush calls update with the mutex locked, and writes the events that it buffered.
func (f *forwarder) updateAndFlush(update func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	update()
	return f.Stream.Flush()
}

// startTicker calls tick after each period until stop is called. Stop waits for a call in progress.
func startTicker(period time.Duration, tick func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		for ticks := time.Tick(period); ; {
			select {
			case <-ticks:
				tick()
			case <-done:
				return
			}
		}
	}()
	return func() { done <- struct{}{} }
}
