package engine

import (
	"reflect"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
)

func TestConversationIsComputedOnce(t *testing.T) {
	for name, sh := range shapes {
		t.Run(name, func(t *testing.T) {
			f, model := newFakeProgram(t, sh, largeConfig, 300)
			b := newSchedulerFixture(f, Options{Model: model})
			r := Request{MaxTokens: 20, IgnoreEOS: true}
			addMessage := func(tokens []int32, isHighPriority bool) {
				r.Prompt = append(r.Prompt, tokens...)
				r.Boundaries = append(r.Boundaries, Boundary{len(r.Prompt), isHighPriority})
			}
			expectCached := func(what string, r Request, cached int) *sequence {
				t.Helper()
				s := b.runAndVerify(t, computeRepetitiveLogits, r)
				if s.usage.Cached != cached {
					t.Fatalf("%s reused %d of %d tokens, expected %d", what, s.usage.Cached, len(r.Prompt), cached)
				}
				return s
			}
			for turn, known := 0, 0; turn < 10; turn++ {
				addMessage(makeTokens(turn, 150), true)
				addMessage(expectCached("a new turn", r, known).output.unread.Tokens, false)
				known = len(r.Prompt) - 1 // a completion's last token is never computed
			}
			addMessage(makeTokens(99, 10), true)
			b.runAndVerify(t, computeRepetitiveLogits, r)
			expectCached("a repeat", r, len(r.Prompt)-1)

			edited, message := r, r.Boundaries[9].Tokens
			edited.Prompt = slices.Clone(r.Prompt)
			edited.Prompt[message+30] = stopToken
			if b.kvCache.supportsTruncation() {
				message = max(message, roundDownToPage(message+30))
			}
			expectCached("an edit", edited, message)

			r.NoCache = true
			expectCached("NoCache", r, 0)
		})
	}
}

func TestPromptsWithoutBoundariesShareWholePages(t *testing.T) {
	f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 100)
	b := newSchedulerFixture(f, Options{Model: model})
	for i, expected := range []int{0, 0, 256} { // the second reveals the page in which they diverge
		s := b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: slices.Concat(makeTokens(1, 300), []int32{int32(i)}, makeTokens(2, 40)), MaxTokens: 1})
		if s.usage.Cached != expected {
			t.Errorf("request %d reused %d tokens, expected %d", i, s.usage.Cached, expected)
		}
	}
}

func TestEqualPromptsAtOnceAreComputedOnce(t *testing.T) {
	for name, sh := range shapes {
		f, model := newFakeProgram(t, sh, largeConfig, 100)
		b := newSchedulerFixture(f, Options{Model: model})
		for range 4 {
			b.addRequest(Request{Prompt: makeTokens(1, 1000), MaxTokens: 5})
		}
		b.runUntilIdle()
		if b.stats.PromptTokens != 1003 {
			t.Errorf("%s: computed %d prompt tokens, expected 1003", name, b.stats.PromptTokens)
		}
	}
}

func TestHighPriorityCheckpointsAreEvictedLast(t *testing.T) {
	f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 300)
	model.Cache.Checkpoints = 6
	b := newSchedulerFixture(f, Options{Model: model})
	runWithSuffix := func(tail int) *sequence {
		prompt := slices.Concat(makeTokens(1, 200), []int32{int32(tail)}, makeTokens(2, 30))
		return b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: prompt, Boundaries: []Boundary{{200, true}}, MaxTokens: 3})
	}
	runWithSuffix(0)
	for i := range 10 {
		b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: makeTokens(50+i, 20), MaxTokens: 3, IgnoreEOS: true})
	}
	if s := runWithSuffix(1); s.usage.Cached != 200 {
		t.Errorf("after 20 other checkpoints, %d tokens were reused, expected 200", s.usage.Cached)
	}
}

// Templates drop the reasoning of a whole agent run when the next user message comes.
func TestLastUserMessageSurvivesManyToolRounds(t *testing.T) {
	f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 300)
	model.Cache.Checkpoints = 5
	b := newSchedulerFixture(f, Options{Model: model})
	r := Request{Prompt: makeTokens(1, 200), Boundaries: []Boundary{{100, true}, {190, true}}, MaxTokens: 5, IgnoreEOS: true}
	for round := range 40 {
		s := b.runAndVerify(t, computeRepetitiveLogits, r)
		if round > 0 && s.usage.Prompt-s.usage.Cached > 41 {
			t.Fatalf("round %d: %+v", round, s.usage)
		}
		r.Prompt = slices.Concat(r.Prompt, s.output.unread.Tokens, makeTokens(round, 40))
		r.Boundaries = append(r.Boundaries, Boundary{Tokens: len(r.Prompt) - 40}, Boundary{Tokens: len(r.Prompt) - 5})
	}
	r.Prompt[192], r.Boundaries = stopToken, r.Boundaries[:2]
	if s := b.runAndVerify(t, computeRepetitiveLogits, r); s.usage.Cached != 190 {
		t.Errorf("%d tokens were reused, expected 190", s.usage.Cached)
	}
}

// A client that guesses another's prompt one token at a time must see the same hit, latency and block
// counts for a right guess as for a wrong one, whether the other request is finished, prefilling or canceled.
func TestHitsDoNotConfirmSingleTokens(t *testing.T) {
	const secretStart, secretEnd = 600, 610
	secret := Request{Prompt: makeTokens(1, secretEnd), Boundaries: []Boundary{{590, true}}, MaxTokens: 1}
	for name, shape := range shapes {
		for _, victimState := range []string{"finished", "prefilling", "canceled"} {
			measureHit := func(guess []int32) Stats {
				f, model := newFakeProgram(t, shape, devices.Config{Context: 4096, MaxSequences: 4, MaxTokens: secretStart + 3}, 300)
				b := newSchedulerFixture(f, Options{Model: model})
				victim := b.addRequest(secret)
				switch victimState {
				case "finished":
					b.runUntilIdle()
				case "canceled":
					b.runStep()
					victim.canceled.Store(true)
					b.removeCanceled()
				}
				b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: append(guess, stopToken), MaxTokens: 1})
				return b.published.load()
			}
			for length := secretStart + 1; length < secretEnd; length++ {
				right, wrong := slices.Clone(secret.Prompt[:length]), slices.Clone(secret.Prompt[:length])
				wrong[length-1] = stopToken
				if a, b := measureHit(right), measureHit(wrong); !reflect.DeepEqual(a, b) || a.CachedTokens != 590 {
					t.Errorf("%s, %s: a right guess of %d tokens gives %+v and a wrong one %+v; expected 590 cached", name, victimState, length, a, b)
				}
			}
		}
	}
}

// A client stores a guess, lets the other repeat its prompt, fills the cache and repeats the guess.
// Neither the block counts nor the eviction of the guess may depend on whether it is right.
func TestEvictionDoesNotConfirmSingleTokens(t *testing.T) {
	secret := makeTokens(1, 610)
	for name, shape := range shapes {
		for fillerLength := 1; fillerLength < 1000; fillerLength += 50 {
			observe := func(guessedToken int32) (history []Stats) {
				f, model := newFakeProgram(t, shape, largeConfig, 300)
				model.Cache.Pages = 14
				b := newSchedulerFixture(f, Options{Model: model})
				guess := slices.Concat(secret[:600], []int32{guessedToken})
				for _, prompt := range [][]int32{secret, guess, secret, makeTokens(7, fillerLength), append(guess, stopToken)} {
					b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: prompt, MaxTokens: 1})
					history = append(history, b.published.load())
				}
				return history
			}
			if right, wrong := observe(secret[600]), observe(stopToken); !reflect.DeepEqual(right, wrong) {
				t.Fatalf("%s, %d filler tokens: a right guess gives %+v and a wrong one %+v", name, fillerLength, right, wrong)
			}
		}
	}
}

func TestCanceledPrefillIsReusedByItsRetry(t *testing.T) {
	f, model := newFakeProgram(t, shapes["hybrid"], devices.Config{Context: 4096, MaxSequences: 4, MaxTokens: 250}, 300)
	b := newSchedulerFixture(f, Options{Model: model})
	request := Request{Prompt: makeTokens(1, 1000), MaxTokens: 1}
	s := b.addRequest(request)
	b.runStep()
	s.canceled.Store(true)
	b.removeCanceled()
	if cached := b.runAndVerify(t, computeRepetitiveLogits, request).usage.Cached; cached != 250 {
		t.Errorf("%d tokens are cached, expected 250", cached)
	}
}

func TestPreemptionKeepsTheHitOfARepeatedPrompt(t *testing.T) {
	for name, shape := range shapes {
		f, model := newFakeProgram(t, shape, largeConfig, 300)
		b := newSchedulerFixture(f, Options{Model: model})
		request := Request{Prompt: makeTokens(1, 300), MaxTokens: 1}
		b.runAndVerify(t, computeRepetitiveLogits, request)
		preempted := b.addRequest(request)
		if err := b.admit(); err != nil {
			t.Fatal(err)
		}
		b.preempt(preempted) // before its first step, as when pages run out
		b.runUntilIdle()
		if cached := b.runAndVerify(t, computeRepetitiveLogits, request).usage.Cached; cached != 299 {
			t.Errorf("%s: %d tokens are cached, expected 299", name, cached)
		}
	}
}

// A draft model lags behind its sequence, so its KV cache can end in the middle of a message.
func TestDraftModelHitsDoNotEndInsideAMessage(t *testing.T) {
	config := devices.Config{Context: 4096, MaxSequences: 4, MaxTokens: 150}
	f, model := newFakeProgram(t, shapes["full"], config, 100)
	_, draft := newFakeProgram(t, shapes["full"], config, 100)
	b := newSchedulerFixture(f, Options{Model: model, Draft: &draft, MaxDraft: 3})
	prompt := makeTokens(1, 160)
	b.runAndVerify(t, computeRepetitiveLogits, Request{Prompt: prompt, MaxTokens: 1})
	for length, expected := range map[int]int{150: 128, 159: 128, 160: 150} {
		s := b.addRequest(Request{Prompt: append(slices.Clone(prompt[:length]), stopToken), MaxTokens: 1})
		if hit, _ := b.speculator.drafter.kvCache.findLongestHit(s.getCacheKey(), s.serial); hit.end != expected {
			t.Errorf("%d common tokens give a hit of %d, expected %d", length, hit.end, expected)
		}
	}
}

func TestScopesAndExtraKeysIsolateTheCache(t *testing.T) {
	image := func(hash string) []ExtraKey { return []ExtraKey{{Position: 150, Hash: hash}} }
	for name, c := range map[string]struct {
		first, second  Request
		expectedCached int
	}{
		"same scope":          {Request{CacheScope: "a"}, Request{CacheScope: "a"}, 299},
		"other scope":         {Request{CacheScope: "a"}, Request{CacheScope: "b"}, 0},
		"no scope":            {Request{CacheScope: "a"}, Request{}, 0},
		"scope or adapter":    {Request{CacheScope: "ab"}, Request{CacheScope: "a", ExtraKeys: []ExtraKey{{0, "b"}}}, 0},
		"same image":          {Request{ExtraKeys: image("x")}, Request{ExtraKeys: image("x")}, 299},
		"other image":         {Request{ExtraKeys: image("x")}, Request{ExtraKeys: image("y")}, 128},
		"image, then none":    {Request{ExtraKeys: image("x")}, Request{}, 128},
		"none, then image":    {Request{}, Request{ExtraKeys: image("x")}, 128},
		"NoCache stores none": {Request{NoCache: true}, Request{}, 0},
		"NoCache reads none":  {Request{}, Request{NoCache: true}, 0},
	} {
		for _, isConcurrent := range []bool{false, true} {
			f, model := newFakeProgram(t, shapes["full"], largeConfig, 100)
			b := newSchedulerFixture(f, Options{Model: model})
			for _, r := range []*Request{&c.first, &c.second} {
				r.Prompt, r.MaxTokens = makeTokens(1, 300), 3
			}
			b.addRequest(c.first)
			if !isConcurrent {
				b.runUntilIdle()
			}
			if cached := b.runAndVerify(t, computeRepetitiveLogits, c.second).usage.Cached; cached != c.expectedCached {
				t.Errorf("%s, concurrent %v: %d tokens are cached, expected %d", name, isConcurrent, cached, c.expectedCached)
			}
		}
	}
}
