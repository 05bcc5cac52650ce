package abi

import "fmt"

// Limits on a graph. They keep every offset inside a row within 32 bits and bound the host's work.
const (
	MaxEntries    = 8
	MaxNodes      = 1 << 16 // in one entry
	MaxInputs     = 1024    // of one node
	MaxRank       = 6
	MaxAxis       = 1 << 24
	MaxRowSize    = 1 << 22 // elements in one row
	MaxStaticSize = 1 << 36 // elements in one constant
	MaxHeadWidth  = 1024    // attention head dimension
	MaxHeads      = 1024    // attention and delta rule
	MaxStateWidth = 256     // delta rule head dimension
	MaxTaps       = 16      // convolution kernel size
	MaxTopK       = 256
	MaxContext    = 1 << 24

	MaxTableRows      = 1<<31 - 1 // the first axis of a static value, if only ReadsLargeTable ops read it
	MaxStride         = 256       // tokens in a block, or in a pool of blocks
	MaxSelectedBlocks = 4096
	MaxNGram          = 8
	MaxSinkhornSize   = 8
	MaxSinkhornSteps  = 256

	// MaxStaticArithmetic bounds the elements that elementwise nodes compute to fold one constant.
	MaxStaticArithmetic = 1 << 27
)

// Limits on a response. They bound what decoding one can allocate.
const (
	MaxResponseBytes  = 32 << 20
	MaxResponseValues = 1 << 20 // counted as commas
)

// checkSize rejects a shape with more than limit elements, without integer overflow.
func checkSize(shape []int, limit int) error {
	if len(shape) > MaxRank {
		return fmt.Errorf("shape has %d axes; the limit is %d", len(shape), MaxRank)
	}
	size := 1
	for axis, n := range shape {
		maxLength := MaxAxis
		if axis == 0 && len(shape) == 2 {
			maxLength = MaxTableRows
		}
		if n < 1 || n > maxLength {
			return fmt.Errorf("shape %v has an axis outside [1, %d]", shape, maxLength)
		}
		size *= n
		if size > limit {
			return fmt.Errorf("shape %v has more than %d elements", shape, limit)
		}
	}
	return nil
}
