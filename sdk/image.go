package sdk

import "github.com/archhost/archhost/abi"

// The ABI types that declare image preprocessing.
type (
	ImageInput  = abi.ImageInput
	ImageResize = abi.ImageResize
	ImageTokens = abi.ImageTokens
)

// Media is the output of an encoder: one row, derived from MergeRows, for each placeholder token.
const Media = abi.OutputMedia

// The coordinates of a token, for Rope.Axes. In an image encoder, time is 0.
const (
	TimeAxis = iota
	RowAxis
	ColumnAxis
)

// ImageEncoder declares the model's image preprocessing, and returns this scope in the encoder's entry point. There a
// sequence is one tile and a token is one patch.
func (s Scope) ImageEncoder(input ImageInput) Scope {
	s.b.image = &input
	s.entry = abi.EntryImage
	return s
}

// Pixels returns each patch's normalized values, in the order channel, row, column.
func (s Scope) Pixels(axes ...Dim) Tensor { return s.Input(abi.InputPixels, axes...) }

// PatchGrid locates each patch in its tile. The fields are scalars.
type PatchGrid struct{ Row, Column, RowCount, ColumnCount Tensor }

// PatchGrid returns each patch's row and column, and the size of its tile in patches.
func (s Scope) PatchGrid() PatchGrid {
	fields := NewDim("grid", 4)
	grid := s.Input(abi.InputGrid, fields)
	getField := func(i int) Tensor { return grid.Slice(fields, i, unitAxis).As() }
	return PatchGrid{getField(0), getField(1), getField(2), getField(3)}
}

// ToIndex rounds each element down and clamps it, to an index into the axis.
func (t Tensor) ToIndex(axis Dim) Tensor {
	vector := t.As(append([]Dim{unitAxis}, t.axes...)...) // the op takes no scalar
	index := t.b.add(abi.OpToIndex, abi.Attrs{Count: axis.Size}, vector.axes, vector).As(t.axes...)
	index.indexedAxis = axis
	return index
}

// MergeRows gathers the rows, [width], of each block of patches into one output row, [block, width].
func (t Tensor) MergeRows(block Dim) Tensor {
	return t.b.add(abi.OpMergeRows, abi.Attrs{Count: block.Size}, []Dim{block, t.Last()}, t)
}

// MediaRows returns the encoder's row for a placeholder token, and 0 for a text token.
func (s Scope) MediaRows(axes ...Dim) Tensor { return s.Input(abi.InputMedia, axes...) }

// MediaMask returns the scalar 1 for a placeholder token, and 0 for a text token.
func (s Scope) MediaMask() Tensor { return s.Input(abi.InputMediaMask, unitAxis).As() }
