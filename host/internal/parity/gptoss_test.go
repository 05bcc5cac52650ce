package parity

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// The published gpt-oss checkpoints have MXFP4 experts of shape [experts, out, in]. They must import like F32
// experts with the same values, which are [experts, in, out] and are compared with transformers.
func TestMXFP4ExpertsImportLikeF32Ones(t *testing.T) {
	t.Parallel()
	golden := readCheckpoint(t, "gpt-oss")
	golden.Config = append([]byte(`{"quantization_config": {"quant_method": "mxfp4"}, `), golden.Config[1:]...)
	packed := map[string]safetensors.Tensor{}
	unpacked := map[string]safetensors.Tensor{}
	for _, tensor := range golden.Tensors {
		if strings.HasSuffix(tensor.Name, "_proj") {
			packed[tensor.Name+"_blocks"], packed[tensor.Name+"_scales"], unpacked[tensor.Name] = generateMXFP4Experts(t, tensor)
			continue
		}
		packed[tensor.Name] = tensor.generate(t)
		unpacked[tensor.Name] = packed[tensor.Name]
	}
	open := func(tensors map[string]safetensors.Tensor) model {
		directory := golden.writeDirectory(t)
		weights := safetensors.File{Tensors: tensors}
		check(t, os.WriteFile(filepath.Join(directory, "model.safetensors"), must(weights.Bytes())(t), 0o644))
		return openModel(t, directory, "gpt-oss", loadArchitecture(t, "gpt-oss"), checkpointContext)
	}
	actual, expected := open(packed), open(unpacked)
	actual.buildGraph(t)
	for _, name := range []string{"blk.1.ffn_gate_exps.weight", "blk.1.ffn_up_exps.weight", "blk.1.ffn_down_exps.weight"} {
		if format := actual.Tensors[name].Type.String(); format != "MXFP4" {
			t.Errorf("%s has the format %s, expected MXFP4", name, format)
		}
		if !slices.Equal(decodeTensor(actual.Tensors[name]), decodeTensor(expected.Tensors[name])) {
			t.Errorf("%s differs from the F32 checkpoint's", name)
		}
	}
}

// generateMXFP4Experts returns random blocks and scales, and their values in the layout of the F32 tensor.
func generateMXFP4Experts(t *testing.T, tensor checkpointTensor) (blocks, scales, values safetensors.Tensor) {
	const blockSize = 32
	e2m1 := []float64{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}
	expertCount, columnCount, rowCount := tensor.Shape[0], tensor.Shape[1], tensor.Shape[2]
	floats := make([]float32, expertCount*rowCount*columnCount)
	blocks = safetensors.Tensor{Type: "U8", Shape: []int{expertCount, rowCount, columnCount / blockSize, blockSize / 2}, Data: make([]byte, len(floats)/2)}
	scales = safetensors.Tensor{Type: "U8", Shape: blocks.Shape[:3], Data: make([]byte, len(floats)/blockSize)}
	for i, noise := range generateNoise(tensor.Name, len(floats)) {
		code, exponent := int((noise+1)*8), i/blockSize%5-4
		blocks.Data[i/2] |= byte(code << (i % 2 * 4))
		scales.Data[i/blockSize] = byte(127 + exponent)
		expert, row, column := i/columnCount/rowCount, i/columnCount%rowCount, i%columnCount
		floats[(expert*columnCount+column)*rowCount+row] = float32(math.Ldexp(e2m1[code], exponent))
	}
	values = safetensors.Tensor{Type: "F32", Shape: tensor.Shape, Data: must(binary.Append(nil, binary.LittleEndian, floats))(t)}
	return blocks, scales, values
}
