package quant

import "github.com/archhost/archhost/abi"

// RowScales holds the multipliers that a checkpoint stores beside an FP8 or NVFP4 weight. They divide the tensor
// into Count equal runs of whole rows, so there may be one for the tensor, for each expert or for each row.
type RowScales struct {
	Count  int
	Values func() []float32
}

// ExpandScales returns the scale of each of count equal runs of t. count must be a multiple of
// RowScales.Count. Without RowScales, every scale is 1.
func (t Tensor) ExpandScales(count int) []float32 {
	values := []float32{1}
	if t.RowScales != nil {
		values = t.RowScales.Values()
	}
	expanded := make([]float32, count)
	for i := range expanded {
		expanded[i] = values[i/(count/len(values))]
	}
	return expanded
}

// Scaler multiplies decoded elements of a tensor, from index first on, by their RowScales.
type Scaler func(values []float32, first int)

// NewScaler reads t's RowScales. Without any, the Scaler does nothing.
func (t Tensor) NewScaler() Scaler {
	if t.RowScales == nil {
		return func([]float32, int) {}
	}
	scales := t.RowScales.Values()
	runLength := abi.Size(t.Shape) / len(scales)
	return func(values []float32, first int) {
		for len(values) > 0 {
			scale := scales[first/runLength]
			count := min(len(values), runLength-first%runLength)
			for i := range values[:count] {
				values[i] *= scale
			}
			values = values[count:]
			first += count
		}
	}
}

// Float32s returns all elements, with any RowScales applied.
func (t Tensor) Float32s() []float32 {
	values := make([]float32, abi.Size(t.Shape))
	Decode(t.Type, values, t.Data())
	t.NewScaler()(values, 0)
	return values
}

// ConvertToF32 returns a derived tensor that holds Float32s, and so has no RowScales.
func (t Tensor) ConvertToF32() Tensor {
	return Tensor{Type: F32, Shape: t.Shape, Derived: true, Data: func() []byte {
		data := make([]byte, F32.Bytes(abi.Size(t.Shape)))
		Encode(F32, data, t.Float32s())
		return data
	}}
}
