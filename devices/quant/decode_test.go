package quant

import (
	"crypto/sha256"
	"crypto/sha3"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/x448/float16"
)

// readGolden reads a file of named cases that tools/quant_tables.py wrote.
func readGolden[Case any](t *testing.T, path string) (cases map[string]Case) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%s has %d cases: %v", path, len(cases), err)
	}
	return cases
}

// hashFloats replaces each NaN in values with zero, and returns the SHA-256 of their F32 encoding.
func hashFloats(values []float32) string {
	for i, x := range values {
		if math.IsNaN(float64(x)) {
			values[i] = 0
		}
	}
	data := make([]byte, F32.Bytes(len(values)))
	Encode(F32, data, values)
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// The digests come from the gguf Python package.
func TestDecodeMatchesGGUFBitForBit(t *testing.T) {
	expected := readGolden[string](t, "testdata/decoded.json")
	values := make([]float32, 1<<19)
	for _, format := range Types() {
		if !format.IsGGUF() {
			continue
		}
		Decode(format, values, sha3.SumSHAKE128([]byte(format.String()), format.Bytes(len(values))))
		if actual := hashFloats(values); actual != expected[format.String()] {
			t.Errorf("%v decodes to %s, expected %s", format, actual, expected[format.String()])
		}
	}
}

func TestToF16RoundsLikeIEEE(t *testing.T) {
	for upper := range uint32(1 << 20) { // every half, every tie, and their neighbours
		for _, bits := range []uint32{upper<<12 - 1, upper << 12, upper<<12 + 1} {
			x := math.Float32frombits(bits)
			actual := float16.Frombits(ToF16(x))
			expected := float16.Fromfloat32(x)
			if actual != expected && (!actual.IsNaN() || !expected.IsNaN()) {
				t.Fatalf("ToF16(%g) = %#x, expected %#x", x, actual.Bits(), expected.Bits())
			}
		}
	}
}

func TestToBF16RoundsTiesToEven(t *testing.T) {
	for bits, expected := range map[uint32]uint16{
		0x3f808000: 0x3f80, 0x3f808001: 0x3f81, 0x3f818000: 0x3f82, 0x7f7fffff: 0x7f80, 0xff800001: 0xffc0,
	} {
		if actual := ToBF16(math.Float32frombits(bits)); actual != expected {
			t.Errorf("ToBF16(%#x) = %#x, expected %#x", bits, actual, expected)
		}
	}
}

func TestRandomHasTheRequestedDeviation(t *testing.T) {
	const std = 0.02
	values := make([]float32, 1<<16)
	for _, format := range Types() {
		Decode(format, values, Random(format, len(values), std, rand.New(rand.NewPCG(1, 2))))
		var mean, variance float64
		for _, x := range values {
			mean += float64(x) / float64(len(values))
			variance += float64(x*x) / float64(len(values))
		}
		if !(math.Abs(mean) < 0.1*std && math.Abs(math.Sqrt(variance)-std) < 0.15*std) {
			t.Errorf("%v: mean %g, deviation %g", format, mean, math.Sqrt(variance))
		}
	}
}

func TestNames(t *testing.T) {
	if actual, err := Parse("q4_k"); actual != Q4K || err != nil {
		t.Errorf("Parse(q4_k) = %v, %v", actual, err)
	}
	if _, err := Parse("Q8_K"); err == nil || Type(15).String() != "Q8_K" || Type(15).Supported() {
		t.Error("Q8_K must have its name and no support")
	}
}

func BenchmarkDecode(b *testing.B) {
	values := make([]float32, 1<<14)
	for _, format := range Types() {
		data := Random(format, len(values), 0.02, rand.New(rand.NewPCG(1, 2)))
		b.Run(format.String(), func(b *testing.B) {
			b.SetBytes(int64(len(values))) // reported as weights a second
			for b.Loop() {
				Decode(format, values, data)
			}
		})
	}
}
