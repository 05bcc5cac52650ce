package gpu

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// newQ4NXWeight returns a random tensor in the format that a Q4NX model gives it: matrices are unpacked to Q4_1,
// and nearly everything else is BF16, including norms, routers and convolution weights.
func newQ4NXWeight(n *abi.Node, rng *rand.Rand) quant.Tensor {
	format := quant.BF16
	width := n.Shape[len(n.Shape)-1]
	values := make([]float32, abi.Size(n.Shape))
	for i := range values {
		values[i] = float32(rng.NormFloat64() / math.Sqrt(float64(width)))
		switch {
		case strings.HasSuffix(n.Name, "ssm_a"):
			format = quant.F32
			values[i] = values[i]/4 - 1
		case len(n.Shape) == 1:
			values[i]++
		case selectQ4KMFormat(n.Name, n.Shape) != quant.F32 && n.Name != "token_embd.weight":
			format = quant.Q41
		}
	}
	data := make([]byte, format.Bytes(len(values)))
	quant.Encode(format, data, values)
	return quant.Tensor{Type: format, Shape: n.Shape, Derived: format == quant.Q41, Data: func() []byte { return data }}
}

// qwen35moe has every kind of tensor except those of MLA.
func TestEmulatedQ4NXFormats(t *testing.T) {
	names := []string{"qwen35moe"}
	if exhaustive {
		names = append(names, "llama", "qwen2", "qwen3moe", "deepseek2", "minicpm")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			device := emulator{gpuSpec: h100, t: t}.open()
			arch, err := sdk.Find(plugins.All(), name)
			if err != nil {
				t.Fatal(err)
			}
			graph, err := arch.Graph(abi.BuildRequest{Keys: arch.Describe().Example, Vocabulary: 96, NoFile: true})
			if err != nil {
				t.Fatal(err)
			}
			model := devices.Model{Graph: graph, Weights: map[string]quant.Tensor{}}
			rng := rand.New(rand.NewPCG(1, 2))
			for _, n := range graph.Entry(abi.EntryMain).Nodes {
				if n.Op == abi.OpWeight {
					model.Weights[n.Name] = newQ4NXWeight(&n, rng)
				}
			}
			deviation := computeRelativeError(runPrefillAndDecode(t, device, model), runPrefillAndDecode(t, reference.New(), model))
			if !(deviation < 0.05) { // 8-bit activations cost about 0.01
				t.Errorf("the logits' relative error is %.2g, expected below 0.05", deviation)
			}
		})
	}
}

// runPrefillAndDecode returns the logits after a short prompt and after one more token.
func runPrefillAndDecode(t *testing.T, device devices.Device, model devices.Model) (logits []float32) {
	read := []string{abi.OutputLogits}
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: read}, Context: 64, MaxTokens: 8, MaxOutputs: 1, MaxSequences: 1,
		KeyType: quant.F16, ValueType: quant.F16,
	}
	config.SetCacheGroups(model.Graph, 1, 1)
	program, err := device.Compile(t.Context(), model, config)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	for _, s := range []devices.Sequence{{Tokens: []int32{5, 60, 70, 80, 90}}, {Tokens: []int32{7}, Position: 5}} {
		s.Outputs = 1
		s.PageTables = config.RepeatPageTable(0)
		result, err := program.Step(&devices.Batch{Entry: abi.EntryMain, Read: read, Sequences: []devices.Sequence{s}})
		if err != nil {
			t.Fatal(err)
		}
		logits = append(logits, result.Outputs[abi.OutputLogits]...)
	}
	return logits
}
