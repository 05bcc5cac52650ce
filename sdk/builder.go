package sdk

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// builder accumulates the nodes of all entry points in one list, and the diagnostics.
type builder struct {
	nodes []abi.Node
	types []abi.Type
	// sources deduplicates the nodes of weights, scalars and inputs.
	sources map[any]int
	outputs map[string]map[string]int // node index by entry point, then by output name
	image   *abi.ImageInput

	tensorShapes map[string][]int // of the model file, by tensor name
	skipped      map[string]bool

	recordsPositions bool // whether new nodes get a source position
	diagnostics      []diagnostic
}

func newBuilder(file []abi.TensorInfo) *builder {
	b := &builder{
		sources: map[any]int{}, outputs: map[string]map[string]int{},
		tensorShapes: make(map[string][]int, len(file)), skipped: map[string]bool{},
	}
	for _, t := range file {
		b.tensorShapes[t.Name] = t.Shape
	}
	return b
}

// add appends a node whose result has the given axes.
func (b *builder) add(op abi.Op, attrs abi.Attrs, axes []Dim, inputs ...Tensor) Tensor {
	if !b.checkTensors(inputs...) || !b.checkAxes(axes...) {
		return b.poison()
	}
	if len(b.nodes) >= abi.MaxNodes {
		panic(nodeLimitExceeded{})
	}
	node := abi.Node{Op: op, Attrs: attrs}
	if b.recordsPositions && op != abi.OpReshape { // no later diagnostic refers to a reshape
		node.At = findCallerPosition()
	}
	for _, in := range inputs {
		node.Inputs = append(node.Inputs, in.node)
	}
	t, err := abi.Infer(&node, b.types)
	if err != nil {
		return b.fail("%v", err)
	}
	b.nodes = append(b.nodes, node)
	b.types = append(b.types, t)
	return Tensor{b: b, node: len(b.nodes) - 1, axes: axes}
}

// addSource is add for a node without inputs. It creates one node for each key.
func (b *builder) addSource(key any, op abi.Op, attrs abi.Attrs, axes []Dim) Tensor {
	if node, found := b.sources[key]; found {
		return Tensor{b: b, node: node, axes: b.numberAxes(b.types[node].Shape)}.As(axes...)
	}
	t := b.add(op, attrs, axes)
	if t.node != poisoned {
		b.sources[key] = t.node
	}
	return t
}

func (b *builder) numberAxes(shape []int) []Dim {
	axes := make([]Dim, len(shape))
	for i, size := range shape {
		axes[i] = NewDim(fmt.Sprint("axis", i), size)
	}
	return axes
}

// addConstant rounds to float32, which hides last-bit differences between platforms' math libraries.
func (b *builder) addConstant(values []float64, axes ...Dim) Tensor {
	rounded := make([]float64, len(values))
	for i, v := range values {
		rounded[i] = round32(v)
	}
	attrs := abi.Attrs{Shape: shapeOf(axes), Values: rounded}
	if len(axes) == 0 && len(values) == 1 {
		return b.addSource(rounded[0], abi.OpConstant, attrs, nil)
	}
	return b.add(abi.OpConstant, attrs, axes)
}

func round32(x float64) float64 { return float64(float32(x)) }

// checkTensors reports whether every tensor is set and not poisoned.
func (b *builder) checkTensors(tensors ...Tensor) bool {
	for _, t := range tensors {
		if t.b == nil {
			b.fail("a tensor is used before it is set")
		}
		if t.b == nil || t.node == poisoned {
			return false
		}
	}
	return true
}

// checkAxes reports whether every axis has a positive size. One derived from a missing key does not.
func (b *builder) checkAxes(axes ...Dim) bool {
	for _, d := range axes {
		if d.Size < 1 {
			if len(b.diagnostics) == 0 {
				b.fail("the axis %v is empty", d)
			}
			return false
		}
	}
	return true
}

func (b *builder) addOutput(entry, name string, t Tensor) {
	if !b.checkTensors(t) {
		return
	}
	if b.outputs[entry] == nil {
		b.outputs[entry] = map[string]int{}
	}
	if _, exists := b.outputs[entry][name]; exists {
		b.fail("two outputs are named %q", name)
	}
	b.outputs[entry][name] = t.node
}

func (b *builder) skip(prefix string) {
	for name := range b.tensorShapes {
		if strings.HasPrefix(name, prefix) {
			b.skipped[name] = true
		}
	}
}

func (b *builder) skippedNames() []string { return slices.Sorted(maps.Keys(b.skipped)) }

// extractEntries returns the main entry point, then the others sorted by name.
func (b *builder) extractEntries() []abi.Entry {
	entries := []abi.Entry{b.extractEntry(abi.EntryMain)}
	for _, name := range slices.Sorted(maps.Keys(b.outputs)) {
		if name != abi.EntryMain {
			entries = append(entries, b.extractEntry(name))
		}
	}
	return entries
}

// extractEntry copies the nodes that the entry point's outputs depend on (dead code elimination).
func (b *builder) extractEntry(name string) abi.Entry {
	live := make([]bool, len(b.nodes))
	for _, node := range b.outputs[name] {
		live[node] = true
	}
	for i, n := range slices.Backward(b.nodes) {
		for _, in := range n.Inputs {
			live[in] = live[in] || live[i]
		}
	}
	entry := abi.Entry{Name: name, Outputs: map[string]int{}}
	entry.Nodes = make([]abi.Node, 0, len(b.nodes))
	newIndex := make([]int, len(b.nodes))
	for i, n := range b.nodes {
		if !live[i] {
			continue
		}
		n.Inputs = slices.Clone(n.Inputs)
		for j, in := range n.Inputs {
			n.Inputs[j] = newIndex[in]
		}
		newIndex[i] = len(entry.Nodes)
		entry.Nodes = append(entry.Nodes, n)
	}
	for output, node := range b.outputs[name] {
		entry.Outputs[output] = newIndex[node]
	}
	return entry
}
