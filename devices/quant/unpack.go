package quant

// GroupWeights is the largest number of consecutive weights that share a scale in every format.
const GroupWeights = 16

// Block is the form that every quantized format unpacks to without loss: weight i is
// Scales[i/16]*Codes[i] - Mins[i/16]. A format with smaller blocks uses only the first groups.
type Block struct {
	Codes        [256]int8
	Scales, Mins [256 / GroupWeights]float32
}

// Unpack reads the block at the start of src. The format must have integer codes.
func (b *Block) Unpack(t Type, src []byte) {
	b.Mins = [len(b.Mins)]float32{}
	switch t {
	case Q40:
		block := viewBlock[blockQ40](src)
		b.setScale32(0, block.d.get(), 0)
		b.unpackNibbles(&block.qs, 0, 8)
	case Q41:
		block := viewBlock[blockQ41](src)
		b.setScale32(0, block.d.get(), -block.m.get())
		b.unpackNibbles(&block.qs, 0, 0)
	case Q50:
		block := viewBlock[blockQ50](src)
		b.setScale32(0, block.d.get(), 0)
		b.unpackNibbles(&block.qs, block.qh.get(), 16)
	case Q51:
		block := viewBlock[blockQ51](src)
		b.setScale32(0, block.d.get(), -block.m.get())
		b.unpackNibbles(&block.qs, block.qh.get(), 0)
	case Q80:
		block := viewBlock[blockQ80](src)
		b.setScale32(0, block.d.get(), 0)
		copy(b.Codes[:], block.qs[:])
	case IQ4NL:
		block := viewBlock[blockIQ4NL](src)
		b.unpackCodebook(0, block.d.get(), block.qs[:], &CodesIQ4)
	case MXFP4:
		block := viewBlock[blockMXFP4](src)
		b.unpackCodebook(0, ScaleMXFP4(uint8(block.e)), block.qs[:], &CodesMXFP4)
	case Q2K:
		b.unpackQ2K(viewBlock[blockQ2K](src))
	case Q3K:
		b.unpackQ3K(viewBlock[blockQ3K](src))
	case Q4K:
		block := viewBlock[blockQ4K](src)
		b.unpackQ4KGroups(block.d.get(), block.dmin.get(), &block.scales, &block.qs)
	case Q5K:
		block := viewBlock[blockQ5K](src)
		b.unpackQ4KGroups(block.d.get(), block.dmin.get(), &block.scales, &block.qs)
		b.addBitPlane(&block.qh, 4, 0)
	case Q6K:
		b.unpackQ6K(viewBlock[blockQ6K](src))
	case IQ4XS:
		b.unpackIQ4XS(viewBlock[blockIQ4XS](src))
	case IQ3S:
		b.unpackIQ3S(viewBlock[blockIQ3S](src))
	case IQ3XXS:
		b.unpackIQ3XXS(viewBlock[blockIQ3XXS](src))
	case IQ2S:
		b.unpackIQ2S(viewBlock[blockIQ2S](src))
	case IQ2XS:
		b.unpackIQ2XS(viewBlock[blockIQ2XS](src))
	case IQ2XXS:
		b.unpackIQ2XXS(viewBlock[blockIQ2XXS](src))
	case IQ1S:
		b.unpackIQ1S(viewBlock[blockIQ1S](src))
	case IQ1M:
		b.unpackIQ1M(viewBlock[blockIQ1M](src))
	case NVFP4:
		b.unpackNVFP4(viewBlock[blockNVFP4](src))
	case Q10:
		b.unpackQ10(viewBlock[blockQ10](src))
	case Q20:
		b.unpackQ20(viewBlock[blockQ20](src))
	case TQ20:
		b.unpackTQ20(viewBlock[blockTQ20](src))
	case TQ10:
		block := viewBlock[blockTQ10](src)
		b.unpackTernary(block.d.get(), block.qs[:], block.qh[:])
	case PTQ10:
		block := viewBlock[blockPTQ10](src)
		b.unpackTernary(block.d.get(), block.qs[:], block.qh[:])
	case Q4B128:
		b.unpackQ4B128(viewBlock[blockQ4B128](src))
	default:
		panic("quant: " + t.String() + " has no integer codes")
	}
}

func (b *Block) group(g int) *[GroupWeights]int8 {
	return (*[GroupWeights]int8)(b.Codes[g*GroupWeights:])
}

// setScale32 sets the scale and minimum of the weights [32n, 32n+32).
func (b *Block) setScale32(n int, scale, minimum float32) {
	b.Scales[2*n] = scale
	b.Scales[2*n+1] = scale
	b.Mins[2*n] = minimum
	b.Mins[2*n+1] = minimum
}

// unpackNibbles reads 32 codes, takes bit 4 of each from highBits, and subtracts zeroPoint.
func (b *Block) unpackNibbles(qs *[16]uint8, highBits uint32, zeroPoint int8) {
	for i, pair := range qs {
		b.Codes[i] = int8(pair&15|uint8(highBits>>i&1)<<4) - zeroPoint
		b.Codes[i+16] = int8(pair>>4|uint8(highBits>>(i+16)&1)<<4) - zeroPoint
	}
}

// unpackCodebook reads the weights [32n, 32n+32) from 16 bytes of 4-bit codebook indices.
func (b *Block) unpackCodebook(n int, scale float32, qs []uint8, codebook *[16]int8) {
	b.setScale32(n, scale, 0)
	low, high := b.group(2*n), b.group(2*n+1)
	for i, pair := range qs[:GroupWeights] {
		low[i] = codebook[pair&15]
		high[i] = codebook[pair>>4]
	}
}

// unpackTwoBitCodes reads 256 codes. Each 32 bytes hold 128: bits 2j and 2j+1 of byte i are code 32j+i.
func (b *Block) unpackTwoBitCodes(qs *[64]uint8) {
	for n := range 8 {
		for i, packed := range qs[n/4*32:][:32] {
			b.Codes[32*n+i] = int8(packed >> (n % 4 * 2) & 3)
		}
	}
}

// addBitPlane adds the given bit to every code and subtracts zeroPoint. Bit n of byte i belongs to code 32n+i.
func (b *Block) addBitPlane(plane *[32]uint8, bit int, zeroPoint int8) {
	for n := range 8 {
		for i, packed := range plane {
			b.Codes[32*n+i] += int8(packed>>n&1<<bit) - zeroPoint
		}
	}
}

func (b *Block) unpackQ2K(block *blockQ2K) {
	d, dmin := block.d.get(), block.dmin.get()
	for g, pair := range &block.scales {
		b.Scales[g] = d * float32(pair&15)
		b.Mins[g] = dmin * float32(pair>>4)
	}
	b.unpackTwoBitCodes(&block.qs)
}

func (b *Block) unpackQ3K(block *blockQ3K) {
	d := block.d.get()
	for g := range b.Scales {
		low := block.scales[g%8] >> (g / 8 * 4) & 15
		high := block.scales[8+g%4] >> (g / 4 * 2) & 3
		b.Scales[g] = d * float32(int(low|high<<4)-32)
	}
	b.unpackTwoBitCodes(&block.qs)
	b.addBitPlane(&block.hmask, 2, 4)
}

// UnpackScaleMinK returns the nth of the eight 6-bit scales and minimums in the scales field of Q4_K and Q5_K.
func UnpackScaleMinK(packed []byte, n int) (scale, minimum uint8) {
	if n < 4 {
		return packed[n] & 63, packed[n+4] & 63
	}
	return packed[n+4]&15 | packed[n-4]>>6<<4, packed[n+4]>>4 | packed[n]>>6<<4
}

// unpackQ4KGroups reads the fields that Q4_K and Q5_K share. Each 32 bytes of qs hold one group in their
// low nibbles, and the next group in their high nibbles.
func (b *Block) unpackQ4KGroups(d, dmin float32, scales *[12]uint8, qs *[128]uint8) {
	for n := range 8 {
		scale, minimum := UnpackScaleMinK(scales[:], n)
		b.setScale32(n, d*float32(scale), dmin*float32(minimum))
	}
	for n := range 4 {
		codes := b.Codes[64*n:][:64]
		for i, pair := range qs[32*n:][:32] {
			codes[i] = int8(pair & 15)
			codes[i+32] = int8(pair >> 4)
		}
	}
}

func (b *Block) unpackQ6K(block *blockQ6K) {
	d := block.d.get()
	for g, scale := range &block.scales {
		b.Scales[g] = d * float32(scale)
	}
	b.unpackTwoBitCodes(&block.qh)
	for n := range 2 {
		codes := b.Codes[128*n:][:128]
		for i, pair := range block.ql[64*n:][:64] {
			codes[i] = codes[i]<<4 + int8(pair&15) - 32
			codes[i+64] = codes[i+64]<<4 + int8(pair>>4) - 32
		}
	}
}

func (b *Block) unpackNVFP4(block *blockNVFP4) {
	for g, scale := range block.d {
		b.Scales[g] = scaleNVFP4(scale)
		for i, pair := range block.qs[8*g:][:8] {
			b.group(g)[i] = CodesMXFP4[pair&15]
			b.group(g)[i+8] = CodesMXFP4[pair>>4]
		}
	}
}

// scaleNVFP4 returns half the value of an unsigned E4M3 scale. As in ggml, 0x7f is 0 and the sign bit is ignored.
func scaleNVFP4(scale e4m3) float32 {
	if scale == 0x7f {
		return 0
	}
	return FromF16(uint16(scale&0x7f)<<7) * 128
}

func (b *Block) unpackQ4B128(block *blockQ4B128) {
	for n := range 4 {
		b.unpackCodebook(n, 0, block.qs[16*n:], &identityCodebook)
		b.setScale32(n, block.d.get(), -block.m.get())
	}
}

var identityCodebook = [16]int8{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
