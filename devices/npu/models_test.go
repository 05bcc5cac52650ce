package npu

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

const vocabulary = 96

var architectures = []string{"llama", "qwen2", "qwen3moe", "qwen35moe", "deepseek2", "minicpm"}

const tinyContext = 128

func newTinyConfig(model devices.Model) devices.Config {
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {abi.OutputLogits}},
		Context: tinyContext, MaxTokens: 128, MaxOutputs: 128, MaxSequences: 1,
	}
	config.SetCacheGroups(model.Graph, 2, 1)
	return config
}

// newTinyModel returns an architecture's example, with hidden size 256 and random weights. Its matrices
// cycle through formats, with Q5_0 where K is not a multiple of the block size.
func newTinyModel(t testing.TB, name string, formats ...quant.Type) (model devices.Model, layerCount int) {
	arch, err := sdk.Find(plugins.All(), name)
	requireNoError(t, err)
	keys := arch.Describe().Example
	keys["embedding_length"] = int64(256)
	graph, err := arch.Graph(abi.BuildRequest{Keys: keys, Vocabulary: vocabulary, NoFile: true})
	requireNoError(t, err)
	model = devices.Model{Graph: graph, Weights: map[string]quant.Tensor{}}
	rng, matrixCount := rand.New(rand.NewPCG(1, 2)), 0
	for _, n := range graph.Entry(abi.EntryMain).Nodes {
		if n.Op != abi.OpWeight {
			continue
		}
		format, lastAxis := quant.F32, n.Shape[len(n.Shape)-1]
		if len(n.Shape) > 1 && lastAxis%32 == 0 && len(formats) > 0 {
			format = formats[matrixCount%len(formats)]
			matrixCount++
			if lastAxis%format.BlockWeights() != 0 {
				format = quant.Q50
			}
		}
		data := quant.Random(format, abi.Size(n.Shape), float32(1/math.Sqrt(float64(lastAxis))), rng)
		if len(n.Shape) == 1 { // norm weights near 1, and decay rates near -1
			for i := range viewFloats(data) {
				viewFloats(data)[i] += 1 - 2*float32(strings.Count(n.Name, "ssm_a"))
			}
		}
		model.Weights[n.Name] = quant.Tensor{Type: format, Shape: n.Shape, Data: func() []byte { return data }}
	}
	return model, int(keys["block_count"].(int64))
}

func compileTiny(t testing.TB, d devices.Device, model devices.Model) devices.Program {
	t.Helper()
	program, err := d.Compile(t.Context(), model, newTinyConfig(model))
	requireNoError(t, err)
	t.Cleanup(func() { program.Close() })
	return program
}

func runStep(program devices.Program, position, count int) ([]float32, error) {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = int32((position + i) * 37 % vocabulary)
	}
	result, err := program.Step(&devices.Batch{
		Entry: abi.EntryMain, Read: []string{abi.OutputLogits},
		Sequences: []devices.Sequence{{Tokens: tokens, Position: position, Outputs: count, PageTables: [][]int32{{1, 0}}}},
	})
	if err != nil {
		return nil, err
	}
	return slices.Clone(result.Outputs[abi.OutputLogits]), nil
}

// measureLogitErrors returns, sorted, each position's largest difference in logits from the reference,
// over a prompt and then some single tokens.
func measureLogitErrors(t testing.TB, d devices.Device, model devices.Model, prompt int) (maxErrors []float64) {
	actual, expected := compileTiny(t, d, model), compileTiny(t, reference.New(), model)
	defer actual.Close()
	for _, count := range []int{prompt, 1, 1, 1} {
		a, err := runStep(actual, len(maxErrors), count)
		requireNoError(t, err)
		b, err := runStep(expected, len(maxErrors), count)
		requireNoError(t, err)
		for row := range count {
			maxError := 0.0
			for i := row * vocabulary; i < (row+1)*vocabulary; i++ {
				maxError = max(maxError, math.Abs(float64(a[i]-b[i])))
			}
			maxErrors = append(maxErrors, maxError)
		}
	}
	slices.Sort(maxErrors)
	return maxErrors
}

// loadReport holds the fields that Compile logs.
type loadReport struct {
	Provider       string
	NPU, CPU       []abi.Op
	Dispatches     int    `json:"dispatches_per_token"`
	FallbackReason string `json:"attention_on_cpu_because"`
}

func readReport(t *testing.T, log *bytes.Buffer) (r loadReport) {
	for line := range bytes.Lines(log.Bytes()) {
		requireNoError(t, json.Unmarshal(line, &r))
	}
	return r
}

// checkAgainstReference compares an F32 model with the reference over a prompt longer than one chunk, and allows
// three dispatches per layer.
func checkAgainstReference(t *testing.T, d testDevice, name string) loadReport {
	var log bytes.Buffer
	d.accelerator.log = zerolog.New(&log)
	model, layerCount := newTinyModel(t, name)
	if maxError := slices.Max(measureLogitErrors(t, d, model, chunkRowCount+6)); !(maxError <= 1e-3) {
		t.Errorf("%s: logits differ by %g", name, maxError)
	}
	r := readReport(t, &log)
	if r.Dispatches <= layerCount || r.Dispatches > 3*layerCount+2 || !strings.Contains(r.Provider, "STAND-IN") || !slices.Contains(r.NPU, abi.OpMatMul) {
		t.Errorf("%s, of %d layers, reports %s", name, layerCount, &log)
	}
	return r
}

func TestArchitecturesAgreeWithTheReference(t *testing.T) {
	d := openEmulated(t, "cpu")
	indexed := []abi.Op{abi.OpGather, abi.OpTopK, abi.OpTake, abi.OpIndicator, abi.OpMatMulRouted}
	for _, name := range architectures {
		if r := checkAgainstReference(t, d, name); slices.ContainsFunc(r.CPU, func(op abi.Op) bool { return !slices.Contains(indexed, op) }) {
			t.Errorf("%s leaves %v to the CPU", name, r.CPU)
		}
	}
}

func TestLongContextAttentionFallsBackToCPU(t *testing.T) {
	d := openEmulated(t, "cpu", func(p *provider) { p.maxAttentionContext = tinyContext - 1 })
	if r := checkAgainstReference(t, d, "qwen35moe"); !slices.Contains(r.CPU, abi.OpAttention) || !slices.Contains(r.NPU, abi.OpDeltaRule) || !strings.Contains(r.FallbackReason, "127") {
		t.Errorf("%+v", r)
	}
}

// AMD's stack cannot run here, so its plan runs on the CPU provider, and its graphs are checked against AMD's list.
func TestGraphsForAMDUseOnlyItsOperators(t *testing.T) {
	// The operators that Ryzen AI 1.8 supports in bfloat16, of those that a lowering can write.
	supported := strings.Fields(`Abs Add Concat Div Erf Exp Expand Greater Log MatMul Max Min Mul Neg ReduceMax
		ReduceMean ReduceSum Reshape Sigmoid Slice Sqrt Sub Tanh Transpose Where`)
	amd := providers[0]
	d := openEmulated(t, "cpu", func(p *provider) {
		p.weightFormat = amd.weightFormat
		p.unsupportedOps = amd.unsupportedOps
		p.maxAttentionContext = amd.maxAttentionContext
	})
	for _, name := range architectures {
		checkAgainstReference(t, d, name)
	}
	var used []string
	for _, path := range globCache(t, d, "*.onnx") {
		graph, err := os.ReadFile(path)
		requireNoError(t, err)
		for _, node := range regexp.MustCompile(`([A-Z][A-Za-z]+)_v\d`).FindAllSubmatch(graph, -1) { // a node's name
			used = append(used, string(node[1]))
		}
	}
	slices.Sort(used)
	used = slices.Compact(used)
	if len(used) == 0 || slices.ContainsFunc(used, func(op string) bool { return !slices.Contains(supported, op) }) {
		t.Errorf("the graphs use %v", used)
	}
}

// On quantized weights the baseline is the CPU device, whose 8-bit activations also cost precision.
// A flipped expert moves one position's logits far, so the comparison is of medians.
func TestProvidersOnQuantizedModels(t *testing.T) {
	mixed := []quant.Type{quant.Q4K, quant.Q6K, quant.Q40, quant.Q80, quant.Q5K}
	for _, provider := range []string{"qnn-simulator", "openvino-cpu", "cpu"} {
		t.Run(provider, func(t *testing.T) {
			const prompt, maxErrorRatio = chunkRowCount + 2, 1.5
			d := openEmulated(t, provider)
			for _, name := range architectures {
				var log bytes.Buffer
				d.accelerator.log = zerolog.New(&log)
				model, _ := newTinyModel(t, name, mixed...)
				actual, baseline := measureLogitErrors(t, d, model, prompt), measureLogitErrors(t, d.accelerator.cpu, model, prompt)
				medianIndex, r := len(actual)/2, readReport(t, &log)
				t.Logf("%s: median %.2g, cpu %.2g; took %d partitions with %v", name, actual[medianIndex], baseline[medianIndex], r.Dispatches, r.NPU)
				if !(actual[medianIndex] <= maxErrorRatio*baseline[medianIndex]) || math.IsNaN(actual[0]) {
					t.Errorf("%s: the median is over %g times the CPU's", name, maxErrorRatio)
				}
			}
		})
	}
}
