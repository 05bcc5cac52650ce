package parity

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha3"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/quantized"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// quantizedDirectories has the formats in which attention and the experts of each golden of
// tools/quantized_checkpoints.py must run.
var quantizedDirectories = map[string][2]quant.Type{
	"fp8":                 {quant.F8B128, quant.F8B128},
	"deepseek-v4":         {quant.F8B32, quant.MXFP4},
	"mxfp4":               {quant.F32, quant.MXFP4},
	"modelopt":            {quant.F8E4M3, quant.NVFP4},
	"compressed-fp8":      {quant.F8E4M3, quant.F8E4M3},
	"compressed-nvfp4":    {quant.NVFP4, quant.NVFP4},
	"compressed-integers": {quant.Q80, quant.Q50},
	"awq":                 {quant.Q4B128, quant.Q50},
	"gptq-symmetric":      {quant.Q80, quant.Q40},
	"gptq":                {quant.F32, quant.Q4B128},
	"gptq-v2":             {quant.F32, quant.Q50},
}

// roundedActivationsBound limits the error in these logits, whose deviation is about 0.6, from a device's 8-bit activations.
const roundedActivationsBound = 0.05

// quantizedCheckpoint is a tiny Mixtral. Digest is of its dequantized weights, and Rows has their logits in transformers.
type quantizedCheckpoint struct {
	Config  json.RawMessage
	Tensors []maskedTensor
	Digest  string
	Tokens  []int32
	Rows    []logitRow
}

// maskedTensor lists a tensor's integers, or has the random and the fixed bits of its elements.
type maskedTensor struct {
	Name, Type string
	Shape      []int
	Mask, Bits uint32
	Integers   []int32
}

func (m maskedTensor) generate(t *testing.T) safetensors.Tensor {
	if m.Integers != nil {
		return safetensors.Tensor{Type: m.Type, Shape: m.Shape, Data: must(binary.Append(nil, binary.LittleEndian, m.Integers))(t)}
	}
	size := max(1, map[string]int{"F32": 4, "I32": 4, "F16": 2, "BF16": 2}[m.Type])
	data := sha3.SumSHAKE128([]byte(m.Name), size*abi.Size(m.Shape))
	for i := range data {
		shift := 8 * (i & (size - 1))
		data[i] = data[i]&byte(m.Mask>>shift) | byte(m.Bits>>shift)
	}
	return safetensors.Tensor{Type: m.Type, Shape: m.Shape, Data: data}
}

func (c quantizedCheckpoint) generateTensors(t *testing.T) map[string]safetensors.Tensor {
	tensors := map[string]safetensors.Tensor{}
	for _, tensor := range c.Tensors {
		tensors[tensor.Name] = tensor.generate(t)
	}
	return tensors
}

func (c quantizedCheckpoint) writeDirectory(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), c.Config, 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), must((&safetensors.File{Tensors: c.generateTensors(t)}).Bytes())(t), 0o644))
	return dir
}

func openMixtral(t *testing.T, path string) model {
	return openModel(t, path, "llama", loadArchitecture(t, "llama"), checkpointContext)
}

func (c quantizedCheckpoint) compare(t *testing.T, m model, device string) errorSamples {
	return computeMaxErrors(c.Rows, m.startSession(t, m.buildGraph(t), device, quant.F32, batchLimits{16, 1}).runInSteps(c.Tokens, 9))
}

func TestQuantizedWeightsKeepTheirExactValues(t *testing.T) {
	runParallel(t, quantizedDirectories, func(t *testing.T, name string, _ [2]quant.Type) {
		golden := readGolden[quantizedCheckpoint](t, "safetensors/"+name)
		var config map[string]json.RawMessage
		check(t, json.Unmarshal(golden.Config, &config))
		weights := must(quantized.Unpack(golden.generateTensors(t), must(quantized.ParseConfig(config["quantization_config"]))(t)))(t)
		digest := sha256.New()
		for _, name := range slices.Sorted(maps.Keys(weights)) {
			values := weights[name].Float32s()
			for i, x := range values {
				if x == 0 {
					values[i] = 0 // and not −0
				}
			}
			check(t, binary.Write(digest, binary.LittleEndian, values))
		}
		if actual := hex.EncodeToString(digest.Sum(nil)); actual != golden.Digest {
			t.Errorf("the digest of the weights is %s, expected %s", actual, golden.Digest)
		}
	})
}

func TestQuantizedDirectoriesMatchTransformers(t *testing.T) {
	runParallel(t, quantizedDirectories, func(t *testing.T, name string, expected [2]quant.Type) {
		golden := readGolden[quantizedCheckpoint](t, "safetensors/"+name)
		m := openMixtral(t, golden.writeDirectory(t))
		if actual := [2]quant.Type{m.Tensors["blk.0.attn_q.weight"].Type, m.Tensors["blk.0.ffn_up_exps.weight"].Type}; actual != expected {
			t.Errorf("attention and the experts have the formats %v, expected %v", actual, expected)
		}
		golden.compare(t, m, "reference").expectF32Bound(t, "reference")
		expectAtMost(t, testDevice+", largest difference", golden.compare(t, m, testDevice).quantile(1), roundedActivationsBound)

		path := filepath.Join(t.TempDir(), "converted.gguf")
		check(t, convert.ToGGUF(t.Context(), m.File, path, "f32", io.Discard))
		golden.compare(t, openMixtral(t, path), "reference").expectF32Bound(t, "converted")

		for i, tensor := range golden.Tensors { // the negative control gives the experts' scales their smallest value
			if strings.Contains(tensor.Name, "experts") && strings.Contains(tensor.Name, "scale") {
				golden.Tensors[i].Mask = 0
			}
		}
		if difference := golden.compare(t, openMixtral(t, golden.writeDirectory(t)), testDevice).quantile(1); difference < 2*roundedActivationsBound {
			t.Errorf("the negative control differs by %.2g, expected at least twice the bound", difference)
		}
	})
}

// writeGGUFWithScales writes a model as llama.cpp's converter does, with X.scale and X.input_scale beside a scaled weight.
func writeGGUFWithScales(t *testing.T, m model) string {
	newVector := func(values ...float32) quant.Tensor {
		return quant.NewMapped(quant.F32, []int{len(values)}, must(binary.Append(nil, binary.LittleEndian, values))(t))
	}
	file := gguf.File{Metadata: m.Metadata, Tensors: map[string]quant.Tensor{"blk.0.attn_k.k_scale": newVector(0.25)}}
	for name, tensor := range m.Tensors {
		if prefix := strings.TrimSuffix(name, ".weight"); tensor.RowScales != nil {
			scales := newVector(tensor.RowScales.Values()...)
			if rowAxes := tensor.Shape[:len(tensor.Shape)-1]; tensor.RowScales.Count == abi.Size(rowAxes) {
				scales.Shape = rowAxes
			}
			file.Tensors[prefix+".scale"] = scales
			file.Tensors[prefix+".input_scale"] = newVector(0.5)
			tensor.RowScales = nil
		}
		file.Tensors[name] = tensor
	}
	path := filepath.Join(t.TempDir(), "scaled.gguf")
	check(t, os.WriteFile(path, must(file.Bytes())(t), 0o644))
	return path
}

func TestGGUFScaleTensorsAreApplied(t *testing.T) {
	runParallel(t, map[string]string{"per tensor and per expert": "modelopt", "per row": "compressed-fp8"}, func(t *testing.T, _, name string) {
		golden := readGolden[quantizedCheckpoint](t, "safetensors/"+name)
		m := openMixtral(t, writeGGUFWithScales(t, openMixtral(t, golden.writeDirectory(t))))
		golden.compare(t, m, "reference").expectF32Bound(t, "reference")
		expectAtMost(t, testDevice+", largest difference", golden.compare(t, m, testDevice).quantile(1), roundedActivationsBound)
	})
}

func TestQ4NXConversionAppliesRowScales(t *testing.T) {
	t.Parallel()
	scaled := openMixtral(t, readGolden[quantizedCheckpoint](t, "safetensors/modelopt").writeDirectory(t))
	path := filepath.Join(t.TempDir(), "f32.gguf")
	check(t, convert.ToGGUF(t.Context(), scaled.File, path, "f32", io.Discard))
	var converted []model
	for _, m := range []model{scaled, openMixtral(t, path)} {
		dir := filepath.Join(t.TempDir(), "q4nx")
		check(t, convert.ToQ4NX(t.Context(), m.File, abi.Architecture{Name: "llama"}, dir, io.Discard))
		converted = append(converted, openMixtral(t, dir))
	}
	for name := range scaled.Tensors {
		if !bytes.Equal(converted[0].Tensors[name].Data(), converted[1].Tensors[name].Data()) {
			t.Errorf("tensor %q differs from the conversion of its dequantized weights", name)
		}
	}
}
