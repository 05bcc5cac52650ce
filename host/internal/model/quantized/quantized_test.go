package quantized

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

type tensorSet = map[string]safetensors.Tensor

var elementBytes = map[string]int{"F32": 4, "I32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "U8": 1, "I8": 1}

func newZeros(dtype string, shape ...int) safetensors.Tensor {
	return safetensors.Tensor{Type: dtype, Shape: shape, Data: make([]byte, elementBytes[dtype]*abi.Size(shape))}
}

func newIntegers(values ...uint32) safetensors.Tensor {
	t := newZeros("I32", len(values))
	for i, x := range values {
		binary.LittleEndian.PutUint32(t.Data[4*i:], x)
	}
	return t
}

func newFloats(shape []int, values ...float32) safetensors.Tensor {
	t := newZeros("F32", shape...)
	quant.Encode(quant.F32, t.Data, values)
	return t
}

func newFilled(dtype string, fill byte, shape ...int) safetensors.Tensor {
	return safetensors.Tensor{Type: dtype, Shape: shape, Data: slices.Repeat([]byte{fill}, elementBytes[dtype]*abi.Size(shape))}
}

// validModules has the tensors of one [8, 64] weight in each method.
var validModules = map[string]tensorSet{
	"fp8":      {"m.weight": newZeros("F8_E4M3", 8, 64), "m.weight_scale_inv": newZeros("F32", 1, 2)},
	"mxfp4":    {"m_blocks": newZeros("U8", 8, 2, 16), "m_scales": newZeros("U8", 8, 2)},
	"modelopt": {"m.weight": newZeros("U8", 8, 32), "m.weight_scale": newZeros("F8_E4M3", 8, 4), "m.weight_scale_2": newZeros("F32")},
	"awq":      {"m.qweight": newZeros("I32", 64, 1), "m.qzeros": newZeros("I32", 2, 1), "m.scales": newZeros("F16", 2, 8)},
	"gptq": {
		"m.qweight": newZeros("I32", 8, 8), "m.qzeros": newZeros("I32", 1, 1), "m.scales": newZeros("F16", 1, 8), "m.g_idx": newZeros("I32", 64),
	},
	"compressed-tensors": {
		"m.weight_packed": newZeros("I32", 8, 8), "m.weight_scale": newZeros("BF16", 8, 2), "m.weight_shape": newIntegers(8, 64),
		"m.weight_zero_point": newZeros("I32", 1, 2),
	},
}

func TestUnsupportedConfigsAreRejectedByName(t *testing.T) {
	const compressed = `{"quant_method": "compressed-tensors", `
	for expected, text := range map[string]string{
		`quant_method is "bitsandbytes"`: `{"quant_method": "bitsandbytes", "bits": 3.5}`,
		"MLX":                            `{"group_size": 64, "bits": 4, "mode": "affine"}`,
		"have 3 bits":                    `{"quant_method": "gptq", "bits": 3}`,
		"act-order":                      `{"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": true}`,
		`checkpoint_format is "marlin"`:  `{"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}`,
		`AWQ version is "gemv"`:          `{"quant_method": "awq", "bits": 4, "version": "GEMV"}`,
		"transform_config":               compressed + `"transform_config": {"config_groups": {}}}`,
		`sparsity_config is "sparse-24"`: compressed + `"sparsity_config": {"format": "sparse-24"}}`,
		`format is "int-quantized"`:      compressed + `"format": "int-quantized", "config_groups": {"a": {}}}`,
		"have 2 bits":                    compressed + `"format": "pack-quantized", "config_groups": {"a": {"weights": {"num_bits": 2}}}}`,
	} {
		if _, err := ParseConfig([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected it to contain %q", err, expected)
		}
	}
}

func TestInconsistentTensorsAreRejectedByName(t *testing.T) {
	for expected, c := range map[string]struct {
		method, name string
		tensor       safetensors.Tensor
	}{
		"neither divides the weight":    {"fp8", "m.weight_scale_inv", newZeros("F32", 3, 2)},
		"one for each matrix or row":    {"fp8", "m.weight_scale_inv", newZeros("F32", 64)},
		"one value for each 32 weights": {"mxfp4", "m_scales", newZeros("U8", 8, 1)},
		"neither MXFP4 nor NVFP4":       {"modelopt", "m.weight_scale", newZeros("F32", 8, 1)},
		"GEMM layout":                   {"awq", "m.qweight", newZeros("I32", 8, 8)},
		"stored twice":                  {"awq", "m.weight", newZeros("F16", 8, 64)},
		"act-order":                     {"gptq", "m.g_idx", newFilled("I32", 1, 64)},
		"must be I32 [1 2]":             {"compressed-tensors", "m.weight_zero_point", newZeros("I8", 8, 2)},
	} {
		tensors := maps.Clone(validModules[c.method])
		tensors[c.name] = c.tensor
		if _, err := Unpack(tensors, Config{Method: c.method}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected it to contain %q", err, expected)
		}
	}
}

// Data cannot return an error, so Unpack must reject every shape that would make it panic.
func TestEveryAcceptedWeightCanBeRead(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	dtypes, sizes := slices.Sorted(maps.Keys(elementBytes)), []int{0, 1, 1, 2, 3, 4, 8, 16, 24, 32, 64}
	for _, method := range slices.Sorted(maps.Keys(validModules)) {
		names, readCount := slices.Sorted(maps.Keys(validModules[method])), 0
		for range 2000 {
			tensors := maps.Clone(validModules[method])
			for range 1 + rng.IntN(2) {
				name := names[rng.IntN(len(names))]
				dtype, shape := tensors[name].Type, append(slices.Clone(tensors[name].Shape), 1)
				shape[rng.IntN(len(shape))] = sizes[rng.IntN(len(sizes))]
				if rng.IntN(8) == 0 {
					dtype = dtypes[rng.IntN(len(dtypes))]
				}
				tensors[name] = newZeros(dtype, shape[:max(0, len(shape)-[]int{0, 1, 1, 1, 2}[rng.IntN(5)])]...)
			}
			weights, _ := Unpack(tensors, Config{Method: method, GroupSize: 24 * rng.IntN(2), BlockShape: []int{3, 24}}) // none on an error
			for _, weight := range weights {
				readCount += min(1, len(weight.Float32s()))
			}
		}
		if readCount < 20 {
			t.Errorf("%s: %d weights were accepted, expected at least 20", method, readCount)
		}
	}
}

// DeepSeek V3's kv_a_proj_with_mqa has 576 rows in blocks of 128.
func TestPartialFP8BlocksTakeTheirSizeFromTheConfig(t *testing.T) {
	const one = 0x38
	tensors := tensorSet{"m.weight": newFilled("F8_E4M3", one, 2, 6, 64), "m.weight_scale_inv": newFloats([]int{2, 2, 2}, 1, 2, 3, 4, 5, 6, 7, 8)}
	weights, err := Unpack(tensors, Config{Method: "fp8", BlockShape: []int{4, 32}})
	if err != nil {
		t.Fatal(err)
	}
	var actual []float32
	for row := range slices.Chunk(weights["m.weight"].Float32s(), 64) {
		actual = append(actual, row[63])
	}
	if expected := []float32{2, 2, 2, 2, 4, 4, 6, 6, 6, 6, 8, 8}; !slices.Equal(actual, expected) {
		t.Errorf("the last column is %v, expected %v", actual, expected)
	}
}

func TestLayoutsWithoutAnExactBlockFormatBecomeF32(t *testing.T) {
	for method, c := range map[string]struct {
		tensors  tensorSet
		expected float32
	}{
		"modelopt": { // rows of 48 weights; E2M1 −6 × E4M3 2 × 3
			tensorSet{"m.weight": newFilled("U8", 0xff, 2, 24), "m.weight_scale": newFilled("F8_E4M3", 0x40, 2, 3), "m.weight_scale_2": newFloats(nil, 3)}, -36,
		},
		"compressed-tensors": { // a scale that F16 cannot hold
			tensorSet{"m.weight_packed": newZeros("I32", 1, 4), "m.weight_scale": newFilled("BF16", 0x20, 1, 1), "m.weight_shape": newIntegers(1, 32)},
			-8 * quant.FromBF16(0x2020),
		},
	} {
		weights, err := Unpack(c.tensors, Config{Method: method})
		if err != nil {
			t.Fatal(err)
		}
		if actual := slices.Compact(weights["m.weight"].Float32s()); !slices.Equal(actual, []float32{c.expected}) {
			t.Errorf("%s: the weights are %v, expected only %v", method, actual, c.expected)
		}
	}
}

func TestTensorsOfNoQuantizedWeightStayStored(t *testing.T) {
	tensors := tensorSet{"table.shard_0.weight": newZeros("F8_E4M3", 4, 4), "table.weight_scale": newZeros("F32"), "router.scale": newZeros("F32", 4)}
	if weights, err := Unpack(tensors, Config{Method: "fp8"}); err != nil || len(weights) != 0 || len(tensors) != 3 {
		t.Errorf("%d weights and %d stored tensors (%v), expected 0 and 3", len(weights), len(tensors), err)
	}
}

func TestGGUFScalesMustMatchTheirWeight(t *testing.T) {
	tensors := map[string]quant.Tensor{"a.weight": {Type: quant.Q40, Shape: []int{4, 8, 64}}, "a.scale": {Shape: []int{8}}}
	if err := AttachGGUFScales(tensors); err != nil || len(tensors) != 2 {
		t.Errorf("%d tensors remain (%v), expected the scale beside a Q4_0 weight to remain", len(tensors), err)
	}
	tensors["a.weight"] = quant.Tensor{Type: quant.NVFP4, Shape: []int{4, 8, 64}}
	if err := AttachGGUFScales(tensors); err == nil || !strings.Contains(err.Error(), `"a.scale"`) {
		t.Errorf("error is %v, expected it to name the tensor", err)
	}
}

func TestStackedNVFP4ExpertsTakeTheirAmaxAndDenominator(t *testing.T) {
	tensors := tensorSet{ // E2M1 1 × E4M3 2
		"w": newFilled("U8", 0x22, 2, 3, 32), "w_scale": newFilled("F8_E4M3", 0x40, 2, 3, 4),
		"w_amax": newFloats([]int{2}, 12, 20), "w_outer_scale_denominator": newFloats([]int{1}, 4),
	}
	weights, err := Unpack(tensors, Config{})
	if err != nil {
		t.Fatal(err)
	}
	if actual := slices.Compact(weights["w"].Float32s()); weights["w"].Type != quant.NVFP4 || !slices.Equal(actual, []float32{6, 10}) || len(tensors) > 0 {
		t.Errorf("the %v weights are %v and %d tensors remain, expected NVFP4, [6 10] and none", weights["w"].Type, actual, len(tensors))
	}
}

func TestHeadersAloneGiveTheShapes(t *testing.T) {
	for text, tensors := range map[string]tensorSet{
		`{"quant_method": "gptq", "bits": 4}`: {
			"m.qweight": newZeros("I32", 8, 8), "m.qzeros": newZeros("I32", 2, 1), "m.scales": newZeros("F16", 2, 8), "m.g_idx": newZeros("I32", 64),
		},
		`{"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"a": {"weights": {"num_bits": 4, "group_size": 32}}}}`: {
			"m.weight_packed": newZeros("I32", 8, 8), "m.weight_scale": newZeros("BF16", 8, 2), "m.weight_shape": newZeros("I32", 2),
		},
	} {
		config, err := ParseConfig([]byte(text))
		if _, zerosErr := Unpack(maps.Clone(tensors), config); err != nil || zerosErr == nil {
			t.Fatalf("the errors are %v and %v, expected only the second, for zeros that are taken as data", err, zerosErr)
		}
		config.HeadersOnly = true
		if weights, err := Unpack(tensors, config); err != nil || !slices.Equal(weights["m.weight"].Shape, []int{8, 64}) {
			t.Errorf("%s: the shape is %v (%v), expected [8 64]", config.Method, weights["m.weight"].Shape, err)
		}
	}
}
