package main

import (
	"cmp"
	"fmt"
)

// activationBlockSize is the number of activations that share a scale, for formats with blocks of 256. It is
// smaller than the block because an outlier, which real models have many of, increases the error of its whole block.
const activationBlockSize = 128

// quantScheme is the part of a weight format that the microkernels depend on. Formats with equal schemes share them.
type quantScheme struct {
	block, group int // sizes in weights; a block has one activation scale
	codeRange
}

// codeRange is the range of the integer codes. The limits keep pairwiseDot's sums within 16 bits.
type codeRange int

const (
	symmetric  codeRange = iota // unsigned, with |code − zeroPoint| × group ≤ 512
	affine4Bit                  // unsigned, with a bias for each group
	affine5Bit
	affine7Bit
	signed // any signed byte
)

func (s quantScheme) String() string {
	return fmt.Sprintf("%sB%dG%d", [...]string{"Symmetric", "Affine4", "Affine5", "Affine7", "Signed"}[s.codeRange], s.block, s.group)
}

func (s quantScheme) groups() int        { return s.block / s.group }
func (s quantScheme) steps() int         { return s.group / 4 }
func (s quantScheme) hasSubScales() bool { return s.block > s.group }
func (s quantScheme) hasBias() bool      { return s.codeRange != symmetric && s.codeRange != signed }

// hasZeroPoint reports whether codes are stored with an offset. An unsigned dot product needs one of 128
// for signed codes.
func (s quantScheme) hasZeroPoint(m machine) bool {
	return s.codeRange == symmetric || s.codeRange == signed && m.dot == unsignedDot
}

// A block of quantized activations holds its groups, then an F32 scale. A group is a 32-bit header and
// its int8 values. If the weights have biases, the header is the F32 sum of the group's activations. If
// they have a zero point, it is −zeroPoint × the sum of the int8 values, which initializes the accumulator.
func (s quantScheme) inputGroupBytes() int { return 4 + s.group }
func (s quantScheme) inputBytes() int      { return s.groups()*s.inputGroupBytes() + 4 }

// prepareScale converts a group's sub-scale to the form that tile.addGroup takes: two int16 for pairwiseDot, else F32.
func (k *kernel) prepareScale(f subScale) vec {
	switch {
	case f.word == nil:
		return nil
	case k.dot == pairwiseDot && f.signed:
		return k.shift(k, shiftArithmetic16, k.selectBytes(f.word, zeroByte, f.byte, zeroByte, f.byte), 8)
	case k.dot == pairwiseDot:
		return k.selectBytes(f.word, f.byte, zeroByte, f.byte, zeroByte)
	case f.signed:
		return k.do(toFloat, k.shift(k, shiftArithmetic, k.selectBytes(f.word, zeroByte, zeroByte, zeroByte, f.byte), 24))
	}
	return k.do(toFloat, k.extractByte(f.word, f.byte))
}

// prepareCodes converts signed codes to unsigned ones where the dot product requires it.
func (k *kernel) prepareCodes(s quantScheme, c vec) vec {
	if s.codeRange == signed && s.hasZeroPoint(k.machine) {
		return k.do(xor, c, k.bytes(0x80))
	}
	return c
}

// tile holds the accumulators of a register tile, with one weight row per lane. Its tables are [token][vector].
type tile struct {
	*kernel
	quantScheme
	vectors int
	inputs  []gpr   // activation pointers, at the current block or group
	totals  [][]vec // F32 accumulators of the finished blocks

	blockTotals [][]vec // totals plus the current block's bias terms
	sums        [][]vec // the current block's accumulators: int32 with pairwiseDot, else F32
}

func newTile(k *kernel, s quantScheme, vectors int, inputs []gpr) *tile {
	return &tile{kernel: k, quantScheme: s, vectors: vectors, inputs: inputs, totals: k.newAccumulators(len(inputs), vectors)}
}

func (k *kernel) newAccumulators(outer, inner int) [][]vec {
	return makeVectorTable(outer, inner, func() vec { return k.newVariable(k.word(0)) })
}

func (t *tile) newEmptyTable() [][]vec {
	return makeVectorTable(len(t.inputs), t.vectors, func() vec { return nil })
}

func (t *tile) beginBlock() {
	t.blockTotals = t.newEmptyTable()
	t.sums = t.newEmptyTable()
	for i := range t.blockTotals {
		copy(t.blockTotals[i], t.totals[i])
	}
}

func (t *tile) loadInput(token, offset int) vec {
	return t.load(t.kernel, broadcast32, at(t.inputs[token], offset))
}

// addGroup accumulates the dot products of one weight group with the activation group at offset.
func (t *tile) addGroup(offset int, code func(vector, step int) vec, scale func(vector int) vec) {
	flushInterval := t.steps() // K steps between two flushes of the partial sums
	if t.dot == pairwiseDot {
		flushInterval = min(flushInterval, map[codeRange]int{symmetric: 8, affine4Bit: 8, affine5Bit: 4, affine7Bit: 1, signed: 1}[t.codeRange])
	}
	partial := t.newEmptyTable()
	for step := range t.steps() {
		weights := makeVectors(t.vectors, func(v int) vec { return code(v, step) })
		multiply := t.newDotProduct(weights)
		for token := range t.inputs {
			var start vec
			if step == 0 && t.hasZeroPoint(t.machine) {
				start = t.loadInput(token, offset)
			}
			if step%flushInterval == 0 {
				partial[token] = makeVectors(t.vectors, func(int) vec { return start })
			}
			partial[token] = multiply(partial[token], t.loadInput(token, offset+4+4*step))
			if flushInterval == 1 {
				t.flushPartialSums(token, partial[token], scale)
			}
		}
		if flushInterval > 1 && (step+1)%flushInterval == 0 {
			t.flushAllPartialSums(partial, scale)
		}
	}
}

// newDotProduct returns a function that adds weights · x to sums, whose elements may be nil.
func (t *tile) newDotProduct(weights []vec) func(sums []vec, x vec) []vec {
	switch {
	case t.dot != pairwiseDot:
		return func(sums []vec, x vec) []vec {
			return makeVectors(t.vectors, func(v int) vec { return t.do(dotBytes, cmp.Or(sums[v], t.word(0)), weights[v], x) })
		}
	case t.codeRange == signed: // the sign moves to the input, which is never −128
		magnitudes := makeVectors(t.vectors, func(v int) vec { return t.do(abs8, weights[v]) })
		return func(_ []vec, x vec) []vec {
			return makeVectors(t.vectors, func(v int) vec { return t.do(mulBytes, magnitudes[v], t.do(sign8, x, weights[v])) })
		}
	}
	return func(sums []vec, x vec) []vec {
		products := makeVectors(t.vectors, func(v int) vec { return t.do(mulBytes, weights[v], x) })
		return makeVectors(t.vectors, func(v int) vec { return t.accumulate(add16, sums[v], products[v]) })
	}
}

func (k *kernel) accumulate(o op, sum, term vec) vec {
	if sum == nil {
		return term
	}
	return k.do(o, sum, term)
}

func (t *tile) flushAllPartialSums(partial [][]vec, scale func(vector int) vec) {
	for token := range partial {
		t.flushPartialSums(token, partial[token], scale)
	}
}

// flushPartialSums adds a token's integer partial sums, times their sub-scales, to the block's accumulators.
func (t *tile) flushPartialSums(token int, partial []vec, scale func(vector int) vec) {
	for v, sum := range t.sums[token] {
		var next vec
		switch {
		case t.dot == pairwiseDot && t.hasSubScales():
			next = t.accumulate(add32, sum, t.do(mulWords, partial[v], scale(v)))
		case t.dot == pairwiseDot:
			next = t.accumulate(add32, sum, t.do(mulWords, partial[v], t.word(0x00010001)))
		case !t.hasSubScales():
			next = t.do(toFloat, partial[v])
		case sum == nil:
			next = t.do(mul, t.do(toFloat, partial[v]), scale(v))
		default:
			next = t.do(fma, sum, t.do(toFloat, partial[v]), scale(v))
		}
		if sum != nil && sum.mutable {
			t.set(sum, next)
		} else {
			t.sums[token][v] = next
		}
	}
}

// addBias accumulates a group's bias times the sum of the activation group at offset.
func (t *tile) addBias(offset int, bias func(vector int) vec) {
	biases := makeVectors(t.vectors, bias)
	for token, blockTotals := range t.blockTotals {
		x := t.loadInput(token, offset)
		for v := range blockTotals {
			blockTotals[v] = t.do(fma, blockTotals[v], biases[v], x)
		}
	}
}

// addBlock adds the block's accumulators, times d and the activation scale at offset, to the totals.
func (t *tile) addBlock(offset int, d func(vector int) vec) {
	ds := makeVectors(t.vectors, d)
	for token, blockTotals := range t.blockTotals {
		x := t.loadInput(token, offset)
		for v, sum := range t.sums[token] {
			if t.dot == pairwiseDot {
				sum = t.do(toFloat, sum)
			}
			t.set(t.totals[token][v], t.do(fma, blockTotals[v], sum, t.do(mul, ds[v], x)))
		}
	}
}
