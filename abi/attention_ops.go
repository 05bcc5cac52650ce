package abi

// OpAttentionRelative is attention with a relative position bias.
const OpAttentionRelative Op = "attention_relative"

// Chunked is the mode of attention_relative that is causal within aligned chunks of positions.
const Chunked Mode = "chunked"

var attentionSpecs = []Spec{
	{
		Op: OpAttentionRelative, Class: Sequence, Inputs: names{"q", "keys", "values", "bias", "sinks?"},
		Attrs: names{"mode", "count", "scale", "start"}, Modes: []Mode{Causal, Bidirectional, Chunked}, inferType: inferAttentionRelative,
		Properties: MixesTokens,
		Example: newExample(Attrs{Mode: Causal, Count: 32, Scale: 0.5, Start: -7},
			tokenType(4, 32), cacheType(2, 32), cacheType(2, 32), tokenType(4, 8), tokenType(4)),
		Shapes: "[tokens, H, D], history[G, D], history[G, V], [tokens, H, R], [tokens, H] → [tokens, H, count]",
		Meaning: "`attention` with a relative position bias: the score of the query at position i for the key at position j is " +
			"`scale` q·k + bias[h, j − i − `start`], and the bias is 0 where that index is outside [0, R). " +
			"bias and sinks may each be a constant, without the tokens axis. A `chunked` token sees itself and the earlier " +
			"tokens with the same ⌊position / `window`⌋, for the `window` of the keys.",
	},
}

func inferAttentionRelative(c *typeChecker) Type {
	staticOrTokenRows := []Rows{Static, TokenRows}
	if !c.checkOperands(tokenOperand(2), kvCacheOperand, kvCacheOperand,
		operandSpec{Float, staticOrTokenRows, 2, 2}, operandSpec{Float, staticOrTokenRows, 1, 1}) {
		return Type{}
	}
	headCount, bias := c.in[0].Shape[0], c.in[3]
	c.require(bias.Shape[0] == headCount, "bias has %d rows, needs one for each of the %d heads", bias.Shape[0], headCount)
	c.require(bias.Size() <= MaxRowSize, "bias has %d elements, must have at most %d", bias.Size(), MaxRowSize)
	c.require(c.Start >= -MaxContext && c.Start <= MaxContext, "start is %d, must be in [%d, %d]", c.Start, -MaxContext, MaxContext)
	c.require(c.Mode != Chunked || c.in[1].Limit > 0, "mode %s needs keys with a window, which is the chunk length", Chunked)
	return c.inferAttentionResult(c.in[4:])
}
