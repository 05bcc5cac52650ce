package conformance

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// builder makes a graph with random weights, scaled so that values stay near 1.
type builder struct {
	rng        *rand.Rand
	cacheType  quant.Type // the less precise of the key and value formats
	weights    map[string]quant.Tensor
	entries    []*entry
	*entry     // the one being built
	vocabulary int

	quantizedZero *value // see inQuantizedModel
}

type entry struct {
	abi.Entry
	types      []abi.Type
	fills      map[string]fillFunc // by input
	tolerances map[string]float64  // by output
	// margins names the outputs that hold the score margin of each token's expert selection. Only the
	// reference computes them.
	margins []string
}

// fillFunc generates the values of an input.
type fillFunc func(rng *rand.Rand, x []float32)

// value is a node of the entry being built.
type value struct {
	abi.Type
	b    *builder
	node int
}

func newSeededRNG(name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(hash.Sum64(), 0))
}

func newBuilder(name string) *builder {
	b := &builder{rng: newSeededRNG(name), weights: map[string]quant.Tensor{}, vocabulary: 211}
	b.begin(abi.EntryMain)
	return b
}

func (b *builder) begin(name string) {
	b.entry = &entry{
		Entry: abi.Entry{Name: name, Outputs: map[string]int{}},
		fills: map[string]fillFunc{}, tolerances: map[string]float64{},
	}
	b.entries = append(b.entries, b.entry)
}

func (b *builder) model() devices.Model {
	graph := &abi.Graph{ABI: abi.Version, Context: abi.MaxContext}
	for _, e := range b.entries {
		graph.Entries = append(graph.Entries, e.Entry)
	}
	return devices.Model{Graph: graph, Weights: b.weights}
}

func (b *builder) op(op abi.Op, attrs abi.Attrs, inputs ...value) value {
	n := abi.Node{Op: op, Attrs: attrs, At: findCaller()}
	for _, in := range inputs {
		n.Inputs = append(n.Inputs, in.node)
	}
	t, err := abi.Infer(&n, b.types)
	if err != nil {
		panic(fmt.Sprintf("conformance: %s: %v", n.At, err))
	}
	b.Nodes = append(b.Nodes, n)
	b.types = append(b.types, t)
	return value{t, b, len(b.Nodes) - 1}
}

// findCaller returns the first source position outside this file.
func findCaller() string {
	for depth := 1; ; depth++ {
		if _, file, line, _ := runtime.Caller(depth); !strings.HasSuffix(file, "builder.go") {
			return fmt.Sprintf("%s:%d", filepath.Base(file), line)
		}
	}
}

func (b *builder) tokens() value    { return b.op(abi.OpTokens, abi.Attrs{Count: b.vocabulary}) }
func (b *builder) positions() value { return b.op(abi.OpPositions, abi.Attrs{Count: contextLength}) }

func (b *builder) input(shape ...int) value { return b.inputOf(fillNormal, shape...) }

func (b *builder) inputOf(f fillFunc, shape ...int) value {
	name := fmt.Sprint("input", len(b.Nodes))
	b.fills[name] = f
	return b.op(abi.OpInput, abi.Attrs{Name: name, Shape: shape})
}

func fillNormal(rng *rand.Rand, x []float32) {
	for i := range x {
		x[i] = float32(rng.NormFloat64())
	}
}

// fillExactlyRepresentable generates values that int8 blocks, F16 and BF16 all represent exactly: multiples of 1/64, with
// ±127/64 among every 16.
func fillExactlyRepresentable(rng *rand.Rand, x []float32) {
	for i := range x {
		x[i] = float32(rng.IntN(253)-126) / 64
	}
	for start := 0; start+16 <= len(x); start += 16 {
		x[start+rng.IntN(16)] = float32(254*rng.IntN(2)-127) / 64
	}
}

// weight declares a tensor with the given standard deviation.
func (b *builder) weight(format quant.Type, std float64, shape ...int) value {
	name := fmt.Sprint("weight", len(b.weights))
	data := quant.Random(format, abi.Size(shape), float32(std), b.rng)
	b.weights[name] = quant.Tensor{Type: format, Shape: shape, Data: func() []byte { return data }}
	return b.op(abi.OpWeight, abi.Attrs{Name: name, Shape: shape})
}

// matrix declares weights with which a matmul preserves the variance of its input.
func (b *builder) matrix(format quant.Type, shape ...int) value {
	return b.weight(format, 1/math.Sqrt(float64(shape[len(shape)-1])), shape...)
}

func (b *builder) vector(shape ...int) value { return b.weight(quant.F32, 1, shape...) }

func (b *builder) number(x float64) value {
	return b.op(abi.OpConstant, abi.Attrs{Values: []float64{x}})
}

// output compares x between the devices.
func (x value) output(name string, tolerance float64) {
	if _, taken := x.b.Outputs[name]; taken {
		panic("conformance: two outputs are named " + name)
	}
	x.b.Outputs[name] = x.node
	x.b.tolerances[name] = tolerance
}

func (x value) with(op abi.Op, attrs abi.Attrs, others ...value) value {
	return x.b.op(op, attrs, append([]value{x}, others...)...)
}

func (x value) then(op abi.Op, others ...value) value { return x.with(op, abi.Attrs{}, others...) }

func (x value) add(y value) value          { return x.then(abi.OpAdd, y) }
func (x value) mul(y value) value          { return x.then(abi.OpMul, y) }
func (x value) times(c float64) value      { return x.mul(x.b.number(c)) }
func (x value) pick() value                { return x.then(abi.OpPick) }
func (x value) flat() value                { return x.reshape(x.Size()) }
func (x value) sum(axis int) value         { return x.with(abi.OpSum, abi.Attrs{Axis: axis}) }
func (x value) topK(count int) value       { return x.with(abi.OpTopK, abi.Attrs{Count: count}) }
func (x value) take(index value) value     { return x.then(abi.OpTake, index) }
func (x value) norm(op abi.Op) value       { return x.with(op, abi.Attrs{Epsilon: 1e-5}) }
func (x value) reshape(shape ...int) value { return x.with(abi.OpReshape, abi.Attrs{Shape: shape}) }

func (x value) transpose(order ...int) value { return x.with(abi.OpTranspose, abi.Attrs{Order: order}) }

func (x value) slice(axis, start, count int) value {
	return x.with(abi.OpSlice, abi.Attrs{Axis: axis, Start: start, Count: count})
}

func (x value) concat(axis int, others ...value) value {
	return x.with(abi.OpConcat, abi.Attrs{Axis: axis}, others...)
}

// linear multiplies by a new matrix, and reshapes the result.
func (x value) linear(format quant.Type, shape ...int) value {
	y := x.then(abi.OpMatMul, x.b.matrix(format, abi.Size(shape), x.Last()))
	if len(shape) > 1 {
		return y.reshape(shape...)
	}
	return y
}

// routed multiplies by new matrices, one for each expert that expertIDs can select.
func (x value) routed(format quant.Type, outputSize int, expertIDs value) value {
	return x.then(abi.OpMatMulRouted, x.b.matrix(format, expertIDs.Limit, outputSize, x.Last()), expertIDs)
}

// scaledNorm is an RMS norm with weights near 1.
func (x value) scaledNorm() value {
	return x.norm(abi.OpRMSNorm).mul(x.b.weight(quant.F32, 0.2, x.Last()).add(x.b.number(1)))
}

func (x value) rope(mode abi.Mode, pairs int, scale float64) value {
	frequencies := make([]float64, pairs)
	for j := range frequencies {
		frequencies[j] = math.Pow(10000, -float64(j)/float64(pairs))
	}
	return x.with(abi.OpRope, abi.Attrs{Mode: mode, Scale: scale},
		x.b.op(abi.OpConstant, abi.Attrs{Shape: []int{pairs}, Values: frequencies}))
}

func (x value) store(mode abi.Mode, window int) value {
	return x.with(abi.OpStore, abi.Attrs{Mode: mode, Window: window})
}

// attend fills in the usual mode, count and scale.
func (x value) attend(attrs abi.Attrs, keys, values value, sinks ...value) value {
	attrs.Mode = cmp.Or(attrs.Mode, abi.Causal)
	attrs.Count = cmp.Or(attrs.Count, values.Last())
	attrs.Scale = cmp.Or(attrs.Scale, 1/math.Sqrt(float64(x.Last())))
	return x.with(abi.OpAttention, attrs, append([]value{keys, values}, sinks...)...)
}

// selectExperts is topK of computed scores. Rounding may break a near tie either way, so the tokens that
// have one are left out of the comparison, and no state may depend on the result.
func (x value) selectExperts(count int) value {
	best := x.take(x.topK(count + 1))
	name := fmt.Sprint("margin", len(x.b.margins))
	x.b.Outputs[name] = best.slice(0, count-1, 1).then(abi.OpSub, best.slice(0, count, 1)).node
	x.b.margins = append(x.b.margins, name)
	return x.topK(count)
}
