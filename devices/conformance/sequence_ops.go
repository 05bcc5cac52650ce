package conformance

import (
	"fmt"
	"math/rand/v2"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// attentionShape describes one attention node on inputs of its own.
type attentionShape struct {
	name                                             string
	headCount, kvHeadCount, keyDim, valueDim, window int
	attrs                                            abi.Attrs
	sinks                                            bool
}

func (b *builder) attention(s attentionShape) {
	keys := b.input(s.kvHeadCount, s.keyDim).store(abi.Keys, s.window)
	values := b.input(s.kvHeadCount, s.valueDim).store(abi.Values, s.window)
	var sinks []value
	if s.sinks {
		sinks = append(sinks, b.weight(quant.F32, 3, s.headCount))
	}
	// Doubled scores make a few positions matter, so that a wrong one is detected.
	q := b.query(s.headCount, s.keyDim).times(2)
	q.attend(s.attrs, keys, values, sinks...).output(s.name, b.getAttentionTolerance())
}

func buildAttentionVariants(b *builder) {
	for _, shape := range []attentionShape{
		{name: "GQA, head dimension 128", headCount: 8, kvHeadCount: 2, keyDim: 128, valueDim: 128},
		{name: "MHA, head dimension 64", headCount: 2, kvHeadCount: 2, keyDim: 64, valueDim: 64},
		{name: "seven to a group", headCount: 7, kvHeadCount: 1, keyDim: 64, valueDim: 64},
		{name: "twenty to a group", headCount: 20, kvHeadCount: 1, keyDim: 32, valueDim: 32},
		{name: "head dimension 256", headCount: 2, kvHeadCount: 1, keyDim: 256, valueDim: 256},
		{name: "unequal head dimensions", headCount: 2, kvHeadCount: 2, keyDim: 192, valueDim: 128},
		{name: "head dimension 80", headCount: 2, kvHeadCount: 1, keyDim: 80, valueDim: 80},
		{name: "odd head dimensions", headCount: 3, kvHeadCount: 3, keyDim: 7, valueDim: 13},
		{name: "part of the values", headCount: 2, kvHeadCount: 2, keyDim: 32, valueDim: 64, attrs: abi.Attrs{Count: 41}},
		{name: "soft cap", headCount: 2, kvHeadCount: 1, keyDim: 64, valueDim: 64, attrs: abi.Attrs{SoftCap: 3}},
		{name: "sinks", headCount: 4, kvHeadCount: 2, keyDim: 32, valueDim: 32, sinks: true},
		{name: "window of 1", headCount: 1, kvHeadCount: 1, keyDim: 32, valueDim: 32, window: 1},
		{name: "window of 5", headCount: 2, kvHeadCount: 1, keyDim: 64, valueDim: 64, window: 5, sinks: true},
		{name: "window of 100", headCount: 4, kvHeadCount: 2, keyDim: 64, valueDim: 64, window: 100, attrs: abi.Attrs{SoftCap: 20}},
	} {
		b.attention(shape)
	}
	shared, tolerance := b.input(2, 32).store(abi.Keys, 0), b.getAttentionTolerance()
	first := b.query(4, 32).attend(abi.Attrs{}, shared, shared)
	first.output("keys as values", tolerance)
	first.times(0).add(b.input(4, 32)).attend(abi.Attrs{Scale: 0.3}, shared, shared).output("a KV cache read twice", tolerance)
	// Scores near 180 overflow a softmax that does not subtract the largest.
	ones := b.inputOf(newChoiceFill(1), 1, 32)
	ones.attend(abi.Attrs{Scale: 5.5}, ones.store(abi.Keys, 0), b.input(1, 32).store(abi.Values, 0)).output("large scores", tolerance)
}

// relativeAttentionShape describes one attention_relative node on inputs of its own.
type relativeAttentionShape struct {
	name                                                 string
	headCount, kvHeadCount, headDim, window, offsetCount int
	attrs                                                abi.Attrs
	dependsOnToken                                       bool // bias and sinks are inputs, not weights
}

func (b *builder) addRelativeAttention(s relativeAttentionShape) {
	keys := b.input(s.kvHeadCount, s.headDim).store(abi.Keys, s.window)
	values := b.input(s.kvHeadCount, s.headDim).store(abi.Values, s.window)
	var operands []value
	if s.dependsOnToken {
		operands = []value{keys, values, b.input(s.headCount, s.offsetCount).times(3), b.input(s.headCount).times(3)}
	} else {
		operands = []value{keys, values, b.weight(quant.F32, 3, s.headCount, s.offsetCount)}
	}
	s.attrs.Count = s.headDim
	s.attrs.Scale = 0.25
	b.query(s.headCount, s.headDim).with(abi.OpAttentionRelative, s.attrs, operands...).output(s.name, b.getAttentionTolerance())
}

func buildRelativeAttention(b *builder) {
	for _, shape := range []relativeAttentionShape{
		{name: "token bias", headCount: 6, kvHeadCount: 2, headDim: 32, offsetCount: 70, attrs: abi.Attrs{Mode: abi.Causal, Start: -69}, dependsOnToken: true},
		{name: "chunks of 37", headCount: 2, kvHeadCount: 1, headDim: 64, window: 37, offsetCount: 5, attrs: abi.Attrs{Mode: abi.Chunked, Start: -7}},
	} {
		b.addRelativeAttention(shape)
	}
}

func buildBidirectionalRelativeAttention(b *builder) {
	b.addRelativeAttention(relativeAttentionShape{
		name: "bidirectional bias", headCount: 2, kvHeadCount: 2, headDim: 32, window: 90, offsetCount: 101, attrs: abi.Attrs{Mode: abi.Bidirectional, Start: -30},
	})
}

// inQuantizedModel makes a graph's queries depend on a quantized matmul, which allows a device to use
// F16 activations. The matmul contributes zero, so that its own error does not hide others.
func inQuantizedModel(build func(*builder)) func(*builder) {
	return func(b *builder) {
		b.quantizedZero = new(b.input(32).linear(quant.Q80, 1).times(0))
		build(b)
	}
}

// query returns an input for attention or the delta rule.
func (b *builder) query(shape ...int) value {
	if b.quantizedZero != nil {
		return b.input(shape...).add(*b.quantizedZero)
	}
	return b.input(shape...)
}

func buildMixedFormatAttention(b *builder) {
	b.attention(attentionShape{name: "grouped", headCount: 4, kvHeadCount: 2, keyDim: 64, valueDim: 64})
	b.attention(attentionShape{name: "key dimension not a multiple of the block size", headCount: 2, kvHeadCount: 2, keyDim: 48, valueDim: 32, window: 64})
	b.attention(attentionShape{name: "one KV tile in 64 KiB", headCount: 2, kvHeadCount: 1, keyDim: 512, valueDim: 512, window: 40})
	b.attention(attentionShape{name: "largest head dimension", headCount: 1, kvHeadCount: 1, keyDim: abi.MaxHeadWidth, valueDim: abi.MaxHeadWidth, window: 9})
}

// newUnitIntervalFill generates values in [0, 1], some exactly 0 or 1, and mostly near 1 if skewed is set.
func newUnitIntervalFill(skewed bool) fillFunc {
	return func(rng *rand.Rand, x []float32) {
		for i := range x {
			u := min(max(1.04*rng.Float32()-0.02, 0), 1)
			x[i] = ternary(skewed, 1-u*u*u*u*u*u, u)
		}
	}
}

func buildRecurrentOps(b *builder) {
	for _, shape := range [][2]int{{1, 2}, {37, 3}, {512, 4}, {9, abi.MaxTaps}} {
		b.input(shape[0]).then(abi.OpConv, b.matrix(quant.F32, shape[:]...)).output(fmt.Sprint("conv", shape), toleranceF32)
	}
	b.input(40).then(abi.OpConv, b.matrix(quant.F16, 40, 4)).output("conv with F16 weights", toleranceF32)
	buildDeltaRules(2 * toleranceF32)(b)
}

func buildDeltaRules(tolerance float64) func(*builder) {
	return func(b *builder) {
		for _, shape := range [][4]int{{2, 4, 128, 128}, {3, 3, 16, 24}, {1, 2, 7, 5}, {1, 1, abi.MaxStateWidth, 33}, {1, 1, 40, abi.MaxStateWidth}} {
			kvHeadCount, headCount, keyDim, valueDim := shape[0], shape[1], shape[2], shape[3]
			k, v := b.input(kvHeadCount, keyDim).norm(abi.OpL2Norm), b.input(headCount, valueDim)
			decay, beta := b.inputOf(newUnitIntervalFill(true), headCount), b.inputOf(newUnitIntervalFill(false), headCount)
			b.query(kvHeadCount, keyDim).then(abi.OpDeltaRule, k, v, decay, beta).output(fmt.Sprint("delta_rule", shape), tolerance)
		}
	}
}
