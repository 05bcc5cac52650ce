// Package gguf reads and writes GGUF, the model file format of llama.cpp.
package gguf

import (
	"encoding/binary"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// Magic is the first four bytes of every GGUF file.
const Magic = "GGUF"

// Limits on a header.
const (
	MaxKeys     = 1 << 16
	MaxTensors  = 1 << 18
	MaxElements = 1 << 24 // in all arrays together
	MaxHeader   = 1 << 28 // bytes
	MaxRank     = 4
)

const (
	alignmentKey     = "general.alignment"
	defaultAlignment = 32
)

// File is the content of one GGUF file.
type File struct {
	Metadata abi.Metadata
	// ValueTypes has the value type of each key, or of its array elements. llama.cpp accepts only one
	// type for a key, so a copy must keep it. For a key without an entry, Layout chooses the default type.
	ValueTypes map[string]ValueType
	Tensors    map[string]quant.Tensor
}

// ValueType is the type of a metadata value (gguf_type).
type ValueType uint32

// The value types, numbered as in the file.
const (
	Uint8 ValueType = iota
	Int8
	Uint16
	Int16
	Uint32
	Int32
	Float32
	Bool
	String
	Array
	Uint64
	Int64
	Float64
)

// valueTypeBytes is the size of a value in bytes; for a string, the minimum size.
var valueTypeBytes = [...]int{
	Uint8: 1, Int8: 1, Bool: 1, Uint16: 2, Int16: 2, Uint32: 4, Int32: 4, Float32: 4,
	Uint64: 8, Int64: 8, Float64: 8, String: 8,
}

var le = binary.LittleEndian

func alignUp(n, alignment int) int { return (n + alignment - 1) / alignment * alignment }
