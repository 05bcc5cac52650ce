package quant

import (
	"math"
	"slices"
)

// Encode writes src, which must be whole blocks, to the start of dst.
// It has F32, F16, BF16, I32, Q4_0 to Q8_0, and Q4_K to Q6_K.
func Encode(t Type, dst []byte, src []float32) {
	dst = dst[:t.Bytes(len(src))]
	switch t {
	case F32:
		for i, x := range src {
			littleEndian.PutUint32(dst[4*i:], math.Float32bits(x))
		}
	case I32:
		for i, x := range src {
			littleEndian.PutUint32(dst[4*i:], uint32(int32(x)))
		}
	case F16:
		writeF16(dst, src...)
	case BF16:
		for i, x := range src {
			littleEndian.PutUint16(dst[2*i:], ToBF16(x))
		}
	case Q80:
		for weights := range slices.Chunk(src, t.BlockWeights()) {
			encodeQ80(viewBlock[blockQ80](dst), (*[32]float32)(weights))
			dst = dst[t.BlockBytes():]
		}
	default:
		formatQuantizer, ok := quantizers[t]
		if !ok {
			panic("quant: no encoder for " + t.String())
		}
		var b superBlock
		for chunk := range slices.Chunk(src, superBlockWeights) {
			formatQuantizer.fit(&b, chunk)
			for n := range len(chunk) / t.BlockWeights() {
				b.pack(t, n, dst)
				dst = dst[t.BlockBytes():]
			}
		}
	}
}

// encodeQ80 gives the same bytes as llama.cpp. At eight bits a search gains little.
func encodeQ80(block *blockQ80, src *[32]float32) {
	d := abs(findSignedAbsMax(src[:])) / 127
	block.d.set(d)
	halfSteps := 2 * inverse(d)
	for i := 0; i < len(src)-1; i += 2 {
		block.qs[i] = halfStepCodes[int32(src[i]*halfSteps)&511]
		block.qs[i+1] = halfStepCodes[int32(src[i+1]*halfSteps)&511]
	}
}

// halfStepCodes maps the low nine bits of trunc(2x) to round(x), with ties away from zero.
var halfStepCodes = func() (codes [512]int8) {
	for n := -255; n <= 255; n++ {
		codes[n&511] = int8(int(math.Round(float64(n) / 2)))
	}
	return codes
}()

// pack writes the nth block of the super-block to dst.
func (b *superBlock) pack(t Type, n int, dst []byte) {
	params, codes := b.params[n], b.codes[32*n:]
	switch t {
	case Q40:
		block := viewBlock[blockQ40](dst)
		block.d.set(params.scale)
		packNibbles(block.qs[:], codes)
	case Q41:
		block := viewBlock[blockQ41](dst)
		block.d.set(params.scale)
		block.m.set(-params.min)
		packNibbles(block.qs[:], codes)
	case Q50:
		block := viewBlock[blockQ50](dst)
		block.d.set(params.scale)
		packFifthBits(&block.qh, codes)
		packNibbles(block.qs[:], codes)
	case Q51:
		block := viewBlock[blockQ51](dst)
		block.d.set(params.scale)
		block.m.set(-params.min)
		packFifthBits(&block.qh, codes)
		packNibbles(block.qs[:], codes)
	case Q4K:
		block := viewBlock[blockQ4K](dst)
		block.d.set(b.d)
		block.dmin.set(b.dmin)
		b.packQ4KGroups(&block.scales, &block.qs)
	case Q5K:
		block := viewBlock[blockQ5K](dst)
		block.d.set(b.d)
		block.dmin.set(b.dmin)
		b.packQ4KGroups(&block.scales, &block.qs)
		packHighBits(block.qh[:], codes, 1)
	case Q6K:
		block := viewBlock[blockQ6K](dst)
		block.d.set(b.d)
		for g, scale := range &b.scales {
			block.scales[g] = int8(scale)
		}
		for half := range 2 {
			packNibbles(block.ql[64*half:][:64], codes[128*half:])
			packHighBits(block.qh[32*half:], codes[128*half:], 2)
		}
	}
}

// packNibbles writes len(dst) codes to the low nibbles of dst, and the next len(dst) to the high nibbles.
func packNibbles(dst, codes []uint8) {
	const lowNibbles = 0x0f0f0f0f0f0f0f0f
	for i := 0; i < len(dst); i += 8 {
		littleEndian.PutUint64(dst[i:], littleEndian.Uint64(codes[i:])&lowNibbles|littleEndian.Uint64(codes[len(dst)+i:])&lowNibbles<<4)
	}
}

// packHighBits writes the bits above each code's nibble to a 32-byte bit plane: byte i has a field of the
// given width for code i of each 32.
func packHighBits(plane, codes []uint8, width int) {
	const highNibbles = 0xf0f0f0f0f0f0f0f0
	for i := 0; i < 32; i += 8 {
		var fields uint64
		for chunk := range 8 / width {
			fields |= littleEndian.Uint64(codes[32*chunk+i:]) & highNibbles >> 4 << (chunk * width)
		}
		littleEndian.PutUint64(plane[i:], fields)
	}
}

// packFifthBits sets bit i of qh to bit 4 of code i.
func packFifthBits(qh *u32, codes []uint8) {
	const lowBits, gather = 0x0101010101010101, 0x0102040810204080 // the product has bit 8n at 56+n
	for i := range qh {
		qh[i] = byte(littleEndian.Uint64(codes[8*i:]) >> 4 & lowBits * gather >> 56)
	}
}

// packQ4KGroups is the inverse of Block.unpackQ4KGroups.
func (b *superBlock) packQ4KGroups(scales *[12]uint8, qs *[128]uint8) {
	for n := range 4 {
		scales[n] = b.scales[n] | b.scales[n+4]>>4<<6
		scales[4+n] = b.mins[n] | b.mins[n+4]>>4<<6
		scales[8+n] = b.scales[n+4]&15 | b.mins[n+4]<<4
		packNibbles(qs[32*n:][:32], b.codes[64*n:])
	}
}
