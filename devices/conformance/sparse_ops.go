package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// storeBlocks writes x, [1, D], to a KV cache with a row for each block of stride tokens. A stride of 0 is that of store.
func (x value) storeBlocks(stride int) value {
	if stride == 0 {
		return x.store(abi.Keys, 0)
	}
	return x.with(abi.OpStoreBlocks, abi.Attrs{Stride: stride})
}

// selectBlocks returns a selection on inputs of its own. They are small integers, whose scores are exact in every
// format, so that devices must agree on each selection and on its many ties.
func (b *builder) selectBlocks(count, stride, headCount, headDim int, isWeighted bool) value {
	// A Q8_0 block is exact if its largest magnitude is 127.
	keyFill := func(rng *rand.Rand, x []float32) {
		for i := range x {
			x[i] = ternary(i%headDim%32 == 0, 127, float32(rng.IntN(7)-3))
		}
	}
	queryFill := func(rng *rand.Rand, x []float32) {
		for i := range x {
			x[i] = ternary(i%headDim%32 == 0, 0, float32(rng.IntN(3)-1))
		}
	}
	inputs := []value{b.inputOf(queryFill, headCount, headDim), b.inputOf(keyFill, 1, headDim).storeBlocks(stride)}
	if isWeighted {
		inputs = append(inputs, b.inputOf(newChoiceFill(-1, 1, 2), headCount))
	}
	return b.op(abi.OpSelectBlocks, abi.Attrs{Count: count}, inputs...)
}

// attendSelection returns sparse attention over a selection, on inputs of its own.
func (b *builder) attendSelection(selection value, headCount, kvHeadCount, headDim int) value {
	keys, values := b.input(kvHeadCount, headDim).store(abi.Keys, 0), b.input(kvHeadCount, headDim).store(abi.Values, 0)
	attrs := abi.Attrs{Count: headDim, Scale: 1 / math.Sqrt(float64(headDim))}
	return b.query(headCount, headDim).with(abi.OpSparseAttention, attrs, keys, values, selection)
}

// attendCompressed returns attention over a compressed KV cache and a sliding window, on inputs of its own.
func (b *builder) attendCompressed(compressed value, headCount, window int, selection ...value) value {
	headDim := compressed.Last()
	inputs := append([]value{b.input(1, headDim).store(abi.Keys, window), compressed, b.vector(headCount)}, selection...)
	return b.query(headCount, headDim).with(abi.OpCompressedAttention, abi.Attrs{Scale: 1 / math.Sqrt(float64(headDim))}, inputs...)
}

func buildSparseAttention(b *builder) {
	tolerance := b.getAttentionTolerance()
	shared := b.selectBlocks(5, 4, 4, 64, false)
	b.attendSelection(shared, 16, 2, 64).output("blocks of 4", tolerance)
	b.attendSelection(shared, 3, 3, 32).output("a shared selection", tolerance)
	b.attendSelection(b.selectBlocks(1, 16, 3, 20, true), 2, 1, 40).output("one block of 16", tolerance)

	latent := b.input(1, 96).store(abi.Keys, 0)
	attrs := abi.Attrs{Count: 64, Scale: 0.1}
	b.query(20, 96).with(abi.OpSparseAttention, attrs, latent, latent, b.selectBlocks(37, 0, 32, 32, true)).output("single tokens", tolerance)
}

func buildCompressedAttention(b *builder) {
	tolerance := b.getAttentionTolerance()
	b.attendCompressed(b.input(1, 64).storeBlocks(4), 8, 9, b.selectBlocks(6, 4, 8, 32, true)).output("selected blocks", tolerance)
	b.attendCompressed(b.input(1, 32).storeBlocks(128), 3, 128).output("blocks longer than a page", tolerance)

	b.input(1, 64).store(abi.Keys, 4).with(abi.OpPoolBlocks, abi.Attrs{Stride: 4}).output("mean pool", tolerance)
	for _, shape := range [][3]int{{2, 4, 32}, {1, 128, 32}, {1, 1, 7}} {
		blockCount, stride, channelCount := shape[0], shape[1], shape[2]
		span := blockCount * stride
		values, scores := b.input(blockCount, channelCount).store(abi.Keys, span), b.input(blockCount, channelCount).store(abi.Keys, span)
		values.with(abi.OpPoolBlocks, abi.Attrs{Stride: stride}, scores, b.vector(span, channelCount)).output(fmt.Sprint("gated pool", shape), tolerance)
	}
}

func buildNGramEmbeddings(b *builder) {
	b.vocabulary = 7 // so that separators are frequent
	b.vector(b.vocabulary, 4).then(abi.OpGather, b.tokens()).output("unigrams", toleranceF32)
	attrs := abi.Attrs{Multipliers: []int64{23703573157769, 1<<62 + 12345, 8052911324071, 77}, Moduli: []int{11, 13, 17, 19, 23, 29}, Separator: 3}
	b.op(abi.OpNGramEmbedding, attrs, b.weight(quant.Q80, 1, 120, 32)).output("one table", toleranceF32)
	b.op(abi.OpNGramEmbedding, attrs, b.scaledMatrix(2, 120, 32)).output("FP8 with scales", toleranceF32)
	shards := b.weight(quant.F16, 1, 50, 12).concat(0, b.weight(quant.F16, 1, 62, 12))
	b.op(abi.OpNGramEmbedding, attrs, shards).flat().linear(quant.F32, 8).output("shards", toleranceDeepF32)
}

// buildWideStreams is a hyper-connection whose streams exceed the shared memory of some GPUs.
func buildWideStreams(b *builder) {
	streams := b.input(4096).mul(b.input(4, 1)).rope(abi.Halves, 2, 1) // too costly to recompute for each read
	weights := streams.flat().norm(abi.OpRMSNorm).linear(quant.F32, 4, 1)
	streams.slice(1, 0, 64).mul(weights).output("weighted streams", toleranceDeepF32)
}
