package main

// addInt16Kernels adds the int16 attention kernels: see kernels/int16.go. NEON has none, since its F32 FMA is as fast.
func (l *library) addInt16Kernels() {
	if l.dot == signedDot {
		return
	}
	l.assignField("quantizeInt16", "%s", l.compileKernel("QuantizeInt16", "(x *float32, n int)", emitQuantizeInt16))
	l.assignField("packInt16", "%s", l.compileKernel("PackInt16", "(panel *byte, src *float32, stride, pairCount int)", emitPackInt16))
	l.assignField("int16GEMM", "[]int16GEMMKernel{%s}", l.compileFamily("GEMMInt16",
		"(panel, x *byte, y *float32, offsets *[2]int, tileCount, sizeK int, accumulateMask int32)", tileTokens, emitInt16GEMM))
}

// minSumOfSquares initializes a sum of squares, so that the scale is never 0 and the sum never subnormal.
const minSumOfSquares = 1e-32

// computeInt16Scale returns the scale of a vector with the given sum of squares, and its inverse.
func (k *kernel) computeInt16Scale(squares vec) (scale, inverse vec) {
	scale = k.do(mul, k.do(sqrt, squares), k.float(1.0/32700))
	return scale, k.do(div, k.float(1), scale)
}

// emitQuantizeInt16 quantizes n floats in place, 16 per iteration, to an F32 scale followed by n int16 values.
func emitQuantizeInt16(k *kernel) {
	x, dst, n := k.loadArgument("x"), k.loadArgument("x"), k.loadArgument("n")
	loadChunk := func() []vec {
		return makeVectors(16/k.lanes, func(i int) vec { return k.load(k, fullVector, at(x, i*k.vectorBytes())) })
	}
	sums := makeVectors(16/k.lanes, func(int) vec { return k.newVariable(k.float(minSumOfSquares)) })
	k.loop(n, 16, func() {
		for i, v := range loadChunk() {
			k.set(sums[i], k.do(fma, sums[i], v, v))
		}
		k.advance(x, 64)
	})
	var total vec
	for _, sum := range sums {
		total = k.accumulate(add, total, sum)
	}
	scale, inverse := k.computeInt16Scale(k.reduce(add, total))
	k.reload(x, "x")
	k.reload(n, "n")
	k.loop(n, 16, func() {
		for i, v := range loadChunk() {
			k.store(k, packedUint16, at(dst, 4+2*i*k.lanes), k.do(toInt, k.do(mul, v, inverse)))
		}
		k.advance(x, 64)
		k.advance(dst, 32)
	})
	k.reload(x, "x")
	k.store(k, broadcast32, at(x, 0), scale)
}

// emitPackInt16 quantizes the columns of 2×pairCount F32 rows, and packs them into one panel.
func emitPackInt16(k *kernel) {
	panel := k.loadArgument("panel")
	stride := k.loadArgument("stride")
	src := k.newRegister()
	pairCount := k.newRegister()
	forEachRowPair := func(body func(v int, even, odd vec), after func()) {
		k.reload(src, "src")
		k.reload(pairCount, "pairCount")
		k.loop(pairCount, 1, func() {
			for v := range panelVectors {
				body(v, k.load(k, fullVector, at(src, v*k.vectorBytes())), k.load(k, fullVector, address{src, stride, 1, v * k.vectorBytes()}))
			}
			after()
			k.advance(src, stride)
			k.advance(src, stride)
		})
	}
	sums := makeVectorTable(panelVectors, 2, func() vec { return k.newVariable(k.float(minSumOfSquares)) })
	forEachRowPair(func(v int, even, odd vec) {
		k.set(sums[v][0], k.do(fma, sums[v][0], even, even))
		k.set(sums[v][1], k.do(fma, sums[v][1], odd, odd))
	}, func() {})
	inverses := makeVectors(panelVectors, func(v int) vec {
		scale, inverse := k.computeInt16Scale(k.do(add, sums[v]...))
		k.store(k, fullVector, at(panel, v*k.vectorBytes()), scale)
		return inverse
	})
	forEachRowPair(func(v int, even, odd vec) {
		even = k.do(toInt, k.do(mul, even, inverses[v]))
		odd = k.do(toInt, k.do(mul, odd, inverses[v]))
		k.store(k, fullVector, at(panel, (panelVectors+v)*k.vectorBytes()), k.do(or, k.do(and, even, k.word(0xffff)), k.shl(odd, 16)))
	}, func() { k.advance(panel, panelVectors*k.vectorBytes()) })
}

// emitInt16GEMM emits the int16 microkernel: one panel times tileCount tiles of tokens.
func emitInt16GEMM(k *kernel, tokens int) {
	panel := k.newRegister()
	sizeK := k.newRegister()
	byteOffset := k.newRegister()
	loadItem := func(i int) []vec {
		return makeVectors(panelVectors, func(v int) vec { return k.load(k, fullVector, at(panel, (i*panelVectors+v)*k.vectorBytes())) })
	}
	k.forEachTile(tokens, func(inputs []gpr) [][]vec {
		sums := k.newAccumulators(tokens, panelVectors)
		k.reload(panel, "panel")
		k.reload(sizeK, "sizeK")
		k.applyScalar(moveScalar, byteOffset, 0)
		k.loop(sizeK, 2, func() {
			w := loadItem(1)
			for token, row := range sums {
				x := k.load(k, broadcast32, address{inputs[token], byteOffset, 1, 4})
				for v, sum := range row {
					k.set(sum, k.do(dotWords, sum, w[v], x))
				}
			}
			k.advance(panel, panelVectors*k.vectorBytes())
			k.advance(byteOffset, 4)
		})
		k.reload(panel, "panel")
		scales := loadItem(0)
		for token, row := range sums {
			scale := k.load(k, broadcast32, at(inputs[token], 0))
			for v, sum := range row {
				row[v] = k.do(mul, k.do(mul, k.do(toFloat, sum), scales[v]), scale)
			}
		}
		return sums
	})
}
