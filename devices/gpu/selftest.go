package gpu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

const (
	testWidth      = 256
	testVocabulary = 64
	// testTolerance bounds a row's relative error. F16 operands cause about a tenth of it.
	testTolerance = 0.02
)

// runSelfTest rejects a GPU whose results differ from the CPU's. A pass is cached until the GPU, its
// driver, the compiler or the kernels change.
func (d *device) runSelfTest(ctx context.Context) error {
	// One step for each batched variant, then one decode step over the resulting KV cache.
	longest := d.target.MemoryBoundTokens + 1
	steps := []int{3, 17, longest, 1}
	model := newTestModel()
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {abi.OutputLogits}}, Context: 6 * devices.PageTokens,
		MaxTokens: longest, MaxOutputs: longest, MaxSequences: 1, KeyType: quant.F16, ValueType: quant.F16,
	}
	config.SetCacheGroups(model.Graph, 6, 0)
	_, code, err := d.generate(model, config)
	if err != nil {
		return err
	}
	key, err := json.Marshal([]any{"self-test", d.id, d.gpu.Description, d.toolchain})
	if err != nil {
		return err
	}
	for _, k := range code.Kernels {
		key = append(key, k.Source(d.id.Backend, d.gpu.ArchVersion)...)
	}
	_, err = d.cache.GetOrCompute(key, func() ([]byte, error) { return []byte("passed"), d.compareWithCPU(ctx, model, config, steps) })
	if err != nil {
		return fmt.Errorf("the self-test of %s failed: %w", d.gpu.Name, err)
	}
	return nil
}

func (d *device) compareWithCPU(ctx context.Context, model devices.Model, config devices.Config, steps []int) (err error) {
	var programs [2]devices.Program
	for i, device := range []devices.Device{d, reference.New()} {
		programs[i], err = device.Compile(ctx, model, config)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, programs[i].Close()) }()
	}
	rng := rand.New(rand.NewPCG(1, 1))
	position := 0
	for _, count := range steps {
		s := devices.Sequence{Position: position, Outputs: count, PageTables: config.RepeatPageTable(2, 0, 3, 1, 5, 4)}
		for range count {
			s.Tokens = append(s.Tokens, rng.Int32N(testVocabulary))
		}
		batch := &devices.Batch{
			Entry: abi.EntryMain, Sequences: []devices.Sequence{s}, Read: []string{abi.OutputLogits}, Sampling: make([]devices.Sampling, count),
		}
		var results [2]*devices.Result
		for i, program := range programs {
			results[i], err = program.Step(batch)
			if err != nil {
				return err
			}
		}
		if err := compareSteps(results[0], results[1]); err != nil {
			return fmt.Errorf("in a step of %d tokens, %w", count, err)
		}
		position += count
	}
	return nil
}

func compareSteps(got, expected *devices.Result) error {
	for row, choice := range got.Choices {
		logits := got.Outputs[abi.OutputLogits][row*testVocabulary:][:testVocabulary]
		deviation := computeRelativeError(logits, expected.Outputs[abi.OutputLogits][row*testVocabulary:][:testVocabulary])
		if !(deviation <= testTolerance) {
			return fmt.Errorf("row %d differs from the CPU's by %.0f%%, must be at most %.0f%%", row, 100*deviation, 100*testTolerance)
		}
		if argmax := slices.Index(logits, slices.Max(logits)); int(choice.Token) != argmax {
			return fmt.Errorf("row %d sampled token %d, expected the argmax, %d", row, choice.Token, argmax)
		}
	}
	return nil
}

// computeRelativeError returns the L2 norm of got - expected, divided by that of expected.
func computeRelativeError(got, expected []float32) float64 {
	var errorSquares, squares float64
	for i, value := range expected {
		errorSquares += math.Pow(float64(got[i])-float64(value), 2)
		squares += float64(value) * float64(value)
	}
	return math.Sqrt(errorSquares / squares)
}

// newTestModel returns the smallest graph that uses every kind of primitive: an embedding, a norm, RoPE, attention
// and quantized matmuls. The last matmul's input is small enough to be partly subnormal in F16.
func newTestModel() devices.Model {
	rng := rand.New(rand.NewPCG(2, 2))
	entry := abi.Entry{Name: abi.EntryMain}
	weights := map[string]quant.Tensor{}
	op := func(op abi.Op, attrs abi.Attrs, inputs ...int) int {
		entry.Nodes = append(entry.Nodes, abi.Node{Op: op, Attrs: attrs, Inputs: inputs})
		return len(entry.Nodes) - 1
	}
	weight := func(format quant.Type, rows int, deviation float32) int {
		name := fmt.Sprint("weight", len(weights))
		shape := []int{rows, testWidth}
		data := quant.Random(format, rows*testWidth, deviation, rng)
		weights[name] = quant.Tensor{Type: format, Shape: shape, Data: func() []byte { return data }}
		return op(abi.OpWeight, abi.Attrs{Name: name, Shape: shape})
	}
	const heads, headDim = 4, testWidth / 4
	x := op(abi.OpGather, abi.Attrs{}, weight(quant.Q80, testVocabulary, 1), op(abi.OpTokens, abi.Attrs{Count: testVocabulary}))
	x = op(abi.OpMatMul, abi.Attrs{}, op(abi.OpRMSNorm, abi.Attrs{Epsilon: 1e-6}, x), weight(quant.Q4K, testWidth, 1.0/16))
	x = op(abi.OpReshape, abi.Attrs{Shape: []int{heads, headDim}}, x)
	x = op(abi.OpRope, abi.Attrs{Mode: abi.Halves, Scale: 1}, x, op(abi.OpConstant, abi.Attrs{Shape: []int{2}, Values: []float64{1, 0.1}}))
	kvCache := op(abi.OpStore, abi.Attrs{Mode: abi.Keys}, x)
	x = op(abi.OpAttention, abi.Attrs{Mode: abi.Causal, Count: headDim, Scale: 0.05}, x, kvCache, kvCache)
	x = op(abi.OpPick, abi.Attrs{}, op(abi.OpReshape, abi.Attrs{Shape: []int{testWidth}}, x))
	x = op(abi.OpMul, abi.Attrs{}, x, op(abi.OpConstant, abi.Attrs{Values: []float64{1.0 / 256}}))
	entry.Outputs = map[string]int{abi.OutputLogits: op(abi.OpMatMul, abi.Attrs{}, x, weight(quant.Q4K, testVocabulary, 1))}
	return devices.Model{Graph: &abi.Graph{ABI: abi.Version, Context: abi.MaxContext, Entries: []abi.Entry{entry}}, Weights: weights}
}
