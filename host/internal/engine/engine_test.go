package engine

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

func startEngine(t testing.TB, o Options) *Engine {
	o.StopTokens = []int32{stopToken}
	e := New(o)
	t.Cleanup(func() {
		if err := e.Close(); err != nil && !errors.Is(err, errStepTimeout) {
			t.Error(err)
		}
	})
	return e
}

func collectEvents(events iter.Seq2[Event, error]) (tokens []int32, last Event, err error) {
	for event, err := range events {
		if err != nil {
			return tokens, last, err
		}
		tokens, last = append(tokens, event.Tokens...), event
	}
	return tokens, last, nil
}

// sleepOneSecond makes each step take a second of a synctest bubble's time.
func sleepOneSecond(*devices.Batch) error {
	time.Sleep(time.Second)
	return nil
}

func TestConcurrentRequests(t *testing.T) {
	f, model := newFakeProgram(t, modelShape{Full: true, Recurrent: true, MTP: true}, largeConfig, 6)
	e := startEngine(t, Options{Model: model, MaxDraft: 4, MaxQueue: 32})
	var requests sync.WaitGroup
	for i := range 32 {
		requests.Go(func() {
			r := Request{Prompt: makeTokens(i%5, 1+i*37), MaxTokens: 60, TopLogprobs: 2, Sampling: DefaultSampling()}
			r.Sampling.Seed = new(uint64(i))
			s, _ := e.newGeneration(r)
			var tokens []int32
			var last Event
			for event, err := range e.Generate(t.Context(), r) {
				if err != nil || last.Finish != "" || len(event.Logprobs) != len(event.Tokens) || len(e.Stats().Running) > largeConfig.MaxSequences {
					t.Errorf("request %d: %+v, %v", i, event, err)
				}
				tokens, last = append(tokens, event.Tokens...), event
			}
			finish := map[bool]Finish{true: FinishStop, false: FinishLength}[tokens[len(tokens)-1] == stopToken]
			if u := last.Usage; !slices.Equal(tokens, generateReference(f.computeLogits, s)) || last.Finish != finish || u.Generated != len(tokens) || u.Processed != len(r.Prompt) {
				t.Errorf("request %d got %v and %+v", i, tokens, last)
			}
		})
	}
	requests.Wait()
	if s := e.Stats(); s.Requests != 32 || s.Failed+s.Canceled+s.Rejected != 0 {
		t.Errorf("%+v", s)
	}
}

func TestInvalidRequestsAreRejected(t *testing.T) {
	_, model := newFakeProgram(t, shapes["full"], largeConfig, 0)
	e := startEngine(t, Options{Model: model})
	one, nan := []int32{1}, float32(math.NaN())
	for name, r := range map[string]Request{
		"no prompt":      {},
		"negative token": {Prompt: []int32{-1}},
		"large token":    {Prompt: []int32{vocabularySize}},
		"max tokens":     {Prompt: one, MaxTokens: -1},
		"logprobs":       {Prompt: one, TopLogprobs: MaxTopLogprobs + 1},
		"temperature":    {Prompt: one, Sampling: Sampling{Temperature: nan}},
		"top-p":          {Prompt: one, Sampling: Sampling{TopP: 1.5}},
		"biased token":   {Prompt: one, Sampling: Sampling{LogitBias: map[int32]float32{vocabularySize: 1}}},
		"bias":           {Prompt: one, Sampling: Sampling{LogitBias: map[int32]float32{1: nan}}},
	} {
		if _, _, err := collectEvents(e.Generate(t.Context(), r)); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := e.Embed(t.Context(), [][]int32{one}); !errors.Is(err, ErrInvalid) {
		t.Errorf("embedding: got %v", err)
	}
	_, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(1, largeConfig.Context)}))
	if overflow, ok := errors.AsType[*OverflowError](err); !ok || *overflow != (OverflowError{Prompt: largeConfig.Context, Context: largeConfig.Context}) {
		t.Errorf("a full context: got %v", err)
	}
	tokens, last, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(1, largeConfig.Context-2), MaxTokens: math.MaxInt, IgnoreEOS: true}))
	if len(tokens) != 2 || last.Finish != FinishLength {
		t.Errorf("a large MaxTokens: got %v, %q, %v", tokens, last.Finish, err)
	}
}

func TestGraphsThatCannotBeServed(t *testing.T) {
	for name, change := range map[string]func(*abi.Entry){
		"": func(*abi.Entry) {},
		"input": func(e *abi.Entry) {
			e.Nodes = append(e.Nodes, abi.Node{Op: abi.OpInput, Attrs: abi.Attrs{Name: "image"}})
		},
		"outputs": func(e *abi.Entry) { delete(e.Outputs, abi.OutputLogits) },
		"tokens":  func(e *abi.Entry) { e.Nodes[1].Op = abi.OpPositions },
	} {
		g := modelShape{Full: true, MTP: true}.buildGraph()
		change(&g.Entries[0])
		if err := ValidateGraph(g); g.Validate() != nil || (err == nil) != (name == "") {
			t.Errorf("changing %q gave %v", name, err)
		}
	}
}

func TestQueueIsBoundedAndCanceledRequestsAreFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, shapes["hybrid"], devices.Config{Context: 4096, MaxSequences: 2, MaxTokens: 64}, 100)
		f.beforeStep = sleepOneSecond
		e := startEngine(t, Options{Model: model, MaxQueue: 1})
		ctx, cancel := context.WithCancel(t.Context())
		for i, length := range []int{5, 3000, 5} { // decoding, in prefill, queued
			go func() {
				for range e.Generate(ctx, Request{Prompt: makeTokens(i, length), IgnoreEOS: true}) {
					<-t.Context().Done() // a client that reads nothing
				}
			}()
			synctest.Wait()
		}
		time.Sleep(2500 * time.Millisecond)
		if _, _, err := collectEvents(e.Generate(ctx, Request{Prompt: makeTokens(1, 5)})); !errors.Is(err, ErrQueueFull) {
			t.Errorf("got %v, expected ErrQueueFull", err)
		}
		before := e.Stats()
		if before.Queued != 1 || len(before.Running) != 2 || before.Running[0].Usage.Generated != 2 {
			t.Errorf("before cancellation: %+v", before)
		}
		cancel()
		time.Sleep(time.Second)
		if s := e.Stats(); s.Steps != before.Steps+1 || s.Queued+len(s.Running)+s.CountActiveBlocks() != 0 {
			t.Errorf("one step after cancellation: %+v", s)
		}
	})
}

func TestWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, shapes["full"], largeConfig, 0)
		f.beforeStep = sleepOneSecond
		failures := make(chan error, 2)
		e := startEngine(t, Options{Model: model, StepTimeout: 3 * time.Second, OnFailure: func(err error) { failures <- err }})
		request := Request{Prompt: makeTokens(1, 5), MaxTokens: 10, IgnoreEOS: true}
		_, _, err := collectEvents(e.Generate(t.Context(), request))
		time.Sleep(time.Hour)
		if err != nil || e.Health() != nil {
			t.Fatalf("slow steps and idleness gave %v and %v", err, e.Health())
		}
		f.beforeStep = func(*devices.Batch) error { <-t.Context().Done(); return nil }
		began := time.Now()
		_, _, err = collectEvents(e.Generate(t.Context(), request))
		if !errors.Is(err, errStepTimeout) || !errors.Is(e.Health(), errStepTimeout) || !errors.Is(<-failures, errStepTimeout) || time.Since(began) > 4*time.Second {
			t.Errorf("after %v: %v, with health %v", time.Since(began), err, e.Health())
		}
		if err := e.Close(); !errors.Is(err, errStepTimeout) {
			t.Errorf("Close freed a program that is in use: %v", err)
		}
	})
}

func TestFailedStepAndLostDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 5)
		stepError, errorCount := errors.New("injected"), 0
		f.beforeStep = func(*devices.Batch) error {
			errorCount--
			if errorCount >= 0 {
				return stepError
			}
			return nil
		}
		var reported error
		e := startEngine(t, Options{Model: model, OnFailure: func(err error) { reported = err }})
		for _, c := range []struct {
			errorCount     int
			result, health error
		}{{1, stepError, nil}, {0, nil, nil}, {2, stepError, stepError}, {0, stepError, stepError}} {
			errorCount = c.errorCount
			_, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(1, 5), MaxTokens: 3}))
			synctest.Wait()
			if !errors.Is(err, c.result) || !errors.Is(e.Health(), c.health) || !errors.Is(reported, c.health) {
				t.Errorf("%+v: got %v with health %v", c, err, e.Health())
			}
		}
	})
}

func TestCloseEndsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, shapes["full"], largeConfig, 0)
		f.beforeStep = sleepOneSecond
		e := startEngine(t, Options{Model: model, OnFailure: func(err error) { t.Error(err) }})
		time.AfterFunc(5*time.Second, func() { assertf(e.Close() == nil, "Close") })
		for range 2 {
			if _, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(1, 5), IgnoreEOS: true})); !errors.Is(err, ErrClosed) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestEmbedAndScore(t *testing.T) {
	_, model := newFakeProgram(t, modelShape{Encoder: true}, devices.Config{Context: 100, MaxSequences: 4, MaxTokens: 100}, 8)
	e := startEngine(t, Options{Model: model})
	var prompts [][]int32
	var pairs []Pair
	for n := 100; n > 3; n-- { // each starts as the one before, and none may reuse it
		prompts, pairs = append(prompts, makeTokens(1, n)), append(pairs, Pair{makeTokens(1, n), 3})
	}
	embeddings, err := e.Embed(t.Context(), prompts)
	if err != nil {
		t.Fatal(err)
	}
	scores, err := e.Score(t.Context(), pairs)
	if err != nil {
		t.Fatal(err)
	}
	for i, prompt := range prompts {
		if embeddings[i][0] != float32(hashTokens(prompt)) || scores[i] != float32(len(prompt)-3) {
			t.Errorf("prompt %d: embedding %v, score %v", i, embeddings[i], scores[i])
		}
	}
	if _, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: prompts[9]})); !errors.Is(err, ErrInvalid) {
		t.Errorf("generating with an encoder: %v", err)
	}
}

func TestShortEmbeddingDoesNotWaitForALargeBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, model := newFakeProgram(t, modelShape{Encoder: true}, devices.Config{Context: 100, MaxSequences: 8, MaxTokens: 100}, 100)
		f.beforeStep = sleepOneSecond
		e := startEngine(t, Options{Model: model})
		var batch sync.WaitGroup
		defer batch.Wait()
		batch.Go(func() {
			if _, err := e.Embed(t.Context(), slices.Repeat([][]int32{makeTokens(1, 100)}, 2048)); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(5500 * time.Millisecond)
		startTime := time.Now()
		if _, err := e.Embed(t.Context(), [][]int32{makeTokens(2, 5)}); err != nil || time.Since(startTime) > 3*time.Second {
			t.Errorf("got error %v after %v, expected a result within 3 steps", err, time.Since(startTime))
		}
	})
}

func TestChangedWeightsFailRequestsBeforeAnyToken(t *testing.T) {
	for _, stepError := range []error{nil, devices.ErrMemoryFault} {
		f, model := newFakeProgram(t, shapes["full"], largeConfig, 0)
		changed, stepCount := errors.New("the file changed"), 0
		f.beforeStep = func(*devices.Batch) error {
			stepCount++
			if stepCount > 3 {
				return stepError
			}
			return nil
		}
		model.CheckWeights = func() error {
			if stepCount > 3 {
				return changed
			}
			return nil
		}
		e := startEngine(t, Options{Model: model, OnFailure: func(err error) { t.Errorf("OnFailure got %v", err) }})
		tokens, _, err := collectEvents(e.Generate(t.Context(), Request{Prompt: makeTokens(1, 5), IgnoreEOS: true}))
		if len(tokens) > 3 || !errors.Is(err, changed) || !errors.Is(e.Health(), changed) {
			t.Errorf("got %d tokens, error %v and health %v", len(tokens), err, e.Health())
		}
	}
}
