package quantized

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// unpackFP8 multiplies E4M3 codes by their scales; despite its name, weight_scale_inv is a multiplier too.
// With one scale for each row or fewer, the codes stay memory-mapped.
func (u unpacker) unpackFP8(weightName string, codes safetensors.Tensor) (quant.Tensor, error) {
	scales, _ := u.take(u.findScaleName(weightName))
	if !isFloat(scales) && !isExponent(scales) {
		return quant.Tensor{}, fmt.Errorf("the scales are stored as %.20q, which is not supported", scales.Type)
	}
	weight := quant.NewMapped(quant.F8E4M3, codes.Shape, codes.Data)
	gridShape := scales.Shape
	if len(codes.Shape) == 2 && len(gridShape) == 4 && gridShape[1] == 1 && gridShape[3] == 1 { // ModelOpt's shape for broadcasting
		gridShape = []int{gridShape[0], gridShape[2]}
	}
	if len(gridShape) != len(codes.Shape) || abi.Size(gridShape) == 1 {
		weight.RowScales = &quant.RowScales{Count: abi.Size(gridShape), Values: func() []float32 { return decodeScales(scales) }}
		return weight, checkRowScaleShape(gridShape, codes.Shape)
	}
	grid, err := u.newScaleGrid(gridShape, codes.Shape)
	if err != nil {
		return quant.Tensor{}, err
	}
	if grid.shape[1] > 1 {
		return repackFP8(codes, scales, grid), nil
	}
	rowCount := abi.Size(codes.Shape) / grid.matrixShape[1]
	weight.RowScales = &quant.RowScales{Count: rowCount, Values: func() []float32 {
		values, expanded := decodeScales(scales), make([]float32, rowCount)
		for row := range expanded {
			expanded[row] = values[grid.getRowStart(row)]
		}
		return expanded
	}}
	return weight, nil
}

// scaleGrid divides each matrix of a weight into blocks, of which the last on each axis may be partial.
type scaleGrid struct{ shape, blockShape, matrixShape [2]int }

// newScaleGrid takes the block shape from the config, or else from the ratio of the two shapes, which have equal ranks.
func (u unpacker) newScaleGrid(scaleShape, weightShape []int) (scaleGrid, error) {
	stackRank := len(weightShape) - 2
	g := scaleGrid{shape: [2]int(scaleShape[stackRank:]), matrixShape: [2]int(weightShape[stackRank:])}
	if slices.Equal(scaleShape[:stackRank], weightShape[:stackRank]) && abi.Size(scaleShape) > 0 {
		for _, g.blockShape = range u.config.listBlockShapes() {
			if g.shape == [2]int{ceilDiv(g.matrixShape[0], g.blockShape[0]), ceilDiv(g.matrixShape[1], g.blockShape[1])} {
				return g, nil
			}
		}
		if g.matrixShape[0]%g.shape[0] == 0 && g.matrixShape[1]%g.shape[1] == 0 {
			g.blockShape = [2]int{g.matrixShape[0] / g.shape[0], g.matrixShape[1] / g.shape[1]}
			return g, nil
		}
	}
	return g, fmt.Errorf("the scales have the shape %v, which neither divides the weight nor matches a block shape of quantization_config", scaleShape)
}

// getRowStart returns the index of the first scale of a row, whose index counts across all matrices.
func (g scaleGrid) getRowStart(row int) int {
	return (row/g.matrixShape[0]*g.shape[0] + row%g.matrixShape[0]/g.blockShape[0]) * g.shape[1]
}

// repackFP8 copies a scale into each block of a row.
func repackFP8(codes, scales safetensors.Tensor, grid scaleGrid) quant.Tensor {
	columnCount, blockColumns := grid.matrixShape[1], grid.blockShape[1]
	for _, format := range []quant.Type{quant.F8B128, quant.F8B32} {
		blockWeights := format.BlockWeights()
		if blockColumns%blockWeights != 0 || columnCount%blockWeights != 0 {
			continue
		}
		blockBytes, readScale := format.BlockBytes(), newScaleReader(scales)
		return quant.NewRepacked(format, codes.Shape, func(dst []byte, start int) {
			index := start / blockBytes * blockWeights
			for len(dst) > 0 {
				rowStart := grid.getRowStart(index / columnCount)
				for column := index % columnCount; column < columnCount && len(dst) > 0; column += blockWeights {
					quant.PackFP8(format, dst, codes.Data[index:], readScale(rowStart+column/blockColumns))
					dst = dst[blockBytes:]
					index += blockWeights
				}
			}
		})
	}
	return newDequantized(codes.Shape, func() func([]float32, int) {
		values := decodeScales(scales)
		return func(weights []float32, row int) {
			quant.Decode(quant.F8E4M3, weights, codes.Data[row*columnCount:])
			rowScales := values[grid.getRowStart(row):]
			for column := range weights {
				weights[column] *= rowScales[column/blockColumns]
			}
		}
	})
}
