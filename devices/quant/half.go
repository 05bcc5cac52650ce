package quant

import "math"

// FromF16 converts an IEEE half-precision number to float32.
func FromF16(h uint16) float32 {
	sign, absBits := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	magnitude := absBits<<13 + (127-15)<<23
	if absBits >= 0x7c00 { // infinity or NaN
		magnitude |= 0xff << 23
	} else if absBits < 0x400 { // subnormal
		magnitude = math.Float32bits(float32(absBits) * 0x1p-24)
	}
	return math.Float32frombits(sign | magnitude)
}

// ToF16 rounds to the nearest IEEE half-precision number, ties to even.
func ToF16(x float32) uint16 {
	b := math.Float32bits(x)
	sign, absBits := uint16(b>>16)&0x8000, b&0x7fffffff
	switch {
	case absBits > 0xff<<23:
		return sign | 0x7e00
	case absBits >= (127+16)<<23:
		return sign | 0x7c00
	case absBits < (127-14)<<23:
		// The ULP of 0.5 equals that of a subnormal F16, so the addition does the rounding.
		return sign | uint16(math.Float32bits(math.Float32frombits(absBits)+0.5))
	}
	return sign | uint16((absBits-(127-15)<<23+0xfff+absBits>>13&1)>>13)
}

// FromBF16 converts a bfloat16 number to float32.
func FromBF16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// ToBF16 rounds to the nearest bfloat16 number, ties to even.
func ToBF16(x float32) uint16 {
	b := math.Float32bits(x)
	if b&0x7fffffff > 0xff<<23 {
		return uint16(b>>16) | 0x40
	}
	return uint16((b + 0x7fff + b>>16&1) >> 16)
}

// readF16 reads the half-precision number at the start of b.
func readF16(b []byte) float32 { return FromF16(littleEndian.Uint16(b)) }

func writeF16(dst []byte, values ...float32) {
	for i, x := range values {
		littleEndian.PutUint16(dst[2*i:], ToF16(x))
	}
}

func roundF16(x float32) float32 { return FromF16(ToF16(x)) }
