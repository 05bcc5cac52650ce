package conformance

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// testOpTable checks that the device either computes the example of each op in the table as the
// reference does, or rejects it with a devices.UnsupportedOpError. The accepted ops share two graphs,
// because an op that needs whole sequences would exclude the others from the decode and rollback steps.
func (s Suite) testOpTable(t *testing.T, device devices.Device) {
	var incremental, wholeSequence []abi.Spec
	for _, spec := range abi.Specs() {
		switch {
		case !s.acceptsExample(t, device, spec):
		case spec.Op.NeedsWholeSequence(spec.Example.Attrs.Mode):
			wholeSequence = append(wholeSequence, spec)
		default:
			incremental = append(incremental, spec)
		}
	}
	for _, specs := range [][]abi.Spec{incremental, wholeSequence} {
		if len(specs) > 0 {
			testCase{name: "op_table", build: buildOpExamples(specs...)}.start(t, device, s.Small).runScenarios()
		}
	}
}

// acceptsExample reports whether Estimate accepts the op's example. It fails the test for any error
// but a permitted rejection that names an op of the example.
func (s Suite) acceptsExample(t *testing.T, device devices.Device, spec abi.Spec) bool {
	b := newBuilder(string(spec.Op))
	buildOpExamples(spec)(b)
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {string(spec.Op)}},
		Context: contextLength, MaxTokens: 2, MaxOutputs: 2, MaxSequences: 1,
	}
	config.SetCacheGroups(b.model().Graph, 0, 0)
	_, err := device.Estimate(b.model(), config)
	if err == nil {
		return true
	}
	unsupported, ok := errors.AsType[*devices.UnsupportedOpError](err)
	switch {
	case !ok || !slices.ContainsFunc(b.Nodes, func(n abi.Node) bool { return n.Op == unsupported.Op }):
		t.Errorf("op %s: expected success or an UnsupportedOpError for one of its nodes, got: %v", spec.Op, err)
	case !s.AllowUnsupportedOps:
		t.Errorf("op %s: %v", spec.Op, err)
	}
	return false
}

// buildOpExamples builds the examples of the given ops, each with an output that is named after the op.
func buildOpExamples(specs ...abi.Spec) func(*builder) {
	return func(b *builder) {
		for _, spec := range specs {
			b.toFloatRows(b.example(spec)).output(string(spec.Op), toleranceDeepF32)
		}
	}
}

func (b *builder) example(spec abi.Spec) value {
	attrs := spec.Example.Attrs
	switch spec.Op {
	case abi.OpInput:
		return b.input(attrs.Shape...)
	case abi.OpWeight:
		return b.vector(attrs.Shape...)
	case abi.OpSelectBlocks: // random floats would have near ties
		q := spec.Example.Inputs[0]
		return b.selectBlocks(attrs.Count, 0, q.Shape[0], q.Last(), true)
	}
	inputs := make([]value, len(spec.Example.Inputs))
	for i, t := range spec.Example.Inputs {
		inputs[i] = b.exampleInput(t)
	}
	return b.op(spec.Op, attrs, inputs...)
}

// exampleInput returns a random value of type t.
func (b *builder) exampleInput(t abi.Type) value {
	switch {
	case t.Rows == abi.Static:
		return b.matrix(quant.F32, t.Shape...)
	case t.Kind == abi.Index:
		return b.input(t.Limit).topK(t.Size())
	case t.Kind == abi.Selection:
		return b.selectBlocks(t.Size(), t.Stride, 2, 32, false)
	case t.Stride > 0:
		return b.input(t.Shape...).storeBlocks(t.Stride)
	case t.Kind == abi.History:
		return b.input(t.Shape...).store(abi.Keys, t.Limit)
	}
	return b.inputOf(fillSmallPositive, t.Shape...)
}

// fillSmallPositive draws from (0, 0.5), the range in which every abi.Example is numerically stable.
func fillSmallPositive(rng *rand.Rand, x []float32) {
	for i := range x {
		x[i] = 0.05 + 0.4*rng.Float32()
	}
}

// toFloatRows returns float rows that depend on x, since only those can be graph outputs.
func (b *builder) toFloatRows(x value) value {
	switch {
	case x.Rows == abi.Static:
		return b.input(x.Shape...).add(x)
	case x.Kind == abi.Index:
		return b.vector(x.Limit, 4).then(abi.OpGather, x)
	case x.Kind == abi.Selection:
		return b.attendSelection(x, 2, 1, 32)
	case x.Stride > 0:
		return b.attendCompressed(x, 2, 2)
	case x.Kind == abi.History:
		return b.input(x.Shape...).attend(abi.Attrs{}, x, x)
	}
	return x
}
