package quant

import "math"

// The functions of this file build blocks from codes and scales that are already quantized, and round nothing.

// PackFP4 fills dst with blocks of MXFP4 or NVFP4. pairs has their E2M1 codes in order, two to a byte and low nibble
// first. scales has an E8M0 scale, or four E4M3 scales, for each block.
func PackFP4(t Type, dst, pairs, scales []byte) {
	blockBytes := t.BlockBytes()
	for i := range len(dst) / blockBytes {
		if t == MXFP4 {
			block := viewBlock[blockMXFP4](dst[i*blockBytes:])
			block.e = e8m0(scales[i])
			low, high := littleEndian.Uint64(pairs[16*i:]), littleEndian.Uint64(pairs[16*i+8:])
			littleEndian.PutUint64(block.qs[:], interleaveNibbles(low&math.MaxUint32|high<<32))
			littleEndian.PutUint64(block.qs[8:], interleaveNibbles(low>>32|high&^math.MaxUint32))
			continue
		}
		block, blockPairs := viewBlock[blockNVFP4](dst[i*blockBytes:]), pairs[32*i:][:32]
		for g := range block.d {
			block.d[g] = e4m3(scales[4*i+g])
			littleEndian.PutUint64(block.qs[8*g:], interleaveNibbles(littleEndian.Uint64(blockPairs[8*g:])))
		}
	}
}

// interleaveNibbles moves the low half of x to the low nibble of each byte, and the high half to the high ones.
func interleaveNibbles(x uint64) uint64 {
	swapped := (x ^ x>>16) & 0x00000000ffff0000
	x ^= swapped | swapped<<16
	swapped = (x ^ x>>8) & 0x0000ff000000ff00
	x ^= swapped | swapped<<8
	swapped = (x ^ x>>4) & 0x00f000f000f000f0
	return x ^ (swapped | swapped<<4)
}

// PackFP8 writes a block of F8B32 or F8B128 from its E4M3 codes.
func PackFP8(t Type, dst, codes []byte, scale float32) {
	d, qs := viewF8Block(t, dst)
	d.set(scale)
	copy(qs, codes)
}

// PackIntegers writes a block whose weights are scale × (code − zeroPoint). Q4B128 and Q50 take 4-bit codes with any
// 4-bit zeroPoint. Q40 needs a zeroPoint of 8, and Q80 one of 128. All but Q4B128 need a scale that is exact in F16.
func PackIntegers(t Type, dst, codes []byte, scale float32, zeroPoint uint8) {
	switch t {
	case Q4B128:
		block := viewBlock[blockQ4B128](dst)
		block.d.set(scale)
		block.m.set(-scale * float32(zeroPoint))
		for n := range 4 {
			packLowNibbles(block.qs[16*n:], codes[32*n:])
		}
	case Q40:
		block := viewBlock[blockQ40](dst)
		block.d.set(scale)
		packLowNibbles(block.qs[:], codes)
	case Q50:
		var shifted [32]byte
		var highBits uint32
		for i := range shifted {
			shifted[i] = codes[i] + 16 - zeroPoint
			highBits |= uint32(shifted[i]>>4) << i
		}
		block := viewBlock[blockQ50](dst)
		block.d.set(scale)
		littleEndian.PutUint32(block.qh[:], highBits)
		packLowNibbles(block.qs[:], shifted[:])
	case Q80:
		block := viewBlock[blockQ80](dst)
		block.d.set(scale)
		for i := range block.qs {
			block.qs[i] = int8(codes[i] - zeroPoint)
		}
	default:
		panic("quant: " + t.String() + " cannot be packed from integers")
	}
}

// packLowNibbles writes the low four bits of 32 codes to 16 bytes, in the order of Q4_0.
func packLowNibbles(qs, codes []byte) {
	const lowNibbles = 0x0f0f0f0f0f0f0f0f
	for i := 0; i < 16; i += 8 {
		littleEndian.PutUint64(qs[i:], littleEndian.Uint64(codes[i:])&lowNibbles|littleEndian.Uint64(codes[16+i:])&lowNibbles<<4)
	}
}
