package sdk

import "math"

// RelativeBias is a relative position bias, which attention adds to its scaled scores. An offset is a key's
// position minus the query's. Offsets outside the table have no bias.
type RelativeBias struct {
	// Table is [heads, offsets]. It is a constant, or it depends on the query's token.
	Table Tensor
	// FirstOffset is the offset of the table's first column.
	FirstOffset int
}

func newZeroBias(q Tensor) RelativeBias {
	heads := q.Axis(0)
	return RelativeBias{Table: q.b.addConstant(make([]float64, heads.Size), heads, unitAxis)}
}

// ALiBi returns the bias −slopes[h]·|offset| (arXiv:2108.12409) over the whole context. slopes is a constant [heads].
func (s Scope) ALiBi(slopes Tensor) RelativeBias {
	maxDistance := max(s.Context()-1, 0)
	offsets := NewDim("offsets", 2*maxDistance+1)
	if !s.b.checkAxes(offsets) {
		return RelativeBias{Table: s.b.poison()}
	}
	negatedDistances := make([]float64, offsets.Size)
	for i := range negatedDistances {
		negatedDistances[i] = -math.Abs(float64(i - maxDistance))
	}
	table := slopes.Broadcast(slopes.Last(), offsets).Mul(s.Constant(negatedDistances, offsets))
	return RelativeBias{Table: table, FirstOffset: -maxDistance}
}

// Reverse reverses the order of an axis. It adds a node for each unit of the length's prime factors, so it suits
// constants, which the host folds at load.
func (t Tensor) Reverse(axis Dim) Tensor {
	// Reversing an index reverses each of its mixed-radix digits.
	outer := NewDim("outer_digits", 1)
	for radix := 2; outer.Size < axis.Size; {
		remainingLength := axis.Size / outer.Size
		if remainingLength%radix != 0 {
			radix++
			continue
		}
		digit, inner := NewDim("digit", radix), NewDim("inner_digits", remainingLength/radix)
		digits := t.Split(axis, outer, digit, inner)
		parts := make([]Tensor, radix)
		for i := range parts {
			parts[i] = digits.Slice(digit, radix-1-i, unitAxis)
		}
		t = parts[0].Concat(unitAxis, parts[1:]...).As(t.axes...)
		outer.Size *= radix
	}
	return t
}
