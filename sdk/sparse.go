package sdk

import (
	"cmp"
	"math"

	"github.com/archhost/archhost/abi"
)

// BlockCache is a KV cache with one row for each block of consecutive tokens. A token sees the blocks that end at or before it.
type BlockCache struct{ rows Tensor }

// Selection is the blocks that an indexer selects for each token. Layers may share one. The zero value selects all.
type Selection struct{ blocks Tensor }

// PoolBlocks returns, at the last token of each block, the mean of t, [channels], over the block.
func (t Tensor) PoolBlocks(block Dim) Tensor {
	values := Attention{Window: block.Size}.store(t.As(unitAxis, t.Last()), abi.Keys)
	return t.b.add(abi.OpPoolBlocks, abi.Attrs{Stride: block.Size}, t.axes, values)
}

// PoolBlocksGated is PoolBlocks with a weighted mean of the last G blocks, each of which contributes its own part of
// t, [G, channels]. A channel's weights are the softmax of scores, [G, channels], plus bias, [G, block, channels].
func (t Tensor) PoolBlocksGated(scores, bias Tensor) Tensor {
	block, span, channels := bias.Axis(1), bias.Axis(0).Times(bias.Axis(1)), t.Last()
	recent := Attention{Window: span.Size}
	return t.b.add(abi.OpPoolBlocks, abi.Attrs{Stride: block.Size}, []Dim{channels},
		recent.store(t, abi.Keys), recent.store(scores, abi.Keys), bias.As(span, channels))
}

// StoreBlocks declares a KV cache that keeps t, [channels], of the last token of each block of blockSize tokens.
func (t Tensor) StoreBlocks(blockSize int) BlockCache {
	row := t.As(unitAxis, t.Last())
	if blockSize == 1 {
		return BlockCache{Attention{}.store(row, abi.Keys)}
	}
	return BlockCache{t.b.add(abi.OpStoreBlocks, abi.Attrs{Stride: blockSize}, row.axes, row)}
}

// Select is the lightning indexer (arXiv:2512.02556): it selects the count blocks with the largest Σ weights[h]·relu(q[h]·k).
// q is [heads, channels], and weights is [heads] or, for equal weights, the zero Tensor.
func (keys BlockCache) Select(count int, q, weights Tensor) Selection {
	inputs := []Tensor{q, keys.rows}
	if weights.b != nil {
		inputs = append(inputs, weights)
	}
	return Selection{q.b.add(abi.OpSelectBlocks, abi.Attrs{Count: count}, []Dim{NewDim("selected", count)}, inputs...)}
}

// OverSelection is Over, restricted to the tokens of the selected blocks and of the query's own incomplete block.
func (a Attention) OverSelection(q Tensor, kvCache History, selection Selection) Tensor {
	if selection.blocks.b == nil {
		return a.Over(q, kvCache)
	}
	if a.SoftCap != 0 || a.Bidirectional || a.Sinks.b != nil {
		return q.b.fail("attention over a selection is causal, and has no soft cap or sinks")
	}
	attrs := abi.Attrs{Count: kvCache.valueDim.Size, Scale: a.resolveScale(q)}
	return q.b.add(abi.OpSparseAttention, attrs, q.withLast(kvCache.valueDim), q, kvCache.keys, kvCache.values, selection.blocks)
}

// OverCompressed attends with q, [heads, d], over a sliding window from StoreLatent and the selected rows of a compressed
// KV cache. Each row is both key and value. It needs a.Sinks.
func (a Attention) OverCompressed(q Tensor, recent History, compressed BlockCache, selection Selection) Tensor {
	if a.SoftCap != 0 || a.Bidirectional {
		return q.b.fail("attention over a compressed KV cache is causal, and has no soft cap")
	}
	inputs := []Tensor{q, recent.keys, compressed.rows, a.Sinks}
	if selection.blocks.b != nil {
		inputs = append(inputs, selection.blocks)
	}
	return q.b.add(abi.OpCompressedAttention, abi.Attrs{Scale: a.resolveScale(q)}, q.axes, inputs...)
}

func (a Attention) resolveScale(q Tensor) float64 {
	return round32(cmp.Or(a.Scale, 1/math.Sqrt(float64(q.Last().Size))))
}

// NGramHash maps the n-grams that end at a token to rows of an embedding table.
type NGramHash struct {
	// Multipliers has a factor for the current token id and for each earlier one.
	Multipliers []int
	// Moduli has the row count of each head. The heads are divided equally among the orders, from bigrams up.
	Moduli []int
	// Separator is the token id that ends a document, and so an n-gram.
	Separator int
}

// Embed returns each head's row of table, [rows, d], as [ngram_heads, d].
func (h NGramHash) Embed(table Tensor) Tensor {
	attrs := abi.Attrs{Multipliers: convertNumbers[int64](h.Multipliers), Moduli: h.Moduli, Separator: h.Separator}
	return table.b.add(abi.OpNGramEmbedding, attrs, []Dim{NewDim("ngram_heads", len(h.Moduli)), table.Last()}, table)
}

// Sinkhorn makes a positive square matrix nearly doubly stochastic. It normalizes the columns, and then alternately the
// rows and the columns, stepCount times in all.
func (t Tensor) Sinkhorn(stepCount int, epsilon float64) Tensor {
	return t.b.add(abi.OpSinkhorn, abi.Attrs{Count: stepCount, Epsilon: round32(epsilon)}, t.axes, t)
}

// CountSelectedBlocks returns the indexer's budget, attention.indexer.top_k tokens, in blocks.
func (k Keys) CountSelectedBlocks(block Dim) int {
	const key = "attention.indexer.top_k"
	tokenCount, blockSize := k.Int(key), max(1, block.Size)
	if tokenCount%blockSize != 0 {
		k.Fail("%s is %d, expected a multiple of %v", k.qualifyKey(key), tokenCount, block)
	}
	return tokenCount / blockSize
}
