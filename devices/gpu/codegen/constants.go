package codegen

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// ConstantBuffer is data that is uploaded to global memory at load: Units units of UnitBytes, at Offset.
type ConstantBuffer struct {
	Offset, Units, UnitBytes int
	Source                   *plan.Constant // nil for zeros
	// Open reads the source.
	Open func() FillFunc
}

// FillFunc fills zeroed memory with whole units, from firstUnit on. It is safe for concurrent use.
type FillFunc func(destination []byte, firstUnit int)

type constantKey struct {
	consumer abi.Op // determines the layout
	source   any    // the tensor's name if it has one, so that entry points and tied weights share a buffer
	matrix   weightMatrix
	ropeAxes string // formatted
}

func newConstantKey(consumer abi.Op, source *plan.Constant, matrix weightMatrix) constantKey {
	if source.Name != "" {
		return constantKey{consumer: consumer, source: source.Name, matrix: matrix}
	}
	return constantKey{consumer: consumer, source: source, matrix: matrix}
}

// constantAddress returns the address of the constant buffer with the given key. If there is none, it adds buffer.
func (w *kernelWriter) constantAddress(key constantKey, buffer ConstantBuffer) string {
	constants := w.g.shared.constants
	if constants[key] == nil {
		program := w.g.shared.program
		buffer.Offset = program.ConstantBytes
		program.ConstantBytes += plan.RoundUp(buffer.Units*buffer.UnitBytes, alignment)
		program.Constants = append(program.Constants, &buffer)
		constants[key] = &buffer
	}
	return w.addArgument(Arg{Constant: constants[key]})
}

// floatsAddress returns the address of a constant node's elements as F32.
func (w *kernelWriter) floatsAddress(n *plan.Node) string {
	open := func() FillFunc {
		values := n.Constant.Float32s()
		return func(destination []byte, first int) {
			quant.Encode(quant.F32, destination, values[first:][:len(destination)/4])
		}
	}
	key := newConstantKey(abi.OpConstant, n.Constant, weightMatrix{})
	return w.constantAddress(key, ConstantBuffer{Units: n.Size(), UnitBytes: 4, Source: n.Constant, Open: open})
}

// zerosAddress returns the address of zero-initialized memory. A kernel that writes it must restore the zeros.
func (w *kernelWriter) zerosAddress(bytes int) string {
	open := func() FillFunc { return func([]byte, int) {} }
	return w.constantAddress(constantKey{source: bytes}, ConstantBuffer{Units: 1, UnitBytes: bytes, Open: open})
}

func newRopeTableKey(rope *plan.Node) constantKey {
	key := newConstantKey(abi.OpRope, rope.In[1].Constant, weightMatrix{})
	key.ropeAxes = fmt.Sprint(rope.Attrs.Axes)
	return key
}

// ropeFrequenciesAddress returns the address of RoPE's inverse frequencies in op_rope's fixed-point format.
func (w *kernelWriter) ropeFrequenciesAddress(rope *plan.Node) string {
	n := rope.In[1]
	open := func() FillFunc {
		frequencies := n.Constant.Float64s()
		return func(destination []byte, first int) {
			for i := range len(destination) / 8 {
				_, fraction := math.Modf(frequencies[first+i] / (2 * math.Pi))
				frequency := uint64(int64(math.Ldexp(fraction, 63))) << 1
				if rope.Op == abi.OpRopeAxes {
					frequency = frequency&^3 | uint64(rope.Attrs.Axes[first+i])
				}
				binary.LittleEndian.PutUint64(destination[8*i:], frequency)
			}
		}
	}
	return w.constantAddress(newRopeTableKey(rope), ConstantBuffer{Units: n.Size(), UnitBytes: 8, Source: n.Constant, Open: open})
}

// weightAddress returns the address of rows [firstRow, firstRow+rowCount) of each matrix of a weight, repacked.
func (w *kernelWriter) weightAddress(n *plan.Node, firstRow, rowCount int) string {
	matrix := weightMatrix{
		format: n.Constant.Type, columns: n.Last(), firstRow: firstRow, rows: rowCount,
		totalRows: n.Shape[len(n.Shape)-2], count: abi.Size(n.Shape[:len(n.Shape)-2]),
	}
	if recordLayouts[matrix.format].hasCodebook {
		w.includeHeader("codebooks")
	}
	open := func() FillFunc {
		readRows := matrix.newRowReader(n.Constant.Tensor)
		return func(destination []byte, first int) { matrix.repack(destination, readRows, first) }
	}
	key := newConstantKey(abi.OpMatMul, n.Constant, matrix)
	return w.constantAddress(key, ConstantBuffer{Units: matrix.count * matrix.tileRows(), UnitBytes: matrix.tileRowBytes(), Source: n.Constant, Open: open})
}
