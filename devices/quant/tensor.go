package quant

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// Tensor is a dense row-major array in a storage format. Blocks run along the last axis.
type Tensor struct {
	Type  Type
	Shape []int
	// Data returns the bytes, which the caller must not change. A tensor of a mapped file returns a
	// view. A derived one computes them on each call, so that only the tensors in use take memory.
	Data func() []byte
	// Derived reports that Data allocates.
	Derived bool
	// View, unless nil, returns a byte range of Data without computing it, or nil if that range is not contiguous in a file.
	View func(start, end int) []byte
	// Repack, unless nil, computes any part of Data from codes and scales that a mapped file holds in another layout.
	Repack RepackFunc
	// RowScales, unless nil, multiply the elements that Data, View and Repack hold. Float32s and plan.Lower apply them.
	RowScales *RowScales
}

// RepackFunc overwrites dst with the whole blocks of a tensor from the byte offset start on.
// It allocates nothing, and is safe for concurrent use.
type RepackFunc func(dst []byte, start int)

// NewRepacked returns a derived tensor whose Data calls repack on new memory.
func NewRepacked(format Type, shape []int, repack RepackFunc) Tensor {
	return Tensor{Type: format, Shape: shape, Derived: true, Repack: repack, Data: func() []byte {
		data := make([]byte, format.Bytes(abi.Size(shape)))
		repack(data, 0)
		return data
	}}
}

// NewMapped returns a tensor that is backed by a memory-mapped file.
func NewMapped(format Type, shape []int, data []byte) Tensor {
	return Tensor{Type: format, Shape: shape, Data: func() []byte { return data }, View: func(start, end int) []byte { return data[start:end] }}
}

// ReadRange returns a range of whole blocks of a tensor that has a View. It copies only a range that is not contiguous in a file.
func (t Tensor) ReadRange(start, end int) []byte {
	view, blockCount := t.View(start, end), (end-start)/t.Type.BlockBytes()
	if view != nil || blockCount < 2 { // no view splits a block
		return view
	}
	middle := start + blockCount/2*t.Type.BlockBytes()
	return slices.Concat(t.ReadRange(start, middle), t.ReadRange(middle, end))
}

// Matrices returns a view of each matrix of a derived rank-3 tensor, if each is contiguous in a file, as a
// checkpoint's experts are. It returns nil for any other tensor.
func (t Tensor) Matrices() (views [][]byte) {
	if !t.Derived || t.View == nil || len(t.Shape) != 3 {
		return nil
	}
	size := t.Bytes() / t.Shape[0]
	for i := range t.Shape[0] {
		views = append(views, t.View(i*size, (i+1)*size))
		if views[i] == nil {
			return nil
		}
	}
	return views
}

// ReadMatrices returns the bytes of each matrix of a tensor with at least two axes. It copies none if Matrices has views.
func (t Tensor) ReadMatrices() [][]byte {
	if views := t.Matrices(); views != nil {
		return views
	}
	return slices.Collect(slices.Chunk(t.Data(), t.Type.Bytes(abi.Size(t.Shape[len(t.Shape)-2:]))))
}

// ListMappedRanges returns the ranges of mapped files that hold all of t, or nil if reading t makes a copy.
func (t Tensor) ListMappedRanges() [][]byte {
	if t.Derived {
		return t.Matrices()
	}
	return [][]byte{t.Data()}
}

// Bytes returns the length of Data.
func (t Tensor) Bytes() int { return t.Type.Bytes(abi.Size(t.Shape)) }
