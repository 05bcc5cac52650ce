package main

import (
	"slices"

	"github.com/archhost/archhost/devices/quant"
)

// weightFormat describes how to decode a quantization block. decode is written as scalar code for one row, on
// 32-bit words. Each vector lane runs it on a different row, so it holds for any vector width.
//
// A weight is d × subScale × (code − zeroPoint) + bias, with one d per block, and one subScale and bias
// per group of 16 or 32 weights.
type weightFormat struct {
	format    quant.Type
	scheme    quantScheme
	zeroPoint int
	decode    func(b *block)
}

// blocks returns the number of activation blocks per quantization block.
func (f weightFormat) blocks() int { return f.format.BlockWeights() / f.scheme.block }

var formats = []weightFormat{
	{quant.Q40, quantScheme{32, 32, symmetric}, 8, decodeQ40},
	{quant.Q41, quantScheme{32, 32, affine4Bit}, 0, decodeQ41},
	{quant.Q50, quantScheme{32, 32, symmetric}, 16, decodeQ50},
	{quant.Q51, quantScheme{32, 32, affine5Bit}, 0, decodeQ51},
	{quant.Q80, quantScheme{32, 32, signed}, 0, decodeQ80},
	{quant.IQ4NL, quantScheme{32, 32, signed}, 0, decodeIQ4NL},
	{quant.MXFP4, quantScheme{32, 32, symmetric}, 12, decodeMXFP4},
	{quant.Q2K, quantScheme{activationBlockSize, 16, affine4Bit}, 0, decodeQ2K},
	{quant.Q3K, quantScheme{activationBlockSize, 16, symmetric}, 4, decodeQ3K},
	{quant.Q4K, quantScheme{activationBlockSize, 32, affine4Bit}, 0, decodeQ4K},
	{quant.Q5K, quantScheme{activationBlockSize, 32, affine5Bit}, 0, decodeQ5K},
	{quant.Q6K, quantScheme{activationBlockSize, 16, symmetric}, 32, decodeQ6K},
	{quant.IQ4XS, quantScheme{activationBlockSize, 32, signed}, 0, decodeIQ4XS},
	{quant.IQ3S, quantScheme{activationBlockSize, 32, symmetric}, 16, decodeIQ3S},
	{quant.IQ3XXS, quantScheme{activationBlockSize, 32, affine7Bit}, 0, decodeIQ3XXS},
	{quant.IQ2S, quantScheme{activationBlockSize, 16, affine7Bit}, 0, decodeIQ2S},
	{quant.IQ2XS, quantScheme{activationBlockSize, 16, affine7Bit}, 0, decodeIQ2XS},
	{quant.IQ2XXS, quantScheme{activationBlockSize, 32, affine7Bit}, 0, decodeIQ2XXS},
	{quant.IQ1M, quantScheme{activationBlockSize, 16, symmetric}, 9, decodeIQ1M},
	{quant.IQ1S, quantScheme{activationBlockSize, 32, symmetric}, 9, decodeIQ1S},
	{quant.NVFP4, quantScheme{16, 16, symmetric}, 12, decodeNVFP4},
	{quant.Q4B128, quantScheme{32, 32, affine4Bit}, 0, decodeQ4B128},
	{quant.Q10, quantScheme{32, 32, symmetric}, 1, decodeQ10},
	{quant.Q20, quantScheme{32, 32, symmetric}, 1, decodeQ20},
	{quant.TQ20, quantScheme{32, 32, symmetric}, 1, decodeTQ20},
	{quant.TQ10, quantScheme{32, 32, symmetric}, 1, decodeTQ10},
	{quant.PTQ10, quantScheme{32, 32, symmetric}, 1, decodePTQ10},
}

// block is the input and output of a format's decode function.
type block struct {
	*kernel
	layout   quant.Layout
	rows     rowAddressing
	table    gpr // the 16-entry codebook, then the format's grid: see kernels/tables.go
	codebook vec // the table's first 16 bytes

	// d is the scale of the current activation block's weights, which decode must set before it calls group.
	d vec
	// group receives the groups of each activation block, in any order. bias is nil if the scheme has none.
	group func(index int, codes codes, scale subScale, bias vec)
}

// codes returns the i-th four codes of a group, a byte each. It is called once for each i, in order.
type codes func(i int) vec

// subScale is a group's integer scale: one byte of a word.
type subScale struct {
	word   vec
	byte   int
	signed bool
}

const zeroByte = 0x80

// bits moves width bits of each byte from bit position from to bit position to, and clears the other bits.
func (b *block) bits(w vec, from, width, to int) vec {
	return b.do(and, b.shr(w, from-to), b.bytes((1<<width-1)<<to))
}

// wordBits is bits for the whole word.
func (b *block) wordBits(w vec, from, width, to int) vec {
	return b.do(and, b.shr(w, from-to), b.word((1<<width-1)<<to))
}

func (b *block) nibble(w vec, index int) vec { return b.bits(w, 4*index, 4, 0) }

// selectBytes builds each word from four of its own bytes, given by index or as zeroByte.
func (k *kernel) selectBytes(w vec, bytes ...int) vec {
	var pattern [16]byte
	for i := range pattern {
		pattern[i] = byte(i&^3 + bytes[i%4])
	}
	return k.do(shuffleBytes, w, k.pattern(pattern))
}

func (k *kernel) extractByte(w vec, i int) vec {
	return k.selectBytes(w, i, zeroByte, zeroByte, zeroByte)
}

// expandBits returns 32 codes: code i is value if bit i of w is set, else 0.
func (b *block) expandBits(w vec, value byte) codes {
	nibbles := [2]vec{w, b.shr(w, 4)}
	return func(i int) vec {
		bit := b.do(and, b.selectBytes(nibbles[i%2], i/2, i/2, i/2, i/2), b.word(0x08040201))
		return b.do(shuffleBytes, b.pattern([16]byte{1: value, 2: value, 4: value, 8: value}), bit)
	}
}

// loadNibbles loads 16 bytes from an offset in qs. Their low nibbles are codes 0 to 15, and their high ones 16 to 31.
func (b *block) loadNibbles(offset int) codes {
	q := b.loadWords("qs", offset)
	return func(i int) vec { return b.nibble(q[i%4], i/4) }
}

func (b *block) combineCodes(low, high codes) codes {
	return func(i int) vec { return b.do(or, low(i), high(i)) }
}

func (b *block) lookUpCodebook(c codes) codes {
	return func(i int) vec { return b.do(shuffleBytes, b.codebook, c(i)) }
}

func decodeQ40(b *block) {
	b.d = b.loadF16("d")
	b.group(0, b.loadNibbles(0), subScale{}, nil)
}

func decodeQ41(b *block) {
	header := b.loadWindowThrough("m")
	b.d = header.extractF16("d")
	bias := header.extractF16("m")
	b.group(0, b.loadNibbles(0), subScale{}, bias)
}

func decodeQ50(b *block) {
	header := b.loadWindowThrough("qh")
	b.d = header.extractF16("d")
	high := b.expandBits(header.extractWord("qh", 0), 16)
	b.group(0, b.combineCodes(b.loadNibbles(0), high), subScale{}, nil)
}

func decodeQ51(b *block) {
	header := b.loadWindowThrough("qh")
	b.d = header.extractF16("d")
	bias := header.extractF16("m")
	b.group(0, b.combineCodes(b.loadNibbles(0), b.expandBits(header.extractWord("qh", 0), 16)), subScale{}, bias)
}

func decodeQ80(b *block) {
	b.d = b.loadF16("d")
	q := b.loadEightWords("qs", 0)
	b.group(0, func(i int) vec { return q[i] }, subScale{}, nil)
}

func decodeIQ4NL(b *block) {
	b.d = b.loadF16("d")
	b.group(0, b.lookUpCodebook(b.loadNibbles(0)), subScale{}, nil)
}

func decodeMXFP4(b *block) {
	// d is 2^(e−128). The second form is for e of 0 and 1, where that is subnormal.
	e := b.extractByte(b.loadWindowThrough("e").extractWord("e", 0), 0)
	b.d = b.do(max32, b.do(add32, b.shl(e, 23), b.word(0xff800000)), b.do(add32, b.shl(e, 21), b.word(1<<21)))
	b.group(0, b.lookUpCodebook(b.loadNibbles(0)), subScale{}, nil)
}

func decodeNVFP4(b *block) {
	// A scale of 0x7f stands for 0. Incrementing it clears its low seven bits, which are all that is read.
	scales := b.loadWindowThrough("d").extractWord("d", 0)
	isNaN := b.bits(b.do(and, b.do(add8, scales, b.bytes(1)), b.do(xor, scales, b.bytes(0xff))), 7, 1, 0)
	scales = b.do(add8, scales, isNaN)
	loadWord := b.newWordLoader("qs", "qs")
	for g := range 4 {
		b.d = b.do(mul, b.do(f16ToF32, b.wordBits(scales, 8*g, 7, 7)), b.float(128))
		b.group(g, b.lookUpCodebook(func(i int) vec { return b.nibble(loadWord(2*g+i%2), i/2) }), subScale{}, nil)
	}
}

func decodeQ4B128(b *block) {
	header := b.loadWindowThrough("m")
	b.d = header.extractWord("d", 0)
	for g := range 4 {
		b.group(g, b.loadNibbles(16*g), subScale{}, header.extractWord("m", 0))
	}
}

// decodeScaleAndMin sets b.d for a K-quant, and returns a function that computes a bias: −dmin × byte i of w.
func (b *block) decodeScaleAndMin(header window) func(w vec, i int) vec {
	word, signBit := header.locateBit("dmin", 15)
	header.words[slices.Index(header.words[:], word)] = b.do(xor, word, b.word(1<<signBit))
	b.d = header.extractF16("d")
	negatedMin := header.extractF16("dmin")
	return func(w vec, i int) vec { return b.do(mul, b.do(toFloat, b.extractByte(w, i)), negatedMin) }
}

// twoBitVisitor receives group g of a field of 2-bit codes. extractCodes returns the group's i-th four codes,
// at bit position to of each byte.
type twoBitVisitor func(g int, extractCodes func(i, to int) vec)

// forEachTwoBitGroup visits the 16 groups in a field of 2-bit codes, as in Q2_K, Q3_K and Q6_K. Each load holds
// four groups, whose visitor newVisitor creates from the load's byte offset in the field.
func (b *block) forEachTwoBitGroup(name string, newVisitor func(offset int) twoBitVisitor) {
	for offset := 0; offset < b.layout.Field(name).Bytes; offset += loadBytes {
		q := b.loadWords(name, offset)
		visit := newVisitor(offset)
		for _, j := range []int{0, 2, 1, 3} {
			visit(offset/32*8+2*j+offset/16%2, func(i, to int) vec { return b.bits(q[i], 2*j, 2, to) })
		}
	}
}

func decodeQ2K(b *block) {
	computeBias := b.decodeScaleAndMin(b.loadWindowThrough("dmin"))
	packed := b.loadWords("scales", 0)
	scales := makeVectors(4, func(i int) vec { return b.nibble(packed[i], 0) })
	mins := makeVectors(4, func(i int) vec { return b.nibble(packed[i], 1) })
	b.forEachTwoBitGroup("qs", func(int) twoBitVisitor {
		return func(g int, extractCodes func(i, to int) vec) {
			b.group(g, func(i int) vec { return extractCodes(i, 0) }, subScale{scales[g/4], g % 4, false}, computeBias(mins[g/4], g%4))
		}
	})
}

func decodeQ3K(b *block) {
	b.d = b.loadF16("d")
	packed := b.loadWindowThrough("scales")
	scales := makeVectors(4, func(i int) vec {
		low := b.nibble(packed.extractWord("scales", i%2), i/2)
		high := b.bits(packed.extractWord("scales", 2), 2*i, 2, 4)
		return b.do(add8, b.do(or, low, high), b.bytes(256-32))
	})
	b.forEachTwoBitGroup("qs", func(offset int) twoBitVisitor {
		high := b.loadWords("hmask", offset%32)
		return func(g int, extractCodes func(i, to int) vec) {
			groupCodes := func(i int) vec { return b.do(or, extractCodes(i, 0), b.bits(high[i], g/2, 1, 2)) }
			b.group(g, groupCodes, subScale{scales[g/4], g % 4, true}, nil)
		}
	})
}

// decodeQ4KGroups decodes Q4_K and Q5_K. addHighBit adds the fifth bit, if any, to a group's 4-bit codes.
func (b *block) decodeQ4KGroups(addHighBit func(g int, c codes) codes) {
	header := b.loadWindowThrough("scales")
	computeBias := b.decodeScaleAndMin(header)
	unpackSixBits := func(index int) []vec { // see quant.UnpackScaleMinK
		word, nibbles := header.extractWord("scales", index), header.extractWord("scales", 2)
		return []vec{b.bits(word, 0, 6, 0), b.do(or, b.nibble(nibbles, index), b.bits(word, 6, 2, 4))}
	}
	scales, mins := unpackSixBits(0), unpackSixBits(1)
	for pair := range 4 {
		q := b.loadEightWords("qs", 32*pair)
		for g := 2 * pair; g < 2*pair+2; g++ {
			groupCodes := addHighBit(g, func(i int) vec { return b.nibble(q[i], g%2) })
			b.group(g, groupCodes, subScale{scales[g/4], g % 4, false}, computeBias(mins[g/4], g%4))
		}
	}
}

func decodeQ4K(b *block) {
	b.decodeQ4KGroups(func(_ int, c codes) codes { return c })
}

func decodeQ5K(b *block) {
	high := b.loadEightWords("qh", 0)
	b.decodeQ4KGroups(func(g int, c codes) codes {
		return b.combineCodes(c, func(i int) vec { return b.bits(high[i], g, 1, 4) })
	})
}

func decodeQ6K(b *block) {
	b.d = b.loadF16("d")
	scales := b.loadWords("scales", 0)
	b.forEachTwoBitGroup("qh", func(offset int) twoBitVisitor {
		var low [4]vec
		return func(g int, extractCodes func(i, to int) vec) {
			quarter := g / 2 % 4
			if quarter < 2 { // the next group visited, at quarter + 2, is in the high nibbles of the same bytes
				low = b.loadWords("ql", offset/32*64+offset%32+32*quarter)
			}
			groupCodes := func(i int) vec { return b.do(or, b.nibble(low[i], quarter/2), extractCodes(i, 4)) }
			b.group(g, groupCodes, subScale{scales[g/4], g % 4, true}, nil)
		}
	})
}

func decodeIQ4XS(b *block) {
	header := b.loadWindowThrough("scalesL")
	b.d = header.extractF16("d")
	for g := range 8 {
		scale := b.do(or, header.extractBits("scalesL", 4*g, 4, 0), header.extractBits("scalesH", 2*g, 2, 4))
		b.group(g, b.lookUpCodebook(b.loadNibbles(16*g)), subScale{b.do(add8, scale, b.bytes(256-32)), 0, true}, nil)
	}
}
