package q4nx

import (
	"encoding/binary"

	"github.com/archhost/archhost/devices/quant"
)

// A tile holds 32 rows by 256 columns: 256 scales, 256 minimums, then the codes. The codes are in two
// column-major halves of 16 rows, with two rows in each byte.
const (
	tileRows       = 32
	tileColumns    = 256
	tileBytes      = 5120
	groupWeights   = 32
	minimumsOffset = 512
	codesOffset    = 1024
	columnStride   = 8 // bytes between a row's codes
)

var (
	le       = binary.LittleEndian
	q41Bytes = quant.Q41.BlockBytes()
)

// group is 32 weights of one row. Each is code*scale + minimum.
type group struct {
	scale, minimum float32
	codes          [groupWeights]uint8
}

// locateGroup returns the byte offsets in a tile row of the scale and the first code of group g of matrix row r,
// and the bit shift of the code's nibble.
func locateGroup(r, g int) (scale, code, shift int) {
	const groups, halfBytes = tileColumns / groupWeights, tileColumns * columnStride
	tile := g / groups * tileBytes
	g %= groups
	scale = tile + 2*(tileRows*g+r)
	code = tile + codesOffset + r/16*halfBytes + g*groupWeights*columnStride + r%16/2
	return scale, code, r % 2 * 4
}

// writeTo writes the group to a zeroed tile row, as group g of matrix row r.
func (x *group) writeTo(tileRow []byte, r, g int) {
	scale, code, shift := locateGroup(r, g)
	le.PutUint16(tileRow[scale:], quant.ToBF16(x.scale))
	le.PutUint16(tileRow[scale+minimumsOffset:], quant.ToBF16(x.minimum))
	codes := (*[columnStride*(groupWeights-1) + 1]byte)(tileRow[code:])
	for i, q := range x.codes {
		codes[columnStride*i] |= q << (shift & 4) // the mask removes the compiler's shift range check
	}
}

// encoding describes the codes of a foreign file. The zero value is the encoding that this package writes.
type encoding struct {
	signed         bool // two's complement, without minimums
	unsplitColumns bool // a column's 32 rows are contiguous, not in two halves of 16
}

// toQ41 copies a group from a tile row into a Q4_1 block, which has the same formula. Its
// F16 fields hold any bfloat16 from 2⁻¹⁷ up exactly, and smaller ones to 2⁻²⁵.
func (c encoding) toQ41(block, tileRow []byte, r, g int) {
	offset, code, shift := locateGroup(r, g)
	scale := quant.FromBF16(le.Uint16(tileRow[offset:]))
	minimum := quant.FromBF16(le.Uint16(tileRow[offset+minimumsOffset:]))
	stride := columnStride
	flip := uint8(0)
	if c.unsplitColumns {
		stride = 2 * columnStride
		code = offset/tileBytes*tileBytes + codesOffset + g*groupWeights%tileColumns*stride + r/2
	}
	if c.signed {
		minimum -= 8 * scale
		flip = 0x88 // adds 8 to both nibbles
	}
	le.PutUint16(block, quant.ToF16(scale))
	le.PutUint16(block[2:], quant.ToF16(minimum))
	low, high := tileRow[code:], tileRow[code+16*stride:]
	nibbles := (*[16]byte)(block[4:])
	for i := range nibbles {
		nibbles[i] = (low[stride*i]>>(shift&4)&15 | high[stride*i]>>(shift&4)<<4) ^ flip
	}
}

// zeroPoints has the formats whose codes a tile can keep, with the zero point of each.
var zeroPoints = map[quant.Type]int8{quant.Q40: 8, quant.Q41: 0, quant.Q4K: 0}

// readGroups fills groups from a row. Any other format is requantized to Q4_1 first.
func readGroups(groups []group, format quant.Type, row []byte) {
	zero, kept := zeroPoints[format]
	if !kept {
		values := make([]float32, len(groups)*groupWeights)
		quant.Decode(format, values, row)
		format = quant.Q41
		row = make([]byte, format.Bytes(len(values)))
		quant.Encode(format, row, values)
	}
	var b quant.Block
	perBlock := format.BlockWeights() / groupWeights
	for g := range groups {
		n := g % perBlock
		if n == 0 {
			b.Unpack(format, row[format.Bytes(g*groupWeights):])
		}
		x := &groups[g]
		x.scale = b.Scales[2*n]
		x.minimum = -b.Mins[2*n] - float32(zero)*x.scale
		for i, code := range b.Codes[groupWeights*n:][:groupWeights] {
			x.codes[i] = uint8(code + zero)
		}
	}
}
