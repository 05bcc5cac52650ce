package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// buildRandomGraph combines ops in ways that no model does, to expose the planner's implicit assumptions.
// Each step keeps values near 1 and is well conditioned, so one tolerance holds at any depth.
func buildRandomGraph(b *builder) {
	g := generator{builder: b}
	x, _ := b.embed(quant.F32, 24)
	g.values = []value{x, b.input(g.shape()...), b.input(g.shape()...)}
	steps := []func(value) value{
		g.unary, g.binary, g.binary, g.binary, g.matMul, g.matMul, g.matMul, g.experts,
		g.rowWise, g.reduce, g.move, g.move, g.concatenate, g.stateful, g.selectOutputRows,
	}
	for range 36 {
		if y := oneOf(b.rng, steps...)(g.operand()); y.Size() <= 512 {
			g.values = append(g.values, y)
		}
	}
	// Values that nothing reads must be outputs to be computed at all; a few of the others are too.
	read := map[int]bool{}
	for _, n := range b.Nodes {
		for _, from := range n.Inputs {
			read[from] = true
		}
	}
	for i, y := range g.values {
		if !read[y.node] || b.rng.IntN(8) == 0 {
			y.output(fmt.Sprint("value ", i), toleranceDeepF32)
		}
	}
	format := oneOf(b.rng, quant.Types()...)
	last := g.values[len(g.values)-1].flat().linear(quant.F32, 256).then(abi.OpTanh)
	last.linear(format, 16+b.rng.IntN(50)).output(format.String()+" matmul", toleranceInt8)
}

type generator struct {
	*builder
	values []value
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (g *generator) length() int { return oneOf(g.rng, 1, 2, 3, 4, 6, 8, 17, 32) }

func (g *generator) shape() []int {
	return []int{oneOf(g.rng, 1, 2, 3), oneOf(g.rng, 1, 2, 4), g.length()}[g.rng.IntN(3):]
}

// operand favours recent values, which makes the graph deep.
func (g *generator) operand() value {
	age := min(g.rng.IntN(len(g.values)), g.rng.IntN(len(g.values)), g.rng.IntN(12))
	return g.values[len(g.values)-1-age]
}

// newOperandLike returns another value with x's rows, in the given shape.
func (g *generator) newOperandLike(x value, shape ...int) value {
	y := g.operand()
	if y.Rows == abi.OutputRows && x.Rows == abi.TokenRows {
		y = x
	} else if y.Rows != x.Rows {
		y = y.pick()
	}
	size := abi.Size(shape)
	y = y.flat()
	switch {
	case y.Size() < size || g.rng.IntN(3) == 0:
		y = y.linear(quant.F32, size)
	case y.Size() > size:
		y = y.slice(0, g.rng.IntN(y.Size()-size+1), size)
	}
	return y.reshape(shape...)
}

// newExactScores returns values that both devices represent exactly, so that top-k and select agree. They
// have a data dependency on x, with a factor of 0.
func (g *generator) newExactScores(x value, shape ...int) value {
	y := g.input(shape...)
	if x.Rows == abi.OutputRows {
		y = y.pick()
	}
	return y.add(g.newOperandLike(x, shape...).times(0))
}

func (g *generator) unary(x value) value {
	switch op := oneOf(g.rng, abi.OpSiLU, abi.OpSigmoid, abi.OpSoftplus, abi.OpGELU, abi.OpGELUTanh, abi.OpTanh, abi.OpExp, abi.OpLog, abi.OpSqrt); op {
	case abi.OpExp:
		return x.then(abi.OpTanh).then(op)
	case abi.OpLog, abi.OpSqrt:
		return g.positive(x).then(op)
	default:
		return x.then(op)
	}
}

func (g *generator) positive(x value) value { return x.then(abi.OpSoftplus).add(g.number(0.5)) }

func (g *generator) binary(x value) value {
	shape := slices.Clone(x.Shape[g.rng.IntN(2)*g.rng.IntN(len(x.Shape)+1):])
	for axis := range shape {
		if g.rng.IntN(5) == 0 {
			shape[axis] = ternary(shape[axis] == 1, 2, 1)
		}
	}
	y := g.newOperandLike(x, shape...)
	if g.rng.IntN(4) == 0 {
		y = g.vector(shape...)
	}
	if g.rng.IntN(2) == 0 {
		x, y = y, x
	}
	switch op := oneOf(g.rng, abi.OpAdd, abi.OpSub, abi.OpMul, abi.OpDiv, abi.OpMaximum, abi.OpMinimum, abi.OpSelect); op {
	case abi.OpMul:
		return x.mul(y.then(abi.OpTanh))
	case abi.OpDiv:
		return x.then(op, g.positive(y))
	case abi.OpSelect:
		return g.newExactScores(ternary(x.Rows == abi.Static, y, x), shape...).then(op, x, y)
	default:
		return x.then(op, y)
	}
}

func (g *generator) matMul(x value) value {
	outputSize := g.length()
	switch g.rng.IntN(4) {
	case 0:
		x = x.reshape(x.Size()/x.Last(), x.Last())
		return x.then(abi.OpMatMulHeads, g.matrix(quant.F32, x.Shape[0], outputSize, x.Last()))
	case 1:
		return x.linear(quant.F32, outputSize).then(abi.OpTanh).mul(x.linear(quant.F32, outputSize))
	default:
		return x.linear(quant.F32, outputSize)
	}
}

func (g *generator) experts(x value) value {
	x = x.reshape(x.Size()/x.Last(), x.Last())
	activeExperts := x.Shape[0]
	if activeExperts > 4 || g.rng.IntN(2) == 0 {
		x = x.flat()
		activeExperts = 1 + g.rng.IntN(3)
	}
	expertIDs := g.newExactScores(x, activeExperts+g.rng.IntN(4)).topK(activeExperts)
	y := x.routed(quant.F32, g.length(), expertIDs)
	if g.rng.IntN(3) == 0 {
		y = y.add(g.vector(expertIDs.Limit, y.Last()).then(abi.OpGather, expertIDs))
	}
	if g.rng.IntN(3) == 0 {
		return y
	}
	return y.mul(g.newOperandLike(x, activeExperts).then(abi.OpSoftmax).reshape(activeExperts, 1)).sum(0)
}

func (g *generator) rowWise(x value) value {
	switch op := oneOf(g.rng, abi.OpRMSNorm, abi.OpLayerNorm, abi.OpL2Norm, abi.OpSoftmax, abi.OpTake, abi.OpIndicator, abi.OpRope); op {
	case abi.OpSoftmax:
		return x.then(op)
	case abi.OpTake:
		return x.take(g.newExactScores(x, x.Shape...).topK(1 + g.rng.IntN(min(x.Last(), 8))))
	case abi.OpIndicator:
		return x.mul(g.newExactScores(x, x.Shape...).topK(1 + g.rng.IntN(min(x.Last(), 8))).then(op))
	case abi.OpRope:
		if x.Rows != abi.TokenRows || x.Last() < 2 {
			return x
		}
		return x.rope(oneOf(g.rng, abi.Adjacent, abi.Halves), 1+g.rng.IntN(x.Last()/2), 1)
	default:
		return x.with(op, abi.Attrs{Epsilon: 0.5})
	}
}

func (g *generator) reduce(x value) value {
	axis := g.rng.IntN(len(x.Shape))
	if g.rng.IntN(2) == 0 {
		return x.with(abi.OpMax, abi.Attrs{Axis: axis})
	}
	return x.sum(axis).times(math.Pow(float64(x.Shape[axis]), -0.75))
}

func (g *generator) move(x value) value {
	axis := g.rng.IntN(len(x.Shape))
	switch g.rng.IntN(3) {
	case 0:
		start := g.rng.IntN(x.Shape[axis])
		return x.slice(axis, start, 1+g.rng.IntN(x.Shape[axis]-start))
	case 1:
		return x.transpose(g.rng.Perm(len(x.Shape))...)
	default:
		factor := 1 + g.rng.IntN(6)
		for x.Size()%factor != 0 {
			factor--
		}
		return x.reshape(factor, x.Size()/factor)
	}
}

func (g *generator) concatenate(x value) value {
	axis, shape := g.rng.IntN(len(x.Shape)), slices.Clone(x.Shape)
	shape[axis] = 1 + g.rng.IntN(3)
	return x.concat(axis, g.newOperandLike(x, shape...))
}

func (g *generator) stateful(x value) value {
	if x.Rows != abi.TokenRows {
		return x
	}
	kvHeadCount, keyDim, valueDim := 1+g.rng.IntN(2), g.length(), g.length()
	headCount := kvHeadCount * (1 + g.rng.IntN(3))
	bounded := func(shape ...int) value { return g.newOperandLike(x, shape...).then(abi.OpTanh) }
	switch g.rng.IntN(3) {
	case 0:
		return x.flat().then(abi.OpConv, g.matrix(quant.F32, x.Size(), 2+g.rng.IntN(4)))
	case 1:
		k := g.newOperandLike(x, kvHeadCount, keyDim).with(abi.OpL2Norm, abi.Attrs{Epsilon: 1})
		gate := func() value { return g.newOperandLike(x, headCount).then(abi.OpSigmoid) }
		return bounded(kvHeadCount, keyDim).times(0.3).then(abi.OpDeltaRule, k, g.newOperandLike(x, headCount, valueDim), gate(), gate())
	default:
		window := oneOf(g.rng, 0, 0, 3, 70)
		keys, values := bounded(kvHeadCount, keyDim).store(abi.Keys, window), g.newOperandLike(x, kvHeadCount, valueDim).store(abi.Values, window)
		return g.newOperandLike(x, headCount, keyDim).attend(abi.Attrs{Count: 1 + g.rng.IntN(valueDim), SoftCap: oneOf(g.rng, 0., 2)}, keys, values)
	}
}

func (g *generator) selectOutputRows(x value) value {
	if x.Rows != abi.TokenRows || len(g.values) < 16 {
		return x
	}
	return x.pick()
}
