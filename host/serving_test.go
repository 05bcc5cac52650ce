package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/archhost/archhost/host/internal/load"
)

var f32CacheFlags = []string{"-ctk", "f32", "-ctv", "f32"}

func generateTokens(seed, n int) []int {
	random := rand.New(rand.NewPCG(uint64(seed), 7))
	tokens := make([]int, n)
	for i := range tokens {
		tokens[i] = 3 + random.IntN(250)
	}
	return tokens
}

// computeLogprobErrors returns each position's maximum absolute error among the top log probabilities.
// It stops after the first position where the tokens diverge, which only a near tie may cause.
func computeLogprobErrors(t *testing.T, got, expected *completionResponse) (maxErrors []float64) {
	t.Helper()
	if len(got.positions()) != len(expected.positions()) || len(expected.positions()) == 0 {
		t.Fatalf("got %d tokens, expected %d", len(got.positions()), len(expected.positions()))
	}
	for i, w := range expected.positions() {
		g := got.positions()[i]
		difference := 0.0
		for _, top := range w.Top {
			other := g.Top[len(g.Top)-1] // an upper bound for a token that is not listed
			if k := slices.IndexFunc(g.Top, func(r tokenLogprob) bool { return r.ID == top.ID }); k >= 0 {
				other = g.Top[k]
			}
			difference = max(difference, math.Abs(other.Logprob-top.Logprob))
		}
		maxErrors = append(maxErrors, difference)
		if g.ID != w.ID {
			break
		}
	}
	return maxErrors
}

// checkErrorBounds checks the accuracy bounds for F32 weights, with an F32 (exact) or F16 KV cache.
func checkErrorBounds(t *testing.T, maxErrors []float64, exact bool) {
	t.Helper()
	slices.Sort(maxErrors)
	n := len(maxErrors)
	median := maxErrors[n/2]
	tail := maxErrors[n*99/100]
	worst := maxErrors[n-1]
	t.Logf("over %d positions: median %.1e, 99th percentile %.1e, largest %.1e", n, median, tail, worst)
	if exact && worst > 1e-3 || median > 3e-3 || tail > 2e-2 {
		t.Error("the log probabilities are too far apart")
	}
}

// compareBatchedWithSequential sends 32 concurrent requests, some with a common prefix, and then each
// alone without the prefix cache.
func compareBatchedWithSequential(t *testing.T, s *server, exact bool) {
	lengths := []int{1, 31, 33, 63, 64, 65, 255, 257, 400}
	prompts := make([][]int, 32)
	batched := make([]*completionResponse, 32)
	var requests sync.WaitGroup
	for i := range prompts {
		prompts[i] = slices.Concat(generateTokens(i%4, lengths[i%len(lengths)]-1), generateTokens(100+i, 1))
		requests.Go(func() { batched[i] = s.complete(t, prompts[i], 8+3*i, true) })
	}
	requests.Wait()
	var maxErrors []float64
	for i, prompt := range prompts {
		maxErrors = append(maxErrors, computeLogprobErrors(t, batched[i], s.complete(t, prompt, 8+3*i, false))...)
	}
	checkErrorBounds(t, maxErrors, exact)
}

func TestBatchedRequestsMatchSequential(t *testing.T) {
	for _, arch := range []string{"llama", "qwen2", "qwen3moe", "qwen35moe", "deepseek2", "minicpm"} {
		for state, flags := range map[string][]string{"f32": f32CacheFlags, "f16": nil} {
			t.Run(arch+"/"+state, func(t *testing.T) {
				s := startServer(t, append([]string{"-m", writeTinyModel(t, arch), "-c", "512"}, flags...)...)
				compareBatchedWithSequential(t, s, flags != nil)
			})
		}
	}
}

func TestLowMemoryPreemptsWithoutFailures(t *testing.T) {
	flags := append([]string{"-c", "512", "-ub", "64"}, f32CacheFlags...)
	model := writeTinyModel(t, "llama")
	part := decodeJSON[struct{ Placement []load.Part }](t, getOutput(t, append([]string{"inspect", "--json", model}, flags...)...)).Placement[0]
	memory := (part.Weights + part.Scratch + part.Sequence*2) * 16 / 15
	s := startServer(t, append([]string{"-m", model, "--memory", fmt.Sprint(memory)}, flags...)...)
	compareBatchedWithSequential(t, s, true)

	// Each of these starts in one page and ends in eight.
	responses := make([]*completionResponse, 6)
	var requests sync.WaitGroup
	for i := range responses {
		requests.Go(func() { responses[i] = s.complete(t, generateTokens(i, 10), 500, true) })
	}
	requests.Wait()
	if s.sumMetric(t, "archhost_preemptions_total") == 0 {
		t.Error("nothing was preempted")
	}
	var maxErrors []float64
	for i, got := range responses {
		maxErrors = append(maxErrors, computeLogprobErrors(t, got, s.complete(t, generateTokens(i, 10), 500, false))...)
	}
	checkErrorBounds(t, maxErrors, true)
}

func TestOffloadPreservesLogprobs(t *testing.T) {
	model := writeTinyModel(t, "qwen35moe")
	device := []string{"--device", cmp.Or(os.Getenv("ARCHHOST_TEST_DEVICE"), "reference")}
	expected := startServer(t, slices.Concat([]string{"-m", model, "--device", "cpu"}, f32CacheFlags)...).complete(t, generateTokens(1, 100), 150, false)
	for _, flags := range [][]string{{"--cpu-moe"}, {"-ngl", "1"}} {
		t.Run(flags[0], func(t *testing.T) {
			s := startServer(t, slices.Concat([]string{"-m", model}, device, flags, f32CacheFlags)...)
			checkErrorBounds(t, computeLogprobErrors(t, s.complete(t, generateTokens(1, 100), 150, false), expected), true)
		})
	}
}

// ARCHHOST_TEST_HYBRID names a larger recurrent model, whose times are worth reading.
func TestLongConversationHitsPrefixCache(t *testing.T) {
	const turns = 20
	const total = 16_000
	model := os.Getenv("ARCHHOST_TEST_HYBRID")
	flags := []string(nil)
	if model == "" {
		model = writeTinyModel(t, "qwen35moe")
		flags = f32CacheFlags
	}
	s := startServer(t, append([]string{"-m", model, "-c", "17408"}, flags...)...)
	generateText := func(seed, n int) string {
		var text strings.Builder
		for _, token := range generateTokens(seed, n) {
			text.WriteString(string(rune('a'+token%26)) + " "[:token%5/4])
		}
		return text.String()
	}
	sample := decodeJSON[struct{ Tokens []int }](t, string(s.fetchBody(t, "/tokenize", object{"content": generateText(0, 1000)})))
	perTurn := (total/turns - 25) * 1000 / len(sample.Tokens)

	var messages []object
	sendPrompt := func(messages []object, cachePrompt bool) *completionResponse {
		return s.generate(t, "/v1/chat/completions", object{
			"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": true, "top_logprobs": 20, "cache_prompt": cachePrompt,
			"logit_bias": object{"100": 100}, // a stop token would have no log probabilities
		})
	}
	var responses []*completionResponse
	for turn := range turns {
		messages = append(messages, object{"role": "user", "content": generateText(turn, perTurn*3/4)})
		r := sendPrompt(messages, true)
		// The previous prompt has a state checkpoint before its last token.
		if turn > 0 && (r.Timings.Computed > r.Usage.Prompt-responses[turn-1].Usage.Prompt+1 || r.Usage.Details.Cached != r.Timings.Cached) {
			t.Fatalf("turn %d has %d tokens after %d, with %+v", turn+1, r.Usage.Prompt, responses[turn-1].Usage.Prompt, r.Timings)
		}
		responses = append(responses, r)
		messages = append(messages, object{"role": "assistant", "content": generateText(100+turn, perTurn/4)})
	}
	messages = messages[:len(messages)-1]
	warm := responses[turns-1]
	cold := sendPrompt(messages, false)
	t.Logf("turn %d computed %d of %d tokens in %v; cold, all in %v: %.1f times as long",
		turns, warm.Timings.Computed, warm.Usage.Prompt, warm.latency, cold.latency, cold.latency.Seconds()/warm.latency.Seconds())
	if cold.Timings.Cached != 0 || cold.Usage.Prompt < total*19/20 {
		t.Errorf("the cold run had %d tokens and %+v", cold.Usage.Prompt, cold.Timings)
	}
	if flags != nil {
		checkErrorBounds(t, computeLogprobErrors(t, warm, cold), true)
	}

	// Turn 11's question is the last message of its own prompt, and starts about three quarters of a turn before that ends.
	messages[20] = object{"role": "user", "content": "edited"}
	edited := sendPrompt(messages[:23], true)
	from := responses[9].Usage.Prompt + total/turns/5
	to := responses[10].Usage.Prompt - total/turns*2/3
	t.Logf("an edit reused %d tokens", edited.Timings.Cached)
	if edited.Timings.Cached < from || edited.Timings.Cached > to {
		t.Errorf("the edited message starts between %d and %d", from, to)
	}
	if flags != nil {
		checkErrorBounds(t, computeLogprobErrors(t, edited, sendPrompt(messages[:23], false)), true)
	}
}

func TestSpeculationKeepsGreedyOutput(t *testing.T) {
	dense := writeTinyModel(t, "llama")
	hybrid := writeTinyModel(t, "qwen35moe")
	for name, flags := range map[string][]string{
		"lookup": {"-m", dense}, "head": {"-m", hybrid}, "draft model": {"-m", hybrid, "-md", hybrid},
		"selective scan": {"-m", writeTinyModel(t, "nemotron_h"), "-md", writeTinyModel(t, "mamba2")},
	} {
		t.Run(name, func(t *testing.T) {
			flags = append(flags, f32CacheFlags...)
			on := startServer(t, flags...)
			off := startServer(t, append(flags, "--draft-max", "0")...)
			var maxErrors []float64
			drafted := 0
			accepted := 0
			// A random model need not repeat itself. With the biases it does, so prompt lookup has correct drafts.
			for i, logitBias := range []object{{}, {}, {}, {}, {"70": 100, "71": 100}, {"70": 100}} {
				request := object{
					"prompt": slices.Repeat(generateTokens(i, 12), 3), "logit_bias": logitBias,
					"max_tokens": 400, "temperature": 0, "ignore_eos": true, "logprobs": 20,
				}
				got := on.generate(t, "/v1/completions", request)
				expected := off.generate(t, "/v1/completions", request)
				maxErrors = append(maxErrors, computeLogprobErrors(t, got, expected)...)
				drafted = drafted + got.Timings.Drafted - expected.Timings.Drafted
				accepted = accepted + got.Timings.Accepted
			}
			t.Logf("%d of %d draft tokens were accepted", accepted, drafted)
			if drafted <= 0 || accepted == 0 {
				t.Error("speculative decoding was not exercised")
			}
			checkErrorBounds(t, maxErrors, true)
		})
	}
}

// These plugins declare a sliding-window KV cache or recurrent state, and the host has no code specific to them.
func TestWindowAndConvolutionStateBatchAndCachePrefixes(t *testing.T) {
	for _, arch := range []string{"gemma3", "lfm2", "mamba2", "kimi-linear"} {
		t.Run(arch, func(t *testing.T) {
			model := filepath.Join(t.TempDir(), "tiny.gguf")
			getOutput(t, "plugin", "check", "built-in", "--arch", arch, "--device", "cpu", "--save", model)
			s := startServer(t, append([]string{"-m", model, "-c", "512"}, f32CacheFlags...)...)
			compareBatchedWithSequential(t, s, true)
			if s.sumMetric(t, "archhost_cache_hits_total") == 0 {
				t.Error("no prefix was reused")
			}
		})
	}
}
