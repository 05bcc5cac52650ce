package main

import (
	"fmt"
	"math"

	"github.com/archhost/archhost/devices/quant"
)

const (
	cacheLine     = 64
	gemvSignature = "(w *byte, stride, skipBytes int, table, x *byte, y *float32, offsets *[2]int, outputBytes, sizeK int, prefetch uintptr)"
)

func (l *library) addQuantizedKernels() {
	schemeFields := map[quantScheme]string{}
	for _, f := range formats {
		s, name := f.scheme, formatIdentifier(f.format)
		if schemeFields[s] == "" {
			schemeFields[s] = fmt.Sprintf("scheme: %q, groupWeights: %d,\nquantize: %s,\ngemm: []gemmKernel{%s}", s, s.group,
				l.compileKernel("Quantize"+s.String(), "(dst *byte, x *float32, n int, negatedZeroPoint int32)", s.emitQuantize),
				l.compileFamily("GEMM"+s.String(), gemmSignature, l.maxQuantizedTileTokens(), s.emitGEMM))
		}
		zeroPoint := f.zeroPoint
		if s.codeRange == signed && s.hasZeroPoint(l.machine) {
			zeroPoint = 128
		}
		l.assignField("quantized[quant."+name+"]",
			"&quantized{\nzeroPoint: %d, inputBytes: %d, panelBytes: %d, packPrefetchBytes: %d, %s,\ngemv: []gemvKernel{%s},\npack: %s,\n}",
			zeroPoint, f.blocks()*s.inputBytes(), f.blocks()*s.panelBytes(l.machine), f.packPrefetchBytes(l.machine), schemeFields[s],
			l.compileFamily("GEMV"+name, gemvSignature, f.maxGEMVTokens(), f.emitGEMV),
			l.compileKernel("Pack"+name, "(w *byte, stride int, table, panel *byte, sizeK int, prefetch uintptr)", f.emitPack))
	}
}

// newBlock loads the format's codebook through scratchRegister. Formats with a one-token GEMV, which include
// all grid formats, keep the table's address in a register of its own.
func (k *kernel) newBlock(f weightFormat, scratchRegister gpr) *block {
	b := &block{kernel: k, layout: f.format.Layout(), rows: k.newRowAddressing(k.lanes, "stride"), table: scratchRegister}
	if f.maxGEMVTokens() == 1 {
		b.table = k.newRegister()
	}
	k.reload(b.table, "table")
	b.codebook = k.load(k, broadcast128, at(b.table, 0))
	return b
}

// maxGEMVTokens returns the largest token count with a GEMV kernel. Multi-token kernels make speculative
// decoding cheap but are large, so only the most common formats have them.
func (f weightFormat) maxGEMVTokens() int {
	switch f.format {
	case quant.Q4K, quant.Q6K, quant.Q80:
		return 4
	}
	return 1
}

// newPrefetcher returns a function to call callCount times. Together, the calls prefetch the given
// number of bytes at an even rate, and advance prefetchAddress past them.
func (k *kernel) newPrefetcher(prefetchAddress gpr, bytes, callCount int) func() {
	callIndex, offset := 0, 0
	return func() {
		for callIndex++; offset*callCount < bytes*callIndex; offset += cacheLine {
			k.prefetch(at(prefetchAddress, offset))
		}
		if callIndex == callCount {
			k.advance(prefetchAddress, bytes)
		}
	}
}

// emitGEMV emits the GEMV kernel: it multiplies unpacked rows, a multiple of the lane count, by a few tokens.
// outputBytes is 4 × the row count, y points at the last output, and skipBytes is (lanes − 1) × stride.
func (f weightFormat) emitGEMV(k *kernel, tokens int) {
	inputs := k.newRegisters(tokens)
	b := k.newBlock(f, inputs[0])
	remainingBytes := k.loadArgument("outputBytes")
	prefetchAddress := k.loadArgument("prefetch")
	sizeK := k.newRegister()
	k.seek(b.rows, k.parameters["w"])
	k.loop(remainingBytes, k.vectorBytes(), func() {
		for token, x := range inputs {
			k.loadTokenPointer(x, token, "x")
		}
		k.reload(sizeK, "sizeK")
		t := newTile(k, f.scheme, 1, inputs)
		k.loop(sizeK, f.format.BlockWeights(), func() {
			t.addWeightBlock(f, b, k.newPrefetcher(prefetchAddress, k.lanes*f.format.BlockBytes(), f.format.BlockWeights()/4))
			k.advanceAll(f.blocks()*f.scheme.inputBytes(), inputs...)
			k.advanceAll(f.format.BlockBytes(), b.rows.bases...)
		})
		for token, y := range inputs {
			k.loadTokenPointer(y, token, "y")
			k.applyScalar(subScalar, y, remainingBytes)
			k.store(k, fullVector, at(y, 4), t.totals[token][0])
		}
		for _, base := range b.rows.bases {
			k.advance(base, k.parameters["skipBytes"])
		}
	})
}

// addWeightBlock decodes one quantization block and accumulates its dot products. It calls prefetch once per four weights.
func (t *tile) addWeightBlock(f weightFormat, b *block, prefetch func()) {
	biases, groupCount := make([]vec, t.groups()), 0
	t.beginBlock()
	b.group = func(index int, c codes, scale subScale, bias vec) {
		block := index / t.groups() * t.inputBytes()
		g := index % t.groups()
		prepared := t.prepareScale(scale)
		t.addGroup(block+g*t.inputGroupBytes(), func(_, i int) vec {
			prefetch()
			return t.prepareCodes(t.quantScheme, c(i))
		}, func(int) vec { return prepared })
		biases[g] = bias
		groupCount = groupCount + 1
		if groupCount%t.groups() > 0 {
			return
		}
		// The biases are deferred to here, so that the totals need no registers in the inner loop.
		for g := 0; t.hasBias() && g < t.groups(); g++ {
			t.addBias(block+g*t.inputGroupBytes(), func(int) vec { return biases[g] })
		}
		t.addBlock(block+t.inputBytes()-4, func(int) vec { return b.d })
		t.beginBlock()
	}
	f.decode(b)
}

// loadTokenPointer sets r to the argument x or y plus the token's entry in the argument offsets.
func (k *kernel) loadTokenPointer(r gpr, token int, in string) {
	k.reload(r, "offsets")
	k.applyScalar(moveScalar, r, at(r, 16*token+map[string]int{"x": 0, "y": 8}[in]))
	k.advance(r, k.parameters[in])
}

// abs returns |v|. Compared as integers, the results rank NaN above infinity, so that max32 propagates it.
func (k *kernel) abs(v vec) vec { return k.do(and, v, k.word(math.MaxInt32)) }

// emitQuantize emits the kernel that quantizes n F32 activations to int8 blocks.
func (s quantScheme) emitQuantize(k *kernel) {
	dst := k.loadArgument("dst")
	x := k.loadArgument("x")
	n := k.loadArgument("n")
	groups := k.newRegister()
	negatedZeroPoint := k.broadcastArgument("negatedZeroPoint")
	read := func(i int) vec { return k.load(k, fullVector, at(x, i*k.vectorBytes())) }
	k.loop(n, s.block, func() {
		absMax := k.float(1e-30)
		for i := range s.block / k.lanes {
			absMax = k.do(max32, absMax, k.abs(read(i)))
		}
		absMax = k.reduce(max32, absMax)
		scale := k.do(mul, absMax, k.float(1.0/127))
		inverse := k.do(div, k.float(127), absMax)
		k.applyScalar(moveScalar, groups, s.groups())
		k.loop(groups, 1, func() {
			var sum vec
			for i := range s.group / k.lanes {
				q := k.do(toInt, k.do(mul, read(i), inverse))
				k.store(k, packedInt8, at(dst, 4+i*k.lanes), q)
				sum = k.accumulate(add32, sum, q)
			}
			switch {
			case s.hasBias():
				k.store(k, broadcast32, at(dst, 0), k.do(mul, k.do(toFloat, k.reduce(add32, sum)), scale))
			case s.hasZeroPoint(k.machine) && k.dot == pairwiseDot:
				// Each 16-bit half gets the zero-point correction of its own products, so that its sum stays in range.
				sum = k.do(mul32, k.reduceFrom(4, add32, k.do(add32, sum, k.swap(k, sum, 1))), negatedZeroPoint)
				k.store(k, broadcast32, at(dst, 0), k.do(or, k.do(and, sum, k.word(0xffff)), k.shl(k.swap(k, sum, 2), 16)))
			case s.hasZeroPoint(k.machine):
				k.store(k, broadcast32, at(dst, 0), k.do(mul32, k.reduce(add32, sum), negatedZeroPoint))
			}
			k.advance(dst, s.inputGroupBytes())
			k.advance(x, 4*s.group)
		})
		k.store(k, broadcast32, at(dst, 0), scale)
		k.advance(dst, 4)
	})
}
