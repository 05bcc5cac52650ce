package plan_test

import (
	"bytes"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func TestStackedAndSlicedMatricesAreZeroCopy(t *testing.T) {
	file := make([]byte, 256)
	for i := range file {
		file[i] = byte(i)
	}
	weights := map[string]quant.Tensor{
		"a": quant.NewMapped(quant.BF16, []int{4, 3}, file[100:124]), "b": quant.NewMapped(quant.BF16, []int{4, 3}, file[10:34]),
		"f32": quant.NewMapped(quant.F32, []int{4, 3}, file[200:248]),
	}
	node := func(op abi.Op, attrs abi.Attrs, inputs ...int) abi.Node {
		return abi.Node{Op: op, Attrs: attrs, Inputs: inputs}
	}
	weight := func(name string) abi.Node { return node(abi.OpWeight, abi.Attrs{Name: name, Shape: []int{4, 3}}) }
	stack := abi.Attrs{Shape: []int{2, 4, 3}}
	tensors, err := plan.FoldOutputs(&abi.Entry{Name: abi.EntryMain, Nodes: []abi.Node{
		weight("a"), weight("b"), weight("f32"),
		node(abi.OpConcat, abi.Attrs{}, 0, 1), node(abi.OpReshape, stack, 3),
		node(abi.OpSlice, abi.Attrs{Axis: 1, Start: 1, Count: 2}, 4),
		node(abi.OpSlice, abi.Attrs{Axis: 2, Start: 1, Count: 2}, 4),
		node(abi.OpConcat, abi.Attrs{}, 0, 2), node(abi.OpReshape, stack, 7),
		node(abi.OpConcat, abi.Attrs{Axis: 1}, 0, 1), node(abi.OpReshape, stack, 9),
	}, Outputs: map[string]int{"stack": 4, "rows": 5, "joined": 3, "columns": 6, "mixed": 8, "interleaved": 10}}, weights)
	if err != nil {
		t.Fatal(err)
	}
	for name, second := range map[string]*byte{"stack": &file[10], "rows": &file[16]} {
		matrices := tensors[name].Matrices()
		if len(matrices) != 2 || &matrices[1][0] != second || !bytes.Equal(bytes.Join(matrices, nil), tensors[name].Data()) {
			t.Errorf("%s has the matrices %v", name, matrices)
		}
	}
	for _, name := range []string{"joined", "columns", "mixed", "interleaved"} {
		if matrices := tensors[name].Matrices(); matrices != nil {
			t.Errorf("%s must be computed, but has the matrices %v", name, matrices)
		}
	}
}
