// Package quantized joins the tensors in which a checkpoint stores a quantized weight (its codes, scales and zero
// points) into one quant.Tensor with the same values, so that no plugin has code for a quantization method.
package quantized

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// unpacker takes the parts of each weight out of stored.
type unpacker struct {
	config Config
	stored map[string]safetensors.Tensor
}

// Unpack removes the parts of every quantized weight from stored, and returns the weights under the names that
// they have in an unquantized checkpoint. The bytes of a weight are repacked, if at all, only by its Data or Repack.
func Unpack(stored map[string]safetensors.Tensor, config Config) (map[string]quant.Tensor, error) {
	u := unpacker{config, stored}
	weights := map[string]quant.Tensor{}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		weightName, unpack := u.selectMethod(name)
		if unpack == nil {
			continue
		}
		codes, _ := u.take(name)
		if len(codes.Shape) < 2 || abi.Size(codes.Shape) == 0 {
			return nil, fmt.Errorf("quantized tensor %.80q has the shape %v, must have at least two axes and no empty one", name, codes.Shape)
		}
		weight, err := unpack(weightName, codes)
		if err != nil {
			return nil, fmt.Errorf("quantized tensor %.80q %v: %w", name, codes.Shape, err)
		}
		_, isStored := stored[weightName]
		if _, isUnpacked := weights[weightName]; isStored || isUnpacked {
			return nil, fmt.Errorf("tensor %.80q is stored twice, once as %.80q", weightName, name)
		}
		weights[weightName] = weight
		for _, suffix := range activationScaleSuffixes {
			delete(stored, strings.TrimSuffix(weightName, ".weight")+suffix)
		}
	}
	if len(weights) > 0 {
		maps.DeleteFunc(stored, func(name string, t safetensors.Tensor) bool { return isKVCacheScale(name, t.Shape) })
	}
	return weights, nil
}

// activationScaleSuffixes names the tensors with which another engine rounds a matmul's input to FP8 or FP4.
// They cancel out of the result, and no device here rounds that coarsely.
var activationScaleSuffixes = []string{
	".input_scale", "_input_scale", ".input_global_scale", ".input_zero_point", ".activation_scale", "_activation_scale",
}

// isKVCacheScale recognizes the scalars with which another engine rounds attention's operands to FP8.
func isKVCacheScale(name string, shape []int) bool {
	suffix := name[strings.LastIndex(name, ".")+1:]
	return abi.Size(shape) == 1 && slices.Contains([]string{"q_scale", "k_scale", "v_scale", "prob_scale"}, suffix)
}

type unpackFunc func(weightName string, codes safetensors.Tensor) (quant.Tensor, error)

// selectMethod returns the weight whose codes the named tensor holds, and how to unpack it. It returns a nil
// function for any other tensor.
func (u unpacker) selectMethod(name string) (weightName string, unpack unpackFunc) {
	dtype := u.stored[name].Type
	if prefix, found := strings.CutSuffix(name, ".qweight"); found && dtype == "I32" {
		return prefix + ".weight", map[string]unpackFunc{"awq": u.unpackAWQ, "gptq": u.unpackGPTQ}[u.config.Method]
	}
	if prefix, found := strings.CutSuffix(name, "_blocks"); found && dtype == "U8" {
		return prefix + ".weight", u.unpackMXFP4Blocks
	}
	weightName, isPacked := strings.CutSuffix(name, "_packed")
	switch {
	case isPacked && dtype == "I32" && u.config.Method == "compressed-tensors":
		return weightName, u.unpackCompressedIntegers
	case !slices.Contains([]string{"F8_E4M3", "U8", "I8"}, dtype) || u.findScaleName(weightName) == "" || strings.HasSuffix(name, "_scale"):
		return "", nil
	case dtype == "F8_E4M3":
		return weightName, u.unpackFP8
	}
	return weightName, u.unpackFP4
}

// findScaleName returns the name of a weight's scales, or "".
func (u unpacker) findScaleName(weightName string) string {
	for _, name := range []string{weightName + "_scale_inv", weightName + "_scale", strings.TrimSuffix(weightName, ".weight") + ".scale"} {
		if _, found := u.stored[name]; found {
			return name
		}
	}
	return ""
}

// take removes a tensor from those that the plugin will see.
func (u unpacker) take(name string) (t safetensors.Tensor, found bool) {
	t, found = u.stored[name]
	delete(u.stored, name)
	return t, found
}

// takeMatrix is take for a required matrix of the given dtype, or of a float dtype if that is "".
func (u unpacker) takeMatrix(name, dtype string) (safetensors.Tensor, error) {
	t, found := u.take(name)
	switch {
	case !found:
		return t, fmt.Errorf("tensor %.80q is missing", name)
	case len(t.Shape) != 2 || abi.Size(t.Shape) == 0:
		return t, fmt.Errorf("tensor %.80q has the shape %v, must be a matrix", name, t.Shape)
	case dtype == "" && !isFloat(t), dtype != "" && t.Type != dtype:
		return t, fmt.Errorf("tensor %.80q is stored as %.20q, which is not supported", name, t.Type)
	}
	return t, nil
}

var floatTypes = map[string]quant.Type{"F32": quant.F32, "F16": quant.F16, "BF16": quant.BF16}

func isFloat(t safetensors.Tensor) bool {
	_, found := floatTypes[t.Type]
	return found
}

// isExponent reports whether t holds UE8M0 scales, which older writers store as bytes.
func isExponent(t safetensors.Tensor) bool { return t.Type == "F8_E8M0" || t.Type == "U8" }

// newScaleReader returns an accessor for the elements of a tensor of floats or exponents.
func newScaleReader(t safetensors.Tensor) (readScale func(i int) float32) {
	data := t.Data
	switch t.Type {
	case "F32":
		return func(i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:])) }
	case "F16":
		return func(i int) float32 { return quant.FromF16(binary.LittleEndian.Uint16(data[2*i:])) }
	case "BF16":
		return func(i int) float32 { return quant.FromBF16(binary.LittleEndian.Uint16(data[2*i:])) }
	}
	const smallestScaleBits = 1 << 22 // 2^−127 is subnormal
	return func(i int) float32 { return math.Float32frombits(max(uint32(data[i])<<23, smallestScaleBits)) }
}

// decodeScales returns the elements of a tensor of floats or exponents.
func decodeScales(t safetensors.Tensor) []float32 {
	values, readScale := make([]float32, abi.Size(t.Shape)), newScaleReader(t)
	for i := range values {
		values[i] = readScale(i)
	}
	return values
}

// newDequantized returns an F32 tensor for a layout that no block format holds exactly.
func newDequantized(shape []int, newRowDecoder func() (decodeRow func(values []float32, row int))) quant.Tensor {
	return quant.Tensor{Type: quant.F32, Shape: shape, Derived: true, Data: func() []byte {
		data, decodeRow := make([]byte, quant.F32.Bytes(abi.Size(shape))), newRowDecoder()
		values := make([]float32, shape[len(shape)-1])
		for row := range abi.Size(shape) / len(values) {
			decodeRow(values, row)
			quant.Encode(quant.F32, data[quant.F32.Bytes(row*len(values)):], values)
		}
		return data
	}}
}

// checkRowScaleShape accepts one scale for a weight, one for each of its matrices, or one for each row.
func checkRowScaleShape(scaleShape, weightShape []int) error {
	rowAxes := weightShape[:len(weightShape)-1]
	if abi.Size(scaleShape) != 1 && !abi.SameShape(scaleShape, rowAxes) && !abi.SameShape(scaleShape, rowAxes[:max(len(rowAxes)-1, 0)]) {
		return fmt.Errorf("the scales have the shape %v, must have one value, or one for each matrix or row of %v", scaleShape, weightShape)
	}
	return nil
}

func ceilDiv(a, b int) int { return (a-1)/b + 1 }
