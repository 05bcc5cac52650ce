package npu

import (
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/npu/onnx"
	"github.com/archhost/archhost/devices/plan"
)

// operator emits the ONNX nodes that compute n, and returns the result's name.
type operator func(l *lowering, n *plan.Node) string

// operators has the ops that the NPU can run. All others run on the CPU. An ABI axis a is ONNX axis 1+a.
var operators = map[abi.Op]operator{
	abi.OpRope:      (*lowering).lowerRope,
	abi.OpStore:     (*lowering).lowerKVCache,
	abi.OpAttention: (*lowering).lowerAttention,
	abi.OpConv:      (*lowering).lowerConv,
	abi.OpDeltaRule: (*lowering).lowerDeltaRule,

	abi.OpMatMul:      (*lowering).lowerMatMul,
	abi.OpMatMulHeads: (*lowering).lowerMatMulHeads,

	abi.OpRMSNorm:   (*lowering).lowerNorm,
	abi.OpLayerNorm: (*lowering).lowerNorm,
	abi.OpL2Norm:    (*lowering).lowerNorm,
	abi.OpSoftmax:   mapTo("Softmax"),
	abi.OpSum: func(l *lowering, n *plan.Node) string {
		return l.Op("ReduceSum", l.getOperands(n)[0], l.List(1+n.Attrs.Axis))
	},
	abi.OpMax: func(l *lowering, n *plan.Node) string {
		return l.reduce("ReduceMax", l.getOperands(n)[0], 1+n.Attrs.Axis)
	},

	abi.OpAdd: mapTo("Add"), abi.OpSub: mapTo("Sub"), abi.OpMul: mapTo("Mul"), abi.OpDiv: mapTo("Div"),
	abi.OpMaximum: mapTo("Max"), abi.OpMinimum: mapTo("Min"), abi.OpSigmoid: mapTo("Sigmoid"), abi.OpTanh: mapTo("Tanh"),
	abi.OpExp: mapTo("Exp"), abi.OpLog: mapTo("Log"), abi.OpSqrt: mapTo("Sqrt"),
	abi.OpSelect: func(l *lowering, n *plan.Node) string {
		in := l.getOperands(n)
		return l.Op("Where", l.Op("Greater", in[0], l.Scalar(0)), in[1], in[2])
	},
	abi.OpSiLU: newUnaryOperator(func(l *lowering, x string) string { return l.Op("Mul", x, l.Op("Sigmoid", x)) }),
	abi.OpSoftplus: newUnaryOperator(func(l *lowering, x string) string { // max(x, 0) + ln(1 + e^−|x|) cannot overflow
		return l.Op("Add", l.Op("Relu", x), l.Op("Softplus", l.Op("Neg", l.Op("Abs", x))))
	}),
	abi.OpGELU: newUnaryOperator(func(l *lowering, x string) string {
		return l.applyGELUGate(x, l.Op("Erf", l.Op("Div", x, l.Scalar(math.Sqrt2))))
	}),
	abi.OpGELUTanh: newUnaryOperator(func(l *lowering, x string) string {
		factor := l.Op("Add", l.Op("Mul", l.Op("Mul", x, x), l.Scalar(0.044715)), l.Scalar(1))
		return l.applyGELUGate(x, l.Op("Tanh", l.Op("Mul", l.Op("Mul", x, factor), l.Scalar(math.Sqrt(2/math.Pi)))))
	}),

	abi.OpReshape: func(l *lowering, n *plan.Node) string { return l.reshape(l.getValue(n.In[0]), l.getShape(n)...) },
	abi.OpSlice: func(l *lowering, n *plan.Node) string {
		return l.slice(l.getOperands(n)[0], 1+n.Attrs.Axis, n.Attrs.Start, n.Attrs.Start+n.Attrs.Count)
	},
	abi.OpConcat: func(l *lowering, n *plan.Node) string { return l.concat(1+n.Attrs.Axis, l.getOperands(n)...) },
	abi.OpTranspose: func(l *lowering, n *plan.Node) string {
		order := []int{0}
		for _, axis := range n.Attrs.Order {
			order = append(order, 1+axis)
		}
		return l.transpose(l.getOperands(n)[0], order...)
	},
}

// mapTo lowers an op to the ONNX operator with the same semantics.
func mapTo(onnxOp string) operator {
	return func(l *lowering, n *plan.Node) string { return l.Op(onnxOp, l.getOperands(n)...) }
}

func newUnaryOperator(formula func(l *lowering, x string) string) operator {
	return func(l *lowering, n *plan.Node) string { return formula(l, l.getOperands(n)[0]) }
}

// applyGELUGate returns x (1 + t) / 2.
func (l *lowering) applyGELUGate(x, t string) string {
	return l.Op("Mul", l.Op("Mul", x, l.Op("Add", t, l.Scalar(1))), l.Scalar(0.5))
}

// lowerNorm first divides by the absolute maximum, because the squares can overflow F16.
func (l *lowering) lowerNorm(n *plan.Node) string {
	x, lastAxis := l.getOperands(n)[0], len(n.Shape)
	epsilon := math.Sqrt(n.Attrs.Epsilon) // in the units of x
	switch n.Op {
	case abi.OpL2Norm:
		epsilon = n.Attrs.Epsilon
	case abi.OpLayerNorm:
		x = l.Op("Sub", x, l.reduce("ReduceMean", x, lastAxis))
	}
	const minNormalF16 = 0x1p-14
	absMax := l.Op("Max", l.reduce("ReduceMax", l.Op("Abs", x), lastAxis), l.Scalar(max(epsilon, minNormalF16)))
	x = l.Op("Div", x, absMax)
	squares := l.Op("Mul", x, x)
	scaledEpsilon := l.Op("Div", l.Scalar(epsilon), absMax)
	if n.Op == abi.OpL2Norm {
		return l.Op("Div", x, l.Op("Max", l.Op("Sqrt", l.Op("ReduceSum", squares, l.List(lastAxis))), scaledEpsilon))
	}
	return l.Op("Div", x, l.Op("Sqrt", l.Op("Add", l.reduce("ReduceMean", squares, lastAxis), l.Op("Mul", scaledEpsilon, scaledEpsilon))))
}

func (l *lowering) lowerMatMul(n *plan.Node) string {
	w := n.In[1].Constant
	sizeN, sizeK := w.Shape[0], w.Shape[1]
	sizeM := l.rowCount * n.In[0].Size() / sizeK
	x := l.reshape(l.getValue(n.In[0]), 1, sizeM, sizeK)
	var y string
	switch {
	case l.format == int8PerRow:
		y = l.Op("MatMul", x, l.OpWith("DequantizeLinear", l.addInitializers(newInt8Encoding(w)), onnx.Int("axis", 1)))
	case l.format == originalBlocks && w.Type.HasIntegerCodes():
		const int8Activations = 4
		layout := getNBitsLayout(w.Type)
		arrays := l.addInitializers(newNBitsEncoding(w, layout))
		y = l.Contrib("MatMulNBits", []string{x, arrays[0], arrays[1]}, onnx.Int("K", sizeK), onnx.Int("N", sizeN),
			onnx.Int("bits", layout.bits), onnx.Int("block_size", layout.groupSize), onnx.Int("accuracy_level", int8Activations))
		if layout.midCode != 0 {
			groupCount := sizeK / layout.groupSize
			groupSums := l.Op("ReduceSum", l.reshape(x, sizeM, groupCount, layout.groupSize), l.List(2))
			y = l.Op("Add", y, l.Op("MatMul", l.reshape(groupSums, 1, sizeM, groupCount), arrays[2]))
		}
	default:
		y = l.Op("MatMul", x, l.addInitializers(newTransposedEncoding(w))[0])
	}
	return l.reshape(y, l.getShape(n)...)
}

func (l *lowering) lowerMatMulHeads(n *plan.Node) string {
	x := l.transpose(l.getValue(n.In[0]), 1, 0, 2)                                        // [heads, rows, K]
	y := l.Op("MatMul", x, l.addInitializers(newTransposedEncoding(n.In[1].Constant))[0]) // [heads, rows, N]
	return l.transpose(y, 1, 0, 2)
}
