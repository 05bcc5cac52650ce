package conformance

import (
	"fmt"
	"math"

	"github.com/archhost/archhost/devices/quant"
)

// Tolerances, as fractions of a row's root mean square. See compare.
const (
	// toleranceF32 allows for float32 accumulation and polynomial approximations of exp.
	toleranceF32 = 1e-4
	// toleranceDeepF32 is for several layers in F32, or for RoPE, whose float32 angle loses a digit for
	// each digit of the position.
	toleranceDeepF32 = 1e-3
	// toleranceF16 allows operands rounded to 16 bits.
	toleranceF16 = 1e-2
	// toleranceInt8 allows activations quantized to int8 blocks, and toleranceDeepInt8 several layers of that.
	toleranceInt8     = 5e-2
	toleranceDeepInt8 = 0.15
)

// tieMargin is the margin within which float32 may select other experts than float64.
const tieMargin = 1e-4

// getMatMulTolerance is for a matmul of any input with weights in the given format.
func getMatMulTolerance(format quant.Type) float64 {
	return ternary(format == quant.F32, toleranceF32, toleranceInt8)
}

// getAttentionTolerance allows queries and probabilities to be rounded to the KV cache format.
func (b *builder) getAttentionTolerance() float64 {
	return map[quant.Type]float64{quant.F32: 2 * toleranceF32, quant.F16: toleranceF16, quant.Q80: 2 * toleranceInt8}[b.cacheType]
}

// compare checks rows of rowSize elements, except those for which skip is true. An element may be off by
// tolerance times the sum of its own size and its row's root mean square, which counts as at least
// a quarter. The errors of many elements must also have a root mean square within a third of that,
// which catches a small systematic error. No output may be NaN or infinite.
func compare(actual, expected []float32, rowSize int, tolerance float64, skip func(row int) bool) error {
	if len(actual) != len(expected) {
		return fmt.Errorf("%d elements, expected %d rows of %d", len(actual), len(expected)/rowSize, rowSize)
	}
	var firstErr error
	var mismatchCount, count int
	var squaredSum float64
	for row := range len(expected) / rowSize {
		if skip(row) {
			continue
		}
		scale := max(computeRMS(expected[row*rowSize:][:rowSize]), 0.25)
		for i := range rowSize {
			g, w := float64(actual[row*rowSize+i]), float64(expected[row*rowSize+i])
			count++
			allowed := tolerance * (scale + math.Abs(w))
			squaredSum += (g - w) * (g - w) / (scale * scale)
			if !(math.Abs(g-w) <= allowed) || math.IsInf(allowed, 0) {
				mismatchCount++
				if firstErr == nil {
					firstErr = fmt.Errorf("row %d, element %d: got %.7g, expected %.7g ± %.2g", row, i, g, w, allowed)
				}
			}
		}
	}
	if firstErr != nil {
		return fmt.Errorf("%w (%d of %d elements are wrong)", firstErr, mismatchCount, count)
	}
	if overall := math.Sqrt(squaredSum / float64(count)); count >= 256 && overall > tolerance/3 {
		return fmt.Errorf("the errors of %d elements have a relative root mean square of %.2g, expected at most %.2g", count, overall, tolerance/3)
	}
	return nil
}

func computeRMS(x []float32) float64 {
	squaredSum := 0.0
	for _, v := range x {
		squaredSum += float64(v) * float64(v)
	}
	return math.Sqrt(squaredSum / float64(len(x)))
}
