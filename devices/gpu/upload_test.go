package gpu

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// repackConstants returns the bytes that a matmul_heads with the given weight uploads.
func repackConstants(t *testing.T, weight quant.Tensor) (uploaded []byte) {
	e := abi.Entry{Name: abi.EntryMain, Outputs: map[string]int{"y": 2}, Nodes: []abi.Node{
		{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{weight.Shape[0], weight.Shape[2]}}},
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: weight.Shape}},
		{Op: abi.OpMatMulHeads, Inputs: []int{0, 1}},
	}}
	model := devices.Model{Graph: &abi.Graph{ABI: abi.Version, Context: 1, Entries: []abi.Entry{e}}, Weights: map[string]quant.Tensor{"w": weight}}
	config := devices.Config{Outputs: map[string][]string{e.Name: {"y"}}, Context: 1, MaxTokens: 1, MaxOutputs: 1, MaxSequences: 1}
	for _, buffer := range generateProgram(t, h100, model, config).Constants {
		data := make([]byte, buffer.Units*buffer.UnitBytes)
		buffer.Open()(data, 0)
		uploaded = append(uploaded, data...)
	}
	return uploaded
}

func TestStackedMatricesAreUploadedFromTheirViews(t *testing.T) {
	contiguous := quant.NewMapped(quant.BF16, []int{3, 20, 64}, quant.Random(quant.BF16, 3*20*64, 1, rand.New(rand.NewPCG(1, 2))))
	stacked := contiguous
	stacked.Derived = true
	stacked.Data = func() []byte {
		t.Error("the stack was copied")
		return contiguous.Data()
	}
	if actual, expected := repackConstants(t, stacked), repackConstants(t, contiguous); len(expected) == 0 || !bytes.Equal(actual, expected) {
		t.Errorf("the stack's %d bytes differ from the %d of a contiguous tensor", len(actual), len(expected))
	}
}

func TestRepackedWeightsAreUploadedInParts(t *testing.T) {
	contiguous := quant.NewMapped(quant.MXFP4, []int{3, 40, 96}, quant.Random(quant.MXFP4, 3*40*96, 1, rand.New(rand.NewPCG(1, 2))))
	repacked := quant.NewRepacked(contiguous.Type, contiguous.Shape, func(dst []byte, start int) {
		if len(dst) >= contiguous.Bytes()/3 {
			t.Errorf("%d bytes were repacked at once, expected less than a matrix", len(dst))
		}
		copy(dst, contiguous.Data()[start:])
	})
	if actual, expected := repackConstants(t, repacked), repackConstants(t, contiguous); len(expected) == 0 || !bytes.Equal(actual, expected) {
		t.Errorf("the %d uploaded bytes differ from the %d of a contiguous tensor", len(actual), len(expected))
	}
}
