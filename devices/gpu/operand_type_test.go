package gpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

const matmulK = 256

// newMatmulModel returns a model of one matmul, and a configuration whose largest step uses the emulator's GEMM.
func newMatmulModel(format quant.Type) (devices.Model, devices.Config) {
	shape := []int{16, matmulK}
	entry := abi.Entry{Name: abi.EntryMain, Outputs: map[string]int{"y": 2}, Nodes: []abi.Node{
		{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{matmulK}}},
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: shape}},
		{Op: abi.OpMatMul, Inputs: []int{0, 1}},
	}}
	data := quant.Random(format, abi.Size(shape), 1, rand.New(rand.NewPCG(1, 2)))
	model := devices.Model{
		Graph:   &abi.Graph{ABI: abi.Version, Context: abi.MaxContext, Entries: []abi.Entry{entry}},
		Weights: map[string]quant.Tensor{"w": {Type: format, Shape: shape, Data: func() []byte { return data }}},
	}
	return model, devices.Config{Outputs: map[string][]string{entry.Name: {"y"}}, Context: 64, MaxTokens: 25, MaxOutputs: 1, MaxSequences: 1}
}

// runLargeActivations returns the matmul's results, for each of several step sizes, on activations beyond F16's range.
func runLargeActivations(t *testing.T, device devices.Device, format quant.Type) (results [][]float32) {
	model, config := newMatmulModel(format)
	program, err := device.Compile(t.Context(), model, config)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	rng := rand.New(rand.NewPCG(3, 4))
	for _, tokenCount := range []int{1, 9, config.MaxTokens} {
		x := make([]float32, tokenCount*matmulK)
		for i := range x {
			x[i] = float32(1e8 * rng.NormFloat64())
		}
		result, err := program.Step(&devices.Batch{
			Entry: abi.EntryMain, Read: []string{"y"}, Inputs: map[string][]float32{"x": x},
			Sequences: []devices.Sequence{{Tokens: make([]int32, tokenCount)}},
		})
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, slices.Clone(result.Outputs["y"]))
	}
	return results
}

func TestEmulatedOperandTypes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		operand   codegen.OperandType
		format    quant.Type
		tolerance float64
		overflows bool
	}{
		{operand: codegen.BF16, format: quant.Q4K, tolerance: 1.0 / 256},    // one term of 8 bits
		{operand: codegen.BF16, format: quant.BF16, tolerance: 1.0 / 65536}, // two terms, and exact weights
		{operand: codegen.F16, format: quant.Q4K, tolerance: 1, overflows: true},
	} {
		t.Run(fmt.Sprint(c.operand, "_", c.format), func(t *testing.T) {
			d := emulator{gpuSpec: h100, t: t}.open()
			d.target.OperandType = c.operand
			expected := runLargeActivations(t, reference.New(), c.format)
			for i, got := range runLargeActivations(t, d, c.format) {
				if deviation := computeRelativeError(got, expected[i]); deviation <= c.tolerance == c.overflows {
					t.Errorf("step %d has relative error %.2g; the tolerance is %.2g, and overflow expected is %t", i, deviation, c.tolerance, c.overflows)
				}
			}
		})
	}
}

func TestBF16OperandsCompileWithNVRTC(t *testing.T) {
	for _, c := range []gpuSpec{a100, h100} {
		target := newTarget(c.Description)
		target.OperandType = codegen.BF16
		target.MemoryBoundTokens = 24
		_, code, err := (&device{target: target}).generate(newMatmulModel(quant.Q4K))
		if err != nil {
			t.Fatal(err)
		}
		compileAll(t, c, code.Kernels)
	}
}
