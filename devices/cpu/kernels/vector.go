package kernels

import (
	"bytes"
	"math"

	"github.com/archhost/archhost/devices/quant"
)

// The functions in this file process len(dst) elements, or all of their first argument. dst may alias an input.

// Binary names a function of two numbers.
type Binary int

// The binary functions.
const (
	Add Binary = iota
	Sub
	Mul
	Div
	Maximum
	Minimum
	binaryCount
)

// Unary names a function of one number.
type Unary int

// The unary functions, with the meaning of the ops of the same names.
const (
	Exp Unary = iota
	Log
	Sqrt
	Sigmoid
	SiLU
	Tanh
	GELU
	GELUTanh
	Softplus
	unaryCount
)

var scalarBinary = [binaryCount]func(a, b float32) float32{
	Add:     func(a, b float32) float32 { return a + b },
	Sub:     func(a, b float32) float32 { return a - b },
	Mul:     func(a, b float32) float32 { return a * b },
	Div:     func(a, b float32) float32 { return a / b },
	Maximum: func(a, b float32) float32 { return max(a, b) },
	Minimum: func(a, b float32) float32 { return min(a, b) },
}

var scalarUnary = [unaryCount]func(x float64) float64{
	Exp: math.Exp, Log: math.Log, Sqrt: math.Sqrt, Tanh: math.Tanh,
	Sigmoid:  func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	SiLU:     func(x float64) float64 { return x / (1 + math.Exp(-x)) },
	GELU:     func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 },
	GELUTanh: func(x float64) float64 { return x / (1 + math.Exp(-2*math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
	Softplus: func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) },
}

// roundDownToLanes rounds n down to a multiple of the lane count. It returns 0 for the portable Set.
func (s *Set) roundDownToLanes(n int) int { return n & -s.lanes }

// Binary sets dst to f(a, b).
func (s *Set) Binary(f Binary, dst, a, b []float32) {
	n := s.roundDownToLanes(len(dst))
	if n > 0 {
		s.binary[f](&dst[0], &a[:n][0], &b[:n][0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = scalarBinary[f](a[i], b[i])
	}
}

// Unary sets dst to f(x).
func (s *Set) Unary(f Unary, dst, x []float32) {
	n := 0
	if s.unary[f] != nil && len(dst) >= s.lanes {
		n = s.roundDownToLanes(len(dst))
		s.unary[f](&dst[0], &x[:n][0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(scalarUnary[f](float64(x[i])))
	}
}

// Affine sets dst to x × scale + shift.
func (s *Set) Affine(dst, x []float32, scale, shift float32) {
	n := s.roundDownToLanes(len(dst))
	if n > 0 {
		s.affine(&dst[0], &x[:n][0], n, scale, shift)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = x[i]*scale + shift
	}
}

// Scale sets dst to x × scale.
func (s *Set) Scale(dst, x []float32, scale float32) {
	s.Affine(dst, x, scale, math.Float32frombits(1<<31)) // adding −0 preserves every value, including −0
}

// AddScaled adds x × scale to dst.
func (s *Set) AddScaled(dst, x []float32, scale float32) {
	n := s.roundDownToLanes(len(dst))
	if n > 0 {
		s.addScaled(&dst[0], &x[:n][0], n, scale)
	}
	for i := n; i < len(dst); i++ {
		dst[i] += x[i] * scale
	}
}

// AddProducts adds a × b to dst.
func (s *Set) AddProducts(dst, a, b []float32) {
	n := s.roundDownToLanes(len(dst))
	if n > 0 {
		s.addProducts(&dst[0], &a[:n][0], &b[:n][0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] += a[i] * b[i]
	}
}

// RotatePairs applies interleaved (GPT-J style) RoPE: dst[i] = x[i] cos[i] + x[i^1] sin[i]. dst must not alias x.
func (s *Set) RotatePairs(dst, x, cos, sin []float32) {
	n := s.roundDownToLanes(len(dst))
	if n > 0 {
		s.rotatePairs(&dst[0], &x[:n][0], &cos[:n][0], &sin[:n][0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = x[i]*cos[i] + x[i^1]*sin[i]
	}
}

// RotateHalves applies NeoX-style RoPE: it is RotatePairs with element i paired with i ± len(dst)/2.
func (s *Set) RotateHalves(dst, x, cos, sin []float32) {
	half := len(dst) / 2
	s.Binary(Mul, dst, x, cos)
	s.AddProducts(dst[:half], x[half:], sin)
	s.AddProducts(dst[half:], x, sin[half:])
}

// ExpAndSum sets dst to exp((x − maxValue) × scale), which must be at most 1, and returns the sum.
func (s *Set) ExpAndSum(dst, x []float32, maxValue, scale float32) (sum float64) {
	const chunkSize = 2048 // summed in float32
	n := s.roundDownToLanes(len(dst))
	for i := 0; i < n; i += chunkSize {
		sum += float64(s.expAndSum(&dst[i], &x[:n][i], min(chunkSize, n-i), maxValue, scale))
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(math.Exp(float64((x[i] - maxValue) * scale)))
		sum += float64(dst[i])
	}
	return sum
}

// Dot returns Σ a b.
func (s *Set) Dot(a, b []float32) (sum float32) {
	n, b := s.roundDownToLanes(len(a)), b[:len(a)]
	if n > 0 {
		sum = s.dot(&a[0], &b[0], n)
	}
	var s1, s2, s3 float32 // independent accumulators hide the addition latency
	for ; n+4 <= len(a); n += 4 {
		sum = sum + a[n]*b[n]
		s1 = s1 + a[n+1]*b[n+1]
		s2 = s2 + a[n+2]*b[n+2]
		s3 = s3 + a[n+3]*b[n+3]
	}
	for ; n < len(a); n++ {
		sum += a[n] * b[n]
	}
	return sum + s1 + s2 + s3
}

// Sum returns Σ x.
func (s *Set) Sum(x []float32) (sum float32) {
	n := s.roundDownToLanes(len(x))
	if n > 0 {
		sum = s.sum(&x[0], n)
	}
	for _, v := range x[n:] {
		sum += v
	}
	return sum
}

// MaxAndAbsMax returns max(x) and max(|x|). If x has a NaN, absMax is NaN and maxValue is undefined.
func (s *Set) MaxAndAbsMax(x []float32) (maxValue, absMax float32) {
	maxValue = float32(math.Inf(-1))
	n := s.roundDownToLanes(len(x))
	if n > 0 {
		maxValue, absMax = s.maxAndAbsMax(&x[0], n)
	}
	for _, v := range x[n:] {
		maxValue = max(maxValue, v)
		absMax = max(absMax, v, -v)
	}
	return maxValue, absMax
}

// ReadCacheLines loads every whole cache line of data, to measure memory bandwidth.
func (s *Set) ReadCacheLines(data []byte) {
	data = data[:len(data)&^63]
	if s.readCacheLines != nil && len(data) > 0 {
		s.readCacheLines(&data[0], len(data))
	} else {
		bytes.Count(data, []byte{0}) // the standard library's fastest pass over memory
	}
}

// Decode is quant.Decode, vectorized for the float formats and Q8_0.
func (s *Set) Decode(t quant.Type, dst []float32, src []byte) {
	n := 0
	if s.convertToF32[t] != nil && len(dst) >= 32 {
		n = len(dst) &^ 31
		s.convertToF32[t](&dst[0], &src[:t.Bytes(n)][0], n)
	}
	if n < len(dst) {
		quant.Decode(t, dst[n:], src[t.Bytes(n):])
	}
}

// Encode is quant.Encode, vectorized for F16.
func (s *Set) Encode(t quant.Type, dst []byte, x []float32) {
	n := 0
	if t == quant.F16 && s.roundDownToLanes(len(x)) > 0 {
		n = s.roundDownToLanes(len(x))
		s.convertToF16(&dst[:2*n][0], &x[0], n)
	}
	if n < len(x) {
		quant.Encode(t, dst[2*n:], x[n:])
	}
}
