package conformance

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

// The reference cannot differ from itself, so this checks only its sampling and input validation.
func TestReference(t *testing.T) {
	Suite{Small: true, Parallel: true, RandomGraphs: 2}.Run(t, reference.New())
}

// The op_table subtest covers every op in F32.
func TestCasesCoverEveryWeightFormat(t *testing.T) {
	type use struct {
		op     abi.Op
		format quant.Type
	}
	uses := map[use]bool{}
	for _, c := range (Suite{}).cases() {
		b := c.newBuilder()
		c.build(b)
		for _, n := range b.Nodes {
			for _, from := range n.Inputs {
				if in := b.Nodes[from]; in.Op == abi.OpWeight {
					uses[use{n.Op, b.weights[in.Name].Type}] = true
				}
			}
		}
	}
	for _, spec := range abi.Specs() {
		for _, format := range quant.Types() {
			if (spec.Class == abi.MatMul || spec.Op == abi.OpGather) && !uses[use{spec.Op, format}] {
				t.Errorf("no case gives %s weights in %v", spec.Op, format)
			}
		}
	}
}

func TestRandomGraphsAreValid(t *testing.T) {
	for _, c := range (Suite{RandomGraphs: 200}).cases() {
		if b := c.newBuilder(); strings.HasPrefix(c.name, "random") {
			c.build(b)
			if err := b.model().Graph.Validate(); err != nil {
				t.Errorf("%s: %v", c.name, err)
			}
		}
	}
}

func TestCompare(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	ones := slices.Repeat([]float32{1}, 256)
	for _, test := range []struct {
		actual, expected []float32
		expectedError    string
	}{
		{[]float32{1.01, 0}, []float32{1, 0}, ""},
		{[]float32{1, 1, 1, 1.5}, ones[:4], "row 1, element 1: got 1.5, expected 1 ± 0.02"},
		{[]float32{nan, 1}, ones[:2], "got NaN"},
		{[]float32{nan, 1}, []float32{nan, 1}, "expected NaN"},
		{ones[:2], []float32{inf, 1}, "expected +Inf"},
		{ones[:2], ones[:4], "2 elements, expected 2 rows of 2"},
		{slices.Repeat([]float32{1.01}, 256), ones, "root mean square of 0.01"},
	} {
		err := compare(test.actual, test.expected, 2, 0.01, func(int) bool { return false })
		if (err == nil) != (test.expectedError == "") || err != nil && !strings.Contains(err.Error(), test.expectedError) {
			t.Errorf("%v against %v: got %v, expected %q", test.actual, test.expected, err, test.expectedError)
		}
	}
}
