package quantized

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// unpackMXFP4Blocks reads gpt-oss's X_blocks [..., groups, 16] and X_scales [..., groups].
func (u unpacker) unpackMXFP4Blocks(weightName string, blocks safetensors.Tensor) (quant.Tensor, error) {
	scales, _ := u.take(strings.TrimSuffix(weightName, ".weight") + "_scales")
	if !isExponent(scales) {
		return quant.Tensor{}, errors.New("there is no tensor of UE8M0 exponents with the suffix _scales")
	}
	groupAxis := len(blocks.Shape) - 2
	blocks.Shape = append(slices.Clone(blocks.Shape[:groupAxis]), abi.Size(blocks.Shape[groupAxis:]))
	return repackFP4(quant.MXFP4, 32, blocks, scales)
}

// unpackFP4 reads pairs of E2M1 codes. The type of the scales tells MXFP4 from NVFP4.
func (u unpacker) unpackFP4(weightName string, pairs safetensors.Tensor) (quant.Tensor, error) {
	scales, _ := u.take(u.findScaleName(weightName))
	if isExponent(scales) {
		return repackFP4(quant.MXFP4, 32, pairs, scales)
	}
	if scales.Type != "F8_E4M3" {
		return quant.Tensor{}, fmt.Errorf("%s codes with %.20q scales are neither MXFP4 nor NVFP4, and are not supported", pairs.Type, scales.Type)
	}
	weight, err := repackFP4(quant.NVFP4, 16, pairs, scales)
	if err != nil {
		return quant.Tensor{}, err
	}
	// ModelOpt stores a multiplier, compressed-tensors a divisor, and Inkling both.
	multipliers, hasMultipliers := u.takeFactors(weightName+"_scale_2", weightName+"_amax")
	divisors, hasDivisors := u.takeFactors(weightName+"_global_scale", weightName+"_outer_scale_denominator")
	if !hasMultipliers && !hasDivisors {
		return quant.Tensor{}, errors.New("there is no tensor with the suffix _scale_2 or _global_scale")
	}
	count := 1
	for _, factors := range []safetensors.Tensor{multipliers, divisors} {
		if err := cmp.Or(checkOneOf("the type of a global scale", factors.Type, "F32", "F16", "BF16"), checkRowScaleShape(factors.Shape, weight.Shape)); err != nil {
			return quant.Tensor{}, err
		}
		count = max(count, abi.Size(factors.Shape))
	}
	weight.RowScales = &quant.RowScales{Count: count, Values: func() []float32 {
		values, numerators, denominators := make([]float32, count), decodeScales(multipliers), decodeScales(divisors)
		for i := range values {
			values[i] = numerators[i*len(numerators)/count] / denominators[i*len(denominators)/count]
		}
		return values
	}}
	return weight, nil
}

// takeFactors takes the first of the named factors that is stored. Without any, it returns the scalar 1.
func (u unpacker) takeFactors(names ...string) (factors safetensors.Tensor, found bool) {
	for _, name := range names {
		if t, found := u.take(name); found {
			return t, true
		}
	}
	return safetensors.Tensor{Type: "F32", Data: binary.LittleEndian.AppendUint32(nil, math.Float32bits(1))}, false
}

// repackFP4 interleaves the codes with their scales, which are a byte for each groupSize weights.
func repackFP4(format quant.Type, groupSize int, pairs, scales safetensors.Tensor) (quant.Tensor, error) {
	rowAxes := slices.Clip(pairs.Shape[:len(pairs.Shape)-1])
	columnCount := 2 * pairs.Shape[len(rowAxes)]
	if expected := append(rowAxes, columnCount/groupSize); columnCount%groupSize != 0 || !slices.Equal(scales.Shape, expected) {
		return quant.Tensor{}, fmt.Errorf("the scales have the shape %v, must have one value for each %d weights of a row in %v", scales.Shape, groupSize, format)
	}
	shape := append(rowAxes, columnCount)
	blockWeights := format.BlockWeights()
	if columnCount%blockWeights == 0 {
		return quant.NewRepacked(format, shape, func(dst []byte, start int) {
			firstWeight := start / format.BlockBytes() * blockWeights
			quant.PackFP4(format, dst, pairs.Data[firstWeight/2:], scales.Data[firstWeight/groupSize:])
		}), nil
	}
	// An NVFP4 block has four groups, and this row ends inside one.
	return newDequantized(shape, func() func([]float32, int) {
		groupScales := make([]float32, columnCount/groupSize)
		return func(weights []float32, row int) {
			quant.Decode(quant.F8E4M3, groupScales, scales.Data[row*len(groupScales):])
			for column := range weights {
				code := pairs.Data[(row*columnCount+column)/2] >> (column % 2 * 4) & 15
				weights[column] = float32(quant.CodesMXFP4[code]) / 2 * groupScales[column/groupSize]
			}
		}
	}), nil
}
