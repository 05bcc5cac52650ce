package kernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices/quant"
)

// checkClose allows an error of tolerance × max(1, |expected|).
func checkClose(t *testing.T, what string, actual, expected []float32, tolerance float64) {
	t.Helper()
	for i, g := range actual {
		w := expected[i]
		if g != w && (g == g || w == w) && !(math.Abs(float64(g-w)) <= tolerance*max(1, math.Abs(float64(w)))) {
			t.Errorf("%s: element %d is %g, expected %g", what, i, g, w)
			return
		}
	}
}

// The portable Set evaluates the formulas in Go, and is the reference for the others.
func TestVectorsMatchPortable(t *testing.T) {
	cases := map[string]func(s *Set, dst, a, b []float32){
		"affine":       func(s *Set, dst, a, _ []float32) { s.Affine(dst, a, 3, -2) },
		"add scaled":   func(s *Set, dst, a, _ []float32) { s.AddScaled(dst, a, 3) },
		"add products": func(s *Set, dst, a, b []float32) { s.AddProducts(dst, a, b) },
		"rotate":       func(s *Set, dst, a, b []float32) { s.RotatePairs(dst, a, b, a) },
		"exponentials": func(s *Set, dst, a, _ []float32) { dst[0] = float32(s.ExpAndSum(dst, a, slices.Max(a), 0.7)) },
		"reductions":   func(s *Set, dst, a, b []float32) { dst[0], dst[1] = s.Dot(a, b)/16, s.Sum(a)/16 },
		"absmax":       func(s *Set, dst, a, _ []float32) { dst[0], dst[1] = s.MaxAndAbsMax(a) },
		"F16": func(s *Set, dst, a, _ []float32) {
			encoded := make([]byte, 2*len(a))
			s.Encode(quant.F16, encoded, a)
			s.Decode(quant.F16, dst, encoded)
		},
	}
	for _, isDelta := range []bool{false, true} {
		for decayRank := range 3 {
			cases[fmt.Sprint("recurrence, delta ", isDelta, ", decay of rank ", decayRank)] = func(s *Set, dst, a, _ []float32) {
				const sizeK = 16
				r := rand.New(rand.NewPCG(1, 2))
				state := make([]float32, sizeK*len(a))
				for range 3 {
					decay := randomNormal(r, []int{1, sizeK, len(state)}[decayRank])
					s.Scale(decay, decay, 0.3)
					s.UpdateRecurrence(state, dst, &RecurrenceInputs{randomNormal(r, sizeK), randomNormal(r, sizeK), a, decay, 0.05, isDelta})
				}
			}
		}
	}
	for f := range binaryCount {
		cases[fmt.Sprint("binary ", f)] = func(s *Set, dst, a, b []float32) { s.Binary(f, dst, a, b) }
	}
	for f := range unaryCount {
		cases[fmt.Sprint("unary ", f)] = func(s *Set, dst, a, _ []float32) {
			for i, x := range a {
				dst[i] = x * x * x * 2
			}
			copy(dst, []float32{nan, 0, 1e4, -1e4, 88, -87, -100, 100})
			s.Unary(f, dst, dst)
		}
	}
	forEachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for name, run := range cases {
			for _, n := range []int{2, 16, 70, 4242} {
				a := randomNormal(r, n)
				b := randomNormal(r, n)
				actual := randomNormal(r, n)
				expected := slices.Clone(actual)
				run(s, actual, a, b)
				run(&Set{}, expected, a, b)
				checkClose(t, fmt.Sprint(name, " of ", n), actual, expected, 1e-5)
			}
		}
	})
}

func TestSelect(t *testing.T) {
	t.Setenv(ISAVariable, "portable")
	if s, err := Select(); err != nil || s.lanes != 0 {
		t.Errorf("Select() = %v, %v, expected the portable Set", s, err)
	}
	t.Setenv(ISAVariable, "sse")
	if _, err := Select(); err == nil {
		t.Error("an unknown instruction set was accepted")
	}
}
