package abi

import (
	"math/bits"
	"slices"
)

// The ops of sparse attention, compressed KV caches, n-gram embeddings and hyper-connections. A block is
// `stride` consecutive tokens: block j has the positions from j·stride to (j+1)·stride − 1.
const (
	OpPoolBlocks          Op = "pool_blocks"
	OpStoreBlocks         Op = "store_blocks"
	OpSelectBlocks        Op = "select_blocks"
	OpSparseAttention     Op = "sparse_attention"
	OpCompressedAttention Op = "compressed_attention"
	OpNGramEmbedding      Op = "ngram_embedding"
	OpSinkhorn            Op = "sinkhorn"
)

var sparseSpecs = []Spec{
	{
		Op: OpPoolBlocks, Class: Sequence, Inputs: names{"values", "scores?", "bias?"}, Attrs: names{"stride"}, inferType: inferPoolBlocks,
		Properties: MixesTokens,
		Example:    newExample(Attrs{Stride: 2}, cacheType(2, 32), cacheType(2, 32), staticType(4, 32)),
		Shapes:     "history[G, D], history[G, D], [G·stride, D] → [tokens, D]",
		Meaning: "Pools the last G blocks of `stride` tokens. The result is 0 unless the token is the last of its block. Token i of those " +
			"G·`stride`, oldest first, contributes head ⌊i / `stride`⌋ of its row, and one before position 0 is left out. Each channel c is the sum of " +
			"values[c], weighted by the softmax over i of scores[c] + bias[i, c]. Without scores it is their mean.",
	}, {
		Op: OpStoreBlocks, Class: Sequence, Inputs: names{"x"}, Attrs: names{"stride"}, inferType: inferStoreBlocks,
		State: KVCache, stateSize: func(_ []Type, out Type) int { return out.Size() },
		Example: newExample(Attrs{Stride: 2}, tokenType(1, 32)),
		Shapes:  "[tokens, 1, D] → history[1, D]/stride",
		Meaning: "Compressed KV cache write. Declares a cache, in the host's key type, with one row for each block of `stride` tokens, and writes " +
			"x of each block's last token to it. A token sees the blocks that end at or before it. `stride` is a power of two from 2 on.",
	}, {
		Op: OpSelectBlocks, Class: Sequence, Inputs: names{"q", "keys", "weights?"}, Attrs: names{"count"}, inferType: inferSelectBlocks,
		Properties: MixesTokens,
		Example:    newExample(Attrs{Count: 2}, tokenType(4, 32), cacheType(1, 32), tokenType(4)),
		Shapes:     "[tokens, H, D], history[1, D]/stride, [tokens, H] → selection[count]/stride",
		Meaning: "The indexer of sparse attention. A block's score is Σ weights[h] max(0, q[h]·k), where absent weights are 1. Selects the " +
			"`count` visible blocks with the largest scores, or all if there are fewer. A tie goes to the earlier block and NaN counts as −∞. " +
			"With keys from `store`, each token is a block.",
	}, {
		Op: OpSparseAttention, Class: Sequence, Inputs: names{"q", "keys", "values", "selection"},
		Attrs: names{"count", "scale"}, inferType: inferSparseAttention,
		Properties: MixesTokens,
		Example:    newExample(Attrs{Count: 32, Scale: 0.5}, tokenType(4, 32), cacheType(2, 32), cacheType(2, 32), selectionType(2, 2)),
		Shapes:     "[tokens, H, D], history[G, D], history[G, V], selection[K]/stride → [tokens, H, count]",
		Meaning: "Causal `attention` in which a token sees only the tokens of its selected blocks and, if its own block is incomplete, " +
			"that block up to itself.",
	}, {
		Op: OpCompressedAttention, Class: Sequence, Inputs: names{"q", "recent", "compressed", "sinks", "selection?"},
		Attrs: names{"scale"}, inferType: inferCompressedAttention,
		Properties: MixesTokens,
		Example: newExample(Attrs{Scale: 0.5}, tokenType(4, 32), Type{Kind: History, Rows: TokenRows, Shape: []int{1, 32}, Limit: 2},
			Type{Kind: History, Rows: TokenRows, Shape: []int{1, 32}, Stride: 2}, staticType(4), selectionType(2, 2)),
		Shapes: "[tokens, H, D], history[1, D], history[1, D]/stride, [H], selection[K]/stride → [tokens, H, D]",
		Meaning: "Causal `attention` with one softmax over sinks[h], the rows of `recent` inside its sliding window, and the selected rows of " +
			"`compressed`, or all its visible rows if there is no selection. Each row is both key and value.",
	}, {
		Op: OpNGramEmbedding, Class: Sequence, Inputs: names{"table"}, Attrs: names{"multipliers", "moduli", "separator"}, inferType: inferNGramEmbedding,
		Properties: MixesTokens | ReadsLargeTable,
		State:      Recurrent, stateSize: func([]Type, Type) int { return MaxNGram - 1 },
		Example: newExample(Attrs{Multipliers: []int64{23703573157769, 20109073645365, 8052911324071}, Moduli: []int{7, 11}, Separator: 1}, staticType(18, 32)),
		Shapes:  "[N, D] → [tokens, H, D]",
		Meaning: "Hashed n-gram embeddings. With M `multipliers` and H `moduli`, head h has the order n = 2 + ⌊h / (H/(M−1))⌋. Its hash is the " +
			"exclusive or of `multipliers`[j] t[j] for j < n, in unsigned 64-bit integers, where t[j] is the token id j positions back. An earlier " +
			"token reads as `separator` if it is before position 0, or before an earlier `separator`. The result is row (hash mod `moduli`[h]) of the " +
			"head's part of the table; the parts are consecutive and have `moduli` rows. The table stays memory-mapped on every device. " +
			"Declares the preceding token ids as recurrent state.",
	}, {
		Op: OpSinkhorn, Class: RowWise, Inputs: names{"x"}, Attrs: names{"count", "epsilon"}, inferType: inferSinkhorn,
		Example: newExample(Attrs{Count: 5, Epsilon: 1e-6}, tokenType(4, 4)),
		Shapes:  "[T, N, N] → [T, N, N]",
		Meaning: "Sinkhorn-Knopp normalization in `count` steps. Each divides every column, or on every second step every row, by its sum plus `epsilon`.",
	},
}

func selectionType(count, stride int) Type {
	return Type{Kind: Selection, Rows: TokenRows, Shape: []int{count}, Stride: stride}
}

var (
	blockCacheOperand = operandSpec{blockHistory, tokenRows, 2, 2}
	selectionOperand  = operandSpec{Selection, tokenRows, 1, 1}
)

func (c *typeChecker) checkStride(minStride int) bool {
	return c.require(c.Stride >= minStride && c.Stride <= MaxStride && bits.OnesCount(uint(c.Stride)) == 1,
		"stride is %d, must be a power of two in [%d, %d]", c.Stride, minStride, MaxStride)
}

// checkSharedKeys checks the KV cache of multi-query attention: one head, of the dimension of q.
func (c *typeChecker) checkSharedKeys(q, keys Type) {
	c.require(q.Shape[0] <= MaxHeads, "the head count is %d, must be at most %d", q.Shape[0], MaxHeads)
	c.require(slices.Equal(keys.Shape, []int{1, q.Last()}), "a history has the shape %v, expected [1 %d]", keys.Shape, q.Last())
}

func inferPoolBlocks(c *typeChecker) Type {
	if !c.checkOperands(kvCacheOperand, kvCacheOperand, constantOperand(2)) || !c.checkStride(1) {
		return Type{}
	}
	values := c.in[0]
	span := values.Shape[0] * c.Stride
	c.require(span <= MaxStride, "the pool has %d tokens, must have at most %d", span, MaxStride)
	for _, cache := range c.in[:min(2, len(c.in))] {
		c.require(slices.Equal(cache.Shape, values.Shape), "values and scores differ in shape")
		c.require(cache.Limit == 0 || cache.Limit >= span, "the window is %d, must cover the %d pooled tokens", cache.Limit, span)
	}
	c.require(len(c.in) < 3 || slices.Equal(c.in[2].Shape, []int{span, values.Last()}), "bias must have the shape [%d %d]", span, values.Last())
	return tokenType(values.Last())
}

func inferStoreBlocks(c *typeChecker) Type {
	y := inferStore(c)
	if c.checkStride(2) {
		c.require(y.Shape[0] == 1, "the head count is %d, must be 1", y.Shape[0])
	}
	y.Stride = c.Stride
	return y
}

func inferSelectBlocks(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2), blockCacheOperand, tokenOperand(1)) {
		return Type{}
	}
	q, keys := c.in[0], c.in[1]
	c.checkSharedKeys(q, keys)
	c.require(keys.Limit == 0, "keys have the window %d, must have none", keys.Limit)
	c.require(len(c.in) < 3 || c.in[2].Last() == q.Shape[0], "weights needs one element for each of the %d heads", q.Shape[0])
	c.require(c.Count >= 1 && c.Count <= MaxSelectedBlocks, "count is %d, must be in [1, %d]", c.Count, MaxSelectedBlocks)
	return selectionType(c.Count, keys.Stride)
}

func inferSparseAttention(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2), kvCacheOperand, kvCacheOperand, selectionOperand) {
		return Type{}
	}
	c.require(c.in[1].Limit == 0, "keys have the window %d, must have none", c.in[1].Limit)
	dense := typeChecker{Node: c.Node, in: c.in[:3], err: c.err}
	y := inferAttention(&dense)
	c.err = dense.err
	return y
}

func inferCompressedAttention(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2), kvCacheOperand, blockCacheOperand, constantOperand(1), selectionOperand) {
		return Type{}
	}
	q, recent, compressed, sinks := c.in[0], c.in[1], c.in[2], c.in[3]
	c.checkSharedKeys(q, recent)
	c.checkSharedKeys(q, compressed)
	c.require(recent.Limit > 0, "recent has no window")
	c.require(compressed.Stride > 0, "compressed must come from %s", OpStoreBlocks)
	c.require(sinks.Last() == q.Shape[0], "sinks needs one element for each of the %d heads", q.Shape[0])
	c.require(len(c.in) < 5 || c.in[4].Stride == compressed.Stride, "the selection must have the stride %d of compressed", compressed.Stride)
	c.require(c.Scale > 0, "scale is %g, must be positive", c.Scale)
	return q
}

func inferNGramEmbedding(c *typeChecker) Type {
	orderCount, headCount := len(c.Multipliers)-1, len(c.Moduli)
	if !c.checkOperands(constantOperand(2)) ||
		!c.require(orderCount >= 1 && orderCount < MaxNGram, "there are %d multipliers, must be 2 to %d", len(c.Multipliers), MaxNGram) {
		return Type{}
	}
	c.require(headCount >= 1 && headCount <= MaxHeads && headCount%orderCount == 0,
		"there are %d moduli, must be a multiple of %d in [1, %d]", headCount, orderCount, MaxHeads)
	c.require(c.Separator >= 0 && c.Separator < MaxAxis, "separator is %d, must be in [0, %d)", c.Separator, MaxAxis)
	table := c.in[0]
	remainingRows := table.Shape[0]
	for _, modulus := range c.Moduli {
		if !c.require(modulus >= 1 && modulus <= remainingRows, "the moduli must be positive, and sum to at most the table's %d rows", table.Shape[0]) {
			return Type{}
		}
		remainingRows -= modulus
	}
	return tokenType(headCount, table.Last())
}

func inferSinkhorn(c *typeChecker) Type {
	if !c.checkOperands(activationOperand(2)) {
		return Type{}
	}
	x := c.in[0]
	c.require(x.Shape[0] == x.Last() && x.Last() <= MaxSinkhornSize, "x must be square, with at most %d rows", MaxSinkhornSize)
	c.require(c.Count >= 1 && c.Count <= MaxSinkhornSteps, "count is %d, must be in [1, %d]", c.Count, MaxSinkhornSteps)
	c.require(c.Epsilon >= 0, "epsilon is %g, must not be negative", c.Epsilon)
	return x
}
