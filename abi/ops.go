package abi

import "slices"

// Op names an operation.
type Op string

// The ops that process each token independently. sequence_ops.go has the others.
const (
	OpTokens    Op = "tokens"
	OpPositions Op = "positions"
	OpInput     Op = "input"
	OpWeight    Op = "weight"
	OpConstant  Op = "constant"

	OpGather       Op = "gather"
	OpMatMul       Op = "matmul"
	OpMatMulHeads  Op = "matmul_heads"
	OpMatMulRouted Op = "matmul_routed"

	OpRope      Op = "rope"
	OpRMSNorm   Op = "rms_norm"
	OpLayerNorm Op = "layer_norm"
	OpL2Norm    Op = "l2_norm"
	OpSoftmax   Op = "softmax"
	OpSum       Op = "sum"
	OpMax       Op = "max"
	OpTopK      Op = "top_k"
	OpTake      Op = "take"
	OpIndicator Op = "indicator"

	OpAdd      Op = "add"
	OpSub      Op = "sub"
	OpMul      Op = "mul"
	OpDiv      Op = "div"
	OpMaximum  Op = "maximum"
	OpMinimum  Op = "minimum"
	OpSelect   Op = "select"
	OpSiLU     Op = "silu"
	OpSigmoid  Op = "sigmoid"
	OpSoftplus Op = "softplus"
	OpGELU     Op = "gelu"
	OpGELUTanh Op = "gelu_tanh"
	OpTanh     Op = "tanh"
	OpExp      Op = "exp"
	OpLog      Op = "log"
	OpSqrt     Op = "sqrt"

	OpReshape   Op = "reshape"
	OpSlice     Op = "slice"
	OpConcat    Op = "concat"
	OpTranspose Op = "transpose"
)

type names = []string

var specs = slices.Concat(statelessSpecs, sequenceSpecs, attentionSpecs, recurrenceSpecs, sparseSpecs, mediaSpecs)

var statelessSpecs = []Spec{
	{
		Op: OpTokens, Class: Source, Attrs: names{"count"}, inferType: inferIndexSource,
		Example: newExample(Attrs{Count: 1024}),
		Shapes:  "→ index[tokens]",
		Meaning: "The token ids. The host rejects an id of `count` or more.",
	}, {
		Op: OpPositions, Class: Source, Attrs: names{"count"}, inferType: inferIndexSource,
		Example: newExample(Attrs{Count: 1024}),
		Shapes:  "→ index[tokens]",
		Meaning: "Each token's position in its sequence, from 0. The host rejects a position of `count` or more.",
	}, {
		Op: OpInput, Class: Source, Attrs: names{"name", "shape"}, inferType: inferInput,
		Example: newExample(Attrs{Name: "x", Shape: []int{8}}),
		Shapes:  "→ [tokens, shape]",
		Meaning: "Floats that the host supplies for each token, such as another entry's output.",
	}, {
		Op: OpWeight, Class: Source, Attrs: names{"name", "shape"}, inferType: inferWeight,
		Example: newExample(Attrs{Name: "w", Shape: []int{8}}),
		Shapes:  "→ [shape]",
		Meaning: "The model's tensor of that name. Its shape in the file must match, apart from axes of length 1.",
	}, {
		Op: OpConstant, Class: Source, Attrs: names{"shape", "values"}, inferType: inferConstant,
		Example: newExample(Attrs{Shape: []int{2}, Values: []float64{1, -2}}),
		Shapes:  "→ [shape]",
		Meaning: "The given finite numbers, last axis fastest.",
	},

	{
		Op: OpMatMul, Class: MatMul, Inputs: names{"x", "w"}, inferType: inferMatMul,
		Example: newExample(Attrs{}, tokenType(32), staticType(16, 32)),
		Shapes:  "[T, …, K], [N, K] → [T, …, N]",
		Meaning: "y[n] = Σ w[n, k] x[k].",
	}, {
		Op: OpMatMulHeads, Class: MatMul, Inputs: names{"x", "w"}, inferType: inferMatMulHeads,
		Example: newExample(Attrs{}, tokenType(2, 32), staticType(2, 16, 32)),
		Shapes:  "[T, H, K], [H, N, K] → [T, H, N]",
		Meaning: "y[h, n] = Σ w[h, n, k] x[h, k].",
	}, {
		Op: OpMatMulRouted, Class: MatMul, Inputs: names{"x", "w", "route"}, inferType: inferMatMulRouted,
		Example: newExample(Attrs{}, tokenType(32), staticType(4, 16, 32), indexType(4, 2)),
		Shapes:  "[T, K] or [T, A, K], [E, N, K], index[T, A] → [T, A, N]",
		Meaning: "MoE matmul: y[a, n] = Σ w[route[a], n, k] x[a, k]. An x without the axis A feeds every selected expert.",
	},

	{
		Op: OpGather, Class: RowWise, Inputs: names{"table", "index"}, inferType: inferGather,
		Example: newExample(Attrs{}, staticType(8, 32), indexType(8, 2)),
		Shapes:  "[N, D], index[T, …] → [T, …, D]",
		Meaning: "The table's row at each index.",
	}, {
		Op: OpRope, Class: RowWise, Inputs: names{"x", "frequencies"}, Attrs: names{"mode", "scale"},
		Modes: []Mode{Adjacent, Halves}, inferType: inferRope,
		Properties: ReadsPosition,
		Example:    newExample(Attrs{Mode: Halves, Scale: 1}, tokenType(2, 8), staticType(4)),
		Shapes:     "[tokens, …, D], [P] → [tokens, …, D]",
		Meaning: "Rotates pair j by θ = position × frequencies[j]: (a, b) becomes `scale` (a cos θ − b sin θ, " +
			"a sin θ + b cos θ). Pair j is elements (2j, 2j+1) when `adjacent` (GPT-J style) and (j, j+P) when `halves` (NeoX style). " +
			"Elements from 2P on pass through.",
	},
	newNormSpec(OpRMSNorm, "x / √(mean(x²) + `epsilon`)"),
	newNormSpec(OpLayerNorm, "(x − mean(x)) / √(variance(x) + `epsilon`)"),
	newNormSpec(OpL2Norm, "x / max(‖x‖, `epsilon`)"),
	{
		Op: OpSoftmax, Class: RowWise, Inputs: names{"x"}, inferType: inferLastAxisOp,
		Example: newExample(Attrs{}, tokenType(2, 8)),
		Shapes:  "[T, …, D] → [T, …, D]", Meaning: "eˣ / Σ eˣ along the last axis.",
	},
	newReductionSpec(OpSum, "The sum"),
	newReductionSpec(OpMax, "The largest element"),
	{
		Op: OpTopK, Class: RowWise, Inputs: names{"x"}, Attrs: names{"count"}, inferType: inferTopK,
		Example: newExample(Attrs{Count: 3}, tokenType(8)),
		Shapes:  "[T, …, D] → index[T, …, count]",
		Meaning: "The indices of the `count` largest elements of the last axis, largest first. A tie goes to the " +
			"lower index and NaN counts as −∞, so the indices are always distinct and in range.",
	}, {
		Op: OpTake, Class: RowWise, Inputs: names{"x", "index"}, inferType: inferTake,
		Example: newExample(Attrs{}, tokenType(8), indexType(8, 3)),
		Shapes:  "[T, …, D], index[T, …, A] → [T, …, A]", Meaning: "y[…, a] = x[…, index[…, a]].",
	}, {
		Op: OpIndicator, Class: RowWise, Inputs: names{"index"}, inferType: inferIndicator,
		Example: newExample(Attrs{}, indexType(8, 3)),
		Shapes:  "index[T, …, A] → [T, …, D]",
		Meaning: "Multi-hot encoding: 1 at each index of the last axis and 0 elsewhere. D is the length that the indices point into.",
	},

	newElementwiseSpec(OpAdd, "a + b", "a", "b"),
	newElementwiseSpec(OpSub, "a − b", "a", "b"),
	newElementwiseSpec(OpMul, "a b", "a", "b"),
	newElementwiseSpec(OpDiv, "a / b", "a", "b"),
	newElementwiseSpec(OpMaximum, "The larger of a and b", "a", "b"),
	newElementwiseSpec(OpMinimum, "The smaller of a and b", "a", "b"),
	newElementwiseSpec(OpSelect, "a where condition > 0, else b", "condition", "a", "b"),
	newElementwiseSpec(OpSiLU, "x / (1 + e⁻ˣ)", "x"),
	newElementwiseSpec(OpSigmoid, "1 / (1 + e⁻ˣ)", "x"),
	newElementwiseSpec(OpSoftplus, "ln(1 + eˣ)", "x"),
	newElementwiseSpec(OpGELU, "x (1 + erf(x / √2)) / 2", "x"),
	newElementwiseSpec(OpGELUTanh, "x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2", "x"),
	newElementwiseSpec(OpTanh, "tanh x", "x"),
	newElementwiseSpec(OpExp, "eˣ", "x"),
	newElementwiseSpec(OpLog, "ln x", "x"),
	newElementwiseSpec(OpSqrt, "√x", "x"),

	{
		Op: OpReshape, Class: Movement, Inputs: names{"x"}, Attrs: names{"shape"}, inferType: inferReshape,
		Example: newExample(Attrs{Shape: []int{4, 4}}, tokenType(2, 8)),
		Shapes:  "[T, …] → [T, shape]", Meaning: "The same elements in the same order.",
	}, {
		Op: OpSlice, Class: Movement, Inputs: names{"x"}, Attrs: names{"axis", "start", "count"}, inferType: inferSlice,
		Example: newExample(Attrs{Axis: 1, Start: 2, Count: 3}, tokenType(2, 8)),
		Shapes:  "[T, …, D, …] → [T, …, count, …]", Meaning: "`count` elements of `axis`, from `start`.",
	}, {
		Op: OpConcat, Class: Movement, Inputs: names{"x..."}, Attrs: names{"axis"}, inferType: inferConcat,
		Example: newExample(Attrs{Axis: 1}, tokenType(2, 8), tokenType(2, 4)),
		Shapes:  "[T, …, A, …], [T, …, B, …] → [T, …, A+B, …]", Meaning: "The inputs concatenated along `axis`.",
	}, {
		Op: OpTranspose, Class: Movement, Inputs: names{"x"}, Attrs: names{"order"}, inferType: inferTranspose,
		Example: newExample(Attrs{Order: []int{1, 0}}, tokenType(2, 8)),
		Shapes:  "[T, …] → [T, …]", Meaning: "Axis i of the result is axis order[i] of x.",
	},
}

func newNormSpec(op Op, formula string) Spec {
	return Spec{
		Op: op, Class: RowWise, Inputs: names{"x"}, Attrs: names{"epsilon"}, inferType: inferLastAxisOp,
		Example: newExample(Attrs{Epsilon: 1e-5}, tokenType(2, 8)),
		Shapes:  "[T, …, D] → [T, …, D]", Meaning: formula + " along the last axis.",
	}
}

func newReductionSpec(op Op, description string) Spec {
	return Spec{
		Op: op, Class: RowWise, Inputs: names{"x"}, Attrs: names{"axis"}, inferType: inferReduction,
		Example: newExample(Attrs{Axis: 1}, tokenType(2, 8)),
		Shapes:  "[T, …, D, …] → [T, …, 1, …]", Meaning: description + " along `axis`.",
	}
}

func newElementwiseSpec(op Op, formula string, inputs ...string) Spec {
	return Spec{
		Op: op, Class: Elementwise, Inputs: inputs, inferType: inferBroadcast,
		Example: newExample(Attrs{}, slices.Repeat([]Type{tokenType(2, 8)}, len(inputs))...),
		Shapes:  "broadcast", Meaning: formula + ".",
	}
}
