package sdk

import (
	"cmp"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
)

// The outputs that the host uses. An output with any other name is a probe, for debugging.
const (
	Logits    = abi.OutputLogits    // [vocab], of the tokens that Pick selects
	Hidden    = abi.OutputHidden    // [hidden_size], of every token: the input of the MTP head
	Embedding = abi.OutputEmbedding // [hidden_size], one for each sequence
	Score     = abi.OutputScore     // a scalar for each sequence
)

// Scope is a tensor name prefix: empty for the whole model, or that of a layer, such as blk.7. Its Keys are the
// model's metadata in every scope.
type Scope struct {
	Keys
	// Index is the layer index.
	Index int

	request *abi.BuildRequest
	entry   string
	path    string
}

// WithDefaults returns the scope with default values for the metadata keys that the file lacks.
func (s Scope) WithDefaults(defaults Values) Scope {
	s.Keys = s.withDefaults(defaults)
	return s
}

// Vocab returns the axis of token ids.
func (s Scope) Vocab() Dim { return Dim{"vocab", s.request.Vocabulary, "tokenizer.ggml.tokens"} }

// Context returns the configured context length of each sequence.
func (s Scope) Context() int { return cmp.Or(s.request.Context, s.Int("context_length")) }

// Tokens returns each token's id.
func (s Scope) Tokens() Tensor { return s.addIndexSource(abi.OpTokens, s.Vocab()) }

// Positions returns each token's position, as an index into the axis. The host rejects longer sequences.
func (s Scope) Positions(axis Dim) Tensor { return s.addIndexSource(abi.OpPositions, axis) }

func (s Scope) addIndexSource(op abi.Op, indexedAxis Dim) Tensor {
	if !s.b.checkAxes(indexedAxis) {
		return s.b.poison()
	}
	t := s.b.addSource([2]any{op, indexedAxis.Size}, op, abi.Attrs{Count: indexedAxis.Size}, nil)
	t.indexedAxis = indexedAxis
	return t
}

// Input returns a tensor that the host supplies for each token.
func (s Scope) Input(name string, axes ...Dim) Tensor {
	return s.b.addSource([2]any{abi.OpInput, name}, abi.OpInput, abi.Attrs{Name: name, Shape: shapeOf(axes)}, axes)
}

// Segment returns the token type id: 0 for the tokens of a query and 1 for those of the document.
func (s Scope) Segment() Tensor { return s.Input(abi.InputSegment, unitAxis).As() }

// Constant returns a constant tensor, with values in row-major order.
func (s Scope) Constant(values []float64, axes ...Dim) Tensor {
	return s.b.addConstant(values, axes...)
}

// Scalar returns a scalar constant, which broadcasts to any shape.
func (s Scope) Scalar(value float64) Tensor { return s.b.addConstant([]float64{value}) }

// Output declares a named output of this entry point.
func (s Scope) Output(name string, t Tensor) {
	if name == Score {
		t = t.As(unitAxis)
	}
	s.b.addOutput(s.entry, name, t)
}

// Probe declares x as an output named after this layer, or "embedded" outside one, and returns it. A probe is
// computed only when requested; `host plugin diff` compares each with transformers.
func (s Scope) Probe(x Tensor) Tensor {
	s.Output(cmp.Or(strings.TrimSuffix(s.path, "."), "embedded"), x)
	return x
}

// Draft returns this scope in the entry point of the multi-token prediction (MTP) head.
func (s Scope) Draft() Scope {
	s.entry = abi.EntryDraft
	return s
}

// In returns the scope with name appended to the tensor name prefix.
func (s Scope) In(name string) Scope {
	s.path += name + "."
	return s
}

// Block returns the scope of layer i, blk.i.
func (s Scope) Block(i int) Scope {
	s.Index = i
	return s.In(fmt.Sprint("blk.", i))
}

// Blocks yields the scopes of the first n layers.
func (s Scope) Blocks(n int) iter.Seq[Scope] { return iterateUntilError(s.b, n, s.Block) }

// positionedLayerCount is the number of layers whose nodes record a source position. Finding it is half the cost of
// a build, and later layers repeat these. A diagnostic has its position in any layer.
const positionedLayerCount = 8

// iterateUntilError yields nth(0) to nth(n−1). It stops after the first iteration with a diagnostic, since later
// ones would repeat it.
func iterateUntilError[T any](b *builder, n int, nth func(int) T) iter.Seq[T] {
	return func(yield func(T) bool) {
		defer func(previous bool) { b.recordsPositions = previous }(b.recordsPositions)
		for i := 0; i < n && yield(nth(i)) && len(b.diagnostics) == 0; i++ {
			b.recordsPositions = b.recordsPositions && i+1 < positionedLayerCount
		}
	}
}

// BlockInt reads this layer's element of a per-layer array. True is 1 and false is 0.
func (s Scope) BlockInt(key string) int {
	var list []int
	if flags, ok := s.values[key].([]bool); ok {
		list = make([]int, len(flags))
		for i, set := range flags {
			if set {
				list[i] = 1
			}
		}
	} else {
		list = s.Ints(key)
	}
	if s.Index >= len(list) {
		s.Fail("%s has no element for layer %d", s.qualifyKey(key), s.Index)
		return 0
	}
	return list[s.Index]
}

// BlockFloatOr reads this layer's element of a per-layer array of numbers, or a number for all layers.
func (s Scope) BlockFloatOr(key string, fallback float64) float64 {
	switch s.values[key].(type) {
	case []int64, []float64:
	default:
		return s.FloatOr(key, fallback)
	}
	list := s.Floats(key)
	if s.Index >= len(list) {
		s.Fail("%s has no element for layer %d", s.qualifyKey(key), s.Index)
		return fallback
	}
	return list[s.Index]
}

// BlockDim is Dim for a key that holds either one size for all layers or a per-layer array.
func (s Scope) BlockDim(name, key string) Dim {
	if s.IsArray(key) {
		s.values = map[string]any{key: int64(s.BlockInt(key))}
	}
	return s.Dim(name, key)
}

// Has reports whether the file has the tensor name.weight.
func (s Scope) Has(name string) bool { return s.HasTensor(name + ".weight") }

// HasTensor reports whether the file has a tensor of exactly this name.
func (s Scope) HasTensor(name string) bool {
	_, found := s.b.tensorShapes[s.path+name]
	return found
}

// hasTensors reports whether the file has any tensor in this scope.
func (s Scope) hasTensors() bool {
	for name := range s.b.tensorShapes {
		if strings.HasPrefix(name, s.path) {
			return true
		}
	}
	return false
}

// Elements returns the element count of the tensor name.weight, or 0 if it is absent. It serves sizes that no
// metadata key records.
func (s Scope) Elements(name string) int {
	if !s.Has(name) {
		return 0
	}
	return abi.Size(s.b.tensorShapes[s.path+name+".weight"])
}

// Weight returns the tensor name.weight. A matrix is [out_features, in_features].
func (s Scope) Weight(name string, axes ...Dim) Tensor { return s.Tensor(name+".weight", axes...) }

// WeightOr returns the tensor name.weight or, if the file has none, the tied tensor.
func (s Scope) WeightOr(name string, tied Tensor) Tensor {
	if !s.Has(name) || !s.b.checkTensors(tied) {
		return tied
	}
	return s.Weight(name, tied.axes...)
}

// Bias returns the tensor name.bias.
func (s Scope) Bias(name string, axes ...Dim) Tensor { return s.Tensor(name+".bias", axes...) }

// Tensor returns the file's tensor of exactly this name, which must have these axes.
func (s Scope) Tensor(name string, axes ...Dim) Tensor {
	name = s.path + name
	if !s.b.checkAxes(axes...) {
		return s.b.poison()
	}
	shape, found := s.b.tensorShapes[name]
	switch {
	case s.request.NoFile:
	case !found:
		return s.b.fail("%s: expected %s, file has no such tensor", name, formatAxes(axes))
	case !abi.SameShape(shape, shapeOf(axes)):
		message := fmt.Sprintf("%s: expected %s, file has %s", name, formatAxes(axes), strings.ReplaceAll(fmt.Sprint(shape), " ", ", "))
		if keys := joinOrigins(axes...); keys != "" {
			message += " (sizes come from " + keys + ")"
		}
		return s.b.fail("%s", message)
	}
	return s.b.addSource(name, abi.OpWeight, abi.Attrs{Name: name, Shape: shapeOf(axes)}, axes)
}

// Skip marks the tensors of this scope whose names start with prefix as intentionally unused.
func (s Scope) Skip(prefix string) { s.b.skip(s.path + prefix) }

// SkipBlocks marks the layers in [first, block_count) as intentionally unused.
func (s Scope) SkipBlocks(first int) {
	count := s.Int("block_count")
	for name := range s.b.tensorShapes {
		rest, isLayerTensor := strings.CutPrefix(name, "blk.")
		number, _, _ := strings.Cut(rest, ".")
		if i, err := strconv.Atoi(number); isLayerTensor && err == nil && first <= i && i < count {
			s.b.skipped[name] = true
		}
	}
}
