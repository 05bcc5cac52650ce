package parity

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/internal/testenv"
)

// kernelThresholds are the token counts around which kernels change their tiling or algorithm.
var kernelThresholds = []int{1, 31, 33, 255, 257, 513, 2049}

// The sequence lengths: a kernel threshold, plus a few decoded tokens.
const (
	decodeTokenCount = 7
	shortLength      = 257 + decodeTokenCount
	mediumLength     = 513 + decodeTokenCount
	longLength       = 2049 + decodeTokenCount
	referenceLength  = 33 + decodeTokenCount
)

// syntheticCase is a tiny F32 file from tools/synth.py.
type syntheticCase struct {
	args    string // the architecture, then flags
	length  int
	control mutation
}

var withoutYarn = withKey("rope.scaling.type", "none")

var syntheticCases = map[string]syntheticCase{
	"llama":            {"llama", longLength, withWrongRopeStyle},
	"llama-tied-yarn":  {"llama --variant tied,yarn", mediumLength, withoutYarn},
	"llama-rope_freqs": {"llama --variant rope_freqs", mediumLength, withoutTensor("rope_freqs.weight")},
	"llama-odd-widths": {"llama --set D=200 --set F=328 --set H=6 --set hd=80 --set V=1001", mediumLength, withWrongRopeStyle},

	"qwen2":           {"qwen2", longLength, withoutTensor("blk.0.attn_k.bias")},
	"qwen2-tied-yarn": {"qwen2 --variant tied,yarn", mediumLength, withKey("rope.scaling.original_context_length", nil)},

	"qwen3moe":              {"qwen3moe", longLength, withWrongRopeStyle},
	"qwen3moe-tied-yarn":    {"qwen3moe --variant tied,yarn", mediumLength, withoutYarn},
	"qwen3moe-many-experts": {"qwen3moe --set E=160 --set k=8 --set Fe=32", mediumLength, withKey("expert_used_count", int64(7))},

	"qwen35moe":           {"qwen35moe", longLength, withEditedNodes(abi.OpL2Norm, func(n *abi.Node, _ []abi.Node) { n.Op = abi.OpRMSNorm })},
	"qwen35moe-tied-yarn": {"qwen35moe --variant tied,yarn", shortLength, withoutYarn},
	"qwen35moe-mtp":       {"qwen35moe --variant mtp", shortLength, withWrongRopeStyle},
	"qwen35moe-fused":     {"qwen35moe --variant fused", shortLength, withSwappedHalves(abi.OpMatMulRouted)},

	"deepseek2":           {"deepseek2", longLength, withoutTensor("blk.1.exp_probs_b.bias")},
	"deepseek2-tied-yarn": {"deepseek2 --variant tied,yarn", mediumLength, withKey("rope.scaling.yarn_log_multiplier", nil)},
	"deepseek2-fused":     {"deepseek2 --variant fused", shortLength, withSwappedHalves(abi.OpMatMulRouted)},
	"deepseek2-legacy":    {"deepseek2 --variant legacy", mediumLength, withWrongRopeStyle},
	"deepseek2-groups":    {"deepseek2 --variant groups --set E=16 --set k=3 --set Fe=64", mediumLength, withKey("expert_group_count", nil)},
	"deepseek2-lite":      {"deepseek2 --variant lite,legacy --set D=64 --set rkv=64 --set nope=32 --set vd=32", shortLength, withKey("expert_weights_norm", true)},

	// The context is just above the length, and minicpm's LongRoPE table switches at 512.
	"minicpm":            {"minicpm", longLength, withKey("logit_scale", 0.5)},
	"minicpm-short-rope": {"minicpm", shortLength, withKey("rope.scaling.original_context_length", int64(511))},
	"minicpm-tied-yarn":  {"minicpm --variant tied,yarn", shortLength, withKey("residual_scale", 1.0)},
}

func synthesize(t *testing.T, args string, context int) model {
	t.Helper()
	words := strings.Fields(args)
	return openModel(t, testenv.SynthesizeModel(t, words[0], words[1:]...), words[0], loadArchitecture(t, words[0]), context)
}

// roundContext rounds as llama.cpp does.
func roundContext(length int) int { return (length + 255) / 256 * 256 }

// loadOracleRows returns the golden rows of a script's logits. With -update it regenerates them, and also
// returns every logit of every position.
func loadOracleRows(t *testing.T, name, script string, m model, tokens []int32) (golden, exact []logitRow) {
	t.Helper()
	type file struct {
		SHA256 string     `json:"sha256"`
		Rows   []logitRow `json:"rows"`
	}
	if !*update {
		f := readGolden[file](t, name)
		requireChecksum(t, m.Path, f.SHA256)
		return f.Rows, f.Rows
	}
	logits := m.runOracle(t, script, m.Path, [][]int32{tokens})
	for p, at := range logits {
		atThreshold := slices.ContainsFunc(kernelThresholds, func(n int) bool { return n-1 <= p && p <= n+1 })
		if atThreshold || p%(len(tokens)/32) == 0 || p >= len(tokens)-decodeTokenCount {
			golden = append(golden, selectTopLogits(p, at, topLogitCount))
		}
	}
	writeGolden(t, name, file{computeChecksum(t, m.Path), golden})
	return golden, selectAllLogits(logits)
}

func TestFilesMatchLlamaCpp(t *testing.T) {
	var pool struct {
		sync.Mutex
		errorSamples
	}
	t.Cleanup(func() {
		if len(pool.errorSamples) > 0 {
			pool.expectF16Bounds(t, testDevice+" with an F16 KV cache, all files")
		}
	})
	runParallel(t, syntheticCases, func(t *testing.T, name string, c syntheticCase) {
		m := synthesize(t, c.args, roundContext(c.length))
		tokens := randomTokens(name, c.length, m.VocabSize())
		golden, exact := loadOracleRows(t, "llamacpp/"+name, "llamacpp.py", m, tokens)

		runReference := func(g *abi.Graph, kvCacheType quant.Type) [][]float32 {
			return m.startSession(t, g, "reference", kvCacheType, batchLimits{33, 1}).runInSteps(tokens[:referenceLength], 33)
		}
		g := m.buildGraph(t)
		computeMaxErrors(exact, runReference(g, quant.F32)).expectF32Bound(t, "reference")
		computeMaxErrors(exact, runReference(c.control(t, m), quant.F32)).expectMismatch(t)
		expectAtMost(t, "reference with an F16 KV cache, median", computeMaxErrors(golden, runReference(g, quant.F16)).quantile(0.5), f16MedianBound)

		runAcrossThresholds(t, m, g, quant.F32, tokens, exact).expectF32Bound(t, testDevice)
		f16Results := runAcrossThresholds(t, m, g, quant.F16, tokens, golden)
		expectAtMost(t, testDevice+" with an F16 KV cache, median", f16Results.quantile(0.5), f16MedianBound)
		t.Logf("%s with an F16 KV cache, 99th percentile: %.2g", testDevice, f16Results.quantile(0.99))
		pool.Lock()
		defer pool.Unlock()
		pool.errorSamples = append(pool.errorSamples, f16Results...)
	})
}

// runAcrossThresholds tests each threshold twice: as the size of a step that starts after position 0, and as the
// length of a prompt that is batched with others and then decoded. The longest prompt is one step.
func runAcrossThresholds(t *testing.T, m model, g *abi.Graph, kvCacheType quant.Type, tokens []int32, rows []logitRow) errorSamples {
	t.Helper()
	longest := len(tokens) - decodeTokenCount
	s := m.startSession(t, g, testDevice, kvCacheType, batchLimits{max(longest, 1100), len(kernelThresholds)})
	f := computeMaxErrors(rows, s.runInSteps(tokens, longest))

	var prompts [][]int32
	for _, n := range kernelThresholds {
		if n <= min(longest, 513) {
			prompts = append(prompts, tokens[:n+2])
		}
	}
	for _, logits := range s.runBatched(prompts, 2) {
		f = append(f, computeMaxErrors(rows, logits)...)
	}
	if len(tokens) == longLength {
		f = append(f, computeMaxErrors(rows, s.runInSteps(tokens[:1090], kernelThresholds...))...)
	}
	return f
}

// Speculative decoding's verification would hide a wrong MTP head, so it is compared with a float64 numpy
// implementation that reads llama.cpp's hidden states.
func TestMTPHead(t *testing.T) {
	t.Parallel()
	m := synthesize(t, "qwen35moe --variant mtp", 256)
	tokens := randomTokens("draft", 72, m.VocabSize())
	_, expected := loadOracleRows(t, "llamacpp/draft-head", "draft_head.py", m, tokens)
	hiddenSize := m.Tensors["output_norm.weight"].Shape[0]

	run := func(g *abi.Graph, device string) (logits [][]float32) {
		s := m.startSession(t, g, device, quant.F32, batchLimits{len(tokens), 1})
		mainBatch := devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{s.newSequence(0, 0, tokens, 1)}}
		previousHidden := slices.Insert(s.step(mainBatch, abi.OutputHidden), 0, make([]float32, hiddenSize))
		for _, size := range []int{68, 1, 3} {
			from := len(logits)
			to := len(logits) + size
			draft := devices.Batch{
				Entry: abi.EntryDraft, Sequences: []devices.Sequence{s.newSequence(0, from, tokens[from:to], size)},
				Inputs: map[string][]float32{abi.OutputHidden: slices.Concat(previousHidden[from:to]...)},
			}
			logits = append(logits, s.step(draft, abi.OutputLogits)...)
			// The next draft step's input is the normalized hidden state, so the LM head alone must map it to the
			// logits.
			fedBack := unembed(m.Tensors["output.weight"], s.step(draft, abi.OutputHidden)[0])
			if d := computeMaxErrors(selectAllLogits([][]float32{fedBack}), logits[from:]).quantile(1); d > exactBound {
				t.Errorf("%s: the hidden output gives logits that differ by %.2g", device, d)
			}
		}
		return logits
	}
	computeMaxErrors(expected, run(m.buildGraph(t), "reference")).expectF32Bound(t, "reference")
	computeMaxErrors(expected, run(m.buildGraph(t), testDevice)).expectF32Bound(t, testDevice)
	withSwappedConcat := withEditedNodes(abi.OpConcat, func(n *abi.Node, _ []abi.Node) { slices.Reverse(n.Inputs) })
	computeMaxErrors(expected, run(withSwappedConcat(t, m), "reference")).expectMismatch(t)
}

func unembed(matrix quant.Tensor, h []float32) []float32 {
	weights := make([]float32, abi.Size(matrix.Shape))
	logits := make([]float32, matrix.Shape[0])
	quant.Decode(matrix.Type, weights, matrix.Data())
	for i, w := range weights {
		logits[i/len(h)] += w * h[i%len(h)]
	}
	return logits
}
