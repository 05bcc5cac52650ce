package conformance

import (
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// recurrenceCase is one use of linear_recurrence. decay is the shape of one head's decay.
type recurrenceCase struct {
	mode                           abi.Mode
	keyHeadCount, headCount, count int
	keyDim, valueDim               int
	decay                          []int
	hasBeta                        bool
}

// recurrenceCases has each mode with each rank of decay, each head grouping, and sizes that fill no tile.
var recurrenceCases = []recurrenceCase{
	{abi.Additive, 2, 4, 2, 128, 64, nil, true},             // Mamba-2
	{abi.Delta, 2, 2, 1, 128, 128, []int{128}, true},        // Kimi delta attention
	{abi.Additive, 2, 2, 1, 16, 320, []int{320, 16}, false}, // Mamba-1
	{abi.Additive, 2, 8, 2, 7, 69, nil, false},
	{abi.Additive, 2, 4, 1, 21, 67, []int{21}, true},
	{abi.Delta, 2, 6, 3, 40, 33, nil, false},
	{abi.Delta, 1, 2, 2, 71, 5, []int{71}, true},
	{abi.Delta, 1, 1, 1, abi.MaxStateWidth, 9, []int{9, abi.MaxStateWidth}, true},
}

// buildMambaMixer has convolutions of matmuls, which a device may fuse, and a scan whose input is also read after it.
func buildMambaMixer(b *builder) {
	const groupCount, headCount, headDim, stateSize = 2, 4, 40, 24
	const innerSize, groupStates = headCount * headDim, groupCount * stateSize
	x := b.input(64)
	mixed := x.linear(quant.F32, innerSize+2*groupStates)
	mixed = mixed.then(abi.OpConv, b.matrix(quant.F32, mixed.Last(), 4)).add(b.vector(mixed.Last())).then(abi.OpSiLU)
	u := mixed.slice(0, 0, innerSize).reshape(headCount, headDim)
	k := mixed.slice(0, innerSize, groupStates).reshape(groupCount, stateSize)
	q := mixed.slice(0, innerSize+groupStates, groupStates).reshape(groupCount, stateSize)
	dt := x.linear(quant.F32, headCount).then(abi.OpSoftplus)
	y := q.with(abi.OpLinearRecurrence, abi.Attrs{Mode: abi.Additive, Count: headCount / groupCount}, k, u, dt.times(-0.3).then(abi.OpExp), dt)
	y.add(u).flat().linear(quant.F32, 64).output("mixer", toleranceDeepF32)

	twice := x.linear(quant.F32, 37).then(abi.OpConv, b.matrix(quant.F32, 37, 2)).then(abi.OpConv, b.matrix(quant.F32, 37, abi.MaxTaps))
	twice.output("two convolutions", toleranceDeepF32)
	exact := b.inputOf(fillExactlyRepresentable, 64)
	exact.linear(quant.Q80, 72).then(abi.OpConv, b.matrix(quant.F32, 72, 4)).output("after a quantized matmul", toleranceF16)
}

func buildLinearRecurrences(tolerance float64) func(*builder) {
	return func(b *builder) {
		for _, c := range recurrenceCases {
			k := b.input(c.keyHeadCount, c.keyDim).norm(abi.OpL2Norm)
			decay := b.inputOf(newUnitIntervalFill(true), append([]int{c.headCount}, c.decay...)...)
			inputs := []value{k, b.input(c.headCount, c.valueDim), decay}
			if c.hasBeta {
				inputs = append(inputs, b.inputOf(newUnitIntervalFill(false), c.headCount))
			}
			y := b.query(c.keyHeadCount, c.keyDim).with(abi.OpLinearRecurrence, abi.Attrs{Mode: c.mode, Count: c.count}, inputs...)
			y.output(fmt.Sprint("linear_recurrence", c), tolerance)
		}
		// A device may normalize only the key head that it reads, but here other heads are read too.
		q, k := b.query(2, 8).norm(abi.OpRMSNorm), b.input(2, 8).norm(abi.OpL2Norm)
		q.times(2).output("query", tolerance)
		decay := b.inputOf(newUnitIntervalFill(true), 4)
		q.with(abi.OpLinearRecurrence, abi.Attrs{Mode: abi.Additive, Count: 1}, k, k.reshape(4, 4), decay).output("keys as values", tolerance)
	}
}
