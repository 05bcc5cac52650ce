package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// This file reads and writes the subset of WebAssembly's binary format that Go's linker produces.

const wasmHeader = "\x00asm\x01\x00\x00\x00"

// Section ids.
const (
	customSection   = 0
	typeSection     = 1
	importSection   = 2
	functionSection = 3
	tableSection    = 4
	memorySection   = 5
	globalSection   = 6
	exportSection   = 7
	elementSection  = 9
	codeSection     = 10
	dataSection     = 11
)

// The kinds of import and export.
const (
	functionKind = iota
	tableKind
	memoryKind
	globalKind
)

// Opcodes. A pair bounds a range whose instructions have the same immediates.
const (
	opBlock, opIf           = 0x02, 0x04
	opEnd                   = 0x0B
	opBranch, opBranchIf    = 0x0C, 0x0D
	opBranchTable           = 0x0E
	opCall, opCallIndirect  = 0x10, 0x11
	opLocalGet, opGlobalSet = 0x20, 0x24
	opGlobalGet             = 0x23
	opFirstLoad, opLastSave = 0x28, 0x3E
	opMemorySize            = 0x3F
	opI32Const, opI64Const  = 0x41, 0x42
	opF32Const, opF64Const  = 0x43, 0x44
	opI32Add                = 0x6A
	opPrefix                = 0xFC
	// After opPrefix.
	opMemoryCopy, opMemoryFill = 10, 11
)

// module is a parsed module. Functions have their original indices, which start after the imports.
type module struct {
	sections    map[byte][]byte
	importCount int
	functions   []*function
	globalTypes [][]byte
	exports     []export
}

type function struct {
	name                   string
	index, typeIndex, slot int // slot is its index in the table
	body                   []byte
	calls                  []callSite
}

// callSite is the operand of a direct call, in the bytes [start, end) of a function's body.
type callSite struct{ start, end, callee int }

type export struct {
	name  string
	kind  byte
	index int
}

// reader panics at the end of its data, which is the toolchain's output.
type reader struct {
	data   []byte
	offset int
}

func (r *reader) readBytes(count int) []byte {
	r.offset += count
	return r.data[r.offset-count : r.offset]
}

func (r *reader) readByte() byte { return r.readBytes(1)[0] }

// readInt reads an unsigned LEB128 integer. It also skips a signed one.
func (r *reader) readInt() (value int) {
	for shift := 0; ; shift += 7 {
		b := r.readByte()
		value |= int(b&0x7F) << shift
		if b < 0x80 {
			return value
		}
	}
}

func (r *reader) readSized() []byte { return r.readBytes(r.readInt()) }

func parseModule(code []byte) (*module, error) {
	m := &module{sections: map[byte][]byte{}}
	var names *reader
	for r := (&reader{code, len(wasmHeader)}); r.offset < len(code); {
		id := r.readByte()
		section := &reader{data: r.readSized()}
		if id != customSection {
			m.sections[id] = section.data
		} else if string(section.readSized()) == "name" {
			names = section
		}
	}
	if names == nil {
		return nil, errors.New("the module has no name section")
	}
	open := func(id byte) *reader { return &reader{data: m.sections[id]} }
	m.importCount = open(importSection).readInt()

	types, bodies := open(functionSection), open(codeSection)
	bodies.readInt()
	for i := range types.readInt() {
		f := &function{index: m.importCount + i, typeIndex: types.readInt(), body: bodies.readSized()}
		f.calls = findCalls(f.body)
		m.functions = append(m.functions, f)
	}
	names.readByte() // the first subsection has the functions' names
	names.readInt()
	for range names.readInt() {
		m.getFunction(names.readInt()).name = string(names.readSized())
	}
	elements := open(elementSection)
	if prefix := elements.readBytes(3); !slices.Equal(prefix, []byte{1, 0, opI32Const}) {
		return nil, fmt.Errorf("the element section starts with %x, expected one active segment", prefix)
	}
	firstSlot := elements.readInt()
	elements.readByte()
	for i := range elements.readInt() {
		m.getFunction(elements.readInt()).slot = firstSlot + i
	}
	globals := open(globalSection)
	for range globals.readInt() {
		m.globalTypes = append(m.globalTypes, globals.readBytes(2))
		globals.readByte() // the initial value is an integer constant
		globals.readInt()
		globals.readByte()
	}
	exports := open(exportSection)
	for range exports.readInt() {
		m.exports = append(m.exports, export{string(exports.readSized()), exports.readByte(), exports.readInt()})
	}
	return m, nil
}

// getFunction returns the function at an index, or nil for an import.
func (m *module) getFunction(index int) *function {
	if index < m.importCount {
		return nil
	}
	return m.functions[index-m.importCount]
}

func findCalls(body []byte) (calls []callSite) {
	r := &reader{data: body}
	for range r.readInt() { // the locals
		r.readInt()
		r.readByte()
	}
	for r.offset < len(body) {
		immediateCount := 0
		switch op := r.readByte(); {
		case op == opCall:
			start := r.offset
			callee := r.readInt()
			calls = append(calls, callSite{start, r.offset, callee})
		case op >= opBlock && op <= opIf, op == opBranch, op == opBranchIf, op >= opLocalGet && op <= opGlobalSet, op >= opMemorySize && op <= opI64Const:
			immediateCount = 1
		case op == opCallIndirect, op >= opFirstLoad && op <= opLastSave:
			immediateCount = 2
		case op == opBranchTable:
			immediateCount = r.readInt() + 1
		case op == opF32Const:
			r.readBytes(4)
		case op == opF64Const:
			r.readBytes(8)
		case op == opPrefix:
			immediateCount = map[int]int{opMemoryCopy: 2, opMemoryFill: 1}[r.readInt()]
		}
		for range immediateCount {
			r.readInt()
		}
	}
	return calls
}

func encodeInt(value int) []byte { return binary.AppendUvarint(nil, uint64(value)) }

// encodeSignedInt encodes a value that is not negative.
func encodeSignedInt(value int) []byte {
	encoded := encodeInt(value)
	if last := len(encoded) - 1; encoded[last]&0x40 != 0 { // the sign bit
		encoded[last] |= 0x80
		return append(encoded, 0)
	}
	return encoded
}

func encodeSized[T string | []byte](data T) []byte { return append(encodeInt(len(data)), data...) }

func encodeVector(items [][]byte) []byte {
	return append(encodeInt(len(items)), slices.Concat(items...)...)
}

func encodeModule(sections map[byte][]byte) []byte {
	code := []byte(wasmHeader)
	for id := range byte(dataSection + 1) {
		if section, found := sections[id]; found {
			code = append(append(code, id), encodeSized(section)...)
		}
	}
	return code
}
