package codegen

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// This file is the only declaration of the repacked weights' byte layout: repack.go writes it, and the kernels
// read it through formatRecordLayouts. A weight tile is tileHeight records; a record is one row of a K tile.
const (
	tileK       = 256 // columns in a K tile
	tileHeight  = 8   // rows in a weight tile
	vectorBytes = 16  // the unit in which a tile's records are interleaved
	tileKF32    = 128 // F32 rows are only padded, to a multiple of this
)

// recordSpec lists the contents of a format's record in order: the bit planes, then the fields.
type recordSpec struct {
	planes      []int  // the widths in bits of the codes' bit planes, least significant first
	planeSource string // a block field that already has the only plane's layout; "" to unpack and split the codes
	zeroPoint   int8   // added to each code before it is split into planes
	zeroBits    int    // low bits that are then zero in every code, and in no plane
	// Each field concatenates the named fields of quant.Layout, joined by "_", for each of the K tile's blocks.
	fields         []string
	regroupsScales bool // the block's 6-bit scales and minimums, which end the record, are regrouped by quarter
	nibbleRunBytes int  // if not 0, the first field has runs of 4-bit codebook indices, which are reordered to weight order
	spreadsE2M1    bool // those indices are E2M1 numbers, whose bits are then moved as E2M1Codes in formats.cuh needs
	hasCodebook    bool // the decoder is in codebooks.cuh, not formats.cuh
}

var recordSpecs = map[quant.Type]recordSpec{
	quant.F16:  {fields: []string{"value"}},
	quant.BF16: {fields: []string{"value"}},
	quant.Q40:  {planes: []int{4}, zeroPoint: 8, fields: []string{"d"}},
	quant.Q41:  {planes: []int{4}, fields: []string{"d_m"}},
	quant.Q50:  {planes: []int{4, 1}, zeroPoint: 16, fields: []string{"d"}},
	quant.Q51:  {planes: []int{4, 1}, fields: []string{"d_m"}},
	quant.Q80:  {fields: []string{"qs", "d"}},
	quant.Q2K:  {planes: []int{2}, fields: []string{"scales", "d_dmin"}},
	quant.Q3K:  {planes: []int{2, 1}, zeroPoint: 4, fields: []string{"scales_d"}},
	quant.Q4K:  {planes: []int{4}, planeSource: "qs", fields: []string{"d_dmin_scales"}, regroupsScales: true},
	quant.Q5K:  {planes: []int{4, 1}, fields: []string{"d_dmin_scales"}, regroupsScales: true},
	quant.Q6K:  {planes: []int{4, 2}, zeroPoint: 32, fields: []string{"scales", "d"}},

	// Base-3 codes are expanded to 2 bits, which take far fewer instructions to decode.
	quant.TQ10:  {planes: []int{2}, zeroPoint: 1, fields: []string{"d"}},
	quant.PTQ10: {planes: []int{2}, zeroPoint: 1, fields: []string{"d"}},
	quant.TQ20:  {planes: []int{2}, zeroPoint: 1, fields: []string{"d"}},
	quant.Q20:   {planes: []int{2}, zeroPoint: 1, fields: []string{"d"}},
	quant.Q10:   {planes: []int{1}, zeroPoint: 1, zeroBits: 1, fields: []string{"d"}},

	quant.Q4B128: {planes: []int{4}, fields: []string{"d_m"}},
	quant.F8E4M3: {fields: []string{"value"}},
	quant.F8B32:  {fields: []string{"qs", "d"}},
	quant.F8B128: {fields: []string{"qs", "d"}},

	quant.NVFP4:  {spreadsE2M1: true, nibbleRunBytes: 8, fields: []string{"qs", "d"}},
	quant.IQ4NL:  {hasCodebook: true, nibbleRunBytes: 16, fields: []string{"qs", "d"}},
	quant.IQ4XS:  {hasCodebook: true, nibbleRunBytes: 16, fields: []string{"qs", "d_scalesH_scalesL"}},
	quant.MXFP4:  {spreadsE2M1: true, nibbleRunBytes: 16, fields: []string{"qs", "e"}},
	quant.IQ3S:   {hasCodebook: true, fields: []string{"qs", "signs", "qh", "scales", "d"}},
	quant.IQ3XXS: {hasCodebook: true, fields: []string{"qs", "scalesAndSigns", "d"}},
	quant.IQ2S:   {hasCodebook: true, fields: []string{"qs", "signs", "qh", "scales", "d"}},
	quant.IQ2XS:  {hasCodebook: true, fields: []string{"qs", "scales", "d"}},
	quant.IQ2XXS: {hasCodebook: true, fields: []string{"qs", "d"}},
	quant.IQ1S:   {hasCodebook: true, fields: []string{"qs", "qh", "d"}},
	quant.IQ1M:   {hasCodebook: true, fields: []string{"qs", "qh", "scales"}},
}

// recordLayout is a recordSpec with its offsets and sizes.
type recordLayout struct {
	recordSpec
	ranges      []recordRange // one for each plane, then one for each field
	bytes       int           // with padding
	blockScales quant.Field   // set if regroupsScales
}

// recordRange is the byte range of a plane or field in a record.
type recordRange struct {
	name          string
	offset, bytes int
	sources       []quant.Field // copied from each block; nil for a plane of unpacked codes
}

var recordLayouts = func() map[quant.Type]recordLayout {
	layouts := map[quant.Type]recordLayout{}
	for format, spec := range recordSpecs {
		layouts[format] = newRecordLayout(spec, format.Layout())
	}
	return layouts
}()

func newRecordLayout(spec recordSpec, block quant.Layout) recordLayout {
	layout := recordLayout{recordSpec: spec}
	appendRange := func(name string, bytes int, sources []quant.Field) {
		layout.ranges = append(layout.ranges, recordRange{name, layout.bytes, bytes, sources})
		layout.bytes += bytes
	}
	for _, width := range spec.planes {
		var sources []quant.Field
		if spec.planeSource != "" {
			sources = append(sources, block.Field(spec.planeSource))
		}
		appendRange(fmt.Sprint("plane", width), tileK*width/8, sources)
	}
	for _, name := range spec.fields {
		var sources []quant.Field
		bytesPerBlock := 0
		for sourceName := range strings.SplitSeq(name, "_") {
			source := block.Field(sourceName)
			sources = append(sources, source)
			bytesPerBlock += source.Bytes
		}
		appendRange(name, tileK/block.BlockWeights*bytesPerBlock, sources)
	}
	if spec.regroupsScales {
		layout.blockScales = block.Field("scales")
	}
	// A tail whose size is not a power of two would be misaligned, so it is padded to a whole vector.
	if bits.OnesCount(uint(layout.bytes%vectorBytes)) > 1 {
		layout.bytes = plan.RoundUp(layout.bytes, vectorBytes)
	}
	return layout
}

// formatTileLayout returns the C++ declarations that formats.cuh needs.
func formatTileLayout() string {
	return fmt.Sprintf("constexpr int TILE_K = %d, TILE_HEIGHT = %d, RECORD_VECTOR_BYTES = %d;\n", tileK, tileHeight, vectorBytes) +
		"template <int O, int B> struct RecordField { static constexpr int OFFSET = O, BYTES = B; };\n" + formatRecordLayouts(false)
}

// formatRecordLayouts returns a C++ struct, such as Q6_K_Layout, for each format with or without a codebook.
// In a format with bit planes, an absent plane is an empty field.
func formatRecordLayouts(hasCodebook bool) string {
	var source strings.Builder
	for _, format := range quant.Types() {
		layout, found := recordLayouts[format]
		if !found || layout.hasCodebook != hasCodebook {
			continue
		}
		fmt.Fprintf(&source, "struct %v_Layout {\n  static constexpr int BYTES = %d, ZERO_POINT = %d, ZERO_BITS = %d;\n",
			format, layout.bytes, layout.zeroPoint, layout.zeroBits)
		for _, r := range layout.ranges {
			fmt.Fprintf(&source, "  using %s = RecordField<%d, %d>;\n", r.name, r.offset, r.bytes)
		}
		for _, width := range []int{4, 2, 1} {
			if layout.planes != nil && !slices.Contains(layout.planes, width) {
				fmt.Fprintf(&source, "  using plane%d = RecordField<0, 0>;\n", width)
			}
		}
		source.WriteString("};\n")
	}
	return source.String()
}
