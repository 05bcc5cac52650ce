package scalar

import (
	"math"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
)

func TestOpsMatchKnownValues(t *testing.T) {
	type list = []float64
	vector := func(x ...float64) Value { return Value{[]int{len(x)}, x} }
	matrix := Value{[]int{2, 3}, list{1, 2, 3, 4, 5, 6}}
	nan, inf := math.NaN(), math.Inf(1)
	const position = 2
	quarterTurn := vector(math.Pi/2/position, 0)
	tests := []struct {
		op       abi.Op
		attrs    abi.Attrs
		in       []Value
		shape    []int
		expected list
	}{
		{op: abi.OpAdd, in: []Value{{[]int{2, 1}, list{10, 20}}, vector(1, 2)}, shape: []int{2, 2}, expected: list{11, 12, 21, 22}},
		{op: abi.OpSub, in: []Value{{nil, list{1}}, vector(1, 3)}, expected: list{0, -2}},
		{op: abi.OpMul, in: []Value{vector(2, 3), vector(4)}, expected: list{8, 12}},
		{op: abi.OpDiv, in: []Value{vector(1), vector(4)}, expected: list{0.25}},
		{op: abi.OpMaximum, in: []Value{vector(1, 5), vector(3)}, expected: list{3, 5}},
		{op: abi.OpMinimum, in: []Value{vector(1, 5), vector(3)}, expected: list{1, 3}},
		{op: abi.OpSelect, in: []Value{vector(1, 0, nan), vector(7), vector(9)}, expected: list{7, 9, 9}},
		{op: abi.OpSiLU, in: []Value{vector(1, -1000)}, expected: list{0.7310585786, 0}},
		{op: abi.OpSigmoid, in: []Value{vector(0, math.Log(3))}, expected: list{0.5, 0.75}},
		{op: abi.OpSoftplus, in: []Value{vector(0, 1000, -1)}, expected: list{math.Ln2, 1000, 0.3132616875}},
		{op: abi.OpGELU, in: []Value{vector(1, -1)}, expected: list{0.8413447461, -0.1586552539}},
		{op: abi.OpGELUTanh, in: []Value{vector(1)}, expected: list{0.8411919906}},
		{op: abi.OpTanh, in: []Value{vector(math.Ln2)}, expected: list{0.6}},
		{op: abi.OpExp, in: []Value{vector(1)}, expected: list{math.E}},
		{op: abi.OpLog, in: []Value{vector(2)}, expected: list{math.Ln2}},
		{op: abi.OpSqrt, in: []Value{vector(9)}, expected: list{3}},

		{abi.OpRope, abi.Attrs{Mode: abi.Adjacent, Scale: 2}, []Value{vector(1, 2, 3, 4, 5), quarterTurn}, nil, list{-4, 2, 6, 8, 5}},
		{abi.OpRope, abi.Attrs{Mode: abi.Halves, Scale: 1}, []Value{vector(1, 2, 3, 4, 5), quarterTurn}, nil, list{-3, 2, 1, 4, 5}},
		{abi.OpRopeAxes, abi.Attrs{Mode: abi.Halves, Scale: 1, Axes: []int{0, 2}}, []Value{vector(1, 2, 3, 4), vector(math.Pi/2/position, math.Pi/7)}, nil, list{-3, -2, 1, -4}},
		{abi.OpToIndex, abi.Attrs{Count: 4}, []Value{vector(nan, -1, 2.9, 4, inf)}, nil, list{0, 0, 2, 3, 3}},
		{abi.OpRMSNorm, abi.Attrs{Epsilon: 11}, []Value{vector(1, 3)}, nil, list{0.25, 0.75}},
		{abi.OpLayerNorm, abi.Attrs{Epsilon: 3}, []Value{vector(1, 3)}, nil, list{-0.5, 0.5}},
		{abi.OpL2Norm, abi.Attrs{Epsilon: 2}, []Value{{[]int{2, 2}, list{3, 4, 0, 1}}}, []int{2, 2}, list{0.6, 0.8, 0, 0.5}},
		{op: abi.OpSoftmax, in: []Value{vector(1000, 1000+math.Log(3), -inf)}, expected: list{0.25, 0.75, 0}},
		{abi.OpSum, abi.Attrs{}, []Value{matrix}, []int{1, 3}, list{5, 7, 9}},
		{abi.OpMax, abi.Attrs{Axis: 1}, []Value{matrix}, []int{2, 1}, list{3, 6}},
		{abi.OpTopK, abi.Attrs{Count: 4}, []Value{vector(nan, 2, -inf, 2, nan)}, nil, list{1, 3, 0, 2}},
		{abi.OpTake, abi.Attrs{}, []Value{matrix, {[]int{2, 1}, list{2, 0}}}, []int{2, 1}, list{3, 4}},
		{abi.OpSinkhorn, abi.Attrs{Count: 1}, []Value{{[]int{2, 2}, list{1, 1, 3, 4}}}, []int{2, 2}, list{0.25, 0.2, 0.75, 0.8}},
		{op: abi.OpIndicator, in: []Value{vector(2, 0)}, expected: list{1, 0, 1, 0}},

		{abi.OpReshape, abi.Attrs{}, []Value{matrix}, nil, matrix.Data},
		{abi.OpSlice, abi.Attrs{Axis: 1, Start: 1, Count: 2}, []Value{matrix}, []int{2, 2}, list{2, 3, 5, 6}},
		{abi.OpConcat, abi.Attrs{Axis: 1}, []Value{matrix, {[]int{2, 1}, list{7, 8}}}, []int{2, 4}, list{1, 2, 3, 7, 4, 5, 6, 8}},
		{abi.OpTranspose, abi.Attrs{Order: []int{2, 0, 1}}, []Value{{[]int{1, 2, 3}, matrix.Data}}, []int{3, 1, 2}, list{1, 4, 2, 5, 3, 6}},
	}
	covered := map[abi.Op]bool{abi.OpGather: true}
	for _, test := range tests {
		covered[test.op] = true
		if test.shape == nil {
			test.shape = []int{len(test.expected)}
		}
		actual := Eval(&abi.Node{Op: test.op, Attrs: test.attrs}, test.in, abi.Type{Shape: test.shape}, Position{position, 5, 7})
		if !slices.EqualFunc(actual, test.expected, func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }) {
			t.Errorf("%s %+v of %v = %v, expected %v", test.op, test.attrs, test.in, actual, test.expected)
		}
	}
	for _, spec := range abi.Specs() {
		if slices.Contains([]abi.Class{abi.RowWise, abi.Elementwise, abi.Movement}, spec.Class) && !covered[spec.Op] {
			t.Errorf("%s has no test case", spec.Op)
		}
	}
}
