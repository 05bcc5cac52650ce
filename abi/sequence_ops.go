package abi

import "slices"

// The ops that keep state or read other tokens of a sequence. This file has the name, table entry
// and shape rule of each.
const (
	OpStore     Op = "store"
	OpAttention Op = "attention"
	OpConv      Op = "conv"
	OpDeltaRule Op = "delta_rule"
	OpPick      Op = "pick"
	OpPool      Op = "pool"
)

var sequenceSpecs = []Spec{
	{
		Op: OpStore, Class: Sequence, Inputs: names{"x"}, Attrs: names{"mode", "window"},
		Modes: []Mode{Keys, Values}, inferType: inferStore,
		State: KVCache, stateSize: func(_ []Type, out Type) int { return out.Size() },
		Example: newExample(Attrs{Mode: Keys}, tokenType(2, 32)),
		Shapes:  "[tokens, G, D] → history[G, D]",
		Meaning: "KV cache write. Declares a cache with one row for each token, writes x at each token's position, and yields " +
			"the sequence's rows. Any number of attention nodes may read them. With a sliding `window`, attention " +
			"sees only positions less than `window` away, and the host frees older rows.",
	}, {
		Op: OpAttention, Class: Sequence, Inputs: names{"q", "keys", "values", "sinks?"},
		Attrs: names{"mode", "count", "scale", "soft_cap"}, Modes: []Mode{Causal, Bidirectional}, inferType: inferAttention,
		Properties: MixesTokens,
		Example:    newExample(Attrs{Mode: Causal, Count: 32, Scale: 0.5}, tokenType(4, 32), cacheType(2, 32), cacheType(2, 32)),
		Shapes:     "[tokens, H, D], history[G, D], history[G, V], [H] → [tokens, H, count]",
		Meaning: "Grouped-query attention: head h reads KV head ⌊h / (H/G)⌋. A score is s = `scale` q·k, then c tanh(s / c) where " +
			"`soft_cap` c is not 0. The result is the softmax-weighted sum of the first `count` elements of each " +
			"value row, so keys and values may be one history. sinks[h] joins the softmax as a score with no value. " +
			"A `causal` token sees itself and earlier ones; a `bidirectional` one sees its whole sequence.",
	}, {
		Op: OpConv, Class: Sequence, Inputs: names{"x", "taps"}, inferType: inferConv,
		Properties: MixesTokens,
		State:      Recurrent, stateSize: func(in []Type, out Type) int { return out.Size() * (in[1].Last() - 1) },
		Example: newExample(Attrs{}, tokenType(8), staticType(8, 4)),
		Shapes:  "[tokens, C], [C, K] → [tokens, C]",
		Meaning: "Causal depthwise convolution: y_p[c] = Σ taps[c, t] x_{p−K+1+t}[c], with zeros before " +
			"position 0. Declares the last K−1 rows of x as recurrent state for each sequence.",
	}, {
		Op: OpDeltaRule, Class: Sequence, Inputs: names{"q", "k", "v", "decay", "beta"}, inferType: inferDeltaRule,
		Properties: MixesTokens,
		State:      Recurrent, stateSize: func(in []Type, out Type) int { return out.Size() * in[1].Last() },
		Example: newExample(Attrs{}, tokenType(1, 8), tokenType(1, 8), tokenType(2, 8), tokenType(2), tokenType(2)),
		Shapes:  "[tokens, G, D], [tokens, G, D], [tokens, H, V], [tokens, H], [tokens, H] → [tokens, H, V]",
		Meaning: "Gated delta rule. Declares a V×D matrix A, at first zero, as recurrent state for each head and sequence. " +
			"Head h reads q and k of group h mod G. For each token in turn: A = decay A; " +
			"A = A + beta (v − A k) kᵀ; y = A q.",
	}, {
		Op: OpPick, Class: Sequence, Inputs: names{"x"}, inferType: inferRowSelection,
		Properties: SelectsRows,
		Example:    newExample(Attrs{}, tokenType(8)),
		Shapes:     "[tokens, …] → [outputs, …]",
		Meaning:    "Gathers the output rows: those of the tokens whose outputs are requested.",
	}, {
		Op: OpPool, Class: Sequence, Inputs: names{"x"}, Attrs: names{"mode"}, Modes: []Mode{Mean, First}, inferType: inferRowSelection,
		Properties: MixesTokens | SelectsRows | NeedsWholeSequence,
		Example:    newExample(Attrs{Mode: Mean}, tokenType(8)),
		Shapes:     "[tokens, …] → [outputs, …]",
		Meaning:    "For each output row, the `mean` of its sequence's rows, or the `first` of them.",
	},
}

func inferStore(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2)) {
		return Type{}
	}
	c.require(c.Window >= 0 && c.Window <= MaxContext, "window is %d, must be in [0, %d]", c.Window, MaxContext)
	c.require(c.in[0].Last() <= MaxHeadWidth, "the head dimension is %d, must be at most %d", c.in[0].Last(), MaxHeadWidth)
	return Type{Kind: History, Rows: TokenRows, Shape: c.in[0].Shape, Limit: c.Window}
}

func inferAttention(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2), kvCacheOperand, kvCacheOperand, constantOperand(1)) {
		return Type{}
	}
	return c.inferAttentionResult(c.in[3:])
}

// inferAttentionResult is common to the attention ops, whose first inputs are q, keys and values. sinks has
// that input if it is present.
func (c *typeChecker) inferAttentionResult(sinks []Type) Type {
	q, keys, values := c.in[0], c.in[1], c.in[2]
	headCount, kvHeadCount := q.Shape[0], keys.Shape[0]
	c.require(headCount <= MaxHeads, "the head count is %d, must be at most %d", headCount, MaxHeads)
	c.require(q.Last() == keys.Last(), "the head dimensions differ: q has %d and keys have %d", q.Last(), keys.Last())
	c.require(values.Shape[0] == kvHeadCount && headCount%kvHeadCount == 0,
		"keys have %d heads and values %d; they need one head count that divides the %d of q", kvHeadCount, values.Shape[0], headCount)
	c.require(keys.Limit == values.Limit, "keys and values have different windows: %d and %d", keys.Limit, values.Limit)
	c.require(c.Count >= 1 && c.Count <= values.Last(), "count is %d, must be in [1, %d], the head dimension of values", c.Count, values.Last())
	c.require(c.Scale > 0, "scale is %g, must be positive", c.Scale)
	c.require(c.SoftCap >= 0, "soft_cap is %g, must not be negative", c.SoftCap)
	c.require(len(sinks) == 0 || sinks[0].Last() == headCount, "sinks needs one element for each of the %d heads", headCount)
	return withLast(q, c.Count)
}

func inferConv(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(1), constantOperand(2)) {
		return Type{}
	}
	x, kernel := c.in[0], c.in[1]
	c.require(kernel.Shape[0] == x.Last(), "the channel counts differ: x has %d and taps has %d", x.Last(), kernel.Shape[0])
	c.require(kernel.Last() >= 2 && kernel.Last() <= MaxTaps, "the kernel size is %d, must be in [2, %d]", kernel.Last(), MaxTaps)
	return x
}

func inferDeltaRule(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2), tokenOperand(2), tokenOperand(2), tokenOperand(1), tokenOperand(1)) {
		return Type{}
	}
	q, k, v, decay, beta := c.in[0], c.in[1], c.in[2], c.in[3], c.in[4]
	headCount := v.Shape[0]
	c.require(headCount <= MaxHeads, "the head count is %d, must be at most %d", headCount, MaxHeads)
	c.require(slices.Equal(q.Shape, k.Shape), "q and k differ in shape")
	c.require(headCount%k.Shape[0] == 0, "k's head count %d must divide v's head count %d", k.Shape[0], headCount)
	c.require(decay.Last() == headCount && beta.Last() == headCount, "decay and beta need one element for each of the %d heads of v", headCount)
	c.require(max(k.Last(), v.Last()) <= MaxStateWidth, "the head dimension is %d, must be at most %d", max(k.Last(), v.Last()), MaxStateWidth)
	return v
}

func inferRowSelection(c *typeChecker) Type {
	c.checkOperands(operandSpec{Float, tokenRows, 0, MaxRank})
	return Type{Rows: OutputRows, Shape: c.in[0].Shape}
}
