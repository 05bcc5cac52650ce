package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func randomNormal(n int, std float32) []float32 {
	values := make([]float32, n)
	Decode(F32, values, Random(F32, n, std, rand.New(rand.NewPCG(3, 4))))
	return values
}

// roundTripError returns the root-mean-square error of a format over that of the values.
func roundTripError(format Type, values []float32) float64 {
	data := slices.Repeat([]byte{0xff}, format.Bytes(len(values)))
	decoded := make([]float32, len(values))
	Encode(format, data, values)
	Decode(format, decoded, data)
	noise, signal := 0.0, math.SmallestNonzeroFloat64
	for i, x := range values {
		noise += math.Pow(float64(x-decoded[i]), 2)
		signal += math.Pow(float64(x), 2)
	}
	return math.Sqrt(noise / signal)
}

// llamaCppError is the error of llama.cpp b9222 on normally distributed weights.
var llamaCppError = map[Type]float64{
	Q40: 0.0859, Q41: 0.0782, Q50: 0.0427, Q51: 0.0378, Q80: 0.0054, Q4K: 0.0713, Q5K: 0.0361, Q6K: 0.0177,
}

func TestEncodeIsAsCloseAsLlamaCpp(t *testing.T) {
	values := randomNormal(1<<17, 0.05)
	for format, bound := range llamaCppError {
		if actual := roundTripError(format, values); !(actual <= bound) {
			t.Errorf("%v: error %.5f, expected at most %v", format, actual, bound)
		}
	}
}

// Blocks of 32 are quantized eight at a time.
func TestBlocksAreEncodedIndependently(t *testing.T) {
	for format := range llamaCppError {
		values := randomNormal(11*format.BlockWeights(), 1)
		together := make([]byte, format.Bytes(len(values)))
		alone := make([]byte, format.BlockBytes())
		Encode(format, together, values)
		for n := range 11 {
			Encode(format, alone, values[n*format.BlockWeights():][:format.BlockWeights()])
			if !slices.Equal(alone, together[n*len(alone):][:len(alone)]) {
				t.Errorf("%v: block %d differs", format, n)
			}
		}
	}
}

func TestEncodeUnusualBlocks(t *testing.T) {
	for name, transform := range map[string]func(i int, x float32) float32{
		"zero":         func(int, float32) float32 { return 0 },
		"constant":     func(int, float32) float32 { return 0.75 },
		"below zero":   func(int, float32) float32 { return -0.75 },
		"offset":       func(_ int, x float32) float32 { return x + 10 },
		"large":        func(_ int, x float32) float32 { return x * 10000 },
		"a zero group": func(i int, x float32) float32 { return x * float32(i/32%2) },
		"an outlier":   func(i int, x float32) float32 { return x + 1000*float32(i%256/255) },
	} {
		values := randomNormal(1024, 1)
		for i, x := range values {
			values[i] = transform(i, x)
		}
		for format, typicalError := range llamaCppError {
			if actual := roundTripError(format, values); !(actual <= 1.2*typicalError) {
				t.Errorf("%v, %s: error %.5f", format, name, actual)
			}
		}
	}
	for format := range llamaCppError {
		if actual := roundTripError(format, randomNormal(256, 1e-38)); actual != 1 {
			t.Errorf("%v: weights too small for any scale have the error %v, expected zeros", format, actual)
		}
	}
}

// Integers up to 254 give a scale of 2, so every odd one is a tie.
func TestQ80RoundsAsLlamaCppDoes(t *testing.T) {
	values := randomNormal(1<<12, 1)
	for n := -254; n <= 254; n++ {
		values = append(values, slices.Repeat([]float32{float32(n), 254}, 16)...)
	}
	data := make([]byte, Q80.Bytes(len(values)))
	Encode(Q80, data, values)
	for i, x := range values {
		block := values[i&^31:][:32]
		d := max(slices.Max(block), -slices.Min(block)) / 127
		stored := data[Q80.Bytes(i):]
		expected := int8(math.Round(float64(x * (1 / d))))
		if actual := int8(stored[2+i%32]); actual != expected || littleEndian.Uint16(stored) != ToF16(d) {
			t.Fatalf("%g on a scale of %g is %d on %g, expected %d", x, d, actual, readF16(stored), expected)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	values, data := randomNormal(1<<14, 0.02), make([]byte, 4<<14)
	for _, format := range []Type{F16, BF16, Q40, Q41, Q50, Q51, Q80, Q4K, Q5K, Q6K} {
		b.Run(format.String(), func(b *testing.B) {
			b.SetBytes(int64(len(values))) // reported as weights a second
			for b.Loop() {
				Encode(format, data, values)
			}
		})
	}
}
