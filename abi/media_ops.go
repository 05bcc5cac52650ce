package abi

import "slices"

// The ops for encoders of media, and for the decoders that read their rows.
const (
	OpToIndex        Op = "to_index"
	OpRopeAxes       Op = "rope_axes"
	OpAttentionSpans Op = "attention_spans"
	OpMergeRows      Op = "merge_rows"
)

// CoordinateAxes is the number of a token's coordinates: time, row and column.
const CoordinateAxes = 3

var mediaSpecs = []Spec{
	{
		Op: OpToIndex, Class: RowWise, Inputs: names{"x"}, Attrs: names{"count"}, inferType: inferToIndex,
		Example: newExample(Attrs{Count: 8}, tokenType(4)),
		Shapes:  "[T, …, A] → index[T, …, A]",
		Meaning: "⌊x⌋, clamped to [0, `count`). NaN gives 0.",
	}, {
		Op: OpRopeAxes, Class: RowWise, Inputs: names{"x", "frequencies"}, Attrs: names{"mode", "scale", "axes", "start"},
		Modes: []Mode{Adjacent, Halves}, inferType: inferRopeAxes,
		Properties: ReadsPosition,
		Example:    newExample(Attrs{Mode: Halves, Scale: 1, Axes: []int{0, 1, 2, 1}}, tokenType(2, 8), staticType(4)),
		Shapes:     "[tokens, …, D], [P] → [tokens, …, D]",
		Meaning: "Multi-axis `rope` (M-RoPE, 2D RoPE): the position of pair j is the coordinate `axes`[j], which is 0 for time, 1 for the row " +
			"and 2 for the column, of the token at position + `start`. `start` is at most 0, and an entry point may use one value of it besides 0. " +
			"Before a sequence's first image, and before position 0, every coordinate is the position.",
	}, {
		Op: OpAttentionSpans, Class: Sequence, Inputs: names{"q", "keys", "values", "sinks?"},
		Attrs: names{"count", "scale", "soft_cap"}, inferType: inferAttention,
		Properties: MixesTokens,
		Example:    newExample(Attrs{Count: 32, Scale: 0.5}, tokenType(4, 32), cacheType(2, 32), cacheType(2, 32)),
		Shapes:     "[tokens, H, D], history[G, D], history[G, V], [H] → [tokens, H, count]",
		Meaning: "Causal `attention` in which a placeholder token also sees the rest of its span: the consecutive placeholder tokens of one image. " +
			"A sliding window limits only the earlier tokens.",
	}, {
		Op: OpMergeRows, Class: Sequence, Inputs: names{"x"}, Attrs: names{"count"}, inferType: inferMergeRows,
		Properties: MixesTokens | SelectsRows | NeedsWholeSequence,
		Example:    newExample(Attrs{Count: 4}, tokenType(8)),
		Shapes:     "[tokens, D] → [outputs, count, D]",
		Meaning: "Each `count` consecutive token rows of a sequence become one output row, so that its last output row has its last " +
			"token rows. A row before the sequence's first is 0.",
	},
}

func inferToIndex(c *typeChecker) Type {
	c.checkOperands(vectorOperand)
	return Type{Kind: Index, Rows: c.in[0].Rows, Shape: c.in[0].Shape, Limit: inferIndexSource(c).Limit}
}

func inferRopeAxes(c *typeChecker) Type {
	y := inferRope(c)
	c.require(len(c.Axes) == c.in[1].Last(), "axes has %d elements, needs one for each of the %d frequencies", len(c.Axes), c.in[1].Last())
	c.require(!slices.ContainsFunc(c.Axes, func(axis int) bool { return axis < 0 || axis >= CoordinateAxes }),
		"axes has an element outside [0, %d)", CoordinateAxes)
	c.require(c.Start <= 0 && c.Start >= -MaxStride, "start is %d, must be in [%d, 0]", c.Start, -MaxStride)
	return y
}

func inferMergeRows(c *typeChecker) Type {
	if !c.checkOperands(tokenOperand(1)) {
		return Type{}
	}
	c.require(c.Count >= 1 && c.Count <= MaxStride, "count is %d, must be in [1, %d]", c.Count, MaxStride)
	return Type{Rows: OutputRows, Shape: []int{c.Count, c.in[0].Last()}}
}
