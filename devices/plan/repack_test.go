package plan_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func TestRepackFollowsSlicesAndConcatenations(t *testing.T) {
	rng, weights := rand.New(rand.NewPCG(1, 2)), map[string]quant.Tensor{}
	newWeight := func(name string, format quant.Type) abi.Node {
		data := quant.Random(format, 4*64, 1, rng)
		weights[name] = quant.NewRepacked(format, []int{4, 64}, func(dst []byte, start int) { copy(dst, data[start:]) })
		return abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: name, Shape: []int{4, 64}}}
	}
	newNode := func(op abi.Op, attrs abi.Attrs, inputs ...int) abi.Node {
		return abi.Node{Op: op, Attrs: attrs, Inputs: inputs}
	}
	tensors, err := plan.FoldOutputs(&abi.Entry{Name: abi.EntryMain, Nodes: []abi.Node{
		newWeight("a", quant.MXFP4), newWeight("b", quant.MXFP4), newWeight("other", quant.Q40),
		newNode(abi.OpConcat, abi.Attrs{}, 0, 1), newNode(abi.OpReshape, abi.Attrs{Shape: []int{2, 2, 2, 64}}, 3),
		newNode(abi.OpSlice, abi.Attrs{Axis: 2, Start: 1, Count: 1}, 4),
		newNode(abi.OpSlice, abi.Attrs{Axis: 1, Start: 32, Count: 32}, 0), newNode(abi.OpConcat, abi.Attrs{Axis: 1}, 6, 1, 0),
		newNode(abi.OpConcat, abi.Attrs{}, 0, 2), newNode(abi.OpSlice, abi.Attrs{Axis: 1, Start: 1, Count: 32}, 0),
	}, Outputs: map[string]int{"stack": 4, "odd rows": 5, "columns": 7, "mixed formats": 8, "split blocks": 9}}, weights)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"stack", "odd rows", "columns"} {
		data, blockBytes := tensors[name].Data(), quant.MXFP4.BlockBytes()
		for start := 0; start < len(data); start += blockBytes {
			for end := start + blockBytes; end <= len(data); end += blockBytes {
				actual := make([]byte, end-start)
				tensors[name].Repack(actual, start)
				if !bytes.Equal(actual, data[start:end]) {
					t.Fatalf("%s: the bytes [%d, %d) differ from Data", name, start, end)
				}
			}
		}
	}
	for _, name := range []string{"mixed formats", "split blocks"} {
		if tensors[name].Repack != nil {
			t.Errorf("%s has a Repack, expected none for a dequantized tensor", name)
		}
	}
}
