package main

// The IQ1, IQ2 and IQ3 formats index a grid (a vector codebook). In the kernels' tables, a grid point is a
// 32-bit word of levels: a byte for each of four weights, or a nibble for each of eight. A level, plus 8
// for a negative weight, indexes the 16-entry codebook.

const gridOffset = 16

// gatherGridPoints returns, for each run of 32 weights, a function that loads the n-th of its count grid points.
// index computes that point's grid index.
func (b *block) gatherGridPoints(count int, index func(run, n int) vec) []func(n int) vec {
	runs := make([]func(int) vec, 8)
	for run := range runs {
		var fetch []func() vec
		for n := range count {
			fetch = append(fetch, b.gather(b.kernel, b.table, gridOffset, func() vec { return index(run, n) }))
		}
		runs[run] = func(n int) vec { return fetch[n]() }
	}
	return runs
}

// unpackGridNibbles returns the levels of points of eight weights.
func (b *block) unpackGridNibbles(points func(n int) vec) codes {
	var point vec
	return func(i int) vec {
		if i%2 == 0 {
			point = points(i / 2)
		}
		return b.nibble(point, i%2)
	}
}

// applySigns4 converts grid points of four weights to codes, given a word of 32 sign bits.
func (b *block) applySigns4(points func(n int) vec, signs vec) codes {
	return b.lookUpCodebook(b.combineCodes(points, b.expandBits(signs, 8)))
}

// applySigns8 does the same for points of eight weights. It masks each nibble's sign bit, and an addition
// carries that to bit 3 of the nibble.
func (b *block) applySigns8(points func(n int) vec, signs vec) codes {
	return b.lookUpCodebook(b.unpackGridNibbles(func(n int) vec {
		signBit := b.do(and, b.selectBytes(signs, n, n, n, n), b.word(0x88442211))
		return b.do(or, points(n), b.do(and, b.do(add8, signBit, b.word(0x00446677)), b.bytes(0x88)))
	}))
}

// addParitySign completes the seven sign bits in each byte with an eighth that makes the parity even.
func (b *block) addParitySign(signBits vec) vec {
	const odd = 0x80
	parity := b.pattern([16]byte{0, odd, odd, 0, odd, 0, 0, odd, odd, 0, 0, odd, 0, odd, odd, 0})
	return b.do(or, signBits, b.do(shuffleBytes, parity, b.nibble(b.do(xor, signBits, b.shr(signBits, 4)), 0)))
}

// splitSignsAndScale splits the word that IQ2_XXS and IQ3_XXS have for each group: 4×7 signs, then a scale.
func (b *block) splitSignsAndScale(w vec) (vec, subScale) {
	signBits := b.wordBits(w, 0, 7, 0)
	for n := 1; n < 4; n++ {
		signBits = b.do(or, signBits, b.wordBits(w, 7*n, 7, 8*n))
	}
	return b.addParitySign(signBits), b.decodeOddScale(w, 28, 4)
}

// decodeOddScale is 2s + 1, for the s in some bits of a word.
func (b *block) decodeOddScale(w vec, from, width int) subScale {
	return subScale{word: b.do(or, b.wordBits(w, from, width, 1), b.word(1))}
}

// newBiasedGroupEmitter returns a function that emits a group whose codes are offset by 64. That range
// is too large for a symmetric scheme, so a bias cancels the offset.
func (b *block) newBiasedGroupEmitter() func(g int, c codes, scale subScale) {
	factor := b.do(mul, b.d, b.float(-64))
	return func(g int, c codes, scale subScale) {
		b.group(g, c, scale, b.do(mul, b.do(toFloat, scale.word), factor))
	}
}

func (b *block) emitSymmetricGroup(g int, c codes, scale subScale) { b.group(g, c, scale, nil) }

// emitGroupPair emits 32 codes as two groups of 16.
func emitGroupPair(emit func(int, codes, subScale), pair int, c codes, scale func(g int) subScale) {
	for half := range 2 {
		emit(2*pair+half, func(i int) vec { return c(4*half + i) }, scale(2*pair+half))
	}
}

// loadBlockScale returns factor × d.
func (b *block) loadBlockScale(factor float32) vec { return b.do(mul, b.loadF16("d"), b.float(factor)) }

// extractOddScale is decodeOddScale for some bits of a field.
func (w window) extractOddScale(name string, from, width int) subScale {
	word, position := w.locateBit(name, from)
	return w.b.decodeOddScale(word, position, width)
}

func decodeIQ2XXS(b *block) {
	q := b.newWordLoader("qs", "qs")
	points := b.gatherGridPoints(4, func(g, n int) vec { return b.extractByte(q(2*g), n) })
	b.d = b.loadBlockScale(0.125)
	emitBiasedGroup := b.newBiasedGroupEmitter()
	for g := range 8 {
		signs, scale := b.splitSignsAndScale(q(2*g + 1))
		emitBiasedGroup(g, b.applySigns8(points[g], signs), scale)
	}
}

func decodeIQ2XS(b *block) {
	q := b.newWordLoader("qs", "qs")
	points := b.gatherGridPoints(4, func(pair, n int) vec { return b.wordBits(q(2*pair+n/2), 16*(n%2), 9, 0) })
	b.d = b.loadBlockScale(0.125)
	emitBiasedGroup := b.newBiasedGroupEmitter()
	scales := b.loadWindowThrough("scales")
	for pair := range 8 {
		signBits := b.bits(b.do(or, b.selectBytes(q(2*pair), 1, 3, zeroByte, zeroByte), b.selectBytes(q(2*pair+1), zeroByte, zeroByte, 1, 3)), 1, 7, 0)
		emitGroupPair(emitBiasedGroup, pair, b.applySigns8(points[pair], b.addParitySign(signBits)), func(g int) subScale {
			return scales.extractOddScale("scales", 4*g, 4)
		})
	}
}

func decodeIQ2S(b *block) {
	q := b.newWordLoader("qs", "qs")
	signs := b.newWordLoader("signs", "signs")
	trailer := b.loadWindowThrough("scales")
	points := b.gatherGridPoints(4, func(pair, n int) vec {
		return b.do(or, b.extractByte(q(pair), n), trailer.extractBits("qh", 8*pair+2*n, 2, 8))
	})
	b.d = b.loadBlockScale(0.125)
	emitBiasedGroup := b.newBiasedGroupEmitter()
	for pair := range 8 {
		emitGroupPair(emitBiasedGroup, pair, b.applySigns8(points[pair], signs(pair)), func(g int) subScale {
			return trailer.extractOddScale("scales", 4*g, 4)
		})
	}
}

func decodeIQ3XXS(b *block) {
	q := b.newWordLoader("qs", "qs")
	scalesAndSigns := b.newWordLoader("scalesAndSigns", "scalesAndSigns")
	points := b.gatherGridPoints(8, func(g, n int) vec { return b.extractByte(q(2*g+n/4), n%4) })
	b.d = b.loadBlockScale(0.25)
	emitBiasedGroup := b.newBiasedGroupEmitter()
	for g := range 8 {
		signs, scale := b.splitSignsAndScale(scalesAndSigns(g))
		emitBiasedGroup(g, b.applySigns4(points[g], signs), scale)
	}
}

func decodeIQ3S(b *block) {
	q := b.newWordLoader("qs", "qs")
	high := b.loadWindowFrom("qh")
	signs := b.newWordLoader("signs", "signs")
	points := b.gatherGridPoints(8, func(g, n int) vec {
		return b.do(or, b.extractByte(q(2*g+n/4), n%4), high.extractBits("qh", 8*g+n, 1, 8))
	})
	b.d = b.loadF16("d")
	scales := b.loadWindowThrough("scales")
	for g := range 8 {
		b.emitSymmetricGroup(g, b.applySigns4(points[g], signs(g)), scales.extractOddScale("scales", 4*g, 4))
	}
}

// decodeDeltaSign returns 8 in every byte if the given bit of w is set, which selects IQ1's negative delta.
func (b *block) decodeDeltaSign(w vec, bit int) vec {
	return b.bits(b.selectBytes(w, bit/8, bit/8, bit/8, bit/8), bit%8, 1, 3)
}

func decodeIQ1S(b *block) {
	q := b.newWordLoader("qs", "qs")
	high := b.loadWindowFrom("qh")
	points := b.gatherGridPoints(4, func(g, n int) vec {
		return b.do(or, b.extractByte(q(g), n), high.extractBits("qh", 16*g+3*n, 3, 8))
	})
	b.d = b.loadBlockScale(0.125)
	for g := range 8 {
		deltaSign := b.decodeDeltaSign(high.locateBit("qh", 16*g+15))
		levels := b.combineCodes(b.unpackGridNibbles(points[g]), func(int) vec { return deltaSign })
		b.emitSymmetricGroup(g, b.lookUpCodebook(levels), high.extractOddScale("qh", 16*g+12, 3))
	}
}

func decodeIQ1M(b *block) {
	q := b.newWordLoader("qs", "qs")
	trailer := b.newWordLoader("qh", "scales")
	points := b.gatherGridPoints(4, func(pair, n int) vec {
		return b.do(or, b.extractByte(q(pair), n), b.wordBits(trailer(pair/2), pair%2*16+4*n, 3, 8))
	})
	firstScaleWord := (b.layout.Field("scales").Offset - b.layout.Field("qh").Offset) / 4
	scales := []vec{trailer(firstScaleWord), trailer(firstScaleWord + 1)}
	d := b.wordBits(scales[0], 12, 4, 0) // d is spread over the top nibbles of four 16-bit words
	for n := 1; n < 4; n++ {
		d = b.do(or, d, b.wordBits(scales[n/2], n%2*16+12, 4, 4*n))
	}
	b.d = b.do(mul, b.do(f16ToF32, d), b.float(0.125))
	for pair := range 8 {
		var deltaSign vec
		emitGroupPair(b.emitSymmetricGroup, pair, b.lookUpCodebook(b.combineCodes(b.unpackGridNibbles(points[pair]), func(i int) vec {
			if i%2 == 0 {
				deltaSign = b.decodeDeltaSign(trailer(pair/2), pair%2*16+2*i+3)
			}
			return deltaSign
		})), func(g int) subScale { return b.decodeOddScale(scales[g/8], g/4%2*16+g%4*3, 3) })
	}
}
