package sdk

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// Add returns t + u. Elementwise ops broadcast by axis name: one operand has every axis, and the others have a
// subset of them, in the same order.
func (t Tensor) Add(u Tensor) Tensor { return t.elementwise(abi.OpAdd, u) }

// Sub returns t − u.
func (t Tensor) Sub(u Tensor) Tensor { return t.elementwise(abi.OpSub, u) }

// Mul returns t ⊙ u.
func (t Tensor) Mul(u Tensor) Tensor { return t.elementwise(abi.OpMul, u) }

// Div returns t / u.
func (t Tensor) Div(u Tensor) Tensor { return t.elementwise(abi.OpDiv, u) }

// Maximum returns the larger of t and u.
func (t Tensor) Maximum(u Tensor) Tensor { return t.elementwise(abi.OpMaximum, u) }

// Minimum returns the smaller of t and u.
func (t Tensor) Minimum(u Tensor) Tensor { return t.elementwise(abi.OpMinimum, u) }

// Select returns a where t > 0, and b elsewhere.
func (t Tensor) Select(a, b Tensor) Tensor { return t.elementwise(abi.OpSelect, a, b) }

// Scale returns factor·t.
func (t Tensor) Scale(factor float64) Tensor {
	if factor == 1 {
		return t
	}
	return t.Mul(t.b.addConstant([]float64{factor}))
}

// Shift returns t + term.
func (t Tensor) Shift(term float64) Tensor { return t.Add(t.b.addConstant([]float64{term})) }

// Clamp limits t to [low, high].
func (t Tensor) Clamp(low, high float64) Tensor {
	return t.Maximum(t.b.addConstant([]float64{low})).Minimum(t.b.addConstant([]float64{high}))
}

// SiLU returns t·σ(t).
func (t Tensor) SiLU() Tensor { return t.elementwise(abi.OpSiLU) }

// Sigmoid returns σ(t) = 1 / (1 + e⁻ᵗ).
func (t Tensor) Sigmoid() Tensor { return t.elementwise(abi.OpSigmoid) }

// Softplus returns ln(1 + eᵗ).
func (t Tensor) Softplus() Tensor { return t.elementwise(abi.OpSoftplus) }

// GELU returns the exact form, with erf.
func (t Tensor) GELU() Tensor { return t.elementwise(abi.OpGELU) }

// GELUTanh returns GELU's approximation with tanh.
func (t Tensor) GELUTanh() Tensor { return t.elementwise(abi.OpGELUTanh) }

// Tanh returns tanh t.
func (t Tensor) Tanh() Tensor { return t.elementwise(abi.OpTanh) }

// SoftCap returns limit·tanh(t/limit), or t if limit is 0.
func (t Tensor) SoftCap(limit float64) Tensor {
	if limit == 0 {
		return t
	}
	return t.Scale(1 / limit).Tanh().Scale(limit)
}

// Exp returns eᵗ.
func (t Tensor) Exp() Tensor { return t.elementwise(abi.OpExp) }

// Log returns ln t.
func (t Tensor) Log() Tensor { return t.elementwise(abi.OpLog) }

// Sqrt returns √t.
func (t Tensor) Sqrt() Tensor { return t.elementwise(abi.OpSqrt) }

func (t Tensor) elementwise(op abi.Op, others ...Tensor) Tensor {
	operands := append([]Tensor{t}, others...)
	if !t.b.checkTensors(operands...) {
		return t.b.poison()
	}
	highestRank := slices.MaxFunc(operands, func(a, b Tensor) int { return len(a.axes) - len(b.axes) })
	for i, u := range operands {
		operands[i] = u.broadcastTo(highestRank)
	}
	return t.b.add(op, abi.Attrs{}, highestRank.axes, operands...)
}

// broadcastTo inserts an axis of size 1 for each axis of target that t lacks, since the ABI broadcasts by position.
func (t Tensor) broadcastTo(target Tensor) Tensor {
	var axes []Dim
	rest := t.axes
	for _, d := range target.axes {
		if len(rest) > 0 && rest[0].equals(d) {
			axes = append(axes, d)
			rest = rest[1:]
		} else if len(axes) > 0 {
			axes = append(axes, unitAxis)
		}
	}
	if len(rest) > 0 {
		return t.b.fail("cannot broadcast %[2]v to %[1]v: the axis %[3]v has no match", target, t, rest[0])
	}
	return t.As(axes...)
}

// Broadcast repeats t along each of the given axes that it lacks. Its own axes must be among them, in the same order.
func (t Tensor) Broadcast(axes ...Dim) Tensor {
	if !t.b.checkTensors(t) || !t.b.checkAxes(axes...) {
		return t.b.poison()
	}
	unitAxes := slices.Repeat([]Dim{unitAxis}, len(axes))
	current := slices.Clone(unitAxes)
	rest := t.axes
	for i, d := range axes {
		if len(rest) > 0 && rest[0].equals(d) {
			current[i] = d
			rest = rest[1:]
		} else if d.Size > abi.MaxRowSize {
			return t.b.fail("cannot broadcast along %v: the limit is %d", d, abi.MaxRowSize)
		}
	}
	if len(rest) > 0 {
		return t.b.fail("cannot broadcast %v to %s: the axis %v has no match", t, formatAxes(axes), rest[0])
	}
	t = t.As(current...)
	for i, d := range axes {
		if !current[i].equals(d) {
			ones := t.b.addConstant(slices.Repeat([]float64{1}, d.Size), replaceAxis(unitAxes, i, d)...)
			current = replaceAxis(current, i, d)
			t = t.b.add(abi.OpMul, abi.Attrs{}, current, t, ones)
		}
	}
	return t
}

// Outer returns the outer product of two vectors, [t's axis, u's axis].
func (t Tensor) Outer(u Tensor) Tensor {
	return t.b.add(abi.OpMul, abi.Attrs{}, []Dim{t.Last(), u.Last()}, t.As(t.Last(), unitAxis), u.As(u.Last()))
}

// RMSNorm returns t / √(mean(t²) + eps) along the last axis, without a weight.
func (t Tensor) RMSNorm(eps float64) Tensor { return t.norm(abi.OpRMSNorm, eps) }

// LayerNorm returns (t − mean) / √(variance + eps) along the last axis, without a weight.
func (t Tensor) LayerNorm(eps float64) Tensor { return t.norm(abi.OpLayerNorm, eps) }

// L2Norm returns t / max(‖t‖, eps) along the last axis.
func (t Tensor) L2Norm(eps float64) Tensor { return t.norm(abi.OpL2Norm, eps) }

func (t Tensor) norm(op abi.Op, eps float64) Tensor {
	return t.b.add(op, abi.Attrs{Epsilon: round32(eps)}, t.axes, t)
}

// Softmax returns eᵗ / Σ eᵗ along the last axis.
func (t Tensor) Softmax() Tensor { return t.b.add(abi.OpSoftmax, abi.Attrs{}, t.axes, t) }

// Sum reduces an axis by addition, and removes it.
func (t Tensor) Sum(axis Dim) Tensor { return t.reduce(abi.OpSum, axis) }

// Max reduces an axis to its largest element, and removes it.
func (t Tensor) Max(axis Dim) Tensor { return t.reduce(abi.OpMax, axis) }

func (t Tensor) reduce(op abi.Op, axis Dim) Tensor {
	i, ok := t.findAxis(axis)
	if !ok {
		return t.b.poison()
	}
	return t.b.add(op, abi.Attrs{Axis: i}, replaceAxis(t.axes, i, unitAxis), t).As(replaceAxis(t.axes, i)...)
}

// TopK returns the indices of the largest elements of the last axis, largest first.
func (t Tensor) TopK(k Dim) Tensor {
	index := t.b.add(abi.OpTopK, abi.Attrs{Count: k.Size}, t.withLast(k), t)
	index.indexedAxis = t.Last()
	return index
}

// Take gathers the elements of the last axis at the given indices.
func (t Tensor) Take(index Tensor) Tensor {
	if !t.checkAxesMatch(t.Last(), index, index.indexedAxis) {
		return t.b.poison()
	}
	return t.b.add(abi.OpTake, abi.Attrs{}, index.axes, t, index)
}

// ToIndices converts each number of a vector to the nearest index of the axis. It is a top-1 search, so that the
// indices are in range whatever a model file holds.
func (t Tensor) ToIndices(axis Dim) Tensor {
	if axis.Size > abi.MaxRowSize {
		return t.b.fail("cannot convert to indices of %v: the limit is %d", axis, abi.MaxRowSize)
	}
	candidates := make([]float64, max(0, axis.Size))
	for i := range candidates {
		candidates[i] = float64(i)
	}
	difference := t.Broadcast(t.Last(), axis).Sub(t.b.addConstant(candidates, axis))
	return difference.Mul(difference).Scale(-1).TopK(unitAxis).As(t.Last())
}

// Indicator converts indices to a multi-hot vector: 1 at each index and 0 elsewhere.
func (t Tensor) Indicator() Tensor {
	return t.b.add(abi.OpIndicator, abi.Attrs{}, t.withLast(t.indexedAxis), t)
}

// Rows gathers a table's row at each index (an embedding lookup).
func (t Tensor) Rows(index Tensor) Tensor {
	if !t.checkAxesMatch(t.Axis(0), index, index.indexedAxis) {
		return t.b.poison()
	}
	return t.b.add(abi.OpGather, abi.Attrs{}, slices.Concat(index.axes, t.axes[1:]), t, index)
}

// Dot is matmul. It multiplies the last axis by weights: a vector [in], a matrix [out, in], or, when t is [heads,
// in], one matrix for each head, [heads, out, in].
func (t Tensor) Dot(w Tensor) Tensor {
	switch {
	case !t.b.checkTensors(w) || !t.checkAxesMatch(t.Last(), w, w.Last()):
		return t.b.poison()
	case len(w.axes) == 1:
		return t.Dot(w.As(unitAxis, w.Last())).Split(unitAxis)
	case len(w.axes) == 2:
		return t.b.add(abi.OpMatMul, abi.Attrs{}, t.withLast(w.Axis(0)), t, w)
	case !t.checkAxesMatch(t.Axis(0), w, w.Axis(0)):
		return t.b.poison()
	}
	return t.b.add(abi.OpMatMulHeads, abi.Attrs{}, t.withLast(w.Axis(1)), t, w)
}

// DotRouted is the MoE matmul. It multiplies [in] or [active, in] by the matrices of w, [experts, out, in], that
// expertIDs selects. The result is [active, out].
func (t Tensor) DotRouted(w, expertIDs Tensor) Tensor {
	if !t.b.checkTensors(w, expertIDs) || !t.checkAxesMatch(t.Last(), w, w.Last()) || !w.checkAxesMatch(w.Axis(0), expertIDs, expertIDs.indexedAxis) {
		return t.b.poison()
	}
	return t.b.add(abi.OpMatMulRouted, abi.Attrs{}, []Dim{expertIDs.Last(), w.Axis(1)}, t, w, expertIDs)
}
