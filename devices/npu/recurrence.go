package npu

import (
	"slices"

	"github.com/archhost/archhost/devices/plan"
)

// addRecurrentState declares n's recurrent state as a graph input. setNext declares its next value as a graph output.
func (l *lowering) addRecurrentState(n *plan.Node, shape ...int) (state string, setNext func(next string)) {
	s := l.states[n.State]
	state = l.addInput(shape, func(d *dispatch, x []float32) {
		if d.positions[d.firstRow] == 0 {
			clear(x)
		} else {
			copy(x, viewFloats(s.getBytes(d.sequence.StateSlot)))
		}
	})
	return state, func(next string) {
		l.addOutput(next, shape, func(d *dispatch, y []float32) { copy(viewFloats(s.getBytes(d.sequence.StateSlot)), y) })
	}
}

// addRowMask declares a graph input with 1 for each row where isSet holds, else 0. rowCount excludes padding rows.
func (l *lowering) addRowMask(isSet func(row, rowCount int) bool, shape ...int) string {
	return l.addInput(shape, func(d *dispatch, x []float32) {
		for row := range x {
			x[row] = boolToFloat(isSet(row, d.rowCount))
		}
	})
}

// addConstantMask adds a constant [rows, columnCount] with 1 where isSet holds, else 0.
func (l *lowering) addConstantMask(columnCount int, isSet func(row, column int) bool) string {
	x := make([]float32, l.rowCount*columnCount)
	for i := range x {
		x[i] = boolToFloat(isSet(i/columnCount, i%columnCount))
	}
	return l.Floats([]int{l.rowCount, columnCount}, x...)
}

func boolToFloat(condition bool) float32 {
	if condition {
		return 1
	}
	return 0
}

// lowerConv keeps the last kernelSize−1 input rows as its state, oldest first.
func (l *lowering) lowerConv(n *plan.Node) string {
	w := n.In[1].Constant
	channelCount, kernelSize := w.Shape[0], w.Shape[1]
	state, setNextState := l.addRecurrentState(n, kernelSize-1, channelCount)
	padded := l.concat(0, state, l.getValue(n.In[0]))
	weights := l.addInitializers(newTransposedEncoding(w))[0] // [kernelSize, channels]
	lastRowMask := l.addRowMask(func(row, rowCount int) bool { return row == rowCount-1 }, 1, l.rowCount)
	y := l.Op("Mul", l.slice(padded, 0, 0, l.rowCount), l.slice(weights, 0, 0, 1))
	var nextStateRows []string
	for k := 1; k < kernelSize; k++ {
		shifted := l.slice(padded, 0, k, k+l.rowCount)
		y = l.Op("Add", y, l.Op("Mul", shifted, l.slice(weights, 0, k, k+1)))
		nextStateRows = append(nextStateRows, l.Op("MatMul", lastRowMask, shifted))
	}
	setNextState(l.concat(0, nextStateRows...))
	return y
}

// lowerDeltaRule uses the chunkwise-parallel form (arXiv:2412.06464, section 3.3). With the state S as
// [key, value], d[i, j] the decay from token j to token i, and g[i] the decay from S, the updates solve
//
//	u[i] = beta[i] (v[i] − g[i] k[i] S − Σ_{j<i} d[i, j] (k[i]·k[j]) u[j])
//
// and then y[i] = g[i] q[i] S + Σ_{j≤i} d[i, j] (q[i]·k[j]) u[j].
func (l *lowering) lowerDeltaRule(n *plan.Node) string {
	keys, headCount, rowCount := n.In[1], n.Shape[0], l.rowCount
	getHeadMajor := func(in *plan.Node) string { // [heads, rows, headDim]
		return l.transpose(l.concat(1, slices.Repeat([]string{l.getValue(in)}, headCount/in.Shape[0])...), 1, 0, 2)
	}
	getColumn := func(in *plan.Node) string {
		return l.reshape(l.transpose(l.getValue(in), 1, 0), headCount, rowCount, 1)
	}
	q := getHeadMajor(n.In[0])
	k := getHeadMajor(n.In[1])
	v := getHeadMajor(n.In[2])
	validMask := l.addRowMask(func(row, rowCount int) bool { return row < rowCount }, rowCount, 1) // padding neither decays nor updates
	beta := l.Op("Mul", getColumn(n.In[4]), validMask)
	kT := l.transpose(k, 0, 2, 1)
	state, setNextState := l.addRecurrentState(n, headCount, keys.Last(), n.Last())

	decays := l.accumulateDecays(getColumn(n.In[3]), validMask)
	g := l.slice(decays, 2, 0, 1)
	d := l.slice(decays, 2, 1, 1+rowCount)
	u := l.Op("Mul", beta, l.Op("Sub", v, l.Op("Mul", g, l.Op("MatMul", k, state))))
	if rowCount > 1 {
		u = l.Op("MatMul", l.invertUnitLowerTriangular(l.Op("Mul", l.Op("Mul", l.Op("MatMul", k, kT), d), beta)), u)
	}
	getLastRow := func(x string) string { return l.slice(x, 1, rowCount-1, rowCount) }
	setNextState(l.Op("Add", l.Op("Mul", state, getLastRow(g)), l.Op("MatMul", l.Op("Mul", kT, getLastRow(d)), u)))

	causalDecays := l.Op("Mul", d, l.addConstantMask(rowCount, func(i, j int) bool { return j <= i }))
	y := l.Op("Add", l.Op("Mul", g, l.Op("MatMul", q, state)), l.Op("MatMul", l.Op("Mul", l.Op("MatMul", q, kT), causalDecays), u))
	return l.transpose(y, 1, 0, 2)
}

// accumulateDecays returns [heads, rows, 1+rows], where element [i, c] is the product of the decays of tokens
// c to i. It is a Hillis-Steele prefix product, because differences of cumulative log sums cancel in F16.
func (l *lowering) accumulateDecays(decay, validMask string) string {
	mask := l.Op("Mul", validMask, l.addConstantMask(1+l.rowCount, func(i, c int) bool { return i >= c }))
	x := l.Op("Add", l.Op("Mul", decay, mask), l.Op("Sub", l.Scalar(1), mask))
	for stride := 1; stride < l.rowCount; stride *= 2 {
		x = l.concat(1, l.slice(x, 1, 0, stride), l.Op("Mul", l.slice(x, 1, stride, l.rowCount), l.slice(x, 1, 0, l.rowCount-stride)))
	}
	return x
}

// invertUnitLowerTriangular returns (I + L)⁻¹, where L is the strictly lower triangle of x. It merges the
// inverses of diagonal blocks in pairs, which stays bounded where the Neumann series would overflow.
func (l *lowering) invertUnitLowerTriangular(x string) string {
	selectOffDiagonalBlocks := func(size int) string {
		return l.Op("Mul", x, l.addConstantMask(l.rowCount, func(i, j int) bool { return i/size%2 == 1 && j/size == i/size-1 }))
	}
	y := l.Op("Sub", l.addConstantMask(l.rowCount, func(i, j int) bool { return i == j }), selectOffDiagonalBlocks(1))
	for size := 2; size < l.rowCount; size *= 2 {
		y = l.Op("Sub", y, l.Op("MatMul", l.Op("MatMul", y, selectOffDiagonalBlocks(size)), y))
	}
	return y
}
