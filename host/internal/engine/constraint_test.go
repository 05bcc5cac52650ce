package engine

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestSlowConstraintDelaysOnlyItsSequence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, shapes["full"], largeConfig, 100)
		f.beforeStep = sleepOneSecond
		e := startEngine(t, Options{Model: model, StepTimeout: time.Minute})
		var slow sync.WaitGroup
		slow.Go(func() {
			constraint := &evenTokenConstraint{onAccept: func(int) { time.Sleep(time.Hour) }}
			tokens, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(1, 5), MaxTokens: 3, IgnoreEOS: true, Constraint: constraint}))
			if len(tokens) != 3 || err != nil {
				t.Errorf("the slow request got %d tokens and error %v", len(tokens), err)
			}
		})
		synctest.Wait()
		startTime := time.Now()
		tokens, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(2, 5), MaxTokens: 20, IgnoreEOS: true}))
		if latency := time.Since(startTime); len(tokens) != 20 || err != nil || latency > 22*time.Second {
			t.Errorf("got %d tokens and error %v after %v, expected 20 within 22 s", len(tokens), err, latency)
		}
		if stats := e.Stats(); len(stats.Running) != 1 || stats.GeneratedTokens != 21 {
			t.Errorf("the stats are %+v", stats)
		}
		slow.Wait()
		time.Sleep(time.Hour) // for the last Accept
	})
}

func TestPanickingConstraintFailsOnlyItsRequest(t *testing.T) {
	_, model := newFakeProgram(t, shapes["full"], largeConfig, 100)
	e := startEngine(t, Options{Model: model})
	request := Request{Prompt: makeTokens(1, 5), MaxTokens: 20, IgnoreEOS: true}
	request.Constraint = &evenTokenConstraint{onAccept: func(int) { panic("injected") }}
	if _, _, err := collectEvents(e.Generate(t.Context(), request)); err == nil || !strings.Contains(err.Error(), "injected") {
		t.Errorf("got error %v, expected the panic", err)
	}
	request.Constraint = nil
	if tokens, _, err := collectEvents(e.Generate(t.Context(), request)); len(tokens) != 20 || err != nil || e.Stats().Failed != 1 {
		t.Errorf("the next request got %d tokens and error %v; the stats are %+v", len(tokens), err, e.Stats())
	}
}

// A mask can be late in the middle of verifying draft tokens. The constraint must still accept exactly
// the tokens that the sequence keeps.
func TestLateMasksDoNotChangeCompletions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 100)
		f.beforeStep = sleepOneSecond
		e := startEngine(t, Options{Model: model, MaxDraft: 7, MaxQueue: 8})
		var requests sync.WaitGroup
		for i := range 8 {
			requests.Go(func() {
				random := rand.New(rand.NewPCG(uint64(i), 0))
				constraint := &evenTokenConstraint{onAccept: func(int) { time.Sleep(time.Duration(random.IntN(4)) * 90 * time.Millisecond) }}
				request := Request{Prompt: makeTokens(i, 20), MaxTokens: 300, IgnoreEOS: true, Constraint: constraint}
				s, _ := e.newGeneration(request)
				tokens, _, err := collectEvents(e.Generate(t.Context(), request))
				if expected := generateReference(f.computeLogits, s); err != nil || !slices.Equal(tokens, expected) {
					t.Errorf("request %d got %v and error %v, expected %v", i, tokens, err, expected)
				}
			})
		}
		requests.Wait()
		if stats := e.Stats(); stats.AcceptedTokens < 100 {
			t.Errorf("only %d draft tokens were accepted", stats.AcceptedTokens)
		}
		time.Sleep(time.Minute) // for the last Accept
	})
}
