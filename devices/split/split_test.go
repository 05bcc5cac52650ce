package split_test

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/conformance"
	"github.com/archhost/archhost/devices/cpu"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/devices/split"
)

// newHashRule places nodes pseudo-randomly on deviceCount devices, or leaves them unpinned.
func newHashRule(deviceCount int) split.Rule {
	return func(op abi.Op, weight string) split.DeviceIndex {
		hash := fnv.New32a()
		hash.Write([]byte(string(op) + weight))
		return split.AnyDevice + split.DeviceIndex(hash.Sum32()%uint32(deviceCount+1))
	}
}

// The devices must behave as one wherever the partition boundaries fall: between a router and its experts,
// between a KV cache write and its attention nodes, and after output rows are selected.
func TestConformance(t *testing.T) {
	for _, deviceCount := range []int{2, 3, 5} {
		t.Run(fmt.Sprint(deviceCount, "_devices"), func(t *testing.T) {
			others := slices.Repeat([]devices.Device{reference.New()}, deviceCount-1)
			device := split.New(newHashRule(deviceCount), reference.New(), others...)
			conformance.Suite{Small: true, RandomGraphs: 6, FirstSeed: 6 * deviceCount}.Run(t, device)
		})
	}
}

const hiddenSize = 32

var mlpConfig = devices.Config{
	Outputs: map[string][]string{abi.EntryMain: {"y"}},
	Context: 8, MaxTokens: 8, MaxOutputs: 8, MaxSequences: 4,
}

func newTensor(values []float32, shape ...int) quant.Tensor {
	data := make([]byte, quant.F32.Bytes(len(values)))
	quant.Encode(quant.F32, data, values)
	return quant.Tensor{Type: quant.F32, Shape: shape, Data: func() []byte { return data }}
}

func generateValues(rng *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(rng.NormFloat64() / math.Sqrt(hiddenSize))
	}
	return values
}

// newMLP returns a chain of matmuls with the weights w0, w1 and so on. The last one runs on the output rows.
func newMLP(weights [][]float32) devices.Model {
	nodes := []abi.Node{{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{hiddenSize}}}}
	tensors := map[string]quant.Tensor{}
	for i, values := range weights {
		name, op := fmt.Sprint("w", i), abi.OpTanh
		if i == len(weights)-1 {
			op = abi.OpPick
		}
		tensors[name] = newTensor(values, hiddenSize, hiddenSize)
		last := len(nodes) - 1
		nodes = append(nodes,
			abi.Node{Op: op, Inputs: []int{last}},
			abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: name, Shape: tensors[name].Shape}},
			abi.Node{Op: abi.OpMatMul, Inputs: []int{last + 1, last + 2}})
	}
	entry := abi.Entry{Name: abi.EntryMain, Nodes: nodes, Outputs: map[string]int{"y": len(nodes) - 1}}
	return devices.Model{Graph: &abi.Graph{ABI: abi.Version, Context: 8, Entries: []abi.Entry{entry}}, Weights: tensors}
}

func generateWeights(rng *rand.Rand, layerCount int) (weights [][]float32) {
	for range layerCount {
		weights = append(weights, generateValues(rng, hiddenSize*hiddenSize))
	}
	return weights
}

func runStep(t *testing.T, device devices.Device, model devices.Model, x []float32, sequences ...devices.Sequence) ([]float32, error) {
	t.Helper()
	program, err := device.Compile(t.Context(), model, mlpConfig)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	result, err := program.Step(&devices.Batch{Entry: abi.EntryMain, Sequences: sequences, Inputs: map[string][]float32{"x": x}, Read: []string{"y"}})
	if err != nil {
		return nil, err
	}
	return slices.Clone(result.Outputs["y"]), nil
}

// recordingDevice records the weights that it is asked to compile.
type recordingDevice struct {
	devices.Device
	weightNames []string
}

func (d *recordingDevice) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	d.weightNames = slices.Sorted(maps.Keys(model.Weights))
	return d.Device.Compile(ctx, model, config)
}

func TestEachDeviceGetsOnlyItsWeights(t *testing.T) {
	placement := map[string]split.DeviceIndex{"": split.AnyDevice, "w0": 3, "w1": 0, "w2": 3, "w3": 1}
	expected := [][]string{{"w1"}, {"w3"}, nil, {"w0", "w2"}}
	var targets []devices.Device
	for range expected {
		targets = append(targets, &recordingDevice{Device: reference.New()})
	}
	device := split.New(func(_ abi.Op, weight string) split.DeviceIndex { return placement[weight] }, targets[0], targets[1:]...)
	model := newMLP(generateWeights(rand.New(rand.NewPCG(1, 1)), 4))
	if _, err := runStep(t, device, model, make([]float32, hiddenSize), devices.Sequence{Tokens: []int32{0}}); err != nil {
		t.Fatal(err)
	}
	footprints, err := device.Estimates(model, mlpConfig)
	if err != nil {
		t.Fatal(err)
	}
	for i, target := range targets {
		names, expectedBytes := target.(*recordingDevice).weightNames, int64(len(expected[i])*4*hiddenSize*hiddenSize)
		if !slices.Equal(names, expected[i]) || footprints[i].Weights != expectedBytes {
			t.Errorf("device %d has %v in %d bytes, expected %v in %d", i, names, footprints[i].Weights, expected[i], expectedBytes)
		}
	}

	placement["w3"] = 4
	if _, err := device.Estimate(model, mlpConfig); err == nil || !strings.Contains(err.Error(), "outside [0, 4)") {
		t.Errorf("device index 4 of 4 devices: got %v", err)
	}
}

// One batch mixes two adapters and the base model. Each sequence must equal the model with its adapter merged.
func TestAdaptersMatchMergedWeights(t *testing.T) {
	const adapterCount, rank, matrixSize = 2, 4, 4 * hiddenSize
	rng := rand.New(rand.NewPCG(2, 2))
	base := generateWeights(rng, 3)
	merged := [][][]float32{base, slices.Clone(base), slices.Clone(base)} // by Sequence.Adapter
	adapters := map[string]plan.LoRA{}
	for _, layer := range []int{0, 2} {
		a, b := generateValues(rng, adapterCount*matrixSize), generateValues(rng, adapterCount*matrixSize)
		adapters[fmt.Sprint("w", layer)] = plan.LoRA{A: newTensor(a, adapterCount, rank, hiddenSize), B: newTensor(b, adapterCount, hiddenSize, rank)}
		for adapter := range adapterCount {
			w := slices.Clone(base[layer])
			for i := range w {
				for r := range rank {
					w[i] += b[adapter*matrixSize+i/hiddenSize*rank+r] * a[adapter*matrixSize+r*hiddenSize+i%hiddenSize]
				}
			}
			merged[1+adapter][layer] = w
		}
	}
	sequences := []devices.Sequence{
		{Tokens: make([]int32, 3), Outputs: 1, Adapter: 2}, {Tokens: make([]int32, 1), Outputs: 1}, {Tokens: make([]int32, 2), Outputs: 2, Adapter: 1},
	}
	x := generateValues(rng, 6*hiddenSize)
	var expected []float32
	remaining := x
	for _, s := range sequences {
		size := len(s.Tokens) * hiddenSize
		y, err := runStep(t, reference.New(), newMLP(merged[s.Adapter]), remaining[:size], devices.Sequence{Tokens: s.Tokens, Outputs: s.Outputs})
		if err != nil {
			t.Fatal(err)
		}
		expected = append(expected, y...)
		remaining = remaining[size:]
	}

	cpuDevice, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer cpuDevice.Close()
	for _, device := range []*split.Device{
		split.New(newHashRule(1), cpuDevice),
		split.New(newHashRule(3), reference.New(), cpuDevice, reference.New()),
	} {
		device.Adapters = adapters
		actual, err := runStep(t, device, newMLP(base), x, sequences...)
		if err != nil || !slices.EqualFunc(actual, expected, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }) {
			t.Errorf("%s: got %v, %v; expected %v", device.Info().Name, actual, err, expected)
		}
	}
}

func TestInvalidAdaptersAreRejected(t *testing.T) {
	model := newMLP(generateWeights(rand.New(rand.NewPCG(3, 3)), 2))
	newLoRA := func(count, inputSize int) plan.LoRA {
		return plan.LoRA{
			A: newTensor(make([]float32, count*inputSize), count, 1, inputSize),
			B: newTensor(make([]float32, count*hiddenSize), count, hiddenSize, 1),
		}
	}
	for expected, c := range map[string]struct {
		adapters map[string]plan.LoRA
		selected int
	}{
		"Adapter is 1, must be in [0, 0]":  {nil, 1},
		"Adapter is 3, must be in [0, 2]":  {map[string]plan.LoRA{"w0": newLoRA(2, hiddenSize)}, 3},
		"Adapter is -1, must be in [0, 2]": {map[string]plan.LoRA{"w0": newLoRA(2, hiddenSize)}, -1},
		`"w9": no matmul reads`:            {map[string]plan.LoRA{"w9": newLoRA(2, hiddenSize)}, 0},
		"expected [count, rank, 32]":       {map[string]plan.LoRA{"w0": newLoRA(2, 16)}, 0},
		"one count for all weights":        {map[string]plan.LoRA{"w0": newLoRA(2, hiddenSize), "w1": newLoRA(3, hiddenSize)}, 0},
	} {
		device := split.New(newHashRule(1), reference.New())
		device.Adapters = c.adapters
		_, err := runStep(t, device, model, make([]float32, hiddenSize), devices.Sequence{Tokens: []int32{0}, Adapter: c.selected})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
