package parity

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// converterLayout is what llama.cpp's converter wrote for a checkpoint, as tools/converter_layouts.py records it.
type converterLayout struct {
	Variant string
	Keys    map[string]json.RawMessage
	Tensors []converterTensor
}

type converterTensor struct {
	Name  string
	Shape []int
	// Fingerprint is the dot product of the values with the noise named "fingerprint".
	Fingerprint float64
}

// fusedTensors lists the parts of each fused tensor, in the order of their rows.
var fusedTensors = map[string][]string{
	"attn_qkv":         {"attn_q", "attn_k", "attn_v"},
	"attn_qkv_gate":    {"attn_qkv", "attn_gate"},
	"ssm_beta_alpha":   {"ssm_beta", "ssm_alpha"},
	"ffn_gate_up_exps": {"ffn_gate_exps", "ffn_up_exps"},
}

// forEachConverterLayout runs a subtest for each recorded layout of the named checkpoints, or of all if names is nil.
// imported is the checkpoint as the plugin imports it, with separate matrices; converted has the converter's metadata and tensors.
func forEachConverterLayout(t *testing.T, names []string, run func(t *testing.T, golden checkpoint, imported, converted model)) {
	cases := map[string]string{}
	for _, path := range must(filepath.Glob(goldenPath(t, "converter/*")))(t) {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		if names == nil || slices.Contains(names, name) {
			cases[name] = allCheckpoints()[name].arch
		}
	}
	if len(cases) == 0 {
		t.Fatal("testdata/converter has no golden file")
	}
	runParallel(t, cases, func(t *testing.T, name, arch string) {
		golden := readCheckpoint(t, name)
		imported := openModel(t, golden.writeDirectory(t), arch, loadArchitecture(t, arch), checkpointContext)
		for _, layout := range readGolden[struct{ Layouts []converterLayout }](t, "converter/"+name).Layouts {
			t.Run(layout.Variant, func(t *testing.T) { run(t, golden, imported, layout.rebuild(t, imported)) })
		}
	})
}

// rebuild returns the converter's output. The fingerprints show that its tensors have the converter's values.
func (l converterLayout) rebuild(t *testing.T, imported model) model {
	file := *imported.File
	prefix := file.Architecture + "."
	file.Metadata = maps.Clone(file.Metadata)
	maps.DeleteFunc(file.Metadata, func(key string, _ any) bool { return strings.HasPrefix(key, prefix) })
	for key, encoded := range l.Keys {
		file.Metadata[prefix+key] = decodeMetadataValue(t, encoded)
	}
	file.Tensors = map[string]quant.Tensor{}
	for _, tensor := range l.Tensors {
		data := fuseTensor(t, imported.Tensors, tensor.Name, tensor.Shape)
		values := make([]float32, abi.Size(tensor.Shape))
		must(binary.Decode(data, binary.LittleEndian, values))(t)
		fingerprint := 0.0
		for i, weight := range generateNoise("fingerprint", len(values)) {
			fingerprint += weight * float64(values[i])
		}
		if math.Abs(fingerprint-tensor.Fingerprint) > max(1e-3, 1e-12*math.Abs(fingerprint)) { // Gemma 4's rope_freqs holds 1e30
			t.Fatalf("%s has the fingerprint %.4f, expected the converter's %.4f", tensor.Name, fingerprint, tensor.Fingerprint)
		}
		file.Tensors[tensor.Name] = quant.Tensor{Type: quant.F32, Shape: tensor.Shape, Data: func() []byte { return data }}
	}
	converted := imported
	converted.File = &file
	return converted
}

func decodeMetadataValue(t *testing.T, encoded json.RawMessage) any {
	decoders := []func([]byte) (any, error){
		decodeAs[int64], decodeAs[float64], decodeAs[bool], decodeAs[string], decodeAs[[]int64], decodeAs[[]float64], decodeAs[[]bool], decodeAs[[]string],
	}
	for _, decode := range decoders {
		if value, err := decode(encoded); err == nil {
			return value
		}
	}
	t.Fatalf("the metadata value %s has an unsupported type", encoded)
	return nil
}

func decodeAs[T any](encoded []byte) (any, error) {
	var value T
	err := json.Unmarshal(encoded, &value)
	return value, err
}

// fuseTensor returns the F32 bytes of a tensor, concatenating its parts if tensors has them separately.
func fuseTensor(t *testing.T, tensors map[string]quant.Tensor, name string, shape []int) []byte {
	if tensor, found := tensors[name]; found {
		return tensor.ConvertToF32().Data()
	}
	stem := strings.Split(name, ".")[2] // of blk.N.stem.suffix
	if fusedTensors[stem] == nil {
		t.Fatalf("the imported checkpoint has no tensor %s", name)
	}
	expertCount := 1
	if len(shape) == 3 {
		expertCount = shape[0]
	}
	experts := make([][]byte, expertCount)
	for _, part := range fusedTensors[stem] {
		data := tensors[strings.Replace(name, stem, part, 1)].Data()
		for i, rows := range slices.Collect(slices.Chunk(data, len(data)/expertCount)) {
			experts[i] = append(experts[i], rows...)
		}
	}
	return bytes.Join(experts, nil)
}

func TestConverterOutputMatchesTransformers(t *testing.T) {
	forEachConverterLayout(t, nil, func(t *testing.T, golden checkpoint, _, converted model) {
		golden.compare(t, converted, converted.buildGraph(t), testDevice).expectF32Bound(t, testDevice)
	})
}

// A misplaced row or column would give a relative error near 1.4; 4-bit rounding gives under 0.1.
func TestConverterOutputConvertsToQ4NX(t *testing.T) {
	forEachConverterLayout(t, []string{"llama-biases", "phi3", "qwen35", "qwen35moe", "qwen3next"}, func(t *testing.T, _ checkpoint, _, converted model) {
		arch := must(sdk.Find(plugins.All(), converted.Architecture))(t)
		directory := t.TempDir()
		check(t, convert.ToQ4NX(t.Context(), converted.File, arch.Describe(), directory, io.Discard))
		reopened := openModel(t, directory, arch.Name, converted.plugin, checkpointContext)
		reopened.buildGraph(t)
		for name, tensor := range converted.Tensors {
			expected := decodeTensor(tensor)
			differences := decodeTensor(reopened.Tensors[name])
			for i := range differences {
				differences[i] -= expected[i]
			}
			if relativeError := computeL2Norm(differences) / computeL2Norm(expected); !(relativeError < 0.1) {
				t.Errorf("%s has the relative error %.3f, expected under 0.1", name, relativeError)
			}
		}
	})
}

func decodeTensor(tensor quant.Tensor) []float32 {
	values := make([]float32, abi.Size(tensor.Shape))
	quant.Decode(tensor.Type, values, tensor.Data())
	return values
}

// Devices choose kernels by fusion group, so equal groups mean equal kernels.
func TestFusedMatricesPlanLikeSeparateOnes(t *testing.T) {
	forEachConverterLayout(t, nil, func(t *testing.T, _ checkpoint, imported, converted model) {
		// Only the tensor layout may differ: the converter omits or adds keys, such as that of an absent MTP layer.
		separate := *converted.File
		separate.Tensors = maps.Clone(imported.Tensors)
		maps.DeleteFunc(separate.Tensors, func(name string, _ quant.Tensor) bool {
			layer := fmt.Sprintf("blk.%d.", separate.Metadata[separate.Architecture+".block_count"])
			return strings.HasPrefix(name, layer)
		})
		imported.File = &separate
		for _, format := range []quant.Type{quant.F32, quant.Q80} {
			expected := describeSchedule(t, imported, format)
			if actual := describeSchedule(t, converted, format); !slices.Equal(actual, expected) {
				t.Errorf("with %v weights the fusion groups are\n%s\nexpected\n%s", format, strings.Join(actual, "\n"), strings.Join(expected, "\n"))
			}
		}
	})
}

// describeSchedule returns a line for each fusion group of the main entry point, with the matrices typed as
// format. Planning reads no weight bytes.
func describeSchedule(t *testing.T, m model, format quant.Type) (groups []string) {
	weights := maps.Clone(m.Tensors)
	for name, tensor := range weights {
		columns := tensor.Shape[len(tensor.Shape)-1]
		if abi.Size(tensor.Shape) > columns && columns%32 == 0 {
			tensor.Type = format
			weights[name] = tensor
		}
	}
	graph := m.buildGraph(t)
	config := m.newConfig(graph, quant.F16, batchLimits{checkpointContext, 1})
	delete(config.Outputs, abi.EntryDraft)
	config.Outputs[abi.EntryMain] = slices.DeleteFunc(config.Outputs[abi.EntryMain], func(name string) bool { return name == abi.OutputHidden })
	entry := must(plan.Lower(devices.Model{Graph: graph, Weights: weights}, config))(t).Entries[0]
	for stageIndex, stage := range plan.NewSchedule(entry, plan.FusionOptions{Epilogues: true, ExpertReduction: true}).Stages {
		for _, group := range stage.Groups {
			line := fmt.Sprint("stage ", stageIndex, ":")
			for _, n := range slices.Concat(group.Prologue, group.Nodes()) {
				line += fmt.Sprint(" ", n.Op, n.Shape)
				if n.Op.Class() == abi.MatMul {
					line += n.In[1].Constant.Type.String()
				}
			}
			groups = append(groups, line)
		}
	}
	return groups
}
