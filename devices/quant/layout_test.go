package quant

import (
	"slices"
	"testing"
)

func TestFieldsCoverEachBlock(t *testing.T) {
	for _, format := range Types() {
		offset := 0
		for _, field := range format.Layout().Fields {
			if field.Offset != offset || field.Element == "" {
				t.Errorf("%v: field %+v, expected the offset %d and a known element type", format, field, offset)
			}
			offset = field.End()
		}
		if offset != format.BlockBytes() {
			t.Errorf("%v: the fields end at %d, expected %d", format, offset, format.BlockBytes())
		}
	}
}

// The expected fields are those of ggml's block_q6_K.
func TestLayoutOfQ6K(t *testing.T) {
	expected := []Field{
		{"ql", ElementUint8, 128, 0, 128}, {"qh", ElementUint8, 64, 128, 64}, {"scales", ElementInt8, 16, 192, 16}, {"d", ElementF16, 1, 208, 2},
	}
	if actual := Q6K.Layout().Fields; !slices.Equal(actual, expected) {
		t.Errorf("the fields are %v, expected %v", actual, expected)
	}
}

// KV cache writes and embedding lookups call these for every token.
func TestEncodeAndDecodeDoNotAllocate(t *testing.T) {
	values, data := make([]float32, 256), make([]byte, 8*256)
	allocations := testing.AllocsPerRun(3, func() {
		Encode(Q80, data, values)
		for format := range TypeLimit {
			if format.Supported() {
				Decode(format, values, data)
			}
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations, expected none", allocations)
	}
}
