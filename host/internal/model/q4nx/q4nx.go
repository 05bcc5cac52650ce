// Package q4nx reads and writes Q4NX, the tiled 4-bit weight format of FastFlowLM.
//
// A Q4NX file is a safetensors file that records neither the logical shape of a matrix, nor the order
// of its codes or rows, and writers disagree on those. This package records them in the metadata. A file
// without those records is read only where its data determines the layout.
package q4nx

import (
	"errors"
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// FileName is the name of the weight file in a Q4NX directory.
const FileName = "model.q4nx"

const (
	// recordKey is the entry of __metadata__ that holds each tensor's Tensor, as JSON.
	recordKey = "archhost.tensors"
	// metadataTensorName holds the model's metadata and tokenizer, as a GGUF file without tensors.
	metadataTensorName = "archhost.keys"
	tiledDtype         = "I8"
)

// layoutVersion identifies unsigned codes with bfloat16 scales and minimums, in the order of locateGroup.
var layoutVersion = map[string]any{"layout": "q4nx-1", "tile_order": "engine-1"}

var untiledTypes = map[string]quant.Type{"F32": quant.F32, "BF16": quant.BF16}

// Tensor is the record of how one tensor is stored.
type Tensor struct {
	// Name and Shape are the tensor's in GGUF.
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
	// Rows and Columns permute the two axes of each matrix.
	Rows    *permutation `json:"rows,omitempty"`
	Columns *permutation `json:"columns,omitempty"`
	// Transposed marks an untiled matrix in column-major order.
	Transposed bool `json:"transposed,omitempty"`
	// Copy marks an LM head that is a copy of the tied embedding table.
	Copy bool `json:"copy,omitempty"`

	dtype       string
	encoding    encoding
	tilesPerRow int // set where a foreign file pads its tile rows
}

// permutation is an abi.Interleaving with its sizes resolved: from index Start on, [blocks, N, Ways, Unit] in GGUF
// is [blocks, Ways, N, Unit] in Q4NX.
type permutation struct {
	Start int `json:"start"`
	Ways  int `json:"ways"`
	N     int `json:"n"`
	Unit  int `json:"unit"`
}

// sourceIndex returns the GGUF index of Q4NX index i.
func (o *permutation) sourceIndex(i int) int {
	if o == nil || i < o.Start {
		return i
	}
	unitIndex := (i - o.Start) / o.Unit
	offsetInUnit := (i - o.Start) % o.Unit
	block := unitIndex / (o.Ways * o.N)
	way := unitIndex / o.N % o.Ways
	n := unitIndex % o.N
	return o.Start + ((block*o.N+n)*o.Ways+way)*o.Unit + offsetInUnit
}

func (o *permutation) fits(length int) bool {
	if o == nil {
		return true
	}
	rest := length - o.Start
	for _, factor := range []int{o.Ways, o.N, o.Unit} {
		if factor < 1 || rest%factor != 0 {
			return false
		}
		rest /= factor
	}
	return o.Start >= 0 && o.Start < length
}

// matrixShape returns the shape as a stack of matrices. A vector is one column.
func (t *Tensor) matrixShape() (count, rows, columns int) {
	rank := len(t.Shape)
	if rank == 1 {
		return 1, t.Shape[0], 1
	}
	return abi.Size(t.Shape[:rank-2]), t.Shape[rank-2], t.Shape[rank-1]
}

// isTileable reports whether the columns form whole groups of 32 that the permutation keeps contiguous.
func (t *Tensor) isTileable() bool {
	_, _, columns := t.matrixShape()
	return columns%groupWeights == 0 && !t.Transposed &&
		(t.Columns == nil || t.Columns.Unit%groupWeights == 0 && t.Columns.Start%groupWeights == 0)
}

// storedShape returns the shape in the safetensors header. Each matrix is padded to whole tiles.
func (t *Tensor) storedShape() []int {
	count, rows, columns := t.matrixShape()
	switch {
	case t.dtype == tiledDtype:
		return []int{count * ceilDiv(rows, tileRows), max(t.tilesPerRow, ceilDiv(columns, tileColumns)), tileBytes}
	case t.Transposed:
		return []int{columns, rows}
	}
	return t.Shape
}

// validate validates the record, so that every index derived from it is in bounds.
func (t *Tensor) validate() error {
	size := 1
	for _, n := range t.Shape {
		if n < 1 || n > abi.MaxStaticSize/size {
			return errors.New("the shape is empty or too large")
		}
		size *= n
	}
	if len(t.Shape) < 1 || len(t.Shape) > abi.MaxRank {
		return fmt.Errorf("the shape has %d axes, must have 1 to %d", len(t.Shape), abi.MaxRank)
	}
	count, rows, columns := t.matrixShape()
	_, isUntiled := untiledTypes[t.dtype]
	switch {
	case !t.Rows.fits(rows) || !t.Columns.fits(columns) || t.Transposed && count > 1:
		return fmt.Errorf("the order of rows or columns does not fit the shape %v", t.Shape)
	case !isUntiled && (t.dtype != tiledDtype || !t.isTileable()):
		return fmt.Errorf("the shape %v cannot be stored as %.20q", t.Shape, t.dtype)
	}
	return nil
}

// forEachElement calls visit with every element's index in an untiled stored tensor and in GGUF.
func (t *Tensor) forEachElement(visit func(stored, source int)) {
	count, rows, columns := t.matrixShape()
	for r := range count * rows {
		from := (r - r%rows + t.Rows.sourceIndex(r%rows)) * columns
		for c := range columns {
			if t.Transposed {
				visit(c*rows+r, from+t.Columns.sourceIndex(c))
			} else {
				visit(r*columns+c, from+t.Columns.sourceIndex(c))
			}
		}
	}
}

func (t *Tensor) isPermuted() bool { return t.Rows != nil || t.Columns != nil || t.Transposed }

// forEachRow calls visit with the index of each matrix row within a tile row, and its row index in GGUF.
func (t *Tensor) forEachRow(tileRow int, visit func(r, source int)) {
	_, rows, _ := t.matrixShape()
	tileRowCount := ceilDiv(rows, tileRows)
	first := tileRow % tileRowCount * tileRows
	for r := range min(tileRows, rows-first) {
		visit(r, tileRow/tileRowCount*rows+t.Rows.sourceIndex(first+r))
	}
}

func (t *Tensor) tileRowBytes() int { return abi.Size(t.storedShape()[1:]) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }
