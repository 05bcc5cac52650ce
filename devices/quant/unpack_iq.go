package quant

// In IQ3, IQ2 and IQ1, each eight weights are a grid point (see tables.go), with signs or a delta. p counts those points.

func (b *Block) unpackIQ4XS(block *blockIQ4XS) {
	d, highBits := block.d.get(), block.scalesH.get()
	for n := range 8 {
		scale := int(getNibble(block.scalesL[:], n)) | int(highBits>>(2*n)&3)<<4
		b.unpackCodebook(n, d*float32(scale-32), block.qs[16*n:], &CodesIQ4)
	}
}

func (b *Block) unpackIQ3S(block *blockIQ3S) {
	lookUp := func(i int) uint64 { return uint64(GridIQ3S[int(block.qs[i])|int(block.qh[i/8]>>(i%8)&1)<<8]) }
	for p, signs := range &block.signs {
		b.setSignedPoint(p, lookUp(2*p)|lookUp(2*p+1)<<32, signs)
	}
	for n := range 8 {
		b.setScale32(n, block.d.get()*decodeOddScale(getNibble(block.scales[:], n)), 0)
	}
}

func (b *Block) unpackIQ3XXS(block *blockIQ3XXS) {
	for n := range block.scalesAndSigns {
		word := block.scalesAndSigns[n].get()
		b.setScale32(n, block.d.get()*decodeOddScale(uint8(word>>28))/4, 0)
		for i := range 4 {
			p := 4*n + i
			point := uint64(GridIQ3XXS[block.qs[2*p]]) | uint64(GridIQ3XXS[block.qs[2*p+1]])<<32
			b.setSignedPoint(p, point, addParitySign(uint8(word>>(7*i))))
		}
	}
}

func (b *Block) unpackIQ2S(block *blockIQ2S) {
	for p, low := range &block.qs {
		b.setSignedPoint(p, GridIQ2S[int(low)|int(block.qh[p/4]>>(p%4*2)&3)<<8], block.signs[p])
	}
	b.setIQ2Scales(block.d.get(), block.scales[:])
}

func (b *Block) unpackIQ2XS(block *blockIQ2XS) {
	for p := range block.qs {
		word := block.qs[p].get()
		b.setSignedPoint(p, GridIQ2XS[word&511], addParitySign(uint8(word>>9)))
	}
	b.setIQ2Scales(block.d.get(), block.scales[:])
}

func (b *Block) setIQ2Scales(d float32, nibbles []byte) {
	for g := range b.Scales {
		b.Scales[g] = d * decodeOddScale(getNibble(nibbles, g)) / 8
	}
}

func (b *Block) unpackIQ2XXS(block *blockIQ2XXS) {
	for n := range 8 {
		word := block.qs[2*n+1].get()
		b.setScale32(n, block.d.get()*decodeOddScale(uint8(word>>28))/8, 0)
		for i, index := range block.qs[2*n] {
			b.setSignedPoint(4*n+i, GridIQ2XXS[index], addParitySign(uint8(word>>(7*i))))
		}
	}
}

func (b *Block) unpackIQ1S(block *blockIQ1S) {
	for n := range block.qh {
		word := block.qh[n].get()
		b.setScale32(n, block.d.get()*decodeOddScale(uint8(word>>12&7))/8, 0)
		for i, low := range block.qs[4*n:][:4] {
			b.setShiftedPoint(4*n+i, GridIQ1[uint16(low)|word>>(3*i)&7<<8], word>>15 != 0)
		}
	}
}

func (b *Block) unpackIQ1M(block *blockIQ1M) {
	var d uint16
	for i := range block.scales {
		d |= block.scales[i].get() >> 12 << (4 * i)
	}
	for g := range b.Scales {
		b.Scales[g] = FromF16(d) * decodeOddScale(uint8(block.scales[g/4].get()>>(g%4*3)&7)) / 8
	}
	for p, low := range &block.qs {
		high := getNibble(block.qh[:], p)
		b.setShiftedPoint(p, GridIQ1[int(low)|int(high&7)<<8], high&8 != 0)
	}
}

// setSignedPoint sets the codes [8p, 8p+8) to a grid point, negated where signs has a bit set.
func (b *Block) setSignedPoint(p int, point uint64, signs uint8) {
	codes := b.Codes[8*p:][:8]
	for i := range codes {
		codes[i] = int8(point>>(8*i)) * (1 - int8(signs>>i&1)*2)
	}
}

// setShiftedPoint sets the codes [8p, 8p+8) to 8 × (point + delta), for a ternary point and a delta of ±1/8.
func (b *Block) setShiftedPoint(p int, point uint64, isDeltaNegative bool) {
	delta := int8(1)
	if isDeltaNegative {
		delta = -1
	}
	codes := b.Codes[8*p:][:8]
	for i := range codes {
		codes[i] = int8(point>>(8*i))*8 + delta
	}
}

func getNibble(src []byte, i int) uint8 { return src[i/2] >> (i % 2 * 4) & 15 }

// decodeOddScale returns 2s + 1, the factor of d that the sub-scale s stands for.
func decodeOddScale(s uint8) float32 { return float32(2*s + 1) }
