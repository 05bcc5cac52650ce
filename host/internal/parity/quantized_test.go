package parity

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// A quantized file is evaluated on this many sequences of this many random tokens.
const (
	klSequences = 16
	klLength    = 128
)

// The bounds on divergence, as multiples of llama.cpp's when it takes one token at a time.
const (
	medianRatio = 1.5
	meanRatio   = 2
)

// narrowFiles have the published models' mix of types, at a size that reference runs in a second or two.
var narrowFiles = map[string]string{
	"llama":                  "llama --layers 2 --set F=512 --set H=4",
	"qwen2":                  "qwen2 --layers 2 --set F=512 --set H=2 --set Hkv=1",
	"qwen3moe":               "qwen3moe --layers 2 --set H=4 --set Hkv=2 --set E=16 --set k=2 --set Fe=256",
	"qwen35moe":              narrowHybrid,
	"qwen35moe-q8_0":         narrowHybrid + " --type q8_0",
	"deepseek2":              narrowLatent,
	"deepseek2-legacy-fused": narrowLatent + " --variant legacy,fused",
	"minicpm":                "minicpm --layers 2 --set F=512 --set H=2 --set Hkv=1",
}

const narrowLatent = "deepseek2 --layers 2 --set F=512 --set H=2 --set E=8 --set k=2 --set Fe=256 --set rq=256 --set rkv=256"

const narrowHybrid = "qwen35moe --layers 4 --set H=2 --set Hkv=1 --set E=8 --set k=2 --set Fe=256 --set Fs=256 " +
	"--set Hk=2 --set Hv=4 --set S=64"

// wideFiles have the published models' widths, with fewer layers and experts.
var wideFiles = map[string]string{
	"llama":     "llama --layers 4",
	"qwen3moe":  "qwen3moe --layers 2 --set E=32",
	"qwen35moe": "qwen35moe --layers 4 --set E=32",
	"qwen2":     "qwen2 --layers 1",
	"deepseek2": "deepseek2 --layers 2 --set E=16",
	"minicpm":   "minicpm --layers 1",
}

func TestQuantizedFiles(t *testing.T) {
	runParallel(t, narrowFiles, func(t *testing.T, name, args string) {
		m := synthesize(t, args+" --size real --set D=256 --set V=512", 256)
		checkDivergence(t, "quantized/"+name, m, m, "reference")
	})
}

// At full width, reference would take hours. The expected logits come instead from the cpu device on the same
// weights as F32, which TestFilesMatchLlamaCpp verifies within exactBound.
func TestQuantizedFilesAtFullWidth(t *testing.T) {
	skipUnlessLong(t)
	for _, name := range slices.Sorted(maps.Keys(wideFiles)) { // one at a time: each takes some gigabytes
		t.Run(name, func(t *testing.T) {
			m := synthesize(t, wideFiles[name]+" --size real --set V=2048", 256)
			m.threads = 0
			checkDivergence(t, "quantized/wide-"+name, m, m.asF32(t), "cpu")
		})
	}
}

// asF32 returns the same model with F32 weights.
func (m model) asF32(t *testing.T) model {
	file := *m.File
	file.Tensors = map[string]quant.Tensor{}
	for name, tensor := range m.Tensors {
		file.Tensors[name] = quant.Tensor{Type: quant.F32, Shape: tensor.Shape, Derived: true, Data: func() []byte {
			values := make([]float32, abi.Size(tensor.Shape))
			quant.Decode(tensor.Type, values, tensor.Data())
			return must(binary.Append(nil, binary.LittleEndian, values))(t)
		}}
	}
	m.File = &file
	return m
}

func checkDivergence(t *testing.T, name string, m, exact model, exactDevice string) {
	sequences := make([][]int32, klSequences)
	for i := range sequences {
		sequences[i] = randomTokens(fmt.Sprint(name, i), klLength, m.VocabSize())
	}
	runSequentially := func(s *session, sizes ...int) (logits [][]float32) {
		for _, tokens := range sequences {
			logits = append(logits, s.runInSteps(tokens, sizes...)...)
		}
		return logits
	}
	g := m.buildGraph(t)
	r := batchLimits{klLength, klSequences}
	expected := runSequentially(exact.startSession(t, g, exactDevice, quant.F32, r), klLength)

	type summary struct {
		SHA256 string  `json:"sha256"`
		Median float64 `json:"median"`
		Mean   float64 `json:"mean"`
	}
	if *update {
		kl := computeKLDivergences(expected, m.runOracle(t, "llamacpp.py", m.Path, sequences, "--ubatch", "1", "--f16-kv-cache"))
		writeGolden(t, name, summary{computeChecksum(t, m.Path), kl.quantile(0.5), kl.mean()})
	}
	baseline := readGolden[summary](t, name)
	requireChecksum(t, m.Path, baseline.SHA256)
	t.Logf("llama.cpp: median %.2g, mean %.2g", baseline.Median, baseline.Mean)

	s := m.startSession(t, g, testDevice, quant.F16, r)
	checkBounds := func(phase string, logits [][]float32) {
		kl := computeKLDivergences(expected, logits)
		label := testDevice + " " + phase
		expectAtMost(t, label+", median over llama.cpp's", kl.quantile(0.5)/baseline.Median, medianRatio)
		expectAtMost(t, label+", mean over llama.cpp's", kl.mean()/baseline.Mean, meanRatio)
	}
	checkBounds("prefill", runSequentially(s, klLength))
	checkBounds("decode", runSequentially(s))
	checkBounds("batched decode", slices.Concat(s.runBatched(sequences, klLength-1)...))
}

// computeKLDivergences returns KL(expected ‖ actual) at each position.
func computeKLDivergences(expected, actual [][]float32) (kl errorSamples) {
	for i := range expected {
		p := logSoftmax(expected[i])
		q := logSoftmax(actual[i])
		sum := 0.0
		for id := range p {
			sum += math.Exp(p[id]) * (p[id] - q[id])
		}
		kl = append(kl, sum)
	}
	return kl
}

func logSoftmax(logits []float32) []float64 {
	maximum := float64(slices.Max(logits))
	sum := 0.0
	for _, x := range logits {
		sum += math.Exp(float64(x) - maximum)
	}
	logs := make([]float64, len(logits))
	shift := maximum + math.Log(sum)
	for i, x := range logits {
		logs[i] = float64(x) - shift
	}
	return logs
}
