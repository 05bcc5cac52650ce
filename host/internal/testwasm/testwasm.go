// Package testwasm assembles tiny plugins for tests.
package testwasm

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Guest is a WebAssembly module that is assembled directly, without a compiler. Its archhost_call is function 1, and
// its input buffer follows its data.
type Guest struct {
	Call    []byte // instructions
	Data    string // at address 0
	Pages   int    // of memory, if not 64
	Imports bool   // whether it imports a function that the host does not provide
}

func encodeUnsigned(n int) []byte { return binary.AppendUvarint(nil, uint64(n)) }

// EncodeSigned encodes a non-negative integer as signed LEB128.
func EncodeSigned(n int) []byte {
	encoded := encodeUnsigned(n)
	if last := &encoded[len(encoded)-1]; *last&0x40 != 0 { // would be read as the sign
		*last |= 0x80
		return append(encoded, 0)
	}
	return encoded
}

func prefixLength(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(encodeUnsigned(len(body)), body...)
}

// Assemble returns the module's bytes.
func (g Guest) Assemble() []byte {
	type b = []byte
	section := func(id byte, items ...b) b {
		return append(b{id}, prefixLength(encodeUnsigned(len(items)), slices.Concat(items...))...)
	}
	export := func(name string, kind, index byte) b { return append(prefixLength(b(name)), kind, index) }
	var imports []b
	if g.Imports {
		imports = append(imports, slices.Concat(prefixLength(b("env")), prefixLength(b("fetch")), b{0, 1}))
	}
	first := byte(len(imports))
	return slices.Concat(b("\x00asm\x01\x00\x00\x00"),
		section(1, b{0x60, 1, 0x7f, 1, 0x7f}, b{0x60, 0, 1, 0x7e}), // (i32) → i32 and () → i64
		section(2, imports...),
		section(3, b{0}, b{1}),
		section(4, b{0x70, 0, 0}), // an empty table with no maximum
		section(5, append(b{0}, encodeUnsigned(cmp.Or(g.Pages, 64))...)),
		section(7, export("memory", 2, 0), export(abi.ExportInput, 0, first), export(abi.ExportCall, 0, first+1)),
		section(10, prefixLength(b{0, 0x41}, EncodeSigned(len(g.Data)), b{0x0b}), prefixLength(b{0}, g.Call, b{0x0b})),
		section(11, append(b{0, 0x41, 0, 0x0b}, prefixLength(b(g.Data))...)),
	)
}

// EncodeReturn returns the instruction that pushes a response's address and length.
func EncodeReturn(address, length int) []byte {
	return append([]byte{0x42}, EncodeSigned(address<<32|length)...)
}

// NewConstantModule returns a module that gives the same response to every call.
func NewConstantModule(response string) []byte {
	return Guest{Call: EncodeReturn(0, len(response)), Data: response}.Assemble()
}

// NewInfiniteLoopModule returns a module that loops forever.
func NewInfiniteLoopModule() []byte {
	return Guest{Call: []byte{0x03, 0x40, 0x0c, 0, 0x0b, 0x00}}.Assemble()
}
