package quantized

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// bf16ScaleFactor moves BF16 scales into the range in which F16 holds all their bits. A row scale undoes it.
const bf16ScaleFactor = 256

func (m *integerMatrix) getZeroPoint(row, group int) uint8 {
	if m.readZeroPoint == nil {
		return m.getMiddleCode()
	}
	return m.readZeroPoint(row, group)
}

func (m *integerMatrix) isSymmetric() bool {
	for group := 0; m.readZeroPoint != nil && group < m.getGroupCount(); group++ {
		for row := range m.rowCount {
			if m.readZeroPoint(row, group) != m.getMiddleCode() {
				return false
			}
		}
	}
	return true
}

func (m *integerMatrix) hasExactF16Scales(scaleFactor float32) bool {
	readScale := newScaleReader(m.scales)
	for i := range abi.Size(m.scales.Shape) {
		if scale := scaleFactor * readScale(i); quant.FromF16(quant.ToF16(scale)) != scale {
			return false
		}
	}
	return true
}

// selectFormat returns the smallest format that holds the matrix exactly, and the factor that its scales need.
func (m *integerMatrix) selectFormat(assumesExactScales bool) (format quant.Type, scaleFactor float32) {
	hasWholeBlocks := func(blockWeights int) bool { return m.groupSize%blockWeights == 0 && m.columnCount%blockWeights == 0 }
	scaleFactor = 1
	if m.scales.Type == "BF16" {
		scaleFactor = bf16ScaleFactor
	}
	assumesExactScales = assumesExactScales || m.scales.Type == "F16"
	switch {
	case m.bits == 4 && hasWholeBlocks(quant.Q4B128.BlockWeights()) && m.scales.Type != "F32": // zero point × an F32 scale would round
		return quant.Q4B128, 1
	case !hasWholeBlocks(quant.Q40.BlockWeights()), !assumesExactScales && !m.hasExactF16Scales(scaleFactor):
		return quant.F32, 1
	case m.isSymmetric():
		return map[int]quant.Type{4: quant.Q40, 8: quant.Q80}[m.bits], scaleFactor
	case m.bits == 4:
		return quant.Q50, scaleFactor
	}
	return quant.F32, 1
}

func (u unpacker) repackIntegers(m *integerMatrix) quant.Tensor {
	shape := []int{m.rowCount, m.columnCount}
	format, scaleFactor := m.selectFormat(u.config.HeadersOnly)
	if format == quant.F32 {
		return newDequantized(shape, m.newRowDecoder)
	}
	readScale := newScaleReader(m.scales)
	weight := quant.NewRepacked(format, shape, func(dst []byte, start int) {
		const tileRows = 128 // whose codes share cache lines in a transposed layout
		blockWeights, rowBytes := format.BlockWeights(), format.Bytes(m.columnCount)
		endRow := ceilDiv(start+len(dst), rowBytes)
		for firstRow := start / rowBytes; firstRow < endRow; firstRow += tileRows {
			for column := 0; column < m.columnCount; column += blockWeights {
				group, columnOffset := column/m.groupSize, format.Bytes(column)-start
				for row := firstRow; row < min(firstRow+tileRows, endRow); row++ {
					if offset := row*rowBytes + columnOffset; offset >= 0 && offset < len(dst) {
						codes := m.readCodes(row, column, blockWeights)
						quant.PackIntegers(format, dst[offset:], codes[:], scaleFactor*readScale(m.getScaleIndex(row, group)), m.getZeroPoint(row, group))
					}
				}
			}
		}
	})
	if scaleFactor != 1 {
		weight.RowScales = &quant.RowScales{Count: 1, Values: func() []float32 { return []float32{1 / scaleFactor} }}
	}
	return weight
}

func (m *integerMatrix) newRowDecoder() func(weights []float32, row int) {
	scales := decodeScales(m.scales)
	return func(weights []float32, row int) {
		var codes codeRun
		for column := range weights {
			if column%len(codes) == 0 {
				codes = m.readCodes(row, column, min(len(codes), m.columnCount-column))
			}
			group := column / m.groupSize
			weights[column] = scales[m.getScaleIndex(row, group)] * float32(int(codes[column%len(codes)])-int(m.getZeroPoint(row, group)))
		}
	}
}
