package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

func filterFormats(blockWeights int, prefix string) []quant.Type {
	return slices.DeleteFunc(quant.Types(), func(t quant.Type) bool {
		return t.BlockWeights() != blockWeights || !strings.HasPrefix(t.String(), prefix)
	})
}

// buildFormatCase runs gather and the three matmul ops in each format. Most inputs are exactly
// representable, so that the tolerance is tight enough to detect one misread code.
func buildFormatCase(types ...quant.Type) func(*builder) {
	return func(b *builder) {
		// Where the block size allows, K is odd or not a multiple of 256.
		sizesK := map[int][2]int{1: {37, 261}, 32: {96, 288}, 128: {128, 384}, 256: {256, 768}}[types[0].BlockWeights()]
		smallK, largeK := sizesK[0], sizesK[1]
		x, exactX, perHead := b.input(512), b.inputOf(fillExactlyRepresentable, largeK), b.inputOf(fillExactlyRepresentable, 3, smallK)
		expertIDs := b.input(5).topK(3)
		for _, format := range types {
			name, tolerance := format.String(), ternary(format == quant.F32, toleranceF32, toleranceF16)
			b.weight(format, 1, 5, largeK).then(abi.OpGather, expertIDs).output(name+" gather", toleranceF32)
			x.linear(format, 48).output(name+" matmul", getMatMulTolerance(format))
			exactX.linear(format, 19).output(name+" matmul, exact input", tolerance)
			perHead.then(abi.OpMatMulHeads, b.matrix(format, 3, 17, smallK)).output(name+" matmul_heads", tolerance)
			perHead.routed(format, 18, expertIDs).output(name+" matmul_routed", tolerance)
		}
	}
}

// scaledMatrix is matrix in FP8, with scaleCount quant.RowScales.
func (b *builder) scaledMatrix(scaleCount int, shape ...int) value {
	name := fmt.Sprint("weight", len(b.weights))
	matrix := b.matrix(quant.F8E4M3, shape...)
	scales := make([]float32, scaleCount)
	for i := range scales {
		scales[i] = 0.5 + b.rng.Float32()
	}
	tensor := b.weights[name]
	tensor.RowScales = &quant.RowScales{Count: scaleCount, Values: func() []float32 { return scales }}
	b.weights[name] = tensor
	return matrix
}

// buildRowScales reads weights with a scale for the tensor, for each matrix and for each row.
func buildRowScales(b *builder) {
	x, perHead, expertIDs := b.inputOf(fillExactlyRepresentable, 64), b.inputOf(fillExactlyRepresentable, 3, 64), b.input(3).topK(2)
	for _, scaleCount := range []int{1, 3, 48} {
		name := fmt.Sprint(scaleCount, " scales, ")
		stack := b.scaledMatrix(scaleCount, 3, 16, 64)
		stack.reshape(48, 64).slice(0, 15, 3).then(abi.OpGather, expertIDs).output(name+"gather", toleranceF32)
		fused := x.then(abi.OpMatMul, stack.reshape(48, 64))
		fused.slice(0, 0, 24).mul(fused.slice(0, 24, 24)).output(name+"gate and up", toleranceF16)
		perHead.then(abi.OpMatMulHeads, stack).output(name+"matmul_heads", toleranceF16)
		x.then(abi.OpMatMulRouted, stack, expertIDs).mul(b.input(2, 1)).sum(0).output(name+"expert reduction", toleranceF16)
	}
}

// buildMatMulShapes covers the extremes of each matmul's shape in the common formats.
func buildMatMulShapes(b *builder) {
	long, x, several := b.inputOf(fillExactlyRepresentable, 4352), b.inputOf(fillExactlyRepresentable, 256), b.inputOf(fillExactlyRepresentable, 2, 3, 256)
	expertIDs := b.input(4).topK(2)
	for _, format := range []quant.Type{quant.F32, quant.F16, quant.Q80, quant.Q4K, quant.Q6K} {
		name, tolerance := format.String(), ternary(format == quant.F32, toleranceF32, toleranceF16)
		long.linear(format, 9).output(name+" long rows", tolerance)
		x.linear(format, 531).output(name+" many rows", tolerance)
		x.linear(format, 1).output(name+" one row", tolerance)
		several.linear(format, 16).output(name+" several vectors", tolerance)
		x.routed(format, 33, expertIDs).output(name+" one vector for all experts", tolerance)
		x.pick().linear(format, 35).output(name+" output rows", tolerance)
	}
	b.input(1).linear(quant.F32, 5).output("one column", toleranceF32)
	x.times(0).linear(quant.Q4K, 16).output("zeros", 0)
	for _, scale := range []float64{1.0 / 256, 256} {
		x.times(scale).linear(quant.Q4K, 32).times(1/scale).output(fmt.Sprint("input times ", scale), toleranceF16)
	}
	x.routed(quant.Q40, 32, b.inputOf(newChoiceFill(0), 6).topK(1)).output("every token to one expert", toleranceF16)
	x.routed(quant.F32, 8, b.input(2, 3).topK(2).flat()).output("an expert twice", toleranceF32)
	x.routed(quant.F32, 4, b.tokens().reshape(1)).output("routed by token", toleranceF32)
	x.pick().routed(quant.Q80, 32, b.input(4).pick().topK(2)).output("routed output rows", toleranceF16)

	whole := b.matrix(quant.Q4K, 2, 48, 256)
	x.then(abi.OpMatMul, whole.reshape(96, 256).slice(0, 7, 50)).output("rows of a weight", toleranceF16)
	several.slice(1, 0, 1).reshape(2, 256).then(abi.OpMatMulHeads, whole.slice(1, 16, 32)).output("rows of each head", toleranceF16)
	b.input(2, 48).then(abi.OpMatMulHeads, whole.transpose(0, 2, 1)).output("transposed weight", toleranceF32)

	// MXFP4's scales have a wider range than F16.
	b.weight(quant.MXFP4, 0x1p-30, 4, 64).then(abi.OpGather, expertIDs).times(0x1p30).output("MXFP4 with small scales", toleranceF32)
	x.then(abi.OpMatMul, b.weight(quant.MXFP4, 256, 16, 256)).times(1.0/4096).output("MXFP4 with large scales", toleranceF16)
}

// buildSplitKMatMuls has a small N and a large K, for which a device may use split-K. An F32 weight and
// its input keep full precision even in a quantized model.
func buildSplitKMatMuls(b *builder) {
	x := b.inputOf(fillExactlyRepresentable, 4352).add(*b.quantizedZero)
	b.input(4352).add(*b.quantizedZero).linear(quant.F32, 69).output("F32", toleranceF32)
	x.linear(quant.Q4K, 130).output("Q4_K", toleranceF16)
	x.linear(quant.F16, 9).output("F16", toleranceF16)
}

// buildMatMulFusions has patterns that the planner may fuse with a matmul, and similar ones that it must not.
// The first loop's rows have over 128 elements, the minimum for an epilogue of the GPU's GEMM.
func buildMatMulFusions(b *builder) {
	for _, format := range []quant.Type{quant.F32, quant.Q4K} {
		x, name, tolerance := b.input(256), format.String()+" ", 2*getMatMulTolerance(format)
		normed := x.scaledNorm()
		normed.linear(format, 256).add(b.vector(256)).add(x).output(name+"norm, bias and residual", tolerance)
		gate := normed.linear(format, 136)
		gate.output(name+"a gate that is also read", tolerance)
		gate.then(abi.OpSiLU).mul(normed.linear(quant.F32, 136)).output(name+"gate and up in two formats", tolerance)
		fused := x.linear(format, 266)
		fused.slice(0, 0, 133).then(abi.OpGELUTanh).mul(fused.slice(0, 133, 133)).output(name+"gate and up in one weight", tolerance)
		parts := x.linear(format, 196)
		parts.slice(0, 3, 30).output(name+"first part", tolerance)
		parts.slice(0, 64, 131).then(abi.OpTanh).output(name+"second part", tolerance)

		expertIDs := b.input(6).topK(3)
		both := x.routed(format, 96, expertIDs)
		intermediate := both.slice(1, 0, 48).then(abi.OpSiLU).mul(both.slice(1, 48, 48))
		intermediate.output(name+"experts with gate and up in one weight", tolerance)
		biased := x.routed(format, 44, expertIDs).add(b.vector(6, 44).then(abi.OpGather, expertIDs))
		biased.output(name+"experts with biases", tolerance)
		biased.mul(b.input(3, 1)).sum(0).flat().add(b.input(44)).output(name+"expert reduction of a value that is also read", tolerance)
	}
	x := b.input(50)
	y := x.linear(quant.F32, 4, 6)
	y.mul(y).output("square", toleranceF32)
	y.mul(b.input(4, 1)).add(b.vector(6)).output("broadcast after a reshape", toleranceF32)
	y.add(b.input(2, 1, 1)).output("broadcast result", toleranceF32)
	y.transpose(1, 0).add(x.linear(quant.F32, 6, 4)).output("transposed result", toleranceF32)
	x.linear(quant.F32, 1).then(abi.OpSigmoid).mul(x.linear(quant.F32, 30)).output("scalar gate", toleranceF32)
	x.linear(quant.F32, 9).mul(x.linear(quant.F32, 9)).add(x.linear(quant.F32, 9)).output("three matmuls", toleranceF32)
	x.linear(quant.F32, 9).add(b.input(7).linear(quant.F32, 9)).output("matmuls of two inputs", toleranceF32)
	x.routed(quant.F32, 9, b.input(4).topK(2)).sum(1).output("sum that is no expert reduction", toleranceF32)
}

// buildStreamMixers has the patterns of a hyper-connection, which the planner may fuse with its matmuls.
func buildStreamMixers(b *builder) {
	for _, format := range []quant.Type{quant.F32, quant.Q80} {
		gated := b.input(64).linear(format, 4, 48).then(abi.OpSigmoid).mul(b.input(4, 48))
		gated.sum(0).times(0.25).output(format.String()+" sum of parts", 2*getMatMulTolerance(format))
	}
	b.input(3, 1028).norm(abi.OpRMSNorm).flat().linear(quant.F32, 70).output("norm of a few long vectors", toleranceF32)
}
