package quant

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Random returns n weights, which must be whole blocks, for tests and benchmarks. Every code and
// sub-scale is equally likely; the mean is near zero and the standard deviation near std.
func Random(t Type, n int, std float32, rng *rand.Rand) []byte {
	if t.BlockWeights() == 1 {
		data := make([]byte, t.Bytes(n))
		values := make([]float32, min(n, 4096))
		for offset := 0; offset < n; offset += len(values) {
			values = values[:min(len(values), n-offset)]
			for i := range values {
				values[i] = std * float32(rng.NormFloat64())
			}
			encodeFloats(t, data[t.Bytes(offset):], values)
		}
		return data
	}
	sample := make([]float32, 8192)
	Decode(t, sample, randomBlocks(t, len(sample), 1, rng))
	var squares float64
	for _, x := range sample {
		squares += float64(x) * float64(x)
	}
	return randomBlocks(t, n, std/float32(math.Sqrt(squares/float64(len(sample)))), rng)
}

// encodeFloats is Encode for the formats with one weight in a block, FP8 included.
func encodeFloats(t Type, dst []byte, values []float32) {
	if t != F8E4M3 {
		Encode(t, dst, values)
		return
	}
	for i, x := range values {
		dst[i] = byte(approximateE4M3(x))
	}
}

// approximateE4M3 returns a finite E4M3 number next to x.
func approximateE4M3(x float32) e4m3 {
	half := ToF16(x / 256)
	return e4m3(half>>15<<7 | min((half&0x7fff+0x40)>>7, 0x7e))
}

// signedScaleFormats lists the formats whose random weights need scales of either sign.
var signedScaleFormats = []Type{Q40, Q50, Q3K, Q6K, IQ4NL, IQ4XS, Q20, TQ20}

// randomBlocks returns random bytes, with block scales spread around d.
func randomBlocks(t Type, n int, d float32, rng *rand.Rand) []byte {
	data := make([]byte, t.Bytes(n)+7)
	for i := 0; i+8 <= len(data); i += 8 {
		littleEndian.PutUint64(data[i:], rng.Uint64())
	}
	data = data[:t.Bytes(n):t.Bytes(n)]
	for offset := 0; offset < len(data); offset += t.BlockBytes() {
		scale := d * (0.5 + rng.Float32())
		if slices.Contains(signedScaleFormats, t) && rng.IntN(2) == 0 {
			scale = -scale
		}
		setScale(t, data[offset:], scale)
	}
	return data
}

// setScale sets a block's scale, and its minimum so that the weights have a mean of zero.
func setScale(t Type, block []byte, d float32) {
	setField := func(name string, value float32) { writeF16(block[t.Layout().Field(name).Offset:], value) }
	switch t {
	case MXFP4:
		viewBlock[blockMXFP4](block).e = e8m0(min(max(128+math.Round(math.Log2(float64(d))), 0), 254))
		return
	case IQ1M:
		scales := &viewBlock[blockIQ1M](block).scales
		for i := range scales {
			scales[i].set(scales[i].get()&0xfff | ToF16(d)>>(4*i)<<12)
		}
		return
	case NVFP4:
		scales := &viewBlock[blockNVFP4](block).d
		for i, random := range scales {
			scales[i] = approximateE4M3(d * (1.5 + float32(random)/255))
		}
		return
	case F8B32, F8B128:
		scale, qs := viewF8Block(t, block)
		scale.set(d)
		for i, code := range qs {
			qs[i] = code&0x80 | min(code&0x7f, 0x7e) // no NaN
		}
		return
	case Q4B128:
		viewBlock[blockQ4B128](block).d.set(d)
		viewBlock[blockQ4B128](block).m.set(-7.5 * d)
		return
	case Q41:
		setField("m", -7.5*d)
	case Q51:
		setField("m", -15.5*d)
	case Q2K:
		setField("dmin", 1.5*d)
	case Q4K:
		setField("dmin", 7.5*d)
	case Q5K:
		setField("dmin", 15.5*d)
	}
	setField("d", d)
}
