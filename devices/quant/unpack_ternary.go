package quant

// setBlockScale sets the scale of every group.
func (b *Block) setBlockScale(d float32) {
	for g := range b.Scales {
		b.Scales[g] = d
	}
}

func (b *Block) unpackQ10(block *blockQ10) {
	b.setBlockScale(block.d.get())
	for i := range 8 * len(block.qs) {
		b.Codes[i] = int8(block.qs[i/8]>>(i%8)&1)*2 - 1
	}
}

func (b *Block) unpackQ20(block *blockQ20) {
	b.setBlockScale(block.d.get())
	for i := range 4 * len(block.qs) {
		b.Codes[i] = int8(block.qs[i/4]>>(i%4*2)&3) - 1
	}
}

func (b *Block) unpackTQ20(block *blockTQ20) {
	b.setBlockScale(block.d.get())
	b.unpackTwoBitCodes(&block.qs)
	for i := range b.Codes {
		b.Codes[i]--
	}
}

// unpackTernary reads TQ1_0 and PTQ1_0, whose first run is two thirds of qs.
func (b *Block) unpackTernary(d float32, qs, qh []uint8) {
	b.setBlockScale(d)
	firstRunBytes := len(qs) / 3 * 2
	unpackTrits(b.Codes[:], qs[:firstRunBytes], 5)
	unpackTrits(b.Codes[5*firstRunBytes:], qs[firstRunBytes:], 5)
	unpackTrits(b.Codes[5*len(qs):], qh, 4)
}

// unpackTrits reads digitCount base-3 digits of each byte of a run. Digit n of byte i is code n × len(run) + i.
func unpackTrits(codes []int8, run []uint8, digitCount int) {
	for i, fraction := range run {
		for n := range digitCount {
			codes[n*len(run)+i] = int8(uint16(fraction)*3>>8) - 1
			fraction *= 3
		}
	}
}
