package author

import (
	"fmt"
	"math"
)

// deviation is an output's largest relative error over all tokens.
type deviation struct {
	output   string
	position int
	relative float64 // ‖actual − expected‖ / ‖expected‖; +∞ if either is not finite
}

func (d deviation) String() string {
	if math.IsInf(d.relative, 0) {
		return fmt.Sprintf("%q is not finite at position %d", d.output, d.position)
	}
	return fmt.Sprintf("%q has a relative error of %.2g at position %d", d.output, d.relative, d.position)
}

func measureDeviation(output string, actual, expected []float32, tokenCount int) deviation {
	worst := deviation{output: output}
	rowSize := len(expected) / tokenCount
	for position := range tokenCount {
		var squaredError, squaredNorm float64
		for i := position * rowSize; i < (position+1)*rowSize; i++ {
			difference := float64(actual[i]) - float64(expected[i])
			squaredError += difference * difference
			squaredNorm += float64(expected[i]) * float64(expected[i])
		}
		const minSquaredNorm = 1e-6 // so that a row near zero is compared by absolute error
		relative := math.Sqrt(squaredError / max(squaredNorm, minSquaredNorm))
		if math.IsNaN(relative) {
			relative = math.Inf(1)
		}
		if relative > worst.relative {
			worst.position = position
			worst.relative = relative
		}
	}
	return worst
}
