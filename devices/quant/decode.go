package quant

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
)

var littleEndian = binary.LittleEndian

// Decode fills dst, which must be whole blocks, with the first weights of src.
func Decode(t Type, dst []float32, src []byte) {
	src = src[:t.Bytes(len(dst))]
	switch t {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(littleEndian.Uint32(src[4*i:]))
		}
	case F16:
		decodeF16(dst, src)
	case BF16:
		for i := range dst {
			dst[i] = FromBF16(littleEndian.Uint16(src[2*i:]))
		}
	case I32:
		for i := range dst {
			dst[i] = float32(int32(littleEndian.Uint32(src[4*i:])))
		}
	case I64:
		for i := range dst {
			dst[i] = float32(int64(littleEndian.Uint64(src[8*i:])))
		}
	case F8E4M3:
		decodeE4M3(dst, src, 1)
	case F8B32, F8B128:
		for block := range slices.Chunk(src, t.BlockBytes()) {
			d, qs := viewF8Block(t, block)
			decodeE4M3(dst, qs, d.get())
			dst = dst[t.BlockWeights():]
		}
	default:
		var b Block
		for size, groups := t.BlockBytes(), t.BlockWeights()/GroupWeights; len(src) > 0; src = src[size:] {
			b.Unpack(t, src)
			for g := range groups {
				scale := b.Scales[g]
				offset := b.Mins[g]
				out := dst[:GroupWeights]
				for i, code := range b.group(g) {
					out[i] = float32(scale*codeValues[uint8(code)]) - offset // the conversion forbids fusing
				}
				dst = dst[GroupWeights:]
			}
		}
	}
}

func decodeE4M3(dst []float32, src []byte, scale float32) {
	for i, code := range src {
		dst[i] = scale * e4m3Values[code]
	}
}

// e4m3Values has the value of each OCP FP8 E4M3 number (torch.float8_e4m3fn). The exponent bias is 7, there
// are no infinities, and only S.1111.111 is NaN.
var e4m3Values = func() (values [256]float32) {
	for code := range uint16(len(values)) {
		// The same bits in an F16, whose bias is 15, are 2⁸ times smaller. That holds for subnormals too.
		values[code] = FromF16(code&0x80<<8|code&0x7f<<7) * 256
	}
	values[0x7f] = float32(math.NaN())
	values[0xff] = values[0x7f]
	return values
}()

// decodeF16 converts by table lookup, four elements per load.
func decodeF16(dst []float32, src []byte) {
	table := f16Table()
	for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		packed := littleEndian.Uint64(src)
		dst[0] = table[uint16(packed)]
		dst[1] = table[uint16(packed>>16)]
		dst[2] = table[uint16(packed>>32)]
		dst[3] = table[packed>>48]
	}
	for i := range dst {
		dst[i] = readF16(src[2*i:])
	}
}

var f16Table = sync.OnceValue(func() *[1 << 16]float32 {
	values := new([1 << 16]float32)
	for h := range values {
		values[h] = FromF16(uint16(h))
	}
	return values
})

// codeValues converts by look-up, since Go's int-to-float instruction stalls on its destination.
var codeValues = func() (values [256]float32) {
	for i := range values {
		values[i] = float32(int8(i))
	}
	return values
}()
