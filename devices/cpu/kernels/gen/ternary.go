package main

import "slices"

// This file decodes the binary and ternary formats. Each has one scale, and groups of 32 codes.

func decodeQ10(b *block) {
	b.d = b.loadF16("d")
	for g, word := range b.loadWords("qs", 0) {
		b.group(g, b.expandBits(word, 2), subScale{}, nil)
	}
}

func decodeQ20(b *block) {
	b.d = b.loadF16("d")
	q := b.loadWords("qs", 0)
	for g := range 2 {
		b.group(g, func(i int) vec { return b.expandBitPairs(q[2*g+i/4], i%4) }, subScale{}, nil)
	}
}

// expandBitPairs returns the four 2-bit codes in byte i of w, a byte each.
func (b *block) expandBitPairs(w vec, i int) vec {
	pairs := b.do(and, b.selectBytes(w, i, i, i, i), b.word(0xc0300c03))
	nibbles := b.nibble(b.do(or, pairs, b.shr(pairs, 4)), 0)
	return b.do(shuffleBytes, b.pattern([16]byte{1: 1, 2: 2, 3: 3, 4: 1, 8: 2, 12: 3}), nibbles)
}

func decodeTQ20(b *block) {
	b.d = b.loadF16("d")
	for half := range 2 {
		q := b.loadEightWords("qs", 32*half)
		for j := range 4 {
			b.group(4*half+j, func(i int) vec { return b.bits(q[i], 2*j, 2, 0) }, subScale{}, nil)
		}
	}
}

// newTritReader returns a function that gives the next base-3 digit of each byte of a word: see quant.unpackTrits.
// The even and odd bytes are tripled in 16 bits each, whose high byte is the digit.
func (b *block) newTritReader(w vec) func() vec {
	halves := [2]vec{w, b.shr(w, 8)}
	return func() vec {
		for i, half := range halves {
			fraction := b.do(and, half, b.word(0x00ff00ff))
			halves[i] = b.do(add32, b.do(add32, fraction, fraction), fraction)
		}
		return b.do(or, b.do(and, b.shr(halves[0], 8), b.word(0x00030003)), b.do(and, halves[1], b.word(0x03000300)))
	}
}

// listTritReaders returns a reader for each four codes of a run of words, in order. Each must be called once, in that order.
func (b *block) listTritReaders(digitCount int, run ...vec) (readers []func() vec) {
	for _, word := range run {
		readers = append(readers, b.newTritReader(word))
	}
	return slices.Repeat(readers, digitCount)
}

// emitGroups passes a group for each eight readers to b.group, starting at index first.
func (b *block) emitGroups(first int, readers []func() vec) {
	for g := range len(readers) / 8 {
		b.group(first+g, func(i int) vec { return readers[8*g+i]() }, subScale{}, nil)
	}
}

func decodeTQ10(b *block) {
	trailer := b.loadWindowThrough("d")
	b.d = trailer.extractF16("d")
	b.emitGroups(0, b.listTritReaders(5, b.loadEightWords("qs", 0)...))
	run := b.loadWords("qs", 32)
	b.emitGroups(5, append(b.listTritReaders(5, run[:]...), b.listTritReaders(4, trailer.extractWord("qh", 0))...))
}

func decodePTQ10(b *block) {
	trailer := b.loadWindowThrough("d")
	b.d = trailer.extractF16("d")
	readPair := b.newTritReader(trailer.extractWord("qh", 0))
	readTwoPairs := func() vec {
		first := b.wordBits(readPair(), 0, 16, 0)
		return b.do(or, first, b.shl(readPair(), 16))
	}
	run := b.loadWords("qs", 0)
	readers := append(b.listTritReaders(5, run[:]...), b.listTritReaders(5, trailer.extractWord("qs", 4), trailer.extractWord("qs", 5))...)
	b.emitGroups(0, append(readers, readTwoPairs, readTwoPairs))
}
