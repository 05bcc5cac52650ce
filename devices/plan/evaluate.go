package plan

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/scalar"
)

// evaluator memoizes results within one evaluation, so that a shared subexpression is computed once.
type evaluator struct {
	bytesCache  map[*Constant][]byte
	floatsCache map[*Constant][]float64
}

func newEvaluator() *evaluator {
	return &evaluator{map[*Constant][]byte{}, map[*Constant][]float64{}}
}

func (ev *evaluator) evaluateBytes(c *Constant) []byte {
	data, isCached := ev.bytesCache[c]
	if isCached {
		return data
	}
	switch {
	case c.node.Op == abi.OpWeight:
		data = c.convertInput(c.file, c.file.Data())
	case c.node.Op.Class() == abi.Movement:
		in := make([][]byte, len(c.in))
		for i, x := range c.in {
			in[i] = c.convertInput(x.Tensor, ev.evaluateBytes(x))
		}
		data = c.applyMovement(in)
	default:
		data = encodeF32(cast[float32](ev.evaluateFloats(c)))
	}
	ev.bytesCache[c] = data
	return data
}

func (ev *evaluator) evaluateFloats(c *Constant) []float64 {
	values, isCached := ev.floatsCache[c]
	if isCached {
		return values
	}
	switch c.node.Op {
	case abi.OpWeight:
		values = cast[float64](decodeScaled(c.Tensor, ev.evaluateBytes(c)))
	case abi.OpConstant:
		values = c.node.Values
	default:
		in := make([]scalar.Value, len(c.in))
		for i, x := range c.in {
			in[i] = scalar.Value{Shape: x.Shape, Data: ev.evaluateFloats(x)}
		}
		values = scalar.Eval(c.node, in, abi.Type{Shape: c.Shape}, scalar.Position{})
	}
	ev.floatsCache[c] = values
	return values
}

// convertInput converts the data of x to c's format, which is either that of x or F32 without row scales.
func (c *Constant) convertInput(x quant.Tensor, data []byte) []byte {
	if c.holdsFormatOf(x) {
		return data
	}
	return encodeF32(decodeScaled(x, data))
}

// holdsFormatOf reports whether the bytes of x are valid in c as they are.
func (c *Constant) holdsFormatOf(x quant.Tensor) bool {
	return x.Type == c.Type && (x.RowScales == nil || c.RowScales != nil)
}

// decodeScaled is t.Float32s for data that is already evaluated.
func decodeScaled(t quant.Tensor, data []byte) []float32 {
	t.Data = func() []byte { return data }
	return t.Float32s()
}

func decode(t quant.Type, data []byte, count int) []float32 {
	values := make([]float32, count)
	quant.Decode(t, values, data)
	return values
}

func encodeF32(values []float32) []byte {
	data := make([]byte, quant.F32.Bytes(len(values)))
	quant.Encode(quant.F32, data, values)
	return data
}

func cast[To, From float32 | float64](from []From) []To {
	to := make([]To, len(from))
	for i, x := range from {
		to[i] = To(x)
	}
	return to
}
