package kernels

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices/quant"
)

// The error of each dot product must be at most 1e-4 × the product of the L2 norms, at any scale, and
// also for parallel vectors, which maximize the int32 sum.
func TestInt16MatMul(t *testing.T) {
	forEachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for _, sizeK := range []int{16, 128, 1024} {
			if !s.SupportsInt16(sizeK) {
				return
			}
			const rows = 64
			const tokens = 13
			w := randomNormal(r, rows*sizeK)
			x := randomNormal(r, tokens*sizeK)
			s.Scale(w[:sizeK], w, 3e4)
			s.Scale(w[sizeK:2*sizeK], w[sizeK:], 1e-6)
			clear(w[2*sizeK : 3*sizeK])
			w[3*sizeK] = 500
			copy(x, w[:4*sizeK])
			columns := make([]float32, rows*sizeK+RowAlignment)
			for i, v := range w {
				columns[i%sizeK*rows+i/sizeK] = v
			}
			quantizedX := slices.Clone(x)
			for row := range slices.Chunk(quantizedX, sizeK) {
				s.QuantizeInt16(row)
			}
			_, offsets := prepareActivations(s, quant.F32, x, tokens, rows)
			packedRows := Int16Matrix{make([]byte, Int16MatrixBytes(rows, sizeK)), rows, sizeK}
			s.PackRowsInt16(new(Scratch), packedRows.Data, Matrix{Type: quant.F32, Data: View[byte](w), Rows: rows, K: sizeK})
			for _, m := range []Int16Matrix{packedRows, s.PackColumnsInt16(make([]byte, len(packedRows.Data)), columns, sizeK, rows, rows)} {
				y := make([]float32, tokens*rows)
				s.MatMulInt16(m, sizeK, quantizedX, y, offsets, false)
				for i, actual := range y {
					a, b := x[i/rows*sizeK:][:sizeK], w[i%rows*sizeK:][:sizeK]
					bound := 1e-4 * math.Sqrt(float64(s.Dot(a, a))*float64(s.Dot(b, b)))
					if expected := s.Dot(a, b); !(math.Abs(float64(actual-expected)) <= bound) {
						t.Fatalf("K %d, token %d, row %d: got %g, expected %g", sizeK, i/rows, i%rows, actual, expected)
					}
				}
			}
		}
	})
}
