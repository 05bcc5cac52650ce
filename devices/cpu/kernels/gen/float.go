package main

import "github.com/archhost/archhost/devices/quant"

// gemvRows is the number of rows that a float GEMV kernel processes per iteration.
const gemvRows = 4

func (l *library) addFloatKernels() {
	for _, t := range []quant.Type{quant.F32, quant.F16, quant.BF16, quant.Q80, quant.F8E4M3, quant.F8B32, quant.F8B128} {
		name, f := formatIdentifier(t), floatFormat{t}
		l.assignField("convertToF32[quant."+name+"]", "%s", l.compileKernel("ConvertFrom"+name, "(dst *float32, src *byte, n int)", f.emitConvertToF32))
		if t.BlockWeights() == 1 {
			l.assignField("floatGEMV[quant."+name+"]", "[]floatGEMVKernel{%s}", l.compileFamily("GEMV"+name,
				"(w *byte, stride int, x *byte, y *float32, offsets *[2]int, rows, sizeK int, prefetch uintptr, prefetchStep int)",
				(l.vectorRegs-1)/(gemvRows+1), f.emitGEMV))
		}
		if t == quant.F32 || t == quant.F16 {
			l.assignField("floatGEMM[quant."+name+"]", "[]floatGEMMKernel{%s}", l.compileFamily("GEMM"+name,
				"(panel *byte, stride int, x *byte, y *float32, offsets *[2]int, tileCount, sizeK int, prefetch uintptr, prefetchStep int, accumulateMask int32)",
				tileTokens, f.emitGEMM))
		}
	}
	l.assignField("packF32", "%s", l.compileKernel("PackF32", "(panel, w *byte, stride, sizeK int)", emitPackF32))
	l.addRecurrenceKernels()
}

// floatFormat is a format that the kernels convert to F32 on load.
type floatFormat struct{ quant.Type }

func (f floatFormat) loadF32(k *kernel, a address) vec {
	switch f.Type {
	case quant.F16:
		return k.load(k, packedF16, a)
	case quant.BF16:
		return k.shl(k.load(k, packedUint16, a), 16)
	case quant.F8E4M3:
		return k.do(mul, k.loadE4M3(a), k.float(e4m3Factor))
	}
	return k.load(k, fullVector, a)
}

// e4m3Factor is the ratio of an E4M3 number to the F16 with the same exponent and mantissa bits.
const e4m3Factor = 256

// loadE4M3 loads E4M3 numbers, divided by e4m3Factor. It reads the NaN codes as ±480.
func (k *kernel) loadE4M3(a address) vec {
	return k.do(packedF16ToF32, k.do(and, k.shl(k.load(k, int8ToPackedInt16, a), 7), k.word(0xbf80bf80)))
}

// newElementReader returns a function that loads a vector of elements from index i of the block at src.
func (f floatFormat) newElementReader(k *kernel, src gpr) func(i int) vec {
	if f.BlockWeights() == 1 {
		return func(i int) vec { return f.loadF32(k, at(src, f.Bytes(i))) }
	}
	scaleAddress, codesOffset := at(src, f.Layout().Field("d").Offset), f.Layout().Field("qs").Offset
	if f.Type == quant.Q80 {
		d := k.load(k, broadcastF16, scaleAddress)
		return func(i int) vec { return k.do(mul, k.do(toFloat, k.load(k, packedInt8, at(src, codesOffset+i))), d) }
	}
	d := k.do(mul, k.load(k, broadcast32, scaleAddress), k.float(e4m3Factor))
	return func(i int) vec { return k.do(mul, k.loadE4M3(at(src, codesOffset+i)), d) }
}

// emitConvertToF32 converts elements to F32, 32 or a block at a time.
func (f floatFormat) emitConvertToF32(k *kernel) {
	dst, src := k.loadArgument("dst"), k.loadArgument("src")
	step := max(32, f.BlockWeights())
	k.loop(k.loadArgument("n"), step, func() {
		read := f.newElementReader(k, src)
		for i := 0; i < step; i += k.lanes {
			k.store(k, fullVector, at(dst, 4*i), read(i))
		}
		k.advance(src, f.Bytes(step))
		k.advance(dst, 4*step)
	})
}

// emitGEMV emits the float GEMV kernel: unpacked rows times one tile of tokens, vectorized along K, which must
// be a multiple of 16. The prefetch address advances by prefetchStep bytes per 16 elements of K.
func (f floatFormat) emitGEMV(k *kernel, tokens int) {
	const unrollK = 16
	r := k.newRowAddressing(gemvRows, "stride")
	inputs := k.newRegisters(tokens)
	rows := k.loadArgument("rows")
	prefetchAddress := k.loadArgument("prefetch")
	sizeK := k.newRegister()
	byteOffset := k.newRegister()
	k.seek(r, k.parameters["w"])
	k.applyScalar(moveScalar, byteOffset, 0)
	k.loop(rows, gemvRows, func() {
		for token := range tokens {
			k.loadTokenPointer(inputs[token], token, "x")
		}
		sums := k.newAccumulators(tokens, gemvRows)
		k.reload(sizeK, "sizeK")
		k.loop(sizeK, unrollK, func() {
			for offset := 0; offset < gemvRows*f.Bytes(unrollK); offset += cacheLine {
				k.prefetch(at(prefetchAddress, offset))
			}
			k.advance(prefetchAddress, k.parameters["prefetchStep"])
			for i := 0; i < unrollK; i += k.lanes {
				x := makeVectors(tokens, func(token int) vec { return k.load(k, fullVector, at(inputs[token], 4*i)) })
				for row := range gemvRows {
					w := f.loadF32(k, r.at(row, f.Bytes(i)))
					for token := range tokens {
						k.set(sums[token][row], k.do(fma, sums[token][row], w, x[token]))
					}
				}
			}
			k.advance(r.bases[0], f.Bytes(unrollK))
			k.advanceAll(4*unrollK, inputs...)
		})
		for token, s := range sums {
			k.loadTokenPointer(inputs[token], token, "y")
			k.store(k, broadcast128, address{base: inputs[token], index: byteOffset, scale: 1}, k.reduceFrom(4, add, k.sumGroupsOfFour(s)))
		}
		k.advance(byteOffset, 4*gemvRows)
		k.advance(r.bases[0], r.stride3) // the rows are contiguous
	})
}

// emitGEMM emits the float microkernel: a [sizeK][panelVectors×lanes] panel times tileCount tiles of tokens, as
// rank-1 updates. The prefetch address advances by prefetchStep bytes per K step.
func (f floatFormat) emitGEMM(k *kernel, tokens int) {
	panel := k.newRegister()
	sizeK := k.newRegister()
	byteOffset := k.newRegister()
	prefetchAddress := k.loadArgument("prefetch")
	k.forEachTile(tokens, func(inputs []gpr) [][]vec {
		sums := k.newAccumulators(tokens, panelVectors)
		k.reload(panel, "panel")
		k.reload(sizeK, "sizeK")
		k.applyScalar(moveScalar, byteOffset, 0)
		k.loop(sizeK, 1, func() {
			k.prefetch(at(prefetchAddress, 0))
			k.advance(prefetchAddress, k.parameters["prefetchStep"])
			w := makeVectors(panelVectors, func(v int) vec { return f.loadF32(k, at(panel, f.Bytes(v*k.lanes))) })
			for token, row := range sums {
				x := k.load(k, broadcast32, address{base: inputs[token], index: byteOffset, scale: 1})
				for v, sum := range row {
					k.set(sum, k.do(fma, sum, w[v], x))
				}
			}
			k.advance(panel, k.parameters["stride"])
			k.advance(byteOffset, 4)
		})
		return sums
	})
}

// emitPackF32 emits the kernel that transposes one F32 row per lane into a panel, four K steps per iteration.
func emitPackF32(k *kernel) {
	r := k.newRowAddressing(k.lanes, "stride")
	panel := k.loadArgument("panel")
	k.seek(r, k.parameters["w"])
	k.loop(k.loadArgument("sizeK"), 4, func() {
		for i, v := range k.loadTransposed(r, 0) {
			k.store(k, fullVector, at(panel, i*panelVectors*k.vectorBytes()), v)
		}
		k.advance(panel, 4*panelVectors*k.vectorBytes())
		k.advanceAll(16, r.bases...)
	})
}
