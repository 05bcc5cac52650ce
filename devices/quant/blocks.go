package quant

// This file is the only declaration of each format's byte layout. The decoder and the encoder access
// blocks through these structs, and kernel generators read them as a Layout.
//
// Field names follow ggml: d is the block's scale, qs holds the codes (or their low bits), and qh their high bits.

var layouts = [...]Layout{
	F32:    newLayout[struct{ value f32 }]("F32", 1),
	F16:    newLayout[struct{ value f16 }]("F16", 1),
	BF16:   newLayout[struct{ value bf16 }]("BF16", 1),
	I32:    newLayout[struct{ value i32 }]("I32", 1),
	I64:    newLayout[struct{ value i64 }]("I64", 1),
	F8E4M3: newLayout[struct{ value e4m3 }]("F8_E4M3", 1),
	Q40:    newLayout[blockQ40]("Q4_0", 32),
	Q41:    newLayout[blockQ41]("Q4_1", 32),
	Q50:    newLayout[blockQ50]("Q5_0", 32),
	Q51:    newLayout[blockQ51]("Q5_1", 32),
	Q80:    newLayout[blockQ80]("Q8_0", 32),
	IQ4NL:  newLayout[blockIQ4NL]("IQ4_NL", 32),
	MXFP4:  newLayout[blockMXFP4]("MXFP4", 32),
	Q2K:    newLayout[blockQ2K]("Q2_K", 256),
	Q3K:    newLayout[blockQ3K]("Q3_K", 256),
	Q4K:    newLayout[blockQ4K]("Q4_K", 256),
	Q5K:    newLayout[blockQ5K]("Q5_K", 256),
	Q6K:    newLayout[blockQ6K]("Q6_K", 256),
	IQ4XS:  newLayout[blockIQ4XS]("IQ4_XS", 256),
	IQ3S:   newLayout[blockIQ3S]("IQ3_S", 256),
	IQ3XXS: newLayout[blockIQ3XXS]("IQ3_XXS", 256),
	IQ2S:   newLayout[blockIQ2S]("IQ2_S", 256),
	IQ2XS:  newLayout[blockIQ2XS]("IQ2_XS", 256),
	IQ2XXS: newLayout[blockIQ2XXS]("IQ2_XXS", 256),
	IQ1S:   newLayout[blockIQ1S]("IQ1_S", 256),
	IQ1M:   newLayout[blockIQ1M]("IQ1_M", 256),
	NVFP4:  newLayout[blockNVFP4]("NVFP4", 64),
	Q10:    newLayout[blockQ10]("Q1_0", 128),
	Q20:    newLayout[blockQ20]("Q2_0", 64),
	TQ10:   newLayout[blockTQ10]("TQ1_0", 256),
	TQ20:   newLayout[blockTQ20]("TQ2_0", 256),
	PTQ10:  newLayout[blockPTQ10]("PTQ1_0", 128),
	F8B32:  newLayout[blockF8B32]("F8_B32", 32),
	F8B128: newLayout[blockF8B128]("F8_B128", 128),
	Q4B128: newLayout[blockQ4B128]("Q4_B128", 128),
}

// Blocks of 32 weights. In a 16-byte qs, the low nibbles are codes 0 to 15 and the high nibbles codes 16 to 31.
type (
	blockQ40 struct { // d × (code − 8)
		d  f16
		qs [16]uint8
	}
	blockQ41 struct { // d × code + m
		d, m f16
		qs   [16]uint8
	}
	blockQ50 struct { // d × (code − 16)
		d  f16
		qh u32 // bit i is bit 4 of code i
		qs [16]uint8
	}
	blockQ51 struct { // d × code + m
		d, m f16
		qh   u32
		qs   [16]uint8
	}
	blockQ80 struct { // d × code
		d  f16
		qs [32]int8
	}
	blockIQ4NL struct { // d × CodesIQ4[code]
		d  f16
		qs [16]uint8
	}
	blockMXFP4 struct { // ScaleMXFP4(e) × CodesMXFP4[code]
		e  e8m0
		qs [16]uint8
	}
)

// Super-blocks of 256 weights, with an integer sub-scale for each group of 16 or 32.
type (
	blockQ2K struct { // d × scale × code − dmin × minimum
		scales  [16]uint8 // the scale in the low nibble, and the minimum in the high one
		qs      [64]uint8 // 2 bits per code
		d, dmin f16
	}
	blockQ3K struct { // d × (scale − 32) × (code − 4)
		hmask  [32]uint8 // bit 2 of each code
		qs     [64]uint8
		scales [12]uint8 // 6 bits each
		d      f16
	}
	blockQ4K struct { // d × scale × code − dmin × minimum
		d, dmin f16
		scales  [12]uint8 // see UnpackScaleMinK
		qs      [128]uint8
	}
	blockQ5K struct { // as Q4_K
		d, dmin f16
		scales  [12]uint8
		qh      [32]uint8 // bit 4 of each code
		qs      [128]uint8
	}
	blockQ6K struct { // d × scale × (code − 32)
		ql     [128]uint8 // bits 0 to 3 of each code
		qh     [64]uint8  // bits 4 and 5
		scales [16]int8
		d      f16
	}
	blockIQ4XS struct { // d × (scale − 32) × CodesIQ4[code]
		d       f16
		scalesH u16      // bits 4 and 5 of each scale
		scalesL [4]uint8 // bits 0 to 3
		qs      [128]uint8
	}
)

// Super-blocks whose codes are indices into a grid (see tables.go) of points of four or eight weights. A
// sub-scale s stands for 2s + 1.
type (
	blockIQ3S struct {
		d      f16
		qs     [64]uint8
		qh     [8]uint8 // bit 8 of each index
		signs  [32]uint8
		scales [4]uint8 // 4 bits each
	}
	blockIQ3XXS struct {
		d              f16
		qs             [64]uint8
		scalesAndSigns [8]u32 // for each 32 weights: four 7-bit sign patterns, then a 4-bit scale
	}
	blockIQ2S struct {
		d      f16
		qs     [32]uint8
		signs  [32]uint8
		qh     [8]uint8 // bits 8 and 9 of each index
		scales [8]uint8 // 4 bits each
	}
	blockIQ2XS struct {
		d      f16
		qs     [32]u16  // a 9-bit index, then a 7-bit sign pattern
		scales [8]uint8 // 4 bits each
	}
	blockIQ2XXS struct {
		d  f16
		qs [16]u32 // for each 32 weights: a word of four indices, and a word as in blockIQ3XXS.scalesAndSigns
	}
	blockIQ1S struct {
		d  f16
		qs [32]uint8
		qh [8]u16 // for each 32 weights: bits 8 to 10 of four indices, a 3-bit scale and the sign of the delta
	}
	blockIQ1M struct {
		qs     [32]uint8
		qh     [16]uint8 // a nibble for each index: its bits 8 to 10, and the sign of the delta
		scales [4]u16    // four 3-bit scales, then one nibble of the F16 d
	}
)

// blockNVFP4 has four groups of 16 weights, each scaleNVFP4(d[group]) × CodesMXFP4[code].
type blockNVFP4 struct {
	d  [4]e4m3
	qs [32]uint8 // 8 bytes for each group: codes 0 to 7 in the low nibbles, and 8 to 15 in the high ones
}

// Blocks of binary and ternary weights. A byte of base-3 codes is a fraction of 256, whose digits unpackTrits reads.
type (
	blockQ10 struct { // d × (2 × code − 1)
		d  f16
		qs [16]uint8 // 1 bit per code, in order
	}
	blockQ20 struct { // d × (code − 1), like the rest
		d  f16
		qs [16]uint8 // 2 bits per code, in order
	}
	blockTQ20 struct {
		qs [64]uint8 // as in Q2_K
		d  f16
	}
	blockTQ10 struct {
		qs [48]uint8 // five codes per byte, in runs of 32 and 16 bytes
		qh [4]uint8  // four codes per byte
		d  f16
	}
	blockPTQ10 struct {
		qs [24]uint8 // five codes per byte, in runs of 16 and 8 bytes
		qh [2]uint8  // four codes per byte
		d  f16
	}
)

// Blocks that hold the quantized weights of a safetensors checkpoint exactly, where no GGUF format does.
type (
	blockF8B32 struct { // d × code
		d  f32
		qs [32]uint8 // E4M3
	}
	blockF8B128 struct {
		d  f32
		qs [128]uint8
	}
	blockQ4B128 struct { // d × code + m
		d, m f32
		qs   [64]uint8 // each 16 bytes as in Q4_0
	}
)

// viewF8Block returns the fields of the F8B32 or F8B128 block at the start of data.
func viewF8Block(t Type, data []byte) (d *f32, qs []uint8) {
	if t == F8B32 {
		block := viewBlock[blockF8B32](data)
		return &block.d, block.qs[:]
	}
	block := viewBlock[blockF8B128](data)
	return &block.d, block.qs[:]
}
