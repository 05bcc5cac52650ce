package abi

import "slices"

// OpLinearRecurrence generalizes OpDeltaRule to selective state space models and to decay by channel.
const OpLinearRecurrence Op = "linear_recurrence"

// The modes of linear_recurrence.
const (
	Additive Mode = "additive" // adds an outer product to the state
	Delta    Mode = "delta"    // applies the delta rule
)

var recurrenceSpecs = []Spec{
	{
		Op: OpLinearRecurrence, Class: Sequence, Inputs: names{"q", "k", "v", "decay", "beta?"},
		Attrs: names{"mode", "count"}, Modes: []Mode{Additive, Delta}, inferType: inferLinearRecurrence,
		Properties: MixesTokens,
		State:      Recurrent, stateSize: func(in []Type, out Type) int { return out.Size() * in[1].Last() },
		Example: newExample(Attrs{Mode: Delta, Count: 2}, tokenType(2, 8), tokenType(2, 8), tokenType(4, 8), tokenType(4, 8), tokenType(4)),
		Shapes:  "[tokens, G, D], [tokens, G, D], [tokens, H, V], [tokens, H] or [tokens, H, D] or [tokens, H, V, D], [tokens, H] → [tokens, H, V]",
		Meaning: "Selective scan and linear attention. Declares a V×D matrix A, at first zero, as recurrent state for each head and sequence. " +
			"Head h reads q and k of group ⌊h / `count`⌋ mod G. For each token in turn: A is multiplied elementwise by its head's decay, " +
			"which broadcasts; A = A + beta v kᵀ if `additive`, or A = A + beta (v − A k) kᵀ if `delta`; y = A q. An absent beta is 1.",
	},
}

func inferLinearRecurrence(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(2), tokenOperand(2), tokenOperand(2), operandSpec{Float, tokenRows, 1, 3}, tokenOperand(1)) {
		return Type{}
	}
	q, k, v, decay := c.in[0], c.in[1], c.in[2], c.in[3]
	headCount, keyHeadCount, keyDim := v.Shape[0], k.Shape[0], k.Last()
	c.require(headCount <= MaxHeads, "the head count is %d, must be at most %d", headCount, MaxHeads)
	c.require(slices.Equal(q.Shape, k.Shape), "q and k differ in shape")
	c.require(keyDim <= MaxStateWidth, "k's head dimension is %d, must be at most %d", keyDim, MaxStateWidth)
	c.require(v.Size()*keyDim <= maxRecurrentStateSize, "the state has %d elements, must have at most %d", v.Size()*keyDim, maxRecurrentStateSize)
	c.require(c.Count >= 1 && c.Count <= headCount && headCount%(c.Count*keyHeadCount) == 0,
		"count is %d; it must be positive, and its product with k's head count %d must divide v's head count %d", c.Count, keyHeadCount, headCount)
	decayShapes := [][]int{{headCount}, {headCount, keyDim}, {headCount, v.Last(), keyDim}}
	c.require(slices.Equal(decay.Shape, decayShapes[len(decay.Shape)-1]), "decay has shape %v, expected one of %v", decay.Shape, decayShapes)
	c.require(len(c.in) < 5 || c.in[4].Last() == headCount, "beta needs one element for each of the %d heads of v", headCount)
	return v
}

// maxRecurrentStateSize is the size of the largest state of delta_rule.
const maxRecurrentStateSize = MaxHeads * MaxStateWidth * MaxStateWidth
