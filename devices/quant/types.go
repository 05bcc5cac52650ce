// Package quant describes the formats that weights are stored in, and converts them to and from float32.
package quant

import (
	"fmt"
	"strings"
)

// Type is a storage format. A value below 256 is the format's number in GGUF.
type Type uint32

// The formats.
const (
	F32    Type = 0
	F16    Type = 1
	Q40    Type = 2
	Q41    Type = 3
	Q50    Type = 6
	Q51    Type = 7
	Q80    Type = 8
	Q2K    Type = 10
	Q3K    Type = 11
	Q4K    Type = 12
	Q5K    Type = 13
	Q6K    Type = 14
	IQ2XXS Type = 16
	IQ2XS  Type = 17
	IQ3XXS Type = 18
	IQ1S   Type = 19
	IQ4NL  Type = 20
	IQ3S   Type = 21
	IQ2S   Type = 22
	IQ4XS  Type = 23
	I32    Type = 26
	I64    Type = 27
	IQ1M   Type = 29
	BF16   Type = 30
	TQ10   Type = 34
	TQ20   Type = 35
	MXFP4  Type = 39
	NVFP4  Type = 40
	Q10    Type = 41
	Q20    Type = 42
	F8E4M3 Type = 43
	PTQ10  Type = 143

	F8B32  Type = 256
	F8B128 Type = 257
	Q4B128 Type = 258
)

// TypeLimit exceeds every format's value. It is the length of an array that is indexed by Type.
const TypeLimit = Type(len(layouts))

// unsupported names the other formats that GGUF has or had, for error messages.
var unsupported = map[Type]string{
	4: "Q4_2", 5: "Q4_3", 9: "Q8_1", 15: "Q8_K", 24: "I8", 25: "I16", 28: "F64",
	31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8",
}

// Parse returns the supported format with a name such as "Q4_K" or "f16".
func Parse(name string) (Type, error) {
	for _, t := range Types() {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("weight type %q is not supported", name)
}

// Types lists the formats that devices have kernels for: the Supported ones, other than the integers.
func Types() []Type {
	var types []Type
	for t := range TypeLimit {
		if t.Supported() && !t.IsInteger() {
			types = append(types, t)
		}
	}
	return types
}

// Supported reports whether t is a known format.
func (t Type) Supported() bool { return t.Layout().Name != "" }

// IsGGUF reports whether t is a known format that a GGUF file can hold.
func (t Type) IsGGUF() bool { return t < 256 && t.Supported() }

// IsInteger reports whether t holds plain integers, which a graph reads as F32.
func (t Type) IsInteger() bool { return t == I32 || t == I64 }

// IsQuantized reports whether t has fewer than 16 bits for each weight.
func (t Type) IsQuantized() bool { return t.BlockBytes() < 2*t.BlockWeights() }

// HasIntegerCodes reports whether Block.Unpack reads t. The other formats hold floats.
func (t Type) HasIntegerCodes() bool { return t.BlockWeights() > 1 && t != F8B32 && t != F8B128 }

// Layout returns the byte layout of t's blocks, or the zero Layout for an unknown format. The size methods
// need a known format.
func (t Type) Layout() Layout {
	if t >= TypeLimit {
		return Layout{}
	}
	return layouts[t]
}

func (t Type) String() string {
	if name := t.Layout().Name; name != "" {
		return name
	}
	if name, known := unsupported[t]; known {
		return name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// BlockWeights returns the number of weights in a block. A row holds whole blocks.
func (t Type) BlockWeights() int { return layouts[t].BlockWeights }

// BlockBytes returns the size of a block.
func (t Type) BlockBytes() int { return layouts[t].BlockBytes }

// Bytes returns the size of n weights, which must be whole blocks.
func (t Type) Bytes(n int) int { return n / layouts[t].BlockWeights * layouts[t].BlockBytes }
