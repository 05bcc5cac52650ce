package parity

import (
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/engine"
)

func init() {
	maps.Copy(extraCheckpoints, map[string]checkpointCase{
		"qwen4-moe": {"qwen4exp", withKey("ple.eos_token_id", int64(8))},
		"qwen4-exp": {"qwen4exp", withKey("ssm.output_gate", nil)},
		"qwen4":     {"qwen4exp", withKey("attention.indexer.top_k", int64(28))},

		"deepseek-v32":      {"deepseek32", withKey("attention.indexer.top_k", int64(25))},
		"glm-dsa":           {"glm-dsa", withKey("attention.indexer.types", []bool{true, false, false})},
		"deepseek-v4":       {"deepseek4", withKey("attention.indexer.top_k", int64(7))},
		"deepseek-v4-saved": {"deepseek4", withKey("hyper_connection.sinkhorn_iterations", int64(1))},
		"glm5-next":         {"glm5-next", withKey("attention.indexer.top_k", int64(28))},
	})
	maps.Copy(fusedTensors, map[string][]string{
		"hc_attn_down_inject": {"hc_attn_down", "hc_attn_inject"},
		"hc_ffn_down_inject":  {"hc_ffn_down", "hc_ffn_inject"},
	})
}

func openCheckpoint(t *testing.T, name string) (checkpoint, model) {
	golden, arch := readCheckpoint(t, name), allCheckpoints()[name].arch
	return golden, openModel(t, golden.writeDirectory(t), arch, loadArchitecture(t, arch), checkpointContext)
}

// Speculative decoding's verification would hide a wrong MTP head.
func TestQwen4MTPHeadMatchesTransformersModules(t *testing.T) {
	t.Parallel()
	golden, m := openCheckpoint(t, "qwen4-moe")
	s := m.startSession(t, m.buildGraph(t), testDevice, quant.F32, batchLimits{checkpointContext, 1})
	batch := devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{s.newSequence(0, 0, golden.Tokens, len(golden.Tokens))}}
	hiddenStates := s.step(batch, abi.OutputHidden)
	previous := slices.Concat(make([]float32, len(hiddenStates[0])), slices.Concat(hiddenStates[:len(hiddenStates)-1]...))
	batch.Entry = abi.EntryDraft
	batch.Inputs = map[string][]float32{abi.OutputHidden: previous}
	expected := readGolden[struct{ Draft []logitRow }](t, "transformers/qwen4-moe").Draft
	computeMaxErrors(expected, s.step(batch, abi.OutputLogits)).expectF32Bound(t, testDevice)
}

// startEngine serves a model with its MTP head, if it has one, and with prefix caching.
func (m model) startEngine(t *testing.T, g *abi.Graph) *engine.Engine {
	config := m.newConfig(g, quant.F32, batchLimits{50, 3})
	config.SetCacheGroups(g, 64, 32)
	device, deviceModel := openDevice(t, testDevice, m.threads), devices.Model{Graph: g, Weights: m.Tensors}
	program := must(device.Compile(t.Context(), deviceModel, config))(t)
	e := engine.New(engine.Options{MaxDraft: 3, Model: engine.Model{
		Program: program, Graph: g, Config: config, Footprint: must(device.Estimate(deviceModel, config))(t),
		Cache: engine.CacheBudget{Pages: 32, Checkpoints: 8},
	}})
	t.Cleanup(func() {
		check(t, e.Close())
		check(t, program.Close())
	})
	return e
}

// completion is a prompt with its generated tokens, and their log probabilities.
type completion struct {
	tokens   []int32
	logprobs []engine.Logprob
	usage    engine.Usage
}

func generateCompletion(t *testing.T, e *engine.Engine, prompt []int32, tokenCount int) completion {
	c := completion{tokens: slices.Clone(prompt)}
	for event, err := range e.Generate(t.Context(), engine.Request{Prompt: prompt, MaxTokens: tokenCount, Logprobs: true}) {
		if err != nil {
			t.Error(err)
		}
		c.tokens = append(c.tokens, event.Tokens...)
		c.logprobs = append(c.logprobs, event.Logprobs...)
		c.usage = event.Usage
	}
	return c
}

// The engine has no code for compressed KV caches, selections or n-gram state. Its batched, cached and speculative
// results must still equal those of one cold step, also where a hit or a rollback ends inside a block of tokens.
func TestEngineReusesAndRollsBackSparseState(t *testing.T) {
	hasMTPHead := map[string]bool{"qwen4-moe": true, "deepseek-v4": false, "glm5-next": false}
	runParallel(t, hasMTPHead, func(t *testing.T, name string, hasMTP bool) {
		golden, m := openCheckpoint(t, name)
		graph := m.buildGraph(t)
		e := m.startEngine(t, graph)
		// Whatever the step latencies, the engine tries an MTP head at least once in 129 steps.
		first := generateCompletion(t, e, golden.Tokens[:35], 140)
		if hasMTP && first.usage.Drafted <= first.usage.Accepted {
			t.Errorf("%d of %d draft tokens were accepted, expected a rollback", first.usage.Accepted, first.usage.Drafted)
		}
		completions := make([]completion, 3)
		var group sync.WaitGroup
		for i := range completions {
			group.Go(func() {
				completions[i] = generateCompletion(t, e, slices.Concat(first.tokens, golden.Tokens[i:][:3+i]), 8)
			})
		}
		group.Wait()

		cold := m.startSession(t, graph, testDevice, quant.F32, batchLimits{checkpointContext, 1})
		for i, c := range append(completions, first) {
			if i < len(completions) && c.usage.Cached < len(first.tokens)-1 {
				t.Errorf("request %d took %d tokens from the prefix cache, expected at least %d", i, c.usage.Cached, len(first.tokens)-1)
			}
			logits := cold.runInSteps(c.tokens, checkpointContext)
			for j, actual := range c.logprobs {
				position := c.usage.Prompt + j
				if expected := computeLogprob(logits[position-1], c.tokens[position]); !(math.Abs(float64(actual.Logprob)-expected) <= 1e-3) {
					t.Fatalf("request %d has the log probability %g at position %d, expected %g", i, actual.Logprob, position, expected)
				}
			}
		}
	})
}

func computeLogprob(logits []float32, token int32) float64 {
	sum := 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit - logits[token]))
	}
	return -math.Log(sum)
}
