// Package scalar defines, in float64, the ops that depend on neither weight formats nor state: every
// RowWise, Elementwise and Movement op except gather. The reference device and constant folding use it.
package scalar

import (
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Value is one row of a node's value, or a whole constant. Indices are stored as floats.
type Value struct {
	Shape []int
	Data  []float64
}

// Eval computes a validated node, whose type is out, from its inputs. Only rope reads position.
// The result is newly allocated.
func Eval(n *abi.Node, in []Value, out abi.Type, position Position) []float64 {
	switch n.Op.Class() {
	case abi.Elementwise:
		return evalElementwise(formulas[n.Op], in, out.Shape)
	case abi.Movement:
		return evalMovement(n, in, out.Shape)
	default:
		return evalRowWise(n, in, out, position)
	}
}

var formulas = map[abi.Op]func(x []float64) float64{
	abi.OpAdd:     func(x []float64) float64 { return x[0] + x[1] },
	abi.OpSub:     func(x []float64) float64 { return x[0] - x[1] },
	abi.OpMul:     func(x []float64) float64 { return x[0] * x[1] },
	abi.OpDiv:     func(x []float64) float64 { return x[0] / x[1] },
	abi.OpMaximum: func(x []float64) float64 { return max(x[0], x[1]) },
	abi.OpMinimum: func(x []float64) float64 { return min(x[0], x[1]) },
	abi.OpSelect: func(x []float64) float64 {
		if x[0] > 0 {
			return x[1]
		}
		return x[2]
	},
	abi.OpSiLU:     wrapUnary(func(x float64) float64 { return x / (1 + math.Exp(-x)) }),
	abi.OpSigmoid:  wrapUnary(func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }),
	abi.OpSoftplus: wrapUnary(func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }),
	abi.OpGELU:     wrapUnary(func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }),
	abi.OpGELUTanh: wrapUnary(func(x float64) float64 {
		return x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
	}),
	abi.OpTanh: wrapUnary(math.Tanh),
	abi.OpExp:  wrapUnary(math.Exp),
	abi.OpLog:  wrapUnary(math.Log),
	abi.OpSqrt: wrapUnary(math.Sqrt),
}

func wrapUnary(f func(float64) float64) func([]float64) float64 {
	return func(x []float64) float64 { return f(x[0]) }
}

func evalElementwise(formula func([]float64) float64, in []Value, shape []int) []float64 {
	broadcast := make([][]float64, len(in))
	for i, x := range in {
		broadcast[i] = x.broadcastTo(shape)
	}
	y, operands := make([]float64, abi.Size(shape)), make([]float64, len(in))
	for offset := range y {
		for i, x := range broadcast {
			operands[i] = x[offset]
		}
		y[offset] = formula(operands)
	}
	return y
}

// broadcastTo broadcasts x to shape.
func (x Value) broadcastTo(shape []int) []float64 {
	if len(x.Data) == abi.Size(shape) {
		return x.Data
	}
	strides := make([]int, len(shape))
	for axis, stride := range computeStrides(x.Shape) {
		if x.Shape[axis] > 1 {
			strides[len(shape)-len(x.Shape)+axis] = stride
		}
	}
	return copyStrided(x.Data, shape, strides)
}

func evalMovement(n *abi.Node, in []Value, shape []int) []float64 {
	x := in[0]
	strides := computeStrides(x.Shape)
	switch n.Op {
	case abi.OpSlice:
		return copyStrided(x.Data[n.Start*strides[n.Axis]:], shape, strides)
	case abi.OpTranspose:
		reordered := make([]int, len(strides))
		for axis, from := range n.Order {
			reordered[axis] = strides[from]
		}
		return copyStrided(x.Data, shape, reordered)
	case abi.OpConcat:
		y := make([]float64, 0, abi.Size(shape))
		for outer := range abi.Size(shape[:n.Axis]) {
			for _, part := range in {
				run := abi.Size(part.Shape[n.Axis:])
				y = append(y, part.Data[outer*run:][:run]...)
			}
		}
		return y
	case abi.OpReshape:
		return slices.Clone(x.Data)
	}
	panic("scalar: no definition of op " + n.Op)
}

// computeStrides returns the element strides of a contiguous row-major array.
func computeStrides(shape []int) []int {
	strides := make([]int, len(shape))
	for axis := range shape {
		strides[axis] = abi.Size(shape[axis+1:])
	}
	return strides
}

// copyStrided returns a contiguous copy of the array with the given shape and element strides.
func copyStrided(data []float64, shape, strides []int) []float64 {
	y := make([]float64, 0, abi.Size(shape))
	var copyAxis func(axis, offset int)
	copyAxis = func(axis, offset int) {
		if axis == len(shape) {
			y = append(y, data[offset])
			return
		}
		for i := range shape[axis] {
			copyAxis(axis+1, offset+i*strides[axis])
		}
	}
	copyAxis(0, 0)
	return y
}
