package parity

import (
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/testenv"
)

const smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

// resolvePublished returns a model's directory: a copy under ARCHHOST_TEST_MODELS, on a machine with no
// network, or else a download.
func resolvePublished(t *testing.T, repository string) string {
	t.Helper()
	if dir := os.Getenv("ARCHHOST_TEST_MODELS"); dir != "" {
		directory := filepath.Join(dir, path.Base(repository))
		if _, err := os.Stat(directory); err != nil {
			testenv.SkipUnlessStrict(t, "needs %s", directory)
		}
		return directory
	}
	testenv.RequireDownloads(t)
	return must(hub.Resolve(t.Context(), hub.Prefix+repository, io.Discard))(t)
}

func openPublished(t *testing.T, repository, arch string) (model, *tokenizer.Tokenizer) {
	t.Helper()
	m := openModel(t, resolvePublished(t, repository), arch, loadArchitecture(t, arch), 512)
	return m, must(tokenizer.New(m.Metadata, nil))(t)
}

// languageModelGolden is what transformers computed for a text, as tools/real_models.py records it.
type languageModelGolden struct {
	Text   string
	Tokens []int32
	Rows   []logitRow
}

// openWithGolden opens a published model, and checks its tokenization of the golden text.
func openWithGolden(t *testing.T, name, repository, arch string) (model, languageModelGolden) {
	t.Helper()
	golden := readGolden[languageModelGolden](t, "real/"+name)
	m, textTokenizer := openPublished(t, repository, arch)
	tokens := must(textTokenizer.Encode(golden.Text, tokenizer.Options{AddSpecial: true}))(t)
	if !slices.Equal(tokens, golden.Tokens) {
		t.Fatalf("the text has the ids %v, expected %v", tokens, golden.Tokens)
	}
	return m, golden
}

func TestLargeLanguageModelsMatchTransformers(t *testing.T) {
	skipUnlessLong(t)
	runParallel(t, map[string]string{
		"granite":    "ibm-granite/granite-4.0-350m",
		"granitemoe": "ibm-granite/granite-3.1-1b-a400m-instruct",
		"olmo2":      "allenai/OLMo-2-0425-1B-Instruct",
		"smollm3":    "HuggingFaceTB/SmolLM3-3B",
	}, func(t *testing.T, arch, repository string) {
		m, golden := openWithGolden(t, arch, repository, arch)
		s := m.startSession(t, m.buildGraph(t), testDevice, quant.F32, batchLimits{256, 1})
		logits := s.runInSteps(golden.Tokens, 33, len(golden.Tokens)-33-decodeTokenCount)
		computeMaxErrors(golden.Rows, logits).expectF32Bound(t, testDevice)
	})
}

func TestLanguageModelsMatchTransformers(t *testing.T) {
	type source struct {
		repository, arch string
		hasLogitOffset   bool
	}
	sources := map[string]source{"smollm2": {smolLM2, "llama", false}, "gpt2": {"openai-community/gpt2", "gpt2", true}}
	runParallel(t, sources, func(t *testing.T, name string, c source) {
		m, golden := openWithGolden(t, name, c.repository, c.arch)
		tokens := golden.Tokens
		run := func(device string, kvCacheType quant.Type, tokens []int32, sizes ...int) [][]float32 {
			return m.startSession(t, m.buildGraph(t), device, kvCacheType, batchLimits{256, 1}).runInSteps(tokens, sizes...)
		}
		computeMaxErrors(golden.Rows, run("reference", quant.F32, tokens[:5], 5)).expectF32Bound(t, "reference")
		computeMaxErrors(golden.Rows, run(testDevice, quant.F32, tokens, 33, len(tokens)-33-decodeTokenCount)).expectF32Bound(t, testDevice)
		f16Results := run(testDevice, quant.F16, tokens, 33, len(tokens)-33-decodeTokenCount)
		if c.hasLogitOffset {
			removeLogitOffset(golden.Rows, f16Results)
		}
		computeMaxErrors(golden.Rows, f16Results).expectF16Bounds(t, testDevice+" with an F16 KV cache")
	})
}

// removeLogitOffset shifts each position's logits so that the golden ones have the right mean, which
// changes no probability. GPT-2's logits share an offset near −100, and rounding keys and values to
// F16 moves that offset past the bounds, in transformers too.
func removeLogitOffset(rows []logitRow, logits [][]float32) {
	for _, r := range rows {
		var offsets errorSamples
		for i, id := range r.IDs {
			offsets = append(offsets, float64(logits[r.Position][id])-r.Logits[i])
		}
		meanOffset := float32(offsets.mean())
		for _, id := range r.IDs {
			logits[r.Position][id] -= meanOffset
		}
	}
}

func TestEncodersMatchSentenceTransformers(t *testing.T) {
	type source struct{ repository, output string }
	sources := map[string]source{
		"embeddings": {"sentence-transformers/all-MiniLM-L6-v2", abi.OutputEmbedding},
		"scores":     {"cross-encoder/ms-marco-MiniLM-L6-v2", abi.OutputScore},
	}
	runParallel(t, sources, func(t *testing.T, name string, c source) {
		golden := readGolden[struct {
			Query string
			Cases []struct {
				Text     string
				Expected []float64 `json:"want"`
			}
		}](t, "real/"+name)
		m, textTokenizer := openPublished(t, c.repository, "bert")

		// run takes the first texts as one ragged batch.
		run := func(g *abi.Graph, device string, texts int) (f errorSamples) {
			s := m.startSession(t, g, device, quant.F32, batchLimits{512, texts})
			batch := devices.Batch{Entry: abi.EntryMain}
			var segments []float32
			for i, testCase := range golden.Cases[:texts] {
				tokens := must(textTokenizer.Encode(testCase.Text, tokenizer.Options{AddSpecial: true}))(t)
				if c.output == abi.OutputScore {
					pair, second, err := textTokenizer.EncodePair(golden.Query, testCase.Text)
					check(t, err)
					tokens = pair
					segments = slices.Concat(segments, make([]float32, second), slices.Repeat([]float32{1}, len(pair)-second))
					batch.Inputs = map[string][]float32{abi.InputSegment: segments}
				}
				batch.Sequences = append(batch.Sequences, s.newSequence(i, 0, tokens, 1))
			}
			for i, actual := range s.step(batch, c.output) {
				length := 1.0
				if c.output == abi.OutputEmbedding {
					length = computeL2Norm(actual)
				}
				for j, expected := range golden.Cases[i].Expected {
					f = append(f, math.Abs(float64(actual[j])/length-expected))
				}
			}
			return f
		}
		run(m.buildGraph(t), "reference", 2).expectF32Bound(t, "reference")
		run(m.buildGraph(t), testDevice, len(golden.Cases)).expectF32Bound(t, testDevice)
		causal := withEditedNodes(abi.OpAttention, func(n *abi.Node, _ []abi.Node) { n.Mode = abi.Causal })
		run(causal(t, m), "reference", 1).expectMismatch(t)
	})
}

func computeL2Norm(vector []float32) (length float64) {
	for _, x := range vector {
		length = math.Hypot(length, float64(x))
	}
	return length
}
