package quant

import (
	"math"
	"reflect"
	"slices"
	"unsafe"
)

// Layout describes the bytes of one block of a format. It is derived from the format's struct in blocks.go.
type Layout struct {
	Name                     string
	BlockWeights, BlockBytes int
	// Fields lists the block's fields in order. They are contiguous. Callers must not modify the slice.
	Fields []Field
}

// Field is an array of Count little-endian elements at a byte offset in a block. It may be unaligned.
type Field struct {
	Name          string
	Element       ElementType
	Count         int
	Offset, Bytes int
}

// End returns the offset of the first byte after the field.
func (f Field) End() int { return f.Offset + f.Bytes }

// ElementType is the type of a field's elements.
type ElementType string

// The element types.
const (
	ElementUint8  ElementType = "uint8"
	ElementInt8   ElementType = "int8"
	ElementUint16 ElementType = "uint16"
	ElementUint32 ElementType = "uint32"
	ElementInt32  ElementType = "int32"
	ElementInt64  ElementType = "int64"
	ElementF32    ElementType = "f32"
	ElementF16    ElementType = "f16"
	ElementBF16   ElementType = "bf16"
	ElementE4M3   ElementType = "e4m3"
	ElementE8M0   ElementType = "e8m0"
)

// The Go types of the elements. They consist of bytes, so that a block struct has no padding, needs no
// alignment and does not depend on the host's byte order.
type (
	u16  [2]byte
	u32  [4]byte
	i32  [4]byte
	i64  [8]byte
	f32  [4]byte
	f16  [2]byte
	bf16 [2]byte
	e4m3 byte
	e8m0 byte
)

var elementTypes = map[reflect.Type]ElementType{
	reflect.TypeFor[uint8](): ElementUint8,
	reflect.TypeFor[int8]():  ElementInt8,
	reflect.TypeFor[u16]():   ElementUint16,
	reflect.TypeFor[u32]():   ElementUint32,
	reflect.TypeFor[i32]():   ElementInt32,
	reflect.TypeFor[i64]():   ElementInt64,
	reflect.TypeFor[f32]():   ElementF32,
	reflect.TypeFor[f16]():   ElementF16,
	reflect.TypeFor[bf16]():  ElementBF16,
	reflect.TypeFor[e4m3]():  ElementE4M3,
	reflect.TypeFor[e8m0]():  ElementE8M0,
}

func (x *u16) get() uint16       { return littleEndian.Uint16(x[:]) }
func (x *u16) set(value uint16)  { littleEndian.PutUint16(x[:], value) }
func (x *u32) get() uint32       { return littleEndian.Uint32(x[:]) }
func (x *f32) get() float32      { return math.Float32frombits(littleEndian.Uint32(x[:])) }
func (x *f32) set(value float32) { littleEndian.PutUint32(x[:], math.Float32bits(value)) }
func (x *f16) get() float32      { return readF16(x[:]) }
func (x *f16) set(value float32) { littleEndian.PutUint16(x[:], ToF16(value)) }

// newLayout describes the struct B, whose fields must be elements or arrays of elements.
func newLayout[B any](name string, blockWeights int) Layout {
	blockType := reflect.TypeFor[B]()
	layout := Layout{Name: name, BlockWeights: blockWeights, BlockBytes: int(blockType.Size())}
	for field := range blockType.Fields() {
		element, count := field.Type, 1
		if elementTypes[element] == "" {
			element = field.Type.Elem()
			count = field.Type.Len()
		}
		layout.Fields = append(layout.Fields, Field{
			Name: field.Name, Element: elementTypes[element], Count: count, Offset: int(field.Offset), Bytes: int(field.Type.Size()),
		})
	}
	return layout
}

// Field returns the field with the given name. It panics if there is none.
func (l Layout) Field(name string) Field {
	i := slices.IndexFunc(l.Fields, func(f Field) bool { return f.Name == name })
	if i < 0 {
		panic("quant: " + l.Name + " has no field " + name)
	}
	return l.Fields[i]
}

// viewBlock returns the block struct at the start of data, without copying. It panics if data is too short.
func viewBlock[B any](data []byte) (block *B) {
	_ = data[unsafe.Sizeof(*block)-1]
	return (*B)(unsafe.Pointer(&data[0]))
}
