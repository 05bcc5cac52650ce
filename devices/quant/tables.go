package quant

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/bits"
	"strings"
)

// The tables below are part of the formats' definitions, which come from the ggml project.
// Callers must not change them.

// CodesIQ4 holds the values of the 4-bit codes of IQ4_NL and IQ4_XS.
var CodesIQ4 = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// CodesMXFP4 holds the E2M1 values, doubled to make them integers. ScaleMXFP4 compensates.
var CodesMXFP4 = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

// The grids of the IQ formats. A point's weights are its bytes, lowest first.
var (
	GridIQ1    = expandPoints[uint64](pointsIQ1S, 0xff, 0, 1) // 2,048 points of signed bytes, for IQ1_S and IQ1_M
	GridIQ2XXS = expandPoints[uint64](pointsIQ2XXS, 8, 25, 43)
	GridIQ2XS  = expandPoints[uint64](pointsIQ2XS, 8, 25, 43)
	GridIQ2S   = expandPoints[uint64](pointsIQ2S, 8, 25, 43)
	GridIQ3XXS = expandPoints[uint32](pointsIQ3XXS, 4, 12, 20, 28, 36, 44, 52, 62)
	GridIQ3S   = expandPoints[uint32](pointsIQ3S, 1, 3, 5, 7, 9, 11, 13, 15)
)

// expandPoints expands 16-bit numbers whose equal fields each choose a level.
func expandPoints[P uint32 | uint64](digits string, levels ...P) []P {
	packed, err := hex.DecodeString(strings.ReplaceAll(digits, "\n", ""))
	if err != nil {
		panic(err)
	}
	width := binary.Size(P(0))
	field := 16 / width
	points := make([]P, len(packed)/2)
	for i := range points {
		choices := binary.BigEndian.Uint16(packed[2*i:])
		for j := range width {
			points[i] |= levels[choices>>(j*field)&(1<<field-1)] << (8 * j)
		}
	}
	return points
}

// addParitySign completes the low seven sign bits of IQ2_XXS, IQ2_XS and IQ3_XXS with an eighth
// that makes the number of negative weights even.
func addParitySign(seven uint8) uint8 {
	seven &= 0x7f
	return seven | uint8(bits.OnesCount8(seven))<<7
}

// ScaleMXFP4 returns half the value of an E8M0 exponent.
func ScaleMXFP4(exponent uint8) float32 {
	if exponent < 2 {
		return math.Float32frombits(1 << 21 << exponent)
	}
	return math.Float32frombits(uint32(exponent-1) << 23)
}
