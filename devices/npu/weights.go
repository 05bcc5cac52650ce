package npu

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/npu/onnx"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// weightFormat is the representation in which a provider takes weight matrices. Its value is logged at load.
type weightFormat string

const (
	// originalBlocks passes a matrix's own integer codes and scales to MatMulNBits, and other matrices as F32.
	originalBlocks weightFormat = "none"
	int8PerRow     weightFormat = "matrices to 8 bits, with one scale for each row"
	compilerBF16   weightFormat = "matrices to bfloat16, by the vendor's compiler"
)

// nBitsLayout maps a quantization format to MatMulNBits, whose implicit zero point is 2^(bits−1).
type nBitsLayout struct {
	bits, groupSize int
	// midCode is the middle code of an asymmetric format, and 0 for a symmetric one. A second, small matmul
	// over the activations' group sums corrects for it and for the minimums, so no provider needs zero points.
	midCode int8
}

func getNBitsLayout(t quant.Type) nBitsLayout {
	layout := nBitsLayout{bits: 8, groupSize: 32}
	layout.midCode = map[quant.Type]int8{quant.Q2K: 2, quant.Q41: 8, quant.Q4K: 8, quant.Q4B128: 8, quant.Q51: 16, quant.Q5K: 16}[t]
	if slices.Contains([]quant.Type{quant.Q2K, quant.Q3K, quant.Q40, quant.Q41, quant.Q4K, quant.Q4B128, quant.Q10, quant.Q20, quant.TQ10, quant.TQ20, quant.PTQ10}, t) {
		layout.bits = 4
	}
	if slices.Contains([]quant.Type{quant.Q2K, quant.Q3K, quant.Q6K, quant.IQ2XS, quant.IQ2S, quant.IQ1M, quant.NVFP4}, t) {
		layout.groupSize = 16
	}
	return layout
}

// initializer describes one ONNX initializer in a partition's weights file.
type initializer struct {
	dataType onnx.DataType
	shape    []int
}

func (c initializer) byteSize() int {
	if c.dataType == onnx.Float {
		return 4 * abi.Size(c.shape)
	}
	return abi.Size(c.shape)
}

// encoding converts one constant to ONNX initializers.
type encoding struct {
	source       *plan.Constant
	initializers []initializer
	encode       func(arrays [][]byte, source []byte)
}

func newFloatEncoding(s *plan.Constant) encoding {
	return encoding{s, []initializer{{onnx.Float, s.Shape}}, func(arrays [][]byte, source []byte) {
		quant.Decode(s.Type, viewFloats(arrays[0]), source)
		s.NewScaler()(viewFloats(arrays[0]), 0)
	}}
}

// forEachRow decodes the rows of a matrix, or of a stack of them.
func forEachRow(s *plan.Constant, source []byte, visit func(n int, row []float32)) {
	row := make([]float32, s.Shape[len(s.Shape)-1])
	scale := s.NewScaler()
	for n := range abi.Size(s.Shape) / len(row) {
		quant.Decode(s.Type, row, source[s.Type.Bytes(n*len(row)):])
		scale(row, n*len(row))
		visit(n, row)
	}
}

// newTransposedEncoding encodes [..., N, K] as F32 of shape [..., K, N].
func newTransposedEncoding(s *plan.Constant) encoding {
	last := len(s.Shape) - 1
	rowCount, columnCount := s.Shape[last-1], s.Shape[last]
	shape := append(slices.Clone(s.Shape[:last-1]), columnCount, rowCount)
	return encoding{s, []initializer{{onnx.Float, shape}}, func(arrays [][]byte, source []byte) {
		out := viewFloats(arrays[0])
		forEachRow(s, source, func(n int, row []float32) {
			for k, x := range row {
				out[(n/rowCount*columnCount+k)*rowCount+n%rowCount] = x
			}
		})
	}}
}

// newInt8Encoding encodes [N, K] as codes [K, N] and scales [N].
func newInt8Encoding(s *plan.Constant) encoding {
	rowCount, columnCount := s.Shape[0], s.Shape[1]
	return encoding{s, []initializer{{onnx.Int8, []int{columnCount, rowCount}}, {onnx.Float, []int{rowCount}}}, func(arrays [][]byte, source []byte) {
		codes, scales := arrays[0], viewFloats(arrays[1])
		forEachRow(s, source, func(n int, row []float32) {
			scales[n] = max(slices.Max(row), -slices.Min(row), 1e-30) / 127
			for k, x := range row {
				codes[k*rowCount+n] = byte(int8(math.Round(float64(x / scales[n]))))
			}
		})
	}}
}

// newNBitsEncoding encodes [N, K] as codes [N, groups, bytes], scales [N*groups] and, for an asymmetric format, offsets [groups, N].
func newNBitsEncoding(s *plan.Constant, layout nBitsLayout) encoding {
	rowCount, groupCount := s.Shape[0], s.Shape[1]/layout.groupSize
	arrays := []initializer{{onnx.Uint8, []int{rowCount, groupCount, layout.groupSize * layout.bits / 8}}, {onnx.Float, []int{rowCount * groupCount}}}
	if layout.midCode != 0 {
		arrays = append(arrays, initializer{onnx.Float, []int{groupCount, rowCount}})
	}
	return encoding{s, arrays, func(arrays [][]byte, source []byte) {
		var b quant.Block
		codes, scales, zeroPoint := arrays[0], viewFloats(arrays[1]), uint8(1)<<(layout.bits-1)-uint8(layout.midCode)
		size, stride, groupsPerBlock := s.Type.BlockWeights(), s.Type.BlockBytes(), s.Type.BlockWeights()/layout.groupSize
		for n, rowScale := range s.ExpandScales(rowCount) {
			for first := 0; first < groupCount; first += groupsPerBlock {
				b.Unpack(s.Type, source)
				packCodes(codes, b.Codes[:size], layout.bits, zeroPoint)
				source = source[stride:]
				codes = codes[size*layout.bits/8:]
				for g := range groupsPerBlock {
					scaleIndex := g * layout.groupSize / quant.GroupWeights
					scales[n*groupCount+first+g] = rowScale * b.Scales[scaleIndex]
					if layout.midCode != 0 {
						viewFloats(arrays[2])[(first+g)*rowCount+n] = rowScale * (float32(layout.midCode)*b.Scales[scaleIndex] - b.Mins[scaleIndex])
					}
				}
			}
		}
	}}
}

// packCodes writes each code plus zeroPoint in 4 or 8 bits. It processes eight codes at a time in one uint64 (SWAR).
func packCodes(destination []byte, codes []int8, bits int, zeroPoint uint8) {
	const ones, signs = 0x0101010101010101, 0x8080808080808080
	codeBytes, zeroPoints := unsafe.Slice((*byte)(unsafe.Pointer(&codes[0])), len(codes)), uint64(zeroPoint)*ones
	for i := 0; i < len(codeBytes); i += 8 {
		x := binary.LittleEndian.Uint64(codeBytes[i:])
		x = (x&^signs + zeroPoints&^signs) ^ (x^zeroPoints)&signs // no byte carries into the next
		if bits == 8 {
			binary.LittleEndian.PutUint64(destination[i:], x)
			continue
		}
		x = (x | x>>4) & 0x00ff00ff00ff00ff
		x = (x | x>>8) & 0x0000ffff0000ffff
		binary.LittleEndian.PutUint32(destination[i/2:], uint32(x|x>>16))
	}
}
