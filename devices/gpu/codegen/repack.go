package codegen

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// Weights are repacked losslessly into the layout of record_layout.go, so that every load is aligned and
// a warp's loads are coalesced. formats.cuh and codebooks.cuh read the result.

// weightMatrix selects rows [firstRow, firstRow+rows) of each matrix of a [count, totalRows, columns] tensor.
type weightMatrix struct {
	format                    quant.Type
	count, totalRows, columns int
	firstRow, rows            int
}

// tileRows returns the weight tiles along N of one matrix. It is even, because an MMA takes two tiles.
func (m weightMatrix) tileRows() int { return plan.RoundUp(m.rows, 2*tileHeight) / tileHeight }

func (m weightMatrix) tileRowBytes() int {
	if m.format == quant.F32 {
		return tileHeight * 4 * plan.RoundUp(m.columns, tileKF32)
	}
	return tileHeight * recordLayouts[m.format].bytes * ceilDiv(m.columns, tileK)
}

// rowReader returns whole rows of one matrix of a weight, from firstRow on. It returns as many bytes as scratch has,
// and may overwrite scratch.
type rowReader func(scratch []byte, matrixIndex, firstRow int) []byte

// newRowReader copies the whole weight only if it can be neither viewed nor repacked in parts.
func (m weightMatrix) newRowReader(weight quant.Tensor) rowReader {
	rowBytes := m.format.Bytes(m.columns)
	if weight.Repack != nil {
		return func(scratch []byte, matrixIndex, firstRow int) []byte {
			weight.Repack(scratch, (matrixIndex*m.totalRows+firstRow)*rowBytes)
			return scratch
		}
	}
	matrices := weight.ReadMatrices()
	return func(scratch []byte, matrixIndex, firstRow int) []byte {
		return matrices[matrixIndex][firstRow*rowBytes:][:len(scratch)]
	}
}

// repack fills zeroed memory with whole rows of tiles, from tile row first on.
func (m weightMatrix) repack(destination []byte, readRows rowReader, first int) {
	rowBytes := m.format.Bytes(m.columns)
	unit := m.tileRowBytes()
	p := repacker{layout: recordLayouts[m.format], format: m.format}
	scratch := make([]byte, min(tileHeight, m.rows)*rowBytes)
	for i := range len(destination) / unit {
		firstRow := (first + i) % m.tileRows() * tileHeight
		rowCount := min(tileHeight, m.rows-firstRow)
		if rowCount <= 0 {
			continue
		}
		rows := readRows(scratch[:rowCount*rowBytes], (first+i)/m.tileRows(), m.firstRow+firstRow)
		for r := range rowCount {
			row := rows[r*rowBytes:][:rowBytes]
			if m.format == quant.F32 {
				copy(destination[i*unit+r*unit/tileHeight:], row)
			} else {
				p.repackRow(destination[i*unit:], r, row)
			}
		}
	}
}

// repacker holds the scratch space for repacking one format.
type repacker struct {
	layout recordLayout
	format quant.Type
	block  quant.Block
	codes  [tileK]int8
	record [2 * tileK]byte
}

// repackRow writes row r of a row of tiles.
func (p *repacker) repackRow(tiles []byte, r int, row []byte) {
	size := p.layout.bytes
	source := p.format.Bytes(tileK)
	body := size / vectorBytes * vectorBytes
	for c := range ceilDiv(len(row), source) {
		p.fillRecord(row[c*source : min((c+1)*source, len(row))])
		tile := tiles[c*tileHeight*size:]
		for offset := 0; offset < body; offset += vectorBytes {
			*(*[vectorBytes]byte)(tile[tileHeight*offset+vectorBytes*r:]) = [vectorBytes]byte(p.record[offset:])
		}
		copy(tile[tileHeight*body+r*(size-body):], p.record[body:size])
	}
}

// fillRecord repacks one K tile's blocks. A partial K tile is padded with zeros, and so with scales of zero.
func (p *repacker) fillRecord(blocks []byte) {
	blockBytes := p.format.BlockBytes()
	weights := p.format.BlockWeights()
	if len(blocks) < p.format.Bytes(tileK) {
		clear(p.record[:])
	}
	if weights == 1 {
		copy(p.record[:], blocks)
		return
	}
	blockCount := len(blocks) / blockBytes
	if p.layout.planes != nil && p.layout.planeSource == "" {
		for b := range blockCount {
			p.block.Unpack(p.format, blocks[b*blockBytes:])
			copy(p.codes[b*weights:], p.block.Codes[:weights])
		}
		p.fillPlanes()
	}
	for _, r := range p.layout.ranges {
		offset := r.offset
		for b := range blockCount {
			for i := range r.sources {
				source := &r.sources[i]
				offset += copy(p.record[offset:], blocks[b*blockBytes+source.Offset:][:source.Bytes])
			}
		}
	}
	if p.layout.regroupsScales {
		last := p.layout.ranges[len(p.layout.ranges)-1]
		scales := p.layout.blockScales
		regroupScales(p.record[last.offset+last.bytes-scales.Bytes:], blocks[scales.Offset:scales.End()])
	}
	if p.layout.nibbleRunBytes > 0 {
		orderNibbles(p.record[:p.layout.ranges[0].bytes], p.layout.nibbleRunBytes)
	}
	if p.layout.spreadsE2M1 {
		spreadE2M1(p.record[:p.layout.ranges[0].bytes])
	}
}

// orderNibbles reorders each run of 8 or 16 bytes to its low nibbles followed by its high nibbles.
func orderNibbles(indices []byte, runBytes int) {
	lowNibbles := func(x uint64) uint64 {
		x &= 0x0f0f0f0f0f0f0f0f
		x = (x | x>>4) & 0x00ff00ff00ff00ff
		x = (x | x>>8) & 0x0000ffff0000ffff
		return (x | x>>16) & 0xffffffff
	}
	for ; len(indices) > 0; indices = indices[runBytes:] {
		first := binary.LittleEndian.Uint64(indices)
		if runBytes == 8 {
			binary.LittleEndian.PutUint64(indices, lowNibbles(first)|lowNibbles(first>>4)<<32)
			continue
		}
		second := binary.LittleEndian.Uint64(indices[8:])
		binary.LittleEndian.PutUint64(indices, lowNibbles(first)|lowNibbles(second)<<32)
		binary.LittleEndian.PutUint64(indices[8:], lowNibbles(first>>4)|lowNibbles(second>>4)<<32)
	}
}

// spreadE2M1 converts each word of eight codes from weight order to the layout of E2M1Codes in formats.cuh.
func spreadE2M1(words []byte) {
	for ; len(words) >= 4; words = words[4:] {
		binary.LittleEndian.PutUint32(words, e2m1Bits[0][words[0]]|e2m1Bits[1][words[1]]|e2m1Bits[2][words[2]]|e2m1Bits[3][words[3]])
	}
}

// e2m1Bits has, for each value of each byte of a word, the bits that its two codes set.
var e2m1Bits = func() (table [4][256]uint32) {
	magnitudeShifts, signShifts := [4]int{9, 6, 3, 0}, [4]int{15, 12, 14, 13} // by pair
	for weight := range 8 {
		pair, halfShift := weight/4*2+weight%2, weight/2%2*16
		for value := range uint32(256) {
			code := value >> (weight % 2 * 4) & 15
			table[weight/2][value] |= (code&7<<magnitudeShifts[pair] | code>>3<<signShifts[pair]) << halfShift
		}
	}
	return table
}()

// fillPlanes splits the codes, four at a time, into the layout of BitPlanes in formats.cuh.
func (p *repacker) fillPlanes() {
	const everyByte = 0x01010101
	var quads [tileK / 4]uint32
	codes := unsafe.Slice((*byte)(unsafe.Pointer(&p.codes)), tileK)
	for i := range quads {
		// Without its sign bit a byte cannot carry, and no plane reaches that bit.
		quads[i] = binary.LittleEndian.Uint32(codes[4*i:])&(0x7f*everyByte) + uint32(p.layout.zeroPoint)*everyByte
	}
	if slices.Equal(p.layout.planes, []int{4, 1}) {
		p.fillFiveBitFields(&quads)
		return
	}
	lowBits := p.layout.zeroBits
	for plane, width := range p.layout.planes {
		offset := p.layout.ranges[plane].offset
		mask := uint32(1<<width-1) * everyByte
		fields := 8 / width
		for w := range len(quads) / fields {
			first := w * fields
			stride := 1
			if width == 4 {
				first = w/8*16 + w%8
				stride = 8
			}
			var word uint32
			for f := range fields {
				word |= quads[first+f*stride] >> lowBits & mask << (f * width)
			}
			binary.LittleEndian.PutUint32(p.record[offset:], word)
			offset += 4
		}
		lowBits += width
	}
}

// fillFiveBitFields writes the layout of BitPlanes::set_five_bit_codes in formats.cuh, in the bytes of both planes.
func (p *repacker) fillFiveBitFields(quads *[tileK / 4]uint32) {
	for quarter := range 4 {
		getPair := func(group, i int) uint32 { return quads[16*quarter+4*group+i/2] >> (i % 2 * 8) & 0x001f001f }
		for w := range 10 {
			word := getPair(3, 6+w/5) >> (w % 5) & 0x00010001 << 10
			offset := p.layout.ranges[0].offset + 32*quarter + 4*w
			if w < 8 {
				word |= getPair(0, w) | getPair(1, w)<<5 | getPair(2, w)<<11
			} else {
				word |= getPair(3, w-8) | getPair(3, w-6)<<5 | getPair(3, w-4)<<11
				offset = p.layout.ranges[1].offset + 8*quarter + 4*(w-8)
			}
			binary.LittleEndian.PutUint32(p.record[offset:], word)
		}
	}
}

// regroupScales writes Q4_K's scales and minimums to packed as three words. Byte q of each belongs to quarter q.
func regroupScales(packed, original []byte) {
	for quarter := range 4 {
		scale0, minimum0 := quant.UnpackScaleMinK(original, 2*quarter)
		scale1, minimum1 := quant.UnpackScaleMinK(original, 2*quarter+1)
		bits24 := uint32(scale0) | uint32(minimum0)<<6 | uint32(scale1)<<12 | uint32(minimum1)<<18
		packed[quarter] = byte(bits24)
		packed[4+quarter] = byte(bits24 >> 8)
		packed[8+quarter] = byte(bits24 >> 16)
	}
}
