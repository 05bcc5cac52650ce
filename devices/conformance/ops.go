package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// The graphs in this file put each op directly between inputs and an output, so that it runs unfused.

// fillLogUniform generates values from 1/20 to 20.
func fillLogUniform(rng *rand.Rand, x []float32) {
	for i := range x {
		x[i] = float32(math.Exp(6*rng.Float64() - 3))
	}
}

// newChoiceFill samples from a few values, so that ties are frequent.
func newChoiceFill(numbers ...float64) fillFunc {
	return func(rng *rand.Rand, x []float32) {
		for i := range x {
			x[i] = float32(numbers[rng.IntN(len(numbers))])
		}
	}
}

func buildElementwiseOps(b *builder) {
	x, y, positive := b.input(3, 37), b.input(3, 37), b.inputOf(fillLogUniform, 3, 37)
	extreme := b.inputOf(newChoiceFill(-1e4, -200, -89, -20, 0, 1e-30, 20, 89, 200, 1e4), 21)
	for _, spec := range abi.Specs() {
		switch op := spec.Op; {
		case spec.Class != abi.Elementwise:
		case op == abi.OpLog || op == abi.OpSqrt:
			positive.then(op).output(string(op), toleranceF32)
		case op == abi.OpExp:
			x.then(op).output("exp", toleranceF32)
			extreme.then(abi.OpMinimum, b.number(0)).then(op).output("exp of extremes", toleranceF32)
		case op == abi.OpSelect:
			b.inputOf(newChoiceFill(-1, 0, 1e-30, 2), 3, 37).then(op, x, y).output("select", 0)
			x.slice(1, 0, 1).then(op, b.vector(37), b.number(-1e30)).output("select, broadcast", 0)
		case len(spec.Inputs) == 2:
			x.then(op, positive).output(string(op), toleranceF32)
			b.vector(37).then(op, positive).output(string(op)+", constant first", toleranceF32)
		default:
			x.times(3).then(op).output(string(op), toleranceF32)
			extreme.then(op).then(abi.OpMinimum, b.number(1)).output(string(op)+" of extremes", toleranceF32)
		}
	}
	scalar := b.input()
	x.mul(scalar).output("by a scalar", toleranceF32)
	scalar.then(abi.OpTanh).output("scalar", toleranceF32)
	b.input(3, 1).add(b.input(5)).output("both operands broadcast", toleranceF32)
	b.input(2, 1, 3, 1, 2, 1).then(abi.OpSub, b.input(3, 1, 2, 1, 4)).output("six axes", toleranceF32)
	b.input(7).mul(b.vector(4, 1)).output("broadcast by a constant", toleranceF32)
	b.input(5003).add(b.weight(quant.F16, 1, 5003)).output("long, F16 operand", toleranceF32)
	b.input(2, 64).mul(b.weight(quant.Q80, 1, 64)).output("quantized operand", toleranceF32)
	x.add(b.vector(37).then(abi.OpExp).times(-1)).output("folded constant", toleranceF32)
	x.pick().mul(y.pick()).add(b.vector(37)).output("output rows", toleranceF32)
	x.output("an input", 0)
	x.output("the same input", 0)
}

func buildRowWiseOps(b *builder) {
	for _, size := range []int{1, 3, 4, abi.MaxSinkhornSize} {
		attrs := abi.Attrs{Count: 35 + size, Epsilon: 1e-3}
		b.input(size, size).then(abi.OpExp).with(abi.OpSinkhorn, attrs).output(fmt.Sprint("sinkhorn", size), toleranceF32)
	}
	for _, shape := range [][]int{{1}, {37}, {5, 64}, {2, 3, 7}, {4099}} {
		x := b.input(shape...)
		for _, op := range []abi.Op{abi.OpRMSNorm, abi.OpLayerNorm, abi.OpL2Norm} {
			x.norm(op).output(fmt.Sprint(op, shape), toleranceF32)
		}
		x.then(abi.OpSoftmax).times(float64(x.Last())).output(fmt.Sprint("softmax", shape), toleranceF32)
		for axis, length := range shape {
			x.sum(axis).times(1/math.Sqrt(float64(length))).output(fmt.Sprint("sum", shape, axis), toleranceF32)
			x.with(abi.OpMax, abi.Attrs{Axis: axis}).output(fmt.Sprint("max", shape, axis), 0)
		}
		index := x.topK(min(x.Last(), 6))
		b.input(shape...).take(index).output(fmt.Sprint("take", shape), 0)
		index.then(abi.OpIndicator).output(fmt.Sprint("indicator", shape), 0)
	}
	x := b.input(40)
	for _, op := range []abi.Op{abi.OpRMSNorm, abi.OpLayerNorm, abi.OpL2Norm} {
		x.with(op, abi.Attrs{Epsilon: 6}).output(string(op)+", large epsilon", toleranceF32)
		x.times(0).norm(op).output(string(op)+" of zeros", 0)
	}
	x.add(b.number(100)).norm(abi.OpLayerNorm).output("layer_norm far from zero", toleranceDeepF32)
	x.add(b.number(-100)).with(abi.OpMax, abi.Attrs{}).output("max of negatives", toleranceF32)
	b.inputOf(newChoiceFill(-1e30, 500, 501), 40).then(abi.OpSoftmax).output("softmax of extremes", toleranceF32)
	x.pick().norm(abi.OpRMSNorm).output("norm of output rows", toleranceF32)

	indexToFloat := func(index value) value {
		numbers := make([]float64, index.Limit)
		for i := range numbers {
			numbers[i] = float64(i)
		}
		return b.op(abi.OpConstant, abi.Attrs{Shape: []int{index.Limit, 1}, Values: numbers}).then(abi.OpGather, index)
	}
	indexToFloat(b.inputOf(newChoiceFill(-1, 0, 1, 2), 2, 70).topK(30)).output("top_k with ties", 0)
	indexToFloat(b.inputOf(newChoiceFill(math.NaN(), math.Inf(-1), math.Inf(1), 0), 9).topK(9)).output("top_k with NaN", 0)
	indexToFloat(b.input(300).topK(abi.MaxTopK)).output("top_k with MaxTopK", 0)
	indexToFloat(x.pick().topK(3)).output("top_k of output rows", 0)
	indexToFloat(b.tokens()).output("tokens", 0)
	indexToFloat(b.positions()).output("positions", 0)
	b.tokens().reshape(1).then(abi.OpIndicator).output("indicator of tokens", 0)

	for _, mode := range []abi.Mode{abi.Adjacent, abi.Halves} {
		b.input(3, 64).rope(mode, 32, 1).output("rope "+string(mode), toleranceDeepF32)
		b.input(2, 2, 23).rope(mode, 5, 1.25).output("partial rope "+string(mode), toleranceDeepF32)
	}
	b.input(16).with(abi.OpRope, abi.Attrs{Mode: abi.Halves, Scale: 1}, b.weight(quant.F32, 0.1, 8)).output("rope by a weight", toleranceDeepF32)
}

func buildMovementOps(b *builder) {
	x := b.input(3, 4, 5)
	x.reshape(12, 5).output("reshape", 0)
	x.reshape(60).reshape(2, 30).slice(1, 7, 9).output("slice of reshapes", 0)
	for axis, length := range x.Shape {
		part := x.slice(axis, 1, length-2)
		part.output(fmt.Sprint("slice ", axis), 0)
		x.concat(axis, b.input(part.Shape...), x).output(fmt.Sprint("concat ", axis), 0)
	}
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		x.transpose(order...).output(fmt.Sprint("transpose", order), 0)
	}
	b.input(2, 3, 1, 2, 5, 3).transpose(4, 0, 5, 2, 3, 1).output("transpose of six axes", 0)
	b.input(67, 70).transpose(1, 0).output("large transpose", 0)
	x.concat(1).output("concat of one", 0)
	b.input(1).reshape().output("reshape to a scalar", 0)
	var parts []value
	for i := range 40 {
		parts = append(parts, x.slice(2, i%5, 1))
	}
	x.concat(2, parts...).output("concat of many", 0)

	index := x.topK(4)
	table := b.vector(5, 3)
	table.then(abi.OpGather, index.slice(2, 1, 2)).output("slice of indices", 0)
	table.then(abi.OpGather, index.transpose(2, 0, 1).reshape(48)).output("transpose of indices", 0)
	b.input(9).take(index.reshape(48)).output("take from a longer axis", 0)

	x.pick().output("pick", 0)
	x.pick().transpose(2, 1, 0).slice(0, 1, 2).output("movement of output rows", 0)
	b.input().pick().output("pick of a scalar", 0)
}
