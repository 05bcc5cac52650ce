package cpu

import (
	"errors"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// newMatMulModel returns a model that computes silu(x) · weightᵀ.
func newMatMulModel(weight quant.Tensor) (devices.Model, devices.Config) {
	entry := abi.Entry{Name: abi.EntryMain, Outputs: map[string]int{"y": 3}, Nodes: []abi.Node{
		{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: weight.Shape[1:]}},
		{Op: abi.OpSiLU, Inputs: []int{0}},
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: weight.Shape}},
		{Op: abi.OpMatMul, Inputs: []int{1, 2}},
	}}
	model := devices.Model{Graph: &abi.Graph{ABI: abi.Version, Context: 1, Entries: []abi.Entry{entry}}, Weights: map[string]quant.Tensor{"w": weight}}
	return model, devices.Config{Outputs: map[string][]string{abi.EntryMain: {"y"}}, Context: 1, MaxTokens: 1, MaxOutputs: 1, MaxSequences: 1}
}

func TestOpWithoutKernelIsRejectedByName(t *testing.T) {
	checkRejection(t, sourceFillers, abi.OpInput)
	checkRejection(t, rowCompilers, abi.OpSiLU)
	checkRejection(t, anchorCompilers, abi.OpMatMul)
}

// checkRejection removes op from a dispatch table for the duration of the call.
func checkRejection[Kernel any](t *testing.T, table map[abi.Op]Kernel, op abi.Op) {
	kernel := table[op]
	delete(table, op)
	defer func() { table[op] = kernel }()

	device := openDevice(t, 1)
	model, config := newMatMulModel(quant.NewMapped(quant.F32, []int{2, 4}, make([]byte, 32)))
	_, estimateErr := device.Estimate(model, config)
	_, compileErr := device.Compile(t.Context(), model, config)
	for _, err := range []error{estimateErr, compileErr} {
		if unsupported, ok := errors.AsType[*devices.UnsupportedOpError](err); !ok || unsupported.Op != op {
			t.Errorf("error is %v, expected an UnsupportedOpError for %s", err, op)
		}
	}
}
