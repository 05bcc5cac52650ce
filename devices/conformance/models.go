package conformance

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// The graphs in this file have the structure of real models, and so exercise the fusions that matter.

func (b *builder) embed(format quant.Type, hiddenSize int) (x, table value) {
	table = b.weight(format, 1, b.vocabulary, hiddenSize)
	return table.then(abi.OpGather, b.tokens()), table
}

func (x value) selfAttention(format quant.Type, ropeMode abi.Mode, window int) value {
	const headCount, kvHeadCount, headDim = 4, 2, 64
	q := x.linear(format, headCount, headDim).scaledNorm().rope(ropeMode, headDim/2, 1)
	k := x.linear(format, kvHeadCount, headDim).add(x.b.vector(kvHeadCount, headDim)).scaledNorm().rope(ropeMode, headDim/2, 1)
	v := x.linear(format, kvHeadCount, headDim)
	return q.attend(abi.Attrs{}, k.store(abi.Keys, window), v.store(abi.Values, window)).flat().linear(format, x.Last())
}

func (x value) feedForward(format quant.Type, intermediateSize int) value {
	return x.linear(format, intermediateSize).then(abi.OpSiLU).mul(x.linear(format, intermediateSize)).linear(format, x.Last())
}

func (x value) logits(format quant.Type, tolerance float64) {
	x.pick().scaledNorm().linear(format, x.b.vocabulary).output(abi.OutputLogits, tolerance)
}

// buildDenseDecoder has logits as its only output, so a device may skip the unused rows of its last layer.
func buildDenseDecoder(format quant.Type) func(*builder) {
	return func(b *builder) {
		hiddenSize := ternary(format == quant.F32, 72, 256)
		x, _ := b.embed(format, hiddenSize)
		for _, ropeMode := range []abi.Mode{abi.Adjacent, abi.Halves} {
			x = x.add(x.scaledNorm().selfAttention(format, ropeMode, 0))
			x = x.add(x.scaledNorm().feedForward(format, hiddenSize))
		}
		x.logits(ternary(format == quant.F32, format, quant.Q6K), ternary(format == quant.F32, toleranceDeepF32, toleranceDeepInt8))
	}
}

// experts is an MoE FFN: the sum of the selected experts, scaled by their routing weights.
func (x value) experts(format quant.Type, intermediateSize int, expertIDs, routingWeights value) value {
	y := x.routed(format, intermediateSize, expertIDs).then(abi.OpSiLU).mul(x.routed(format, intermediateSize, expertIDs))
	return y.routed(format, x.Last(), expertIDs).mul(routingWeights.reshape(routingWeights.Size(), 1)).sum(0).flat()
}

func normalizeWeights(routingWeights value) value {
	return routingWeights.then(abi.OpDiv, routingWeights.sum(0))
}

func buildMoELayers(b *builder) {
	input := b.input(64)
	x := input.scaledNorm()

	scores := x.linear(quant.F32, 160)
	expertIDs := scores.selectExperts(6)
	routingWeights := normalizeWeights(scores.then(abi.OpSoftmax).take(expertIDs))
	x.experts(quant.F32, 12, expertIDs, routingWeights).add(input).output("160 experts", 2*toleranceF32)
	x.experts(quant.Q80, 32, expertIDs, routingWeights).output("160 quantized experts", toleranceDeepInt8)

	scores = x.linear(quant.F32, 8)
	expertIDs = scores.selectExperts(2)
	shared := x.feedForward(quant.F32, 40).mul(x.linear(quant.F32, 1).then(abi.OpSigmoid))
	x.experts(quant.F32, 20, expertIDs, scores.take(expertIDs).then(abi.OpSoftmax)).add(shared).add(input).output("gated shared expert", 2*toleranceF32)

	// Groups compete by the sum of their two best biased scores; the routing weights come from the unbiased ones.
	const groupCount, groupSize = 4, 6
	scores = x.linear(quant.F32, groupCount*groupSize).then(abi.OpSigmoid)
	biased := scores.add(b.weight(quant.F32, 0.1, groupCount*groupSize)).reshape(groupCount, groupSize)
	kept := biased.take(biased.topK(2)).sum(1).flat().selectExperts(2).then(abi.OpIndicator).reshape(groupCount, 1)
	expertIDs = kept.then(abi.OpSelect, biased, b.number(-1e30)).flat().selectExperts(3)
	y := x.experts(quant.F32, 20, expertIDs, normalizeWeights(scores.take(expertIDs)).times(2.5))
	y.add(x.feedForward(quant.F32, 40)).add(input).output("grouped routing", 2*toleranceF32)

	largeInput := b.input(256)
	scores = b.input(5)
	expertIDs = scores.topK(3)
	largeInput.scaledNorm().experts(quant.Q4K, 256, expertIDs, scores.take(expertIDs).then(abi.OpSoftmax)).output("K-quant experts", toleranceDeepInt8)
}

func buildMoEDecoder(b *builder) {
	x, _ := b.embed(quant.F32, 72)
	x = x.add(x.scaledNorm().selfAttention(quant.F32, abi.Halves, 0))
	normed := x.scaledNorm()
	scores := normed.linear(quant.F32, 12).times(10) // widens the margins, to cover the layer's error
	expertIDs := scores.selectExperts(3)
	x.add(normed.experts(quant.F32, 24, expertIDs, scores.take(expertIDs).times(0.1).then(abi.OpSoftmax))).logits(quant.F32, toleranceDeepF32)
}

// buildLatentAttention is MLA: it caches one row of 576 for each token, whose first 512 elements are also the values.
func buildLatentAttention(headCount int) func(*builder) {
	return func(b *builder) {
		const latent, rotary, nonRotary = 512, 64, 16
		x := b.query(48)
		q, kv := x.linear(quant.F32, headCount, nonRotary+rotary).times(2), x.linear(quant.F32, latent+rotary)
		absorbed := q.slice(1, 0, nonRotary).then(abi.OpMatMulHeads, b.matrix(quant.F32, headCount, latent, nonRotary))
		q = absorbed.concat(1, q.slice(1, nonRotary, rotary).rope(abi.Adjacent, rotary/2, 1))
		row := kv.slice(0, 0, latent).scaledNorm().concat(0, kv.slice(0, latent, rotary).rope(abi.Adjacent, rotary/2, 1))
		kvCache := row.reshape(1, latent+rotary).store(abi.Keys, 0)
		y := q.attend(abi.Attrs{Count: latent}, kvCache, kvCache).then(abi.OpMatMulHeads, b.matrix(quant.F32, headCount, nonRotary, latent))
		y.output("heads", max(toleranceDeepF32, b.getAttentionTolerance()))
	}
}

// buildHybridDecoder uses all three cache pools.
func buildHybridDecoder(b *builder) {
	x := b.input(64)
	x = x.add(x.scaledNorm().gatedDelta())
	x.output("after the delta rule", toleranceDeepF32)
	x = x.add(x.scaledNorm().gatedAttention())
	x.output("after gated attention", toleranceDeepF32)
	x = x.add(x.scaledNorm().selfAttention(quant.F32, abi.Halves, 24))
	parts := x.scaledNorm().linear(quant.F32, 3, 64)
	part := func(i int) value { return parts.slice(0, i, 1).flat() }
	x = x.add(part(0).mul(part(1)).then(abi.OpConv, b.matrix(quant.F32, 64, 3)).mul(part(2)).linear(quant.F32, 64))
	x.logits(quant.F32, toleranceDeepF32)
}

func (x value) gatedDelta() value {
	const kvHeadCount, headCount, headDim = 2, 4, 32
	b := x.b
	mixed := x.linear(quant.F32, (2*kvHeadCount+headCount)*headDim)
	mixed = mixed.then(abi.OpConv, b.matrix(quant.F32, mixed.Last(), 4)).then(abi.OpSiLU)
	part := func(first, count int) value {
		return mixed.slice(0, first*headDim, count*headDim).reshape(count, headDim)
	}
	rate := b.vector(headCount).then(abi.OpExp).times(-0.1)
	decay := x.linear(quant.F32, headCount).add(b.vector(headCount)).then(abi.OpSoftplus).mul(rate).then(abi.OpExp)
	beta := x.linear(quant.F32, headCount).then(abi.OpSigmoid)
	q, k := part(0, kvHeadCount).norm(abi.OpL2Norm).times(0.5), part(kvHeadCount, kvHeadCount).norm(abi.OpL2Norm)
	y := q.then(abi.OpDeltaRule, k, part(2*kvHeadCount, headCount), decay, beta)
	return y.scaledNorm().mul(x.linear(quant.F32, headCount, headDim).then(abi.OpSiLU)).flat().linear(quant.F32, x.Last())
}

func (x value) gatedAttention() value {
	const headCount, headDim = 2, 256
	both := x.linear(quant.F32, headCount, 2*headDim)
	q := both.slice(1, 0, headDim).scaledNorm().rope(abi.Halves, headDim/8, 1)
	k := x.linear(quant.F32, 1, headDim).scaledNorm().rope(abi.Halves, headDim/8, 1)
	y := q.attend(abi.Attrs{}, k.store(abi.Keys, 0), x.linear(quant.F32, 1, headDim).store(abi.Values, 0))
	return y.mul(both.slice(1, headDim, headDim).then(abi.OpSigmoid)).flat().linear(quant.F32, x.Last())
}

func buildEncoder(b *builder) {
	const headCount, hiddenSize = 3, 96
	both := abi.Attrs{Mode: abi.Bidirectional}
	x, _ := b.embed(quant.F32, hiddenSize)
	x = x.add(b.vector(contextLength, hiddenSize).then(abi.OpGather, b.positions())).add(b.input(1).mul(b.vector(hiddenSize)))
	x = x.norm(abi.OpLayerNorm).mul(b.vector(hiddenSize)).add(b.vector(hiddenSize))
	project := func() value { return x.linear(quant.F32, headCount, hiddenSize/headCount) }
	x = x.add(project().attend(both, project().store(abi.Keys, 0), project().store(abi.Values, 0)).flat()).norm(abi.OpLayerNorm)
	x = x.add(x.linear(quant.F32, 100).add(b.vector(100)).then(abi.OpGELU).linear(quant.F32, hiddenSize)).norm(abi.OpLayerNorm)
	x.output(abi.OutputHidden, toleranceDeepF32)
	x.with(abi.OpPool, abi.Attrs{Mode: abi.Mean}).output(abi.OutputEmbedding, toleranceDeepF32)
	first := x.with(abi.OpPool, abi.Attrs{Mode: abi.First})
	first.linear(quant.F32, hiddenSize).then(abi.OpTanh).linear(quant.F32, 1).output(abi.OutputScore, toleranceDeepF32)

	residual := b.input(2, 32)
	late := residual.flat().linear(quant.F32, 100).then(abi.OpGELU).linear(quant.F32, 2, 32).add(residual).norm(abi.OpLayerNorm)
	late.add(x.linear(quant.F32, 32)).with(abi.OpPool, abi.Attrs{Mode: abi.First}).output("layers before the first token is taken", toleranceDeepF32)
	b.input(2, 5).with(abi.OpPool, abi.Attrs{Mode: abi.Mean}).output("pool of an input", toleranceF32)
	b.attention(attentionShape{name: "grouped", headCount: 4, kvHeadCount: 2, keyDim: 64, valueDim: 64, attrs: both, sinks: true})
	b.attention(attentionShape{name: "window of 6", headCount: 2, kvHeadCount: 2, keyDim: 32, valueDim: 32, attrs: both, window: 6})
	b.attention(attentionShape{name: "causal", headCount: 2, kvHeadCount: 1, keyDim: 32, valueDim: 32})
}

// buildDecoderWithMTP has two entry points that share a weight, and have separate KV caches in the same pages.
func buildDecoderWithMTP(b *builder) {
	const hiddenSize = 64
	x, table := b.embed(quant.F32, hiddenSize)
	shared := b.Nodes[table.node].Attrs
	finish := func(x, table value) {
		x = x.add(x.scaledNorm().selfAttention(quant.F32, abi.Halves, 0)).scaledNorm()
		x.output(abi.OutputHidden, toleranceDeepF32)
		x.pick().then(abi.OpMatMul, table).times(0.1).then(abi.OpTanh).times(3).output(abi.OutputLogits, toleranceDeepF32)
	}
	finish(x, table)

	b.begin(abi.EntryDraft)
	table = b.op(abi.OpWeight, shared)
	finish(table.then(abi.OpGather, b.tokens()).scaledNorm().concat(0, b.input(hiddenSize).scaledNorm()).linear(quant.F32, hiddenSize), table)
}
