package modelfile

import (
	"maps"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
)

// newRotatedFile returns a model whose weight w, of shape [2, 4], is rotated.
func newRotatedFile(changedKeys abi.Metadata) (*File, error) {
	keys := abi.Metadata{
		"version": int64(1), "block_size": int64(2), "transform": "normalized-sylvester-walsh-hadamard", "axis": "input-last-dimension",
		"sign_mode": "explicit", "sign_widths": []int64{4}, "sign_values": []int64{1, -1, -1, 1}, "weight_names": []string{"w"},
	}
	maps.Copy(keys, changedKeys)
	f := &File{File: gguf.File{Metadata: abi.Metadata{}, Tensors: map[string]quant.Tensor{"w": {Shape: []int{2, 4}}}}}
	for name, value := range keys {
		f.Metadata[hadamardPrefix+name] = value
	}
	return f, f.readRotation()
}

func TestInvalidRotationsAreRejectedByName(t *testing.T) {
	for expected, keys := range map[string]abi.Metadata{
		"version is 2":                  {"version": int64(2)},
		`axis is "output"`:              {"axis": "output"},
		"block_size is 3":               {"block_size": int64(3)},
		"multiple of block_size 8":      {"block_size": int64(8)},
		"block_size is string":          {"block_size": "2"},
		"sign_values has 0":             {"sign_values": []int64{1, 0, 1, 1}},
		"sign_widths has 5":             {"sign_widths": []int64{5}},
		"lacks its row length 4":        {"sign_widths": []int64{1, 3}},
		"no such matrix":                {"weight_names": []string{"x"}},
		"prism.hadamard.new is not sup": {"new": true},
	} {
		if _, err := newRotatedFile(keys); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected it to contain %q", err, expected)
		}
	}
}

func TestOtherUsesOfARotatedWeightAreRejected(t *testing.T) {
	f := must(newRotatedFile(nil))
	for _, use := range []abi.Node{
		{Op: abi.OpGather, Inputs: []int{0, 1}},
		{Op: abi.OpSlice, Attrs: abi.Attrs{Axis: 1, Count: 2}, Inputs: []int{0}},
		{Op: abi.OpTranspose, Attrs: abi.Attrs{Order: []int{1, 0}}, Inputs: []int{0}},
		{Op: abi.OpMul, Inputs: []int{0, 0}},
	} {
		nodes := []abi.Node{{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: []int{2, 4}}}, {Op: abi.OpTokens, Attrs: abi.Attrs{Count: 2}}, use}
		err := f.ApplyRotations(&abi.Graph{Entries: []abi.Entry{{Name: abi.EntryMain, Nodes: nodes, Outputs: map[string]int{"y": 2}}}})
		if err == nil || !strings.Contains(err.Error(), "cannot be applied to the op "+string(use.Op)) {
			t.Errorf("error is %v, expected it to name the op %s", err, use.Op)
		}
	}
}
