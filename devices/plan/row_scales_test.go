package plan_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func newScaledTensor(rng *rand.Rand, scaleCount int, shape ...int) quant.Tensor {
	tensor := quant.NewMapped(quant.F8E4M3, shape, quant.Random(quant.F8E4M3, abi.Size(shape), 1, rng))
	if scaleCount > 0 {
		tensor.RowScales = &quant.RowScales{Count: scaleCount, Values: quant.NewMapped(quant.F32, []int{scaleCount}, quant.Random(quant.F32, scaleCount, 1, rng)).Float32s}
	}
	return tensor
}

// appendRandomMovement appends an op that moves the elements of the last node, whose shape it takes.
func appendRandomMovement(rng *rand.Rand, nodes []abi.Node, shape []int) []abi.Node {
	last, axis := len(nodes)-1, rng.IntN(len(shape))
	start := rng.IntN(shape[axis])
	reshaped := slices.Clone(shape)
	rng.Shuffle(len(reshaped), func(i, j int) { reshaped[i], reshaped[j] = reshaped[j], reshaped[i] })
	return append(nodes, []abi.Node{
		{Op: abi.OpSlice, Attrs: abi.Attrs{Axis: axis, Start: start, Count: 1 + rng.IntN(shape[axis]-start)}, Inputs: []int{last}},
		{Op: abi.OpConcat, Attrs: abi.Attrs{Axis: axis}, Inputs: []int{last, last}},
		{Op: abi.OpTranspose, Attrs: abi.Attrs{Order: rng.Perm(len(shape))}, Inputs: []int{last}},
		{Op: abi.OpReshape, Attrs: abi.Attrs{Shape: reshaped}, Inputs: []int{last}},
	}[rng.IntN(4)])
}

func foldLastNode(t *testing.T, nodes []abi.Node, weights map[string]quant.Tensor) quant.Tensor {
	t.Helper()
	tensors, err := plan.FoldOutputs(&abi.Entry{Name: abi.EntryMain, Nodes: nodes, Outputs: map[string]int{"y": len(nodes) - 1}}, weights)
	if err != nil {
		t.Fatal(err)
	}
	return tensors["y"]
}

func newConcatenation(axis int, shape []int) []abi.Node {
	return []abi.Node{
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "a", Shape: shape}}, {Op: abi.OpWeight, Attrs: abi.Attrs{Name: "b", Shape: shape}},
		{Op: abi.OpConcat, Attrs: abi.Attrs{Axis: axis}, Inputs: []int{0, 1}},
	}
}

func TestMovementCommutesWithRowScales(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	shape, scaleCounts := []int{2, 6, 4}, []int{0, 1, 2, 4, 6, 12}
	keptCount := 0
	for range 500 {
		scaled, dequantized := map[string]quant.Tensor{}, map[string]quant.Tensor{}
		for _, name := range []string{"a", "b"} {
			scaled[name] = newScaledTensor(rng, scaleCounts[rng.IntN(len(scaleCounts))], shape...)
			dequantized[name] = scaled[name].ConvertToF32()
		}
		nodes := newConcatenation(rng.IntN(3), shape)
		if rng.IntN(2) == 0 {
			nodes = nodes[:1]
		}
		for range 3 {
			nodes = appendRandomMovement(rng, nodes, foldLastNode(t, nodes, scaled).Shape)
			actual := foldLastNode(t, nodes, scaled)
			if !slices.Equal(actual.Float32s(), foldLastNode(t, nodes, dequantized).Float32s()) {
				t.Fatalf("the scaled weights give other values than the dequantized ones after %+v", nodes)
			}
			if actual.RowScales != nil {
				keptCount++
			}
		}
	}
	if keptCount < 300 {
		t.Errorf("%d of 1500 results kept their format, expected at least 300", keptCount)
	}
}

func TestStackedExpertsKeepOneScaleEach(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	weights := map[string]quant.Tensor{"a": newScaledTensor(rng, 1, 6, 4), "b": newScaledTensor(rng, 1, 6, 4)}
	stack := foldLastNode(t, append(newConcatenation(0, []int{6, 4}), abi.Node{Op: abi.OpReshape, Attrs: abi.Attrs{Shape: []int{2, 6, 4}}, Inputs: []int{2}}), weights)
	if stack.RowScales == nil || stack.RowScales.Count != 2 || stack.Matrices() == nil {
		t.Errorf("the stack has the row scales %+v and %d views, expected 2 of each", stack.RowScales, len(stack.Matrices()))
	}
}
