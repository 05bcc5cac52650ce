package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	for op := range unaryOps {
		rowCompilers[op] = (*compiler).compileUnary
	}
	for op := range binaryOps {
		rowCompilers[op] = (*compiler).compileBinary
	}
	rowCompilers[abi.OpSelect] = (*compiler).compileSelect
}

var (
	unaryOps = map[abi.Op]kernels.Unary{
		abi.OpSiLU: kernels.SiLU, abi.OpSigmoid: kernels.Sigmoid, abi.OpSoftplus: kernels.Softplus,
		abi.OpGELU: kernels.GELU, abi.OpGELUTanh: kernels.GELUTanh, abi.OpTanh: kernels.Tanh,
		abi.OpExp: kernels.Exp, abi.OpLog: kernels.Log, abi.OpSqrt: kernels.Sqrt,
	}
	binaryOps = map[abi.Op]kernels.Binary{
		abi.OpAdd: kernels.Add, abi.OpSub: kernels.Sub, abi.OpMul: kernels.Mul, abi.OpDiv: kernels.Div,
		abi.OpMaximum: kernels.Maximum, abi.OpMinimum: kernels.Minimum,
	}
)

// broadcastOperand is an input of an elementwise op. Over each run (contiguous range) of the result, it is
// either contiguous or a scalar.
type broadcastOperand struct {
	*value
	stridedIndexer
	isScalar bool
}

// planBroadcast returns the inputs of n, and the longest run length that is valid for all of them.
func (c *compiler) planBroadcast(n *plan.Node) (operands []broadcastOperand, run int) {
	outer := 0
	for _, in := range n.In {
		o := broadcastOperand{value: c.getValue(in), stridedIndexer: stridedIndexer{axisStrides: make([]int, len(n.Shape))}}
		for axis, stride := range computeStrides(in.Shape) {
			if in.Shape[axis] > 1 {
				o.axisStrides[len(n.Shape)-len(in.Shape)+axis] = stride
			}
		}
		for axis, first := len(n.Shape)-1, true; axis >= 0; axis-- {
			if n.Shape[axis] == 1 {
				continue
			}
			if isBroadcast := o.axisStrides[axis] == 0; first {
				o.isScalar = isBroadcast
				first = false
			} else if isBroadcast != o.isScalar {
				outer = max(outer, axis+1)
			}
		}
		operands = append(operands, o)
	}
	for i := range operands {
		operands[i].shape = n.Shape[:outer]
	}
	return operands, abi.Size(n.Shape[outer:])
}

func (o *broadcastOperand) getRun(w *worker, row, run int) []float32 {
	return w.floatRow(o.value, row)[o.start(run):]
}

// expandRun returns a run of the operand. A scalar is broadcast into buffer.
func (o *broadcastOperand) expandRun(w *worker, row, run int, buffer []float32) []float32 {
	x := o.getRun(w, row, run)
	if !o.isScalar {
		return x
	}
	fill(buffer, x[0])
	return buffer
}

func (c *compiler) compileUnary(n *plan.Node, y *value) rowOp {
	f, x := unaryOps[n.Op], c.getValue(n.In[0])
	return func(w *worker, row int) { w.Unary(f, w.floatRow(y, row), w.floatRow(x, row)) }
}

func (c *compiler) compileBinary(n *plan.Node, y *value) rowOp {
	in, runLength := c.planBroadcast(n)
	c.reserveTemp(len(in) * runLength)
	if n.Op == abi.OpMul && in[0].isScalar {
		in[0], in[1] = in[1], in[0]
	}
	if n.Op == abi.OpMul && in[1].isScalar && !in[0].isScalar {
		return mapRuns(n, y, runLength, func(w *worker, dst []float32, row, run int) {
			w.Scale(dst, in[0].getRun(w, row, run), in[1].getRun(w, row, run)[0])
		})
	}
	f := binaryOps[n.Op]
	return mapRuns(n, y, runLength, func(w *worker, dst []float32, row, run int) {
		a := in[0].expandRun(w, row, run, chunkAt(w.temp, 0, runLength))
		b := in[1].expandRun(w, row, run, chunkAt(w.temp, 1, runLength))
		w.Binary(f, dst, a, b)
	})
}

func (c *compiler) compileSelect(n *plan.Node, y *value) rowOp {
	in, runLength := c.planBroadcast(n)
	c.reserveTemp(len(in) * runLength)
	return mapRuns(n, y, runLength, func(w *worker, dst []float32, row, run int) {
		conditions := in[0].expandRun(w, row, run, chunkAt(w.temp, 0, runLength))
		a := in[1].expandRun(w, row, run, chunkAt(w.temp, 1, runLength))
		copy(dst, in[2].expandRun(w, row, run, dst))
		for i, condition := range conditions[:runLength] {
			if condition > 0 {
				dst[i] = a[i]
			}
		}
	})
}

// mapRuns returns a row op that calls compute for each run of the result y.
func mapRuns(n *plan.Node, y *value, runLength int, compute func(w *worker, dst []float32, row, run int)) rowOp {
	runCount := n.Size() / runLength
	return func(w *worker, row int) {
		for run := range runCount {
			compute(w, chunkAt(w.floatRow(y, row), run, runLength), row, run)
		}
	}
}
