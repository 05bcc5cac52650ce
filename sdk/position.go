package sdk

import "github.com/archhost/archhost/abi"

// MapPositions returns f(⌊(position + offset) / period⌋) for each token. f is elementwise, and is applied to a table
// of the whole context, which the host folds at load.
func (s Scope) MapPositions(period Dim, offset int, f func(Tensor) Tensor) Tensor {
	positions := NewDim("positions", s.Context())
	if !s.b.checkAxes(period, positions) {
		return s.b.poison()
	}
	period.Size = min(period.Size, positions.Size+offset)
	periods := NewDim("periods", (positions.Size+offset+period.Size-1)/period.Size)
	table := f(s.newRange(periods)).Broadcast(periods, period).Flatten()
	return table.Slice(table.Last(), offset, positions).As(positions, unitAxis).Rows(s.Positions(positions)).As()
}

// newRange returns the constant 0, 1, 2, … along an axis. It is a sum of two short constants, to keep the graph small.
func (s Scope) newRange(axis Dim) Tensor {
	const maxInnerSize = 4096
	newMultiples := func(axis Dim, step int) Tensor {
		values := make([]float64, axis.Size)
		for i := range values {
			values[i] = float64(i * step)
		}
		return s.Constant(values, axis)
	}
	if axis.Size > abi.MaxAxis {
		return s.b.fail("the axis %v exceeds the limit %d", axis, abi.MaxAxis)
	}
	inner := NewDim("inner", min(axis.Size, maxInnerSize))
	outer := NewDim("outer", (axis.Size+inner.Size-1)/inner.Size)
	values := newMultiples(outer, inner.Size).Broadcast(outer, inner).Add(newMultiples(inner, 1)).Flatten()
	return values.Slice(values.Last(), 0, axis)
}

// AttentionTemperature returns a function that multiplies queries by 1 + β·ln(1 + ⌊(position + offset) / period⌋)
// (arXiv:2501.19399). β is attention.temperature_scale; if it is absent or 0, periodKey is not read.
func (s Scope) AttentionTemperature(periodKey string, offset int) func(q Tensor) Tensor {
	beta := s.FloatOr("attention.temperature_scale", 0)
	if beta == 0 {
		return func(q Tensor) Tensor { return q }
	}
	return s.MapPositions(s.Dim("period", periodKey), offset, func(n Tensor) Tensor { return n.Shift(1).Log().Scale(beta).Shift(1) }).Mul
}
