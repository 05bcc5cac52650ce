package kernels

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/archhost/archhost/devices/quant"
)

// tables holds each format's lookup table: a codebook of 16 values, one per 4-bit code, then the grid if
// it has one. The values include the zero point that gen/formats.go declares.
var tables = sync.OnceValue(func() [][]byte {
	all := make([][]byte, quant.TypeLimit)
	for t := range all {
		all[t] = make([]byte, 16)
	}
	all[quant.IQ4NL] = buildCodebook(quant.CodesIQ4, 0)
	all[quant.IQ4XS] = all[quant.IQ4NL]
	all[quant.MXFP4] = buildCodebook(quant.CodesMXFP4, 12)
	all[quant.NVFP4] = all[quant.MXFP4]

	negated := func(level int8) (int8, int8) { return level, -level }
	all[quant.IQ2XXS] = buildGridTable(quant.GridIQ2XXS, 64, negated)
	all[quant.IQ2XS] = buildGridTable(quant.GridIQ2XS, 64, negated)
	all[quant.IQ2S] = buildGridTable(quant.GridIQ2S, 64, negated)
	all[quant.IQ3XXS] = buildGridTable(quant.GridIQ3XXS, 64, negated)
	all[quant.IQ3S] = buildGridTable(quant.GridIQ3S, 16, negated)
	all[quant.IQ1S] = buildGridTable(quant.GridIQ1, 9, func(level int8) (int8, int8) { return 8*level + 1, 8*level - 1 })
	all[quant.IQ1M] = all[quant.IQ1S]
	return all
})

func buildCodebook(codes [16]int8, zeroPoint int8) []byte {
	table := make([]byte, len(codes))
	for i, code := range codes {
		table[i] = byte(code + zeroPoint)
	}
	return table
}

// buildGridTable numbers the distinct levels of a grid, and packs each point into a 32-bit word of level indices,
// with weights 4 to 7 in the high nibbles. signed returns a level's values for a clear and a set sign bit.
func buildGridTable[Point uint32 | uint64](grid []Point, zeroPoint int8, signed func(level int8) (clear, set int8)) []byte {
	var levels []int8
	var points []byte
	for _, point := range grid {
		var word uint32
		for i := range binary.Size(point) {
			level := int8(point >> (8 * i))
			if !slices.Contains(levels, level) {
				levels = append(levels, level)
			}
			word |= uint32(slices.Index(levels, level)) << (i%4*8 + i/4*4)
		}
		points = binary.LittleEndian.AppendUint32(points, word)
	}
	var codes [16]int8
	for i, level := range levels {
		codes[i], codes[8+i] = signed(level)
	}
	return append(buildCodebook(codes, zeroPoint), points...)
}
