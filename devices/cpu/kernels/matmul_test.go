package kernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices/quant"
)

func forEachSet(t *testing.T, test func(t *testing.T, s *Set, r *rand.Rand)) {
	for _, s := range Available() {
		t.Run(s.Name, func(t *testing.T) { test(t, s, rand.New(rand.NewPCG(1, 2))) })
	}
}

func randomNormal(r *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(r.NormFloat64())
	}
	return x
}

// randomExactInputs returns integers with a ±127 in every 16, so that int8 quantization is lossless.
func randomExactInputs(r *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(r.IntN(255) - 127)
		if i%16 == 5 {
			x[i] = float32(127 - 254*r.IntN(2))
		}
	}
	return x
}

// prepareActivations returns x in t's ActivationFormat, and offsets for outputs that are rowStride elements apart.
func prepareActivations(s *Set, t quant.Type, x []float32, tokens, rowStride int) ([]byte, []Offsets) {
	in := View[byte](x)
	if s.ActivationFormat(t) != (ActivationFormat{}) {
		in = make([]byte, s.ActivationBytes(t, len(x)))
		s.QuantizeActivations(t, in, x)
	}
	offsets := make([]Offsets, tokens)
	for i := range offsets {
		offsets[i] = Offsets{i * len(in) / tokens, 4 * i * rowStride}
	}
	return in, offsets
}

var nan = float32(math.NaN())

// checkMatMul compares y, of shape [tokens, w.Rows+1] with a NaN guard column, against a float64 matmul.
func checkMatMul(w Matrix, x, y []float32) error {
	weights := make([]float32, w.Rows*w.K)
	quant.Decode(w.Type, weights, w.Data)
	for i, actual := range y {
		token, row := i/(w.Rows+1), i%(w.Rows+1)
		if row == w.Rows {
			if actual == actual {
				return fmt.Errorf("token %d: wrote past the last row", token)
			}
			continue
		}
		var expected, size float64
		for j, weight := range weights[row*w.K:][:w.K] {
			term := float64(weight) * float64(x[token*w.K+j])
			expected = expected + term
			size = size + math.Abs(term)
		}
		if !(math.Abs(float64(actual)-expected) <= 4e-6*size) {
			return fmt.Errorf("token %d, row %d: got %g, expected %g", token, row, actual, expected)
		}
	}
	return nil
}

func multiplyAndCheck(s *Set, w Matrix, x []float32) error {
	tokens := len(x) / w.K
	in, offsets := prepareActivations(s, w.Type, x, tokens, w.Rows+1)
	y := slices.Repeat([]float32{nan}, tokens*(w.Rows+1))
	s.MatMul(new(Scratch), w, in, y, offsets)
	return checkMatMul(w, x, y)
}

func TestMatMul(t *testing.T) {
	forEachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for _, format := range quant.Types() {
			sizes := [][3]int{{1, 75, 2304}, {1, 3, 256}, {13, 33, 2304}, {131, 69, 256}, {20, 300, 256}} // tokens, rows, K
			for tokens := 2; tokens <= 6; tokens++ {
				sizes = append(sizes, [3]int{tokens, 32, 512})
			}
			if format.BlockWeights() == 1 {
				sizes = append(sizes, [3]int{1, 9, 7}, [3]int{30, 37, 301}, [3]int{2, 6, 4112}, [3]int{66, 36, 1100})
			}
			if format == quant.Q4K {
				sizes = append(sizes, [3]int{17, 35, 10240})
			}
			for _, size := range sizes {
				w := Matrix{Type: format, Data: quant.Random(format, size[1]*size[2], 1, r), Rows: size[1], K: size[2]}
				if err := multiplyAndCheck(s, w, randomExactInputs(r, size[0]*size[2])); err != nil {
					t.Errorf("%v %v: %v", format, size, err)
					break
				}
			}
		}
	})
}

// Inputs of ±127 that agree in sign with extreme codes take the 16-bit sums to their limits.
func TestMatMulDoesNotOverflow(t *testing.T) {
	forEachSet(t, func(t *testing.T, s *Set, _ *rand.Rand) {
		for _, format := range quant.Types() {
			for _, fill := range []byte{0x00, 0xff, 0x80, 0x77, 0x7f} {
				block := slices.Repeat([]byte{fill}, format.Bytes(256))
				weights := make([]float32, 256)
				for i := 0; i < len(block); i++ { // make the block scales finite and normal
					if offset := i % format.BlockBytes(); slices.Contains(getExponentOffsets(format), offset) {
						block[i] = 0x38
					}
				}
				quant.Decode(format, weights, block)
				for _, sign := range []float32{127, -127} {
					for tokens := 1; tokens <= 2 && format.HasIntegerCodes(); tokens++ {
						w := Matrix{Type: format, Data: slices.Repeat(block, 32), Rows: 32, K: 256}
						if err := multiplyAndCheck(s, w, slices.Repeat([]float32{sign}, 256*tokens)); err != nil {
							t.Errorf("%v filled with %#x, %d tokens of %g: %v", format, fill, tokens, sign, err)
						}
					}
				}
			}
		}
	})
}

// getExponentOffsets lists the bytes of a block that hold the exponents of its floats.
func getExponentOffsets(t quant.Type) (offsets []int) {
	for _, field := range t.Layout().Fields {
		if field.Element == quant.ElementF16 || field.Element == quant.ElementF32 || field.Element == quant.ElementE8M0 || t == quant.IQ1M && field.Name == "scales" {
			offsets = append(offsets, field.End()-1)
		}
	}
	return offsets
}

func TestNonFiniteInputsPropagate(t *testing.T) {
	forEachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for _, format := range quant.Types() {
			for _, nonFinite := range []float32{nan, float32(math.Inf(-1))} {
				x, y := randomNormal(r, 256), make([]float32, 32)
				x[77] = nonFinite
				in, offsets := prepareActivations(s, format, x, 1, 0)
				s.MatMul(new(Scratch), Matrix{Type: format, Data: quant.Random(format, 32*256, 1, r), Rows: 32, K: 256}, in, y, offsets)
				if math.Abs(float64(y[0])) <= math.MaxFloat32 {
					t.Errorf("%v turned an input of %g into %g", format, nonFinite, y[0])
				}
			}
		}
	})
}

func TestKVCacheFormats(t *testing.T) {
	forEachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for _, format := range []quant.Type{quant.F32, quant.F16, quant.Q80} {
			for _, size := range [][4]int{{1, 64, 128, 128}, {8, 37, 96, 70}, {40, 64, 576, 512}, {7, 1, 32, 1}, {5, 9, 10, 10}} {
				tokens := size[0]
				rows := size[1]
				sizeK := size[2]
				width := size[3]
				if sizeK%format.BlockWeights() != 0 {
					continue
				}
				m := Matrix{Type: format, Data: make([]byte, format.Bytes(rows*sizeK)), Rows: rows, K: sizeK}
				s.Encode(format, m.Data, randomNormal(r, rows*sizeK))
				x := randomNormal(r, tokens*sizeK)
				y := slices.Repeat([]float32{nan}, tokens*(rows+1))
				_, offsets := prepareActivations(s, quant.F32, x, tokens, rows+1)
				s.MatMulF32(new(Scratch), m, x, y, offsets)
				if err := checkMatMul(m, x, y); err != nil {
					t.Errorf("keys %v %v: %v", format, size, err)
				}

				values := make([]float32, rows*sizeK)
				probabilities := randomNormal(r, tokens*rows)
				sums := randomNormal(r, tokens*1024)
				quant.Decode(format, values, m.Data)
				_, offsets = prepareActivations(s, quant.F32, probabilities, tokens, 1024)
				expected := slices.Clone(sums)
				s.AccumulateValues(new(Scratch), m, width, probabilities, sums, offsets)
				for token := range tokens {
					for i, probability := range probabilities[token*rows:][:rows] {
						for j, value := range values[i*sizeK:][:width] {
							expected[token*1024+j] += probability * value
						}
					}
					checkClose(t, fmt.Sprint("values ", format, size), sums[token*1024:][:width], expected[token*1024:], 2e-5)
				}
			}
		}
	})
}
