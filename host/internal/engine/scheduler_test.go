package engine

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/archhost/archhost/devices"
)

func TestChunkedPrefillDoesNotStallDecode(t *testing.T) {
	f, model := newFakeProgram(t, shapes["full"], largeConfig, 100)
	f.stepLatency = func(b *devices.Batch) time.Duration {
		tokens, _ := b.CountRows()
		return time.Duration(tokens) * 4 * time.Millisecond
	}
	b := newSchedulerFixture(f, Options{Model: model})
	stream := b.addRequest(Request{Prompt: makeTokens(1, 40), IgnoreEOS: true})
	b.runStep()
	long, short := b.addRequest(Request{Prompt: makeTokens(2, 4000)}), b.addRequest(Request{Prompt: makeTokens(3, 40)})
	for step := 1; long.usage.Generated == 0; step++ {
		startTime := *f.now
		b.runStep()
		if latency := f.now.Sub(startTime); stream.usage.Generated != 1+step || latency > targetStepTime*11/10 {
			t.Fatalf("step %d took %v and left the stream at %d tokens", step, latency, stream.usage.Generated)
		}
		if step == 2 && short.usage.Generated == 0 {
			t.Fatal("a short prompt waits for the long one")
		}
	}
}

func TestPagesOutsideTheWindowAreFreed(t *testing.T) {
	f, model := newFakeProgram(t, modelShape{Window: 100}, largeConfig, 100)
	model.Cache = CacheBudget{}
	b := newSchedulerFixture(f, Options{Model: model})
	s := b.addRequest(Request{Prompt: makeTokens(1, 2000), IgnoreEOS: true})
	for !b.isIdle() {
		b.runStep()
		if b.kvCache.groups[0].usage.Active > 3 {
			t.Fatalf("%d window pages are active at position %d", b.kvCache.groups[0].usage.Active, len(s.tokens))
		}
	}
	if s.usage.Prompt+s.usage.Generated != largeConfig.Context || s.output.unread.Finish != FinishLength {
		t.Errorf("the completion ended with %q after %+v", s.output.unread.Finish, s.usage)
	}
}

// A device can have less free memory than it had at load.
func TestDeviceOutOfMemoryDelaysRequests(t *testing.T) {
	const committed = 6
	f, model := newFakeProgram(t, shapes["full"], largeConfig, 100)
	f.beforeStep = func(b *devices.Batch) error {
		for _, s := range b.Sequences {
			if slices.Max(s.PageTables[0]) >= committed {
				return devices.ErrOutOfMemory
			}
		}
		return nil
	}
	b := newSchedulerFixture(f, Options{Model: model})
	var sequences []*sequence
	for i := range 6 {
		sequences = append(sequences, b.addRequest(Request{Prompt: makeTokens(i, 150), MaxTokens: 150, IgnoreEOS: true}))
	}
	tooLong := b.addRequest(Request{Prompt: makeTokens(9, committed*devices.PageTokens+1)})
	b.runUntilIdle()
	for i, s := range sequences {
		if actual := s.output.unread; actual.err != nil || !slices.Equal(actual.Tokens, generateReference(computeRepetitiveLogits, s)) {
			t.Errorf("request %d got %d tokens and %v", i, len(actual.Tokens), actual.err)
		}
	}
	if err := tooLong.output.unread.err; !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("a request that cannot fit got %v", err)
	}
}

func TestNonFiniteLogitsFailOneRequest(t *testing.T) {
	f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 100)
	failingPrefix := hashTokens(makeTokens(1, 100))
	f.computeLogits = func(d prefixHash, last int32, logits []float32) {
		computeRepetitiveLogits(d, last, logits)
		if d == failingPrefix {
			logits[3] = float32(math.NaN())
		}
	}
	b := newSchedulerFixture(f, Options{Model: model})
	bad := b.addRequest(Request{Prompt: makeTokens(1, 100)})
	b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: makeTokens(2, 100), MaxTokens: 30})
	if err := bad.output.unread.err; !errors.Is(err, ErrNonFinite) || b.stats.Failed != 1 {
		t.Errorf("got %v and %d failures", err, b.stats.Failed)
	}
	if s := b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: makeTokens(1, 120), MaxTokens: 1}); s.usage.Cached != 0 {
		t.Errorf("%d tokens of the failed request were reused", s.usage.Cached)
	}
}

func TestShortRequestDoesNotWaitForManyChoices(t *testing.T) {
	// Without extra pages the limit is memory, and with them it is MaxSequences.
	for _, extraPages := range []int{0, 1000} {
		config := devices.Config{Context: 640, MaxSequences: 4, MaxTokens: 256}
		f, model := newFakeProgram(t, shapes["full"], config, extraPages)
		b := newSchedulerFixture(f, Options{Model: model})
		var choices []*sequence
		for i := range 64 {
			choices = append(choices, b.addRequest(Request{ID: "n=64", Prompt: makeTokens(i, 100), MaxTokens: 200, IgnoreEOS: true}))
		}
		for range 10 {
			b.runStep()
		}
		short := b.addRequest(Request{ID: "short", Prompt: makeTokens(99, 150), MaxTokens: 3, IgnoreEOS: true})
		for range 4 {
			b.runStep()
		}
		if short.status != statusFinished {
			t.Errorf("%d extra pages: the short request has %d tokens after 4 steps", extraPages, short.usage.Generated)
		}
		b.runUntilIdle()
		for i, s := range choices {
			if !slices.Equal(s.output.unread.Tokens, generateReference(computeRepetitiveLogits, s)) {
				t.Errorf("choice %d differs from its reference", i)
			}
		}
	}
}

func TestSingleSlotAlternatesBetweenRequests(t *testing.T) {
	f, model := newFakeProgram(t, shapes["full"], devices.Config{Context: 640, MaxSequences: 1, MaxTokens: 256}, 100)
	b := newSchedulerFixture(f, Options{Model: model})
	var sequences []*sequence
	for i, id := range []string{"a", "a", "a", "b", "b", "c"} {
		sequences = append(sequences, b.addRequest(Request{ID: id, Prompt: makeTokens(i, 10), MaxTokens: 2, IgnoreEOS: true}))
	}
	b.runUntilIdle()
	slices.SortFunc(sequences, func(a, b *sequence) int { return a.admissionTime.Compare(b.admissionTime) })
	order := ""
	for _, s := range sequences {
		order += s.ID
	}
	if order != "abcaba" {
		t.Errorf("the admission order is %q, expected abcaba", order)
	}
}
