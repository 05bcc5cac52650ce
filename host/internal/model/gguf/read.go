package gguf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// ErrIncompleteHeader means that the data ends before the header does.
var ErrIncompleteHeader = errors.New("the file is cut off or corrupt")

// Parse reads a whole file. Its tensors are views of data; its metadata is a copy. Every count is
// checked against the bytes that remain before anything is allocated for it.
func Parse(data []byte) (*File, error) {
	if !bytes.HasPrefix(data, []byte(Magic)) {
		return nil, errors.New("not a GGUF file")
	}
	r := reader{data: data, offset: len(Magic)}
	switch version := uint32(r.readUint(4)); {
	case r.err != nil, version == 2, version == 3:
	case bits.ReverseBytes32(version) <= 3 && version > 0:
		return nil, errors.New("big-endian GGUF is not supported")
	default:
		return nil, fmt.Errorf("GGUF version %d is not supported; versions 2 and 3 are", version)
	}
	const minTensorInfoBytes, minKeyValueBytes = 24, 13
	tensorCount := r.readCount("tensors", minTensorInfoBytes, MaxTensors)
	keyCount := r.readCount("keys", minKeyValueBytes, MaxKeys)

	f := &File{Metadata: make(abi.Metadata, keyCount), ValueTypes: make(map[string]ValueType, keyCount)}
	for i := 0; i < keyCount && r.err == nil; i++ {
		key := r.readString()
		if _, isDuplicate := f.Metadata[key]; isDuplicate {
			r.failf("key %.80q appears twice", key)
		}
		f.Metadata[key], f.ValueTypes[key] = r.readValue(key)
	}
	infos := make([]tensorInfo, tensorCount)
	for i := 0; i < tensorCount && r.err == nil; i++ {
		infos[i] = r.readTensorInfo()
	}
	if r.err != nil {
		return nil, r.err
	}
	return f, f.attachTensorData(infos, data, r.offset)
}

// tensorInfo is a tensor's record in the header.
type tensorInfo struct {
	quant.Tensor
	name   string
	offset uint64
}

// attachTensorData validates the offsets and sets f.Tensors to views of data. Tensor data starts at the first aligned
// offset after the header.
func (f *File) attachTensorData(infos []tensorInfo, data []byte, headerBytes int) error {
	alignment := int64(defaultAlignment)
	if value, ok := f.Metadata[alignmentKey]; ok {
		alignment, _ = value.(int64)
		if bits.OnesCount64(uint64(alignment)) != 1 || alignment < 0 || alignment > 1<<30 {
			return fmt.Errorf("%s is %.20v, must be a power of two up to 2^30", alignmentKey, fmt.Sprint(value))
		}
	}
	slices.SortStableFunc(infos, func(a, b tensorInfo) int { return cmp.Compare(a.offset, b.offset) })
	base := alignUp(headerBytes, int(alignment))
	end := 0
	for _, e := range infos {
		if e.offset > 1<<50 || e.offset%uint64(alignment) != 0 || base+int(e.offset) < end {
			return fmt.Errorf("tensor %.80q has the offset %d, which is misaligned, too large or inside another tensor", e.name, e.offset)
		}
		end = base + int(e.offset) + e.Bytes()
	}
	if end > len(data) {
		return fmt.Errorf("the file is cut off: it has %d of %d bytes; download it again", len(data), end)
	}
	f.Tensors = make(map[string]quant.Tensor, len(infos))
	for _, e := range infos {
		if _, isDuplicate := f.Tensors[e.name]; isDuplicate {
			return fmt.Errorf("tensor %.80q appears twice", e.name)
		}
		view := data[base+int(e.offset):][:e.Bytes():e.Bytes()]
		e.Data = func() []byte { return view }
		f.Tensors[e.name] = e.Tensor
	}
	return nil
}

// reader decodes the header. Its first error is sticky, and later reads return zero values.
type reader struct {
	data         []byte
	offset       int
	elementCount int
	err          error
}

func (r *reader) failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) readBytes(n uint64) []byte {
	switch {
	case r.err != nil:
	case n > uint64(len(r.data)-r.offset):
		r.failf("%w: its header needs %d bytes at byte %d of %d", ErrIncompleteHeader, n, r.offset, len(r.data))
	case n > uint64(MaxHeader-r.offset):
		r.failf("the header is longer than the limit of %d bytes", MaxHeader)
	default:
		r.offset += int(n)
		return r.data[r.offset-int(n) : r.offset]
	}
	return nil
}

func (r *reader) readUint(size int) uint64 {
	var word [8]byte
	copy(word[:], r.readBytes(uint64(size)))
	return le.Uint64(word[:])
}

// readCount reads the length of a list whose items take at least itemBytes each.
func (r *reader) readCount(what string, itemBytes, limit int) int {
	n := r.readUint(8)
	if n > uint64((len(r.data)-r.offset)/itemBytes) {
		r.failf("%w: its %d bytes cannot hold %d %s", ErrIncompleteHeader, len(r.data), n, what)
	} else if n > uint64(limit) {
		r.failf("%d %s are more than the limit of %d", n, what, limit)
	}
	if r.err != nil {
		return 0
	}
	return int(n)
}

func (r *reader) readString() string { return string(r.readBytes(r.readUint(8))) }

// readStrings reads n strings that share one allocation, since a vocabulary with its merges has 400,000 of them.
func (r *reader) readStrings(n int) []string {
	start := r.offset
	for i := 0; i < n && r.err == nil; i++ {
		r.readBytes(r.readUint(8))
	}
	if r.err != nil {
		return nil
	}
	text := string(r.data[start:r.offset])
	list := make([]string, n)
	offset := 0
	for i := range list {
		end := offset + 8 + int(le.Uint64(r.data[start+offset:]))
		list[i] = text[offset+8 : end]
		offset = end
	}
	return list
}

func (r *reader) readValue(key string) (any, ValueType) {
	valueType := ValueType(r.readUint(4))
	n := scalarCount
	isList := valueType == Array
	if isList {
		valueType = ValueType(r.readUint(4))
	}
	if valueType > Float64 || valueType == Array {
		r.failf("key %.80q has the unsupported value type %d", key, valueType)
		return nil, valueType
	}
	size := valueTypeBytes[valueType]
	if isList {
		n = r.readCount("array elements", size, MaxElements-r.elementCount)
		r.elementCount += n
	}
	switch valueType {
	case String:
		if isList {
			return r.readStrings(n), valueType
		}
		return r.readString(), valueType
	case Bool:
		return readValues(n, func() bool { return r.readUint(1) != 0 }), valueType
	case Float32:
		return readValues(n, func() float64 { return float64(math.Float32frombits(uint32(r.readUint(4)))) }), valueType
	case Float64:
		return readValues(n, func() float64 { return math.Float64frombits(r.readUint(8)) }), valueType
	case Int8, Int16, Int32:
		return readValues(n, func() int64 { return int64(r.readUint(size)) << (64 - 8*size) >> (64 - 8*size) }), valueType
	}
	return readValues(n, func() int64 { return int64(r.readUint(size)) }), valueType
}

// scalarCount is the element count of a value that is not an array.
const scalarCount = -1

// readValues returns a slice of n values, or a single value if n is scalarCount.
func readValues[T any](n int, next func() T) any {
	if n == scalarCount {
		return next()
	}
	list := make([]T, n)
	for i := range list {
		list[i] = next()
	}
	return list
}

func (r *reader) readTensorInfo() tensorInfo {
	e := tensorInfo{name: r.readString()}
	rank := r.readUint(4)
	if rank > MaxRank {
		r.failf("tensor %.80q has %d axes; the limit is %d", e.name, rank, MaxRank)
		return e
	}
	e.Shape = []int{1, 1, 1, 1}[:max(rank, 1)]
	size := uint64(1)
	for i := range int(rank) { // the file lists the innermost dimension first
		n := r.readUint(8)
		if n < 1 || n > abi.MaxStaticSize/size {
			r.failf("tensor %.80q is empty or has more than %d elements", e.name, abi.MaxStaticSize)
			return e
		}
		size *= n
		e.Shape[len(e.Shape)-1-i] = int(n)
	}
	e.Type = quant.Type(r.readUint(4))
	e.offset = r.readUint(8)
	if !e.Type.IsGGUF() {
		r.failf("tensor %.80q is stored as %v, which is not supported; choose another quantization", e.name, e.Type)
	} else if row := e.Shape[len(e.Shape)-1]; row%e.Type.BlockWeights() != 0 {
		r.failf("tensor %.80q has rows of %d weights, which are not whole blocks of %v", e.name, row, e.Type)
	}
	return e
}
