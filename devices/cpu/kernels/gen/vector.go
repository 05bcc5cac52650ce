package main

import (
	"math"
	"strings"
)

// addVectorKernels adds the elementwise and reduction kernels. Each takes n, a positive multiple of the lane count.
func (l *library) addVectorKernels() {
	for _, f := range binaryFormulas {
		l.assignField("binary["+f.name+"]", "%s", l.compileKernel(f.name, "(dst, a, b *float32, n int)", func(k *kernel) {
			k.emitMap("a b", func(x []vec) vec { return f.formula(k, x[0], x[1]) })
		}))
	}
	for _, f := range unaryFormulas {
		l.assignField("unary["+f.name+"]", "%s", l.compileKernel(f.name, "(dst, x *float32, n int)", func(k *kernel) {
			k.emitMap("x", func(x []vec) vec { return f.formula(k, x[0]) })
		}))
	}
	addKernel := func(name, signature string, body func(k *kernel)) {
		l.assignField(strings.ToLower(name[:1])+name[1:], "%s", l.compileKernel(name, signature, body))
	}
	addKernel("Affine", "(dst, x *float32, n int, scale, shift float32)", func(k *kernel) {
		scale := k.broadcastArgument("scale")
		shift := k.broadcastArgument("shift")
		k.emitMap("x", func(x []vec) vec { return k.do(fma, shift, x[0], scale) })
	})
	addKernel("AddScaled", "(dst, x *float32, n int, scale float32)", func(k *kernel) {
		scale := k.broadcastArgument("scale")
		k.emitMap("dst x", func(x []vec) vec { return k.do(fma, x[0], x[1], scale) })
	})
	addKernel("AddProducts", "(dst, a, b *float32, n int)", func(k *kernel) {
		k.emitMap("dst a b", func(x []vec) vec { return k.do(fma, x...) })
	})
	addKernel("RotatePairs", "(dst, x, cos, sin *float32, n int)", func(k *kernel) {
		k.emitMap("x cos sin", func(x []vec) vec { return k.do(fma, k.do(mul, x[0], x[1]), k.swap(k, x[0], 1), x[2]) })
	})
	addKernel("ExpAndSum", "(dst, x *float32, n int, shift, scale float32) (sum float32)", func(k *kernel) {
		shift := k.broadcastArgument("shift")
		scale := k.broadcastArgument("scale")
		sum := k.newVariable(k.word(0))
		k.emitMap("x", func(x []vec) vec {
			e := k.expNonPositive(k.do(mul, k.do(sub, x[0], shift), scale))
			k.set(sum, k.do(add, sum, e))
			return e
		})
		k.storeResult("sum", k.reduce(add, sum))
	})
	addKernel("Dot", "(a, b *float32, n int) (sum float32)", func(k *kernel) {
		sum := k.newVariable(k.word(0))
		k.forEachVector("a b", func(x []vec) { k.set(sum, k.do(fma, sum, x[0], x[1])) })
		k.storeResult("sum", k.reduce(add, sum))
	})
	addKernel("Sum", "(x *float32, n int) (sum float32)", func(k *kernel) {
		sum := k.newVariable(k.word(0))
		k.forEachVector("x", func(x []vec) { k.set(sum, k.do(add, sum, x[0])) })
		k.storeResult("sum", k.reduce(add, sum))
	})
	addKernel("MaxAndAbsMax", "(x *float32, n int) (maximum, absMax float32)", func(k *kernel) {
		maxValue := k.newVariable(k.float(float32(math.Inf(-1))))
		absMax := k.newVariable(k.word(0))
		k.forEachVector("x", func(x []vec) {
			k.set(maxValue, k.do(maximum, maxValue, x[0]))
			k.set(absMax, k.do(max32, absMax, k.abs(x[0])))
		})
		k.storeResult("maximum", k.reduce(maximum, maxValue))
		k.storeResult("absMax", k.reduce(max32, absMax))
	})
	addKernel("ReadCacheLines", "(x *byte, n int) (bits float32)", func(k *kernel) {
		x, bits := k.loadArgument("x"), k.newVariable(k.word(0))
		k.loop(k.loadArgument("n"), cacheLine, func() {
			k.prefetch(at(x, 128*cacheLine))
			k.set(bits, k.do(or, bits, k.load(k, fullVector, at(x, 0))))
			k.advance(x, cacheLine)
		})
		k.storeResult("bits", bits)
	})
	addKernel("ConvertToF16", "(dst *byte, x *float32, n int)", func(k *kernel) {
		dst := k.loadArgument("dst")
		k.forEachVector("x", func(x []vec) {
			k.store(k, packedF16, at(dst, 0), x[0])
			k.advance(dst, 2*k.lanes)
		})
	})
}

// forEachVector emits a loop that loads one vector from each named argument and passes them to body.
func (k *kernel) forEachVector(names string, body func(x []vec)) {
	var sources []gpr
	for name := range strings.FieldsSeq(names) {
		sources = append(sources, k.loadArgument(name))
	}
	k.loop(k.loadArgument("n"), k.lanes, func() {
		body(makeVectors(len(sources), func(i int) vec { return k.load(k, fullVector, at(sources[i], 0)) }))
		k.advanceAll(k.vectorBytes(), sources...)
	})
}

// emitMap emits a loop that stores the formula of the named arguments to dst.
func (k *kernel) emitMap(names string, formula func(x []vec) vec) {
	dst := k.loadArgument("dst")
	k.forEachVector(names, func(x []vec) {
		k.store(k, fullVector, at(dst, 0), formula(x))
		k.advance(dst, k.vectorBytes())
	})
}

func instruction(o op) func(k *kernel, a, b vec) vec {
	return func(k *kernel, a, b vec) vec { return k.do(o, a, b) }
}

var binaryFormulas = []struct {
	name    string
	formula func(k *kernel, a, b vec) vec
}{
	{"Add", instruction(add)}, {"Sub", instruction(sub)}, {"Mul", instruction(mul)}, {"Div", instruction(div)},
	{"Maximum", instruction(maximum)}, {"Minimum", instruction(minimum)},
}

var unaryFormulas = []struct {
	name    string
	formula func(k *kernel, x vec) vec
}{
	{"Exp", (*kernel).exp},
	{"Sqrt", func(k *kernel, x vec) vec { return k.do(sqrt, x) }},
	{"Sigmoid", func(k *kernel, x vec) vec { return k.scaledSigmoid(k.float(1), x, k.float(-1)) }},
	{"SiLU", func(k *kernel, x vec) vec { return k.scaledSigmoid(x, x, k.float(-1)) }},
	{"Tanh", func(k *kernel, x vec) vec { return k.do(sub, k.scaledSigmoid(k.float(2), x, k.float(-2)), k.float(1)) }},
	{"GELUTanh", func(k *kernel, x vec) vec {
		c := float32(-2 * math.Sqrt(2/math.Pi))
		return k.scaledSigmoid(x, x, k.polynomial(k.do(mul, x, x), c, c*0.044715))
	}},
	{"GELU", func(k *kernel, x vec) vec {
		// erfc is Abramowitz and Stegun 7.1.26, within 1.5e-7.
		a := k.abs(x)
		t := k.do(div, k.float(1), k.polynomial(a, 1, 0.3275911/math.Sqrt2))
		erfc := k.do(mul, k.polynomial(t, 0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429),
			k.expNonPositive(k.do(mul, k.do(mul, x, x), k.float(-0.5))))
		return k.do(fma, k.do(maximum, k.word(0), x), k.do(mul, a, k.float(-0.5)), erfc)
	}},
	{"Softplus", func(k *kernel, x vec) vec {
		// ln(1 + u) = 2 artanh(s), where s = u / (2 + u) is at most a third.
		u := k.expNonPositive(k.do(or, x, k.word(1<<31)))
		s := k.do(div, u, k.do(add, u, k.float(2)))
		return k.do(fma, k.do(maximum, k.word(0), x), s, k.polynomial(k.do(mul, s, s), 2, 2./3, 2./5, 2./7, 2./9, 2./11, 2./13))
	}},
}

// scaledSigmoid returns numerator / (1 + exp(x × factor)).
func (k *kernel) scaledSigmoid(numerator, x, factor vec) vec {
	return k.do(div, numerator, k.do(add, k.exp(k.do(mul, x, factor)), k.float(1)))
}

// polynomial takes the constant term first.
func (k *kernel) polynomial(x vec, coefficients ...float32) vec {
	if len(coefficients) == 1 {
		return k.float(coefficients[0])
	}
	return k.do(fma, k.float(coefficients[0]), k.polynomial(x, coefficients[1:]...), x)
}

// exp is 2ⁿ eʳ with |r| ≤ ln 2 / 2. At the clamps, the bits of 2ⁿ are those of 0 and infinity.
func (k *kernel) exp(x vec) vec { return k.expNonPositive(k.do(minimum, k.float(89), x)) }

func (k *kernel) expNonPositive(x vec) vec {
	const (
		roundingBias = 3<<22 + 127 // adding it leaves n + 127 in the low bits of a float
		ln2High      = 0.693359375 // has few mantissa bits, so that n × ln2High is exact
	)
	x = k.do(maximum, k.float(-88), x)
	biased := k.polynomial(x, roundingBias, math.Log2E)
	n := k.do(sub, biased, k.float(roundingBias))
	r := k.do(fma, k.do(fma, x, n, k.float(-ln2High)), n, k.float(ln2High-math.Ln2))
	return k.do(mul, k.polynomial(r, 1, 1, 1./2, 1./6, 1./24, 1./120, 1./720), k.shl(biased, 23))
}
