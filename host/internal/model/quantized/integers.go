package quantized

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// integerMatrix is a weight whose elements are scale × (code − zero point), with a scale and a zero point for each
// group of a row. Each method packs the codes into 32-bit words in its own order.
type integerMatrix struct {
	bits, rowCount, columnCount, groupSize int

	// readCodes returns count codes, whole words of them, from a column of a row.
	readCodes func(row, firstColumn, count int) codeRun
	// readZeroPoint is nil if every zero point is the middle code.
	readZeroPoint func(row, group int) uint8
	scales        safetensors.Tensor
	getScaleIndex func(row, group int) int
}

// codeRun holds the codes of up to one block of any format. It is passed by value, so that it stays off the heap.
type codeRun [128]byte

func (m *integerMatrix) getCodesPerWord() int { return 32 / m.bits }
func (m *integerMatrix) getGroupCount() int   { return ceilDiv(m.columnCount, m.groupSize) }
func (m *integerMatrix) getMiddleCode() uint8 { return 1 << (m.bits - 1) }

// readField returns field i of the words in data, counting from the low bits.
func (m *integerMatrix) readField(data []byte, i int) uint8 {
	if m.bits == 8 {
		return data[i]
	}
	return data[i>>1] >> (i & 1 * 4) & 15
}

// readWords returns count codes from words that each hold consecutive codes of a row, and are strideBytes apart.
func (m *integerMatrix) readWords(data []byte, count, strideBytes int) (run codeRun) {
	codes := run[:count]
	for offset := 0; len(codes) > 0; offset += strideBytes {
		word := binary.LittleEndian.Uint32(data[offset:])
		if m.bits == 8 {
			binary.LittleEndian.PutUint32(codes, word)
			codes = codes[4:]
			continue
		}
		spread := (uint64(word) | uint64(word)<<16) & 0x0000ffff0000ffff
		spread = (spread | spread<<8) & 0x00ff00ff00ff00ff
		binary.LittleEndian.PutUint64(codes, (spread|spread<<4)&0x0f0f0f0f0f0f0f0f)
		codes = codes[8:]
	}
	return run
}

// takeGroups reads the tensors that AWQ and GPTQ share: scales [groups, rows], and qzeros [groups, rows / codes per word].
// A config may override the bits of any module, so the shapes decide them.
func (u unpacker) takeGroups(prefix string) (m *integerMatrix, zeroPoints []byte, err error) {
	scales, scalesErr := u.takeMatrix(prefix+".scales", "")
	zeros, zerosErr := u.takeMatrix(prefix+".qzeros", "I32")
	if err := cmp.Or(scalesErr, zerosErr); err != nil {
		return nil, nil, err
	}
	m = &integerMatrix{bits: 32 * zeros.Shape[1] / scales.Shape[1], rowCount: scales.Shape[1], scales: scales}
	m.getScaleIndex = func(row, group int) int { return group*m.rowCount + row }
	if zeros.Shape[0] != scales.Shape[0] || m.bits*m.rowCount != 32*zeros.Shape[1] {
		return nil, nil, fmt.Errorf("qzeros has the shape %v, which does not match the scales' %v", zeros.Shape, scales.Shape)
	}
	return m, zeros.Data, checkBits(m.bits)
}

// setGroupSize takes the config's size if that gives groupCount groups, of which the last may be partial.
func (m *integerMatrix) setGroupSize(groupCount, configuredSize int) error {
	switch {
	case configuredSize > 0 && ceilDiv(m.columnCount, configuredSize) == groupCount:
		m.groupSize = configuredSize
	case m.columnCount%groupCount == 0:
		m.groupSize = m.columnCount / groupCount
	default:
		return fmt.Errorf("%d columns do not form %d equal groups", m.columnCount, groupCount)
	}
	return nil
}

// unpackAWQ reads qweight [columns, rows / codes per word]. A word has its even rows first, then its odd ones.
func (u unpacker) unpackAWQ(weightName string, words safetensors.Tensor) (quant.Tensor, error) {
	m, zeroPoints, err := u.takeGroups(strings.TrimSuffix(weightName, ".weight"))
	if err != nil {
		return quant.Tensor{}, err
	}
	perWord := m.getCodesPerWord()
	if !slices.Equal(words.Shape[1:], []int{m.rowCount / perWord}) {
		return quant.Tensor{}, fmt.Errorf("the scales have the shape %v, which does not match AWQ's GEMM layout", m.scales.Shape)
	}
	m.columnCount = words.Shape[0]
	getFieldIndex := func(row int) int { return row - row%perWord + row%perWord/2 + row%2*perWord/2 }
	m.readZeroPoint = func(row, group int) uint8 { return m.readField(zeroPoints, group*m.rowCount+getFieldIndex(row)) }
	m.readCodes = func(row, firstColumn, count int) (codes codeRun) {
		firstBit := (firstColumn*m.rowCount + getFieldIndex(row)) * m.bits
		data, strideBytes, shift, mask := words.Data[firstBit/8:], 4*words.Shape[1], firstBit&7, uint8(1<<m.bits-1)
		for i := range codes[:count] {
			codes[i] = data[i*strideBytes] >> shift & mask
		}
		return codes
	}
	if err := m.setGroupSize(m.scales.Shape[0], u.config.GroupSize); err != nil {
		return quant.Tensor{}, err
	}
	return u.repackIntegers(m), nil
}

// unpackGPTQ reads qweight [columns / codes per word, rows].
func (u unpacker) unpackGPTQ(weightName string, words safetensors.Tensor) (quant.Tensor, error) {
	prefix := strings.TrimSuffix(weightName, ".weight")
	m, zeroPoints, err := u.takeGroups(prefix)
	if err != nil {
		return quant.Tensor{}, err
	}
	if !slices.Equal(words.Shape[1:], []int{m.rowCount}) {
		return quant.Tensor{}, fmt.Errorf("the scales have the shape %v, which does not match GPTQ's layout", m.scales.Shape)
	}
	m.columnCount = words.Shape[0] * m.getCodesPerWord()
	m.readCodes = func(row, firstColumn, count int) codeRun {
		return m.readWords(words.Data[4*(firstColumn/m.getCodesPerWord()*m.rowCount+row):], count, 4*m.rowCount)
	}
	// A symmetric checkpoint's qzeros are redundant, and some writers store them wrongly.
	if !u.config.Symmetric || len(u.config.ModuleOverrides) > 0 {
		var offset uint8
		if u.config.getGPTQFormat() == "gptq" { // which stores each zero point minus 1, modulo the number of codes
			offset = 1
		}
		m.readZeroPoint = func(row, group int) uint8 {
			return (m.readField(zeroPoints, group*m.rowCount+row) + offset) & uint8(1<<m.bits-1)
		}
	}
	if err := m.setGroupSize(m.scales.Shape[0], u.config.GroupSize); err != nil {
		return quant.Tensor{}, err
	}
	return u.repackIntegers(m), u.checkGroupIndices(prefix+".g_idx", m)
}

// checkGroupIndices takes the optional tensor with the group of each column, which must be in order.
func (u unpacker) checkGroupIndices(name string, m *integerMatrix) error {
	indices, found := u.take(name)
	if found && (indices.Type != "I32" || !slices.Equal(indices.Shape, []int{m.columnCount})) {
		return fmt.Errorf("tensor %.80q is %.20q %v, must be I32 [%d]", name, indices.Type, indices.Shape, m.columnCount)
	}
	for column := 0; !u.config.HeadersOnly && column < len(indices.Data)/4; column++ {
		if int(binary.LittleEndian.Uint32(indices.Data[4*column:])) != column/m.groupSize {
			return errActOrder
		}
	}
	return nil
}

// unpackCompressedIntegers reads the format pack-quantized: weight_packed [rows, columns / codes per word],
// weight_scale [rows, groups] and, optionally, weight_zero_point [rows / codes per word, groups].
func (u unpacker) unpackCompressedIntegers(weightName string, words safetensors.Tensor) (quant.Tensor, error) {
	shape, _ := u.take(weightName + "_shape")
	shapeFormat, isInteger := map[string]quant.Type{"I32": quant.I32, "I64": quant.I64}[shape.Type]
	if !isInteger || !slices.Equal(shape.Shape, []int{2}) || len(words.Shape) != 2 {
		return quant.Tensor{}, errors.New("it must be a matrix, with its two sizes in a tensor with the suffix _shape")
	}
	scales, err := u.takeMatrix(weightName+"_scale", "")
	if err != nil {
		return quant.Tensor{}, err
	}
	columnCount := int(quant.NewMapped(shapeFormat, shape.Shape, shape.Data).Float32s()[1])
	if u.config.HeadersOnly {
		columnCount = u.config.inferColumnCount(words.Shape[1], scales.Shape[1])
	}
	m := &integerMatrix{bits: 32 * words.Shape[1] / max(columnCount, 1), rowCount: words.Shape[0], columnCount: columnCount, scales: scales}
	if m.bits*columnCount != 32*words.Shape[1] || scales.Shape[0] != m.rowCount {
		return quant.Tensor{}, fmt.Errorf("it does not match %d columns and scales of shape %v", columnCount, scales.Shape)
	}
	groupCount := scales.Shape[1]
	if err := cmp.Or(checkBits(m.bits), m.setGroupSize(groupCount, 0)); err != nil {
		return quant.Tensor{}, err
	}
	perWord := m.getCodesPerWord()
	m.getScaleIndex = func(row, group int) int { return row*groupCount + group }
	m.readCodes = func(row, firstColumn, count int) codeRun {
		return m.readWords(words.Data[4*((row*columnCount+firstColumn)/perWord):], count, 4)
	}
	if zeros, found := u.take(weightName + "_zero_point"); found {
		if expected := []int{ceilDiv(m.rowCount, perWord), groupCount}; zeros.Type != "I32" || !slices.Equal(zeros.Shape, expected) {
			return quant.Tensor{}, fmt.Errorf("the zero points are %.20q %v, must be I32 %v", zeros.Type, zeros.Shape, expected)
		}
		m.readZeroPoint = func(row, group int) uint8 {
			return m.readField(zeros.Data, (row/perWord*groupCount+group)*perWord+row%perWord)
		}
	}
	return u.repackIntegers(m), u.checkGroupIndices(weightName+"_g_idx", m)
}
