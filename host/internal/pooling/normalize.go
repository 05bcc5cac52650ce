package pooling

import "math"

// Normalize scales vector in place to an L2 norm of 1. A zero vector is unchanged.
func Normalize(vector []float32) {
	var sumOfSquares float64
	for _, value := range vector {
		sumOfSquares += float64(value) * float64(value)
	}
	if norm := math.Sqrt(sumOfSquares); norm > 0 {
		for i, value := range vector {
			vector[i] = float32(float64(value) / norm)
		}
	}
}
