// Package safetensors reads and writes the tensor file format of Hugging Face: an eight-byte length,
// a JSON header of that length, then the tensor data.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"

	json "github.com/go-json-experiment/json/v1"
)

// MaxHeader is the format's own limit on the JSON, in bytes.
const MaxHeader = 100_000_000

const metadataKey = "__metadata__"

// File is the content of one file.
type File struct {
	// Metadata should hold only strings, but some writers store other JSON values.
	Metadata map[string]any
	Tensors  map[string]Tensor
}

// Tensor is a dense row-major array.
type Tensor struct {
	Type    string   `json:"dtype"` // F32, BF16, I64, ...
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"` // from the end of the header
	Data    []byte   `json:"-"`
}

// elementBytes omits the rarer dtypes, whose tensors are listed without a size check.
var elementBytes = map[string]int{
	"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "I64": 8, "I32": 4, "I16": 2, "I8": 1, "U8": 1, "BOOL": 1,
	"F8_E4M3": 1, "F8_E8M0": 1, "U32": 4,
}

// Parse reads a whole file. Its tensors are views of data.
func Parse(data []byte) (*File, error) {
	if len(data) <= 8 || data[8] != '{' || binary.LittleEndian.Uint64(data) >= 1<<32 {
		return nil, errors.New("not a safetensors file")
	}
	length := int(binary.LittleEndian.Uint64(data))
	if length > MaxHeader {
		return nil, fmt.Errorf("the header has %d bytes; the limit is %d", length, MaxHeader)
	}
	if 8+length > len(data) {
		return nil, errors.New("the file is cut off inside its header; download it again")
	}
	var header map[string]json.RawMessage
	if err := json.Unmarshal(data[8:8+length], &header); err != nil {
		return nil, fmt.Errorf("corrupt header: %w", err)
	}
	f := &File{Tensors: make(map[string]Tensor, len(header))}
	for name, raw := range header {
		if err := f.decodeEntry(name, raw); err != nil {
			return nil, fmt.Errorf("header entry %.80q: %w", name, err)
		}
	}
	return f, f.attachTensorData(data, int64(8+length))
}

func (f *File) decodeEntry(name string, raw json.RawMessage) error {
	if name == metadataKey {
		return json.Unmarshal(raw, &f.Metadata)
	}
	var t Tensor
	if err := json.Unmarshal(raw, &t); err != nil {
		return err
	}
	f.Tensors[name] = t
	return t.validate()
}

func (t Tensor) validate() error {
	size := 1
	for _, n := range t.Shape {
		if n < 0 || size > 0 && n > abi.MaxStaticSize/size {
			return fmt.Errorf("the shape has a negative dimension or more than %d elements", abi.MaxStaticSize)
		}
		size *= n
	}
	start, end := t.Offsets[0], t.Offsets[1]
	if start < 0 || end < start || end > 1<<50 {
		return fmt.Errorf("data_offsets is %v, must be an ascending range within [0, 2^50]", t.Offsets)
	}
	if elementSize, known := elementBytes[t.Type]; known && end-start != int64(size*elementSize) {
		return fmt.Errorf("%d bytes do not hold %d elements of %s", end-start, size, t.Type)
	}
	return nil
}

// attachTensorData validates the offsets and sets each tensor's Data to a view of data, whose tensor data starts at byte base.
func (f *File) attachTensorData(data []byte, base int64) error {
	names := slices.SortedFunc(maps.Keys(f.Tensors), func(a, b string) int {
		x, y := f.Tensors[a].Offsets, f.Tensors[b].Offsets
		return cmp.Or(cmp.Compare(x[0], y[0]), cmp.Compare(x[1], y[1]))
	})
	var end int64
	for _, name := range names {
		if f.Tensors[name].Offsets[0] < end {
			return fmt.Errorf("tensor %.80q starts inside another tensor", name)
		}
		end = f.Tensors[name].Offsets[1]
	}
	if base+end > int64(len(data)) {
		return fmt.Errorf("the file is cut off: it has %d of %d bytes; download it again", len(data), base+end)
	}
	for name, t := range f.Tensors {
		t.Data = slices.Clip(data[base+t.Offsets[0] : base+t.Offsets[1]])
		f.Tensors[name] = t
	}
	return nil
}

// Layout sets the tensors' offsets, in the order of names, and returns the header and the file's size.
// It reads no tensor bytes.
func (f *File) Layout(names []string) (header []byte, size int64, err error) {
	entries := map[string]any{}
	if f.Metadata != nil {
		entries[metadataKey] = f.Metadata
	}
	for _, name := range names {
		t := f.Tensors[name]
		t.Offsets = [2]int64{size, size + int64(abi.Size(t.Shape)*elementBytes[t.Type])}
		f.Tensors[name] = t
		entries[name] = t
		size = t.Offsets[1]
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return nil, 0, err
	}
	text = append(text, bytes.Repeat([]byte(" "), -(8+len(text))&63)...) // aligns the data to 64 bytes
	header = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
	return header, int64(len(header)) + size, nil
}

// Bytes encodes the whole file in memory, for small models.
func (f *File) Bytes() ([]byte, error) {
	names := slices.Sorted(maps.Keys(f.Tensors))
	data, _, err := f.Layout(names)
	for _, name := range names {
		data = append(data, f.Tensors[name].Data...)
	}
	return data, err
}
