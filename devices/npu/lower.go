package npu

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/npu/onnx"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/devices/plan"
)

const (
	weightsFileName = "weights"
	alignment       = 64 // bytes, of ports and of arrays in the weights file
)

// lowering converts a partition to an ONNX graph for a fixed row count, which is the first axis of every
// activation. An ONNX value is identified by its name.
type lowering struct {
	onnx.Graph
	graph    *graph
	states   map[*plan.State]*state
	format   weightFormat
	rowCount int
	kvLength int
	values   map[*plan.Node]string

	// The weights file does not depend on rowCount or kvLength.
	encodings   []encoding
	weightBytes int
	// portEnd is the byte offset in program.ports after the last port.
	portEnd int
}

func (p *program) lowerPartition(part *partition, format weightFormat, rowCount, kvLength int) *lowering {
	l := &lowering{
		graph: &graph{rowCount: rowCount, kvLength: kvLength}, states: p.states, format: format,
		rowCount: rowCount, kvLength: kvLength, values: map[*plan.Node]string{}, portEnd: part.portOffset,
	}
	for _, n := range part.computed {
		l.values[n] = operators[n.Op](l, n)
	}
	for _, n := range part.results {
		l.addOutput(l.values[n], l.getShape(n), func(d *dispatch, y []float32) { copy(d.getRows(n), y) })
	}
	return l
}

// addInput declares a graph input, which write fills before each dispatch.
func (l *lowering) addInput(shape []int, write func(*dispatch, []float32)) string {
	return l.addInputAt(l.reservePort(shape), shape, write)
}

func (l *lowering) addInputAt(offset int, shape []int, write func(*dispatch, []float32)) string {
	port := ort.Port{Name: fmt.Sprint("x", len(l.graph.Inputs)), Shape: shape, Offset: offset}
	l.Input(port.Name, shape)
	l.graph.Inputs = append(l.graph.Inputs, port)
	l.graph.inputWriters = append(l.graph.inputWriters, write)
	return port.Name
}

// addRowInput declares a graph input that writeRow fills one row at a time. Padding rows repeat the last
// row, so they introduce no NaN or infinity.
func (l *lowering) addRowInput(rowShape []int, writeRow func(d *dispatch, row int, x []float32)) string {
	rowSize := abi.Size(rowShape)
	return l.addInput(append([]int{l.rowCount}, rowShape...), func(d *dispatch, x []float32) {
		for row := range len(x) / rowSize {
			writeRow(d, min(row, d.rowCount-1), x[row*rowSize:][:rowSize])
		}
	})
}

// addOutput declares a graph output, which read consumes after each dispatch.
func (l *lowering) addOutput(value string, shape []int, read func(*dispatch, []float32)) {
	l.Output(value, shape)
	l.graph.Outputs = append(l.graph.Outputs, ort.Port{Name: value, Shape: shape, Offset: l.reservePort(shape)})
	l.graph.outputReaders = append(l.graph.outputReaders, read)
}

func (l *lowering) reservePort(shape []int) (offset int) {
	offset = l.portEnd
	l.portEnd += plan.RoundUp(4*abi.Size(shape), alignment)
	return offset
}

// getOperands returns n's operands. Activations are reshaped to n's rank, so that ONNX broadcasting aligns their rows.
func (l *lowering) getOperands(n *plan.Node) (operands []string) {
	for _, in := range n.In {
		x := l.getValue(in)
		if missingAxes := len(n.Shape) - len(in.Shape); missingAxes > 0 && in.Constant == nil {
			x = l.reshape(x, slices.Concat([]int{l.rowCount}, slices.Repeat([]int{1}, missingAxes), in.Shape)...)
		}
		operands = append(operands, x)
	}
	return operands
}

// getValue returns n's ONNX value. On first use, a constant becomes an initializer and a transfer a graph input.
func (l *lowering) getValue(n *plan.Node) string {
	switch {
	case l.values[n] != "":
	case n.Constant != nil:
		l.values[n] = l.addInitializers(newFloatEncoding(n.Constant))[0]
	default:
		l.values[n] = l.addRowInput(n.Shape, func(d *dispatch, row int, x []float32) { copy(x, d.getRows(n)[row*len(x):]) })
	}
	return l.values[n]
}

// addInitializers appends an encoding's arrays to the weights file and returns their ONNX values.
func (l *lowering) addInitializers(e encoding) (values []string) {
	l.encodings = append(l.encodings, e)
	for _, array := range e.initializers {
		values = append(values, l.External(array.dataType, array.shape, weightsFileName, l.weightBytes, array.byteSize()))
		l.weightBytes += plan.RoundUp(array.byteSize(), alignment)
	}
	return values
}

func (l *lowering) getShape(n *plan.Node) []int { return append([]int{l.rowCount}, n.Shape...) }

func (l *lowering) reshape(x string, shape ...int) string {
	return l.Op("Reshape", x, l.List(shape...))
}

func (l *lowering) transpose(x string, order ...int) string {
	return l.OpWith("Transpose", []string{x}, onnx.Ints("perm", order...))
}

func (l *lowering) reduce(op, x string, axis int) string {
	return l.OpWith(op, []string{x}, onnx.Ints("axes", axis))
}

func (l *lowering) slice(x string, axis, start, end int) string {
	return l.Op("Slice", x, l.List(start), l.List(end), l.List(axis))
}

func (l *lowering) concat(axis int, parts ...string) string {
	return l.OpWith("Concat", parts, onnx.Int("axis", axis))
}
