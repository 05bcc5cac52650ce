package codegen

import (
	"errors"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

var hopper = Target{SMCount: 132, SharedBytes: 227 << 10, HasWGMMA: true, MemoryBoundTokens: 96}

// lowerBinaryOp returns a model that applies op to an input of the given width and a weight.
func lowerBinaryOp(t *testing.T, op abi.Op, width int, weight quant.Tensor) *plan.Model {
	t.Helper()
	entry := abi.Entry{Name: abi.EntryMain, Outputs: map[string]int{"y": 2}, Nodes: []abi.Node{
		{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{width}}},
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: weight.Shape}},
		{Op: op, Inputs: []int{0, 1}},
	}}
	graph := &abi.Graph{ABI: abi.Version, Context: abi.MaxContext, Entries: []abi.Entry{entry}}
	config := devices.Config{Outputs: map[string][]string{entry.Name: {"y"}}, Context: 64, MaxTokens: 8, MaxOutputs: 8, MaxSequences: 1}
	config.SetCacheGroups(graph, 1, 1)
	model, err := plan.Lower(devices.Model{Graph: graph, Weights: map[string]quant.Tensor{"w": weight}}, config)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func TestEveryTokenMixingOpHasAnEmitter(t *testing.T) {
	for _, spec := range abi.Specs() {
		if hasEmitter := sequenceOpEmitters[spec.Op] != nil; hasEmitter != spec.Op.Has(abi.MixesTokens) {
			t.Errorf("op %s: has an emitter is %t, expected %t", spec.Op, hasEmitter, !hasEmitter)
		}
	}
}

// replaceEmitter replaces op's emitter during the test. nil removes it.
func replaceEmitter(t *testing.T, op abi.Op, emit func(*generator, *plan.FusionGroup) error) {
	original := sequenceOpEmitters[op]
	t.Cleanup(func() { sequenceOpEmitters[op] = original })
	delete(sequenceOpEmitters, op)
	if emit != nil {
		sequenceOpEmitters[op] = emit
	}
}

func lowerConv(t *testing.T) *plan.Model {
	return lowerBinaryOp(t, abi.OpConv, 32, quant.Tensor{Type: quant.F32, Shape: []int{32, 4}})
}

func TestSequenceOpWithoutEmitterIsRejectedByName(t *testing.T) {
	replaceEmitter(t, abi.OpConv, nil)
	_, err := Generate(lowerConv(t), hopper)
	checkUnsupported(t, err, abi.OpConv)
}

func checkUnsupported(t *testing.T, err error, op abi.Op) {
	t.Helper()
	if unsupported, ok := errors.AsType[*devices.UnsupportedOpError](err); !ok || unsupported.Op != op {
		t.Errorf("got %v, expected an UnsupportedOpError for %s", err, op)
	}
}

func TestOpWithoutScalarFunctionIsRejectedByName(t *testing.T) {
	w := (&generator{target: hopper}).newKernelWriter("test", rowKernelThreads, 1)
	w.newRowWriter("0", abi.OutputRows, nil).formatElementwise(&plan.Node{Op: "erf"}, nil)
	_, err := w.build(nil)
	checkUnsupported(t, err, "erf")
}

func TestBatch1ErrorIsReturned(t *testing.T) {
	injected := errors.New("injected")
	replaceEmitter(t, abi.OpConv, func(g *generator, group *plan.FusionGroup) error {
		if g.isBatch1() {
			return injected
		}
		return g.emitConv(group)
	})
	if _, err := Generate(lowerConv(t), hopper); !errors.Is(err, injected) {
		t.Errorf("got %v, expected the batch-1 variant's error", err)
	}
}

func TestBatch1ResourceLimitIsReportedAsFallback(t *testing.T) {
	// Batch-1 GEMV keeps its activations in shared memory, at more than 2 bytes each.
	for k, expectedFallback := range map[int]bool{4096: false, 131072: true} {
		program, err := Generate(lowerBinaryOp(t, abi.OpMatMul, k, quant.Tensor{Type: quant.Q4K, Shape: []int{16, k}}), hopper)
		if err != nil {
			t.Fatal(err)
		}
		reason := program.Batch1Fallbacks[abi.EntryMain]
		hasBatch1 := program.Variants[abi.EntryMain][0].MaxTokens == 1
		if errors.Is(reason, errResourceLimit) != expectedFallback || hasBatch1 == expectedFallback {
			t.Errorf("K = %d: the fallback reason is %v and hasBatch1 is %t, expected a fallback: %t", k, reason, hasBatch1, expectedFallback)
		}
	}
}
