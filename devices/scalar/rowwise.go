package scalar

import (
	"cmp"
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
)

func evalRowWise(n *abi.Node, in []Value, out abi.Type, position Position) []float64 {
	y := make([]float64, out.Size())
	switch n.Op {
	case abi.OpSum:
		reduce(y, in[0], n.Axis, formulas[abi.OpAdd])
	case abi.OpMax:
		reduce(y, in[0], n.Axis, formulas[abi.OpMaximum])
	case abi.OpSinkhorn:
		copy(y, in[0].Data)
		NormalizeSinkhorn(y, out.Last(), n.Count, n.Epsilon)
	default:
		for i := range len(y) / out.Last() {
			evalVector(n, y[i*out.Last():][:out.Last()], in, i, position)
		}
	}
	return y
}

// getVector returns the i-th vector along the last axis.
func (x Value) getVector(i int) []float64 {
	length := x.Shape[len(x.Shape)-1]
	return x.Data[i*length:][:length]
}

// evalVector computes y, the i-th vector of the result.
func evalVector(n *abi.Node, y []float64, in []Value, i int, position Position) {
	x := in[0].getVector(i)
	length := float64(len(x))
	switch n.Op {
	case abi.OpRope, abi.OpRopeAxes:
		applyRope(n, y, x, in[1].Data, position)
	case abi.OpToIndex:
		for j := range x {
			y[j] = float64(ToIndex(x[j], n.Count))
		}
	case abi.OpRMSNorm:
		divide(y, x, math.Sqrt(Dot(x, x)/length+n.Epsilon))
	case abi.OpLayerNorm:
		mean := sum(x) / length
		for j := range x {
			y[j] = x[j] - mean
		}
		divide(y, y, math.Sqrt(Dot(y, y)/length+n.Epsilon))
	case abi.OpL2Norm:
		divide(y, x, max(math.Sqrt(Dot(x, x)), n.Epsilon))
	case abi.OpSoftmax:
		Softmax(y, x)
	case abi.OpTopK:
		SelectTopK(y, x)
	case abi.OpTake:
		for a, index := range in[1].getVector(i) {
			y[a] = x[int(index)]
		}
	case abi.OpIndicator:
		for _, index := range x {
			y[int(index)] = 1
		}
	default:
		panic("scalar: no definition of op " + n.Op)
	}
}

// Dot returns Σ a[i] b[i] over the length of a.
func Dot(a, b []float64) float64 {
	var s0, s1, s2, s3 float64 // independent accumulators, so that the additions are pipelined
	for ; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		s0 += a[0] * b[0]
		s1 += a[1] * b[1]
		s2 += a[2] * b[2]
		s3 += a[3] * b[3]
	}
	for i := range a {
		s0 += a[i] * b[i]
	}
	return s0 + s1 + s2 + s3
}

// Softmax sets y, which may be x, to eˣ / Σ eˣ.
func Softmax(y, x []float64) {
	maxValue := slices.Max(x)
	for i := range x {
		y[i] = math.Exp(x[i] - maxValue)
	}
	divide(y, y, sum(y))
}

func sum(x []float64) float64 {
	total := 0.0
	for _, v := range x {
		total += v
	}
	return total
}

func divide(y, x []float64, divisor float64) {
	for i := range x {
		y[i] = x[i] / divisor
	}
}

// ToIndex applies the op to_index.
func ToIndex(x float64, count int) int32 {
	if x > 0 {
		return int32(min(x, float64(count-1)))
	}
	return 0
}

// Position is what RoPE reads of a token: its coordinates for rope_axes, or its position as the first element for rope.
type Position = [abi.CoordinateAxes]int32

// GetPairPosition returns the position of pair j. axes is the attribute of rope_axes, or nil.
func GetPairPosition(position Position, axes []int, j int) float64 {
	if axes == nil {
		return float64(position[0])
	}
	return float64(position[axes[j]])
}

func applyRope(n *abi.Node, y, x, frequencies []float64, position Position) {
	copy(y, x)
	for j, frequency := range frequencies {
		a, b := 2*j, 2*j+1
		if n.Mode == abi.Halves {
			a = j
			b = j + len(frequencies)
		}
		sin, cos := math.Sincos(GetPairPosition(position, n.Axes, j) * frequency)
		y[a] = n.Scale * (x[a]*cos - x[b]*sin)
		y[b] = n.Scale * (x[a]*sin + x[b]*cos)
	}
}

// SelectTopK sets y to the indices of the largest elements of x, as the op top_k does.
func SelectTopK(y, x []float64) {
	rank := func(i int) float64 {
		if math.IsNaN(x[i]) {
			return math.Inf(-1)
		}
		return x[i]
	}
	order := make([]int, len(x))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(rank(b), rank(a)) })
	for i := range y {
		y[i] = float64(order[i])
	}
}

// NormalizeSinkhorn applies the op sinkhorn to a size × size matrix, in place.
func NormalizeSinkhorn[T float32 | float64](x []T, size, stepCount int, epsilon T) {
	vectorStride, elementStride := 1, size // of the columns
	for range stepCount {
		for v := range size {
			total := epsilon
			for i := range size {
				total += x[v*vectorStride+i*elementStride]
			}
			for i := range size {
				x[v*vectorStride+i*elementStride] /= total
			}
		}
		vectorStride, elementStride = elementStride, vectorStride
	}
}

func reduce(y []float64, x Value, axis int, combine func([]float64) float64) {
	length, innerSize := x.Shape[axis], abi.Size(x.Shape[axis+1:])
	pair := make([]float64, 2)
	for offset := range y {
		run := x.Data[offset/innerSize*length*innerSize+offset%innerSize:]
		y[offset] = run[0]
		for i := 1; i < length; i++ {
			pair[0] = y[offset]
			pair[1] = run[i*innerSize]
			y[offset] = combine(pair)
		}
	}
}
