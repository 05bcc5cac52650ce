package sampling

import (
	"math"

	"github.com/archhost/archhost/devices/cpu/kernels"
)

func getKernels() *kernels.Set { return kernels.Available()[0] }

// scanChunk is the number of logits that a scan skips with one vectorized max or sum.
const scanChunk = 128

// findNextAtLeast returns the first index i ≥ from with x[i] ≥ threshold, or len(x).
func findNextAtLeast(x []float32, from int, threshold float32) int {
	for from < len(x) {
		end := min(len(x), from/scanChunk*scanChunk+scanChunk)
		if from%scanChunk == 0 {
			if maxLogit, _ := getKernels().MaxAndAbsMax(x[from:end]); maxLogit < threshold {
				from = end
				continue
			}
		}
		for ; from < end; from++ {
			if x[from] >= threshold {
				return from
			}
		}
	}
	return len(x)
}

// zeroBelow zeroes the weights whose logits are below threshold, and returns the sum of the rest.
func zeroBelow(weights, logits []float32, threshold float32) (sum float64) {
	for from := 0; from < len(weights); from += scanChunk {
		chunk := weights[from:min(from+scanChunk, len(weights))]
		if maxLogit, _ := getKernels().MaxAndAbsMax(logits[from:][:len(chunk)]); maxLogit < threshold {
			clear(chunk)
			continue
		}
		for i, logit := range logits[from:][:len(chunk)] {
			bits := math.Float32bits(chunk[i])
			if logit < threshold { // an integer select compiles to a conditional move
				bits = 0
			}
			chunk[i] = math.Float32frombits(bits)
		}
		sum += float64(getKernels().Sum(chunk))
	}
	return sum
}

// searchCumulative returns the first index at which the cumulative sum of weights exceeds mass. If rounding
// prevents that, it returns the last index with a positive weight.
func searchCumulative(weights []float32, mass float64) int {
	var start int
	var massBefore, massThrough float64
	for from := 0; from < len(weights) && massThrough <= mass; from += scanChunk {
		if sum := float64(getKernels().Sum(weights[from:min(from+scanChunk, len(weights))])); sum > 0 {
			start = from
			massBefore = massThrough
			massThrough = massThrough + sum
		}
	}
	last := start
	for i := start; i < min(start+scanChunk, len(weights)) && massBefore <= mass; i++ {
		if weights[i] > 0 {
			last = i
			massBefore = massBefore + float64(weights[i])
		}
	}
	return last
}
