package codegen

import (
	"testing"

	"github.com/archhost/archhost/devices/quant"
)

// Repacking is lossless and adds only padding, so a record's ranges have the size of the K tile's blocks.
func TestRecordLayoutsCoverEveryBlockByte(t *testing.T) {
	for _, format := range quant.Types() {
		if format == quant.F32 {
			continue
		}
		bytes := 0
		for _, r := range recordLayouts[format].ranges {
			bytes += r.bytes
		}
		expected := format.Bytes(tileK)
		if format == quant.TQ10 || format == quant.PTQ10 { // expanded to 2 bits for each code
			expected = tileK/4 + 2*tileK/format.BlockWeights()
		}
		if bytes != expected {
			t.Errorf("%v: the record's ranges have %d bytes, expected %d", format, bytes, expected)
		}
	}
}
