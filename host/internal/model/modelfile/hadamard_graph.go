package modelfile

import (
	"fmt"
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
)

// ApplyRotations rewrites the graph that a plugin built for a model with prism.hadamard keys. It rotates the input
// of each matmul with a rotated weight, and rotates back each row that is gathered from one. It rejects any other
// use of such a weight. The graph of another model stays as it is.
func (f *File) ApplyRotations(graph *abi.Graph) error {
	if f.rotation == nil {
		return nil
	}
	for i := range graph.Entries {
		w := rotationWriter{rotation: f.rotation, inputs: map[rotatedInput]int{}, factors: map[int]int{}}
		if err := w.rewrite(&graph.Entries[i]); err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	return graph.Validate()
}

// rotationWriter builds the nodes of one entry point. Its methods take and return indices in nodes.
type rotationWriter struct {
	*rotation
	nodes   []abi.Node
	matrix  int
	factors map[int]int          // by row length
	inputs  map[rotatedInput]int // so that the matmuls of one input share its rotation
}

type rotatedInput struct {
	node        int
	groupsHeads bool
}

func (w *rotationWriter) rewrite(e *abi.Entry) error {
	types, err := e.Types()
	if err != nil {
		return err
	}
	w.matrix = w.appendNode(abi.OpWeight, abi.Attrs{Name: hadamardMatrixName, Shape: []int{w.blockSize, w.blockSize}})
	newIndices := make([]int, len(e.Nodes))
	weightNames := make([]string, len(e.Nodes)) // of a rotated weight whose whole rows the node holds
	for i, n := range e.Nodes {
		if _, isRotated := w.roles[n.Name]; isRotated && n.Op == abi.OpWeight {
			weightNames[i] = n.Name
		}
		oldInputs := n.Inputs
		n.Inputs = nil
		for _, input := range oldInputs {
			n.Inputs = append(n.Inputs, newIndices[input])
		}
		rotatesResult := false
		for position, input := range oldInputs {
			switch role := w.roles[weightNames[input]]; {
			case weightNames[input] == "":
			case n.Op.Class() == abi.MatMul && position == 1 && role.byMatMul:
				n.Inputs[0] = w.rotateInput(rotatedInput{n.Inputs[0], role.groupsHeads}, types[oldInputs[0]])
			case n.Op == abi.OpGather && position == 0 && role.byGather:
				rotatesResult = true
			case keepsRows(&n, types[input], types[i]) && !slices.ContainsFunc(oldInputs, func(x int) bool { return w.roles[weightNames[x]] != role }):
				weightNames[i] = weightNames[input]
			default:
				return fmt.Errorf("tensor %q is Hadamard-rotated, and the rotation cannot be applied to the op %s that reads it", weightNames[input], n.Op)
			}
		}
		w.nodes = append(w.nodes, n)
		newIndices[i] = len(w.nodes) - 1
		if rotatesResult {
			newIndices[i] = w.multiplyBySigns(w.multiplyByHadamard(newIndices[i], types[i]), types[i].Last())
		}
	}
	e.Nodes = w.nodes
	for name, i := range e.Outputs {
		e.Outputs[name] = newIndices[i]
	}
	return nil
}

// keepsRows reports whether n only moves whole rows of its input.
func keepsRows(n *abi.Node, input, result abi.Type) bool {
	lastAxis := len(result.Shape) - 1
	return n.Op.Class() == abi.Movement && input.Last() == result.Last() && (n.Op != abi.OpTranspose || n.Order[lastAxis] == lastAxis)
}

func (w *rotationWriter) appendNode(op abi.Op, attrs abi.Attrs, inputs ...int) int {
	w.nodes = append(w.nodes, abi.Node{Op: op, Attrs: attrs, Inputs: inputs})
	return len(w.nodes) - 1
}

func (w *rotationWriter) reshape(x int, shape ...int) int {
	return w.appendNode(abi.OpReshape, abi.Attrs{Shape: shape}, x)
}

func (w *rotationWriter) rotateInput(input rotatedInput, t abi.Type) int {
	if rotated, found := w.inputs[input]; found {
		return rotated
	}
	x := input.node
	if input.groupsHeads {
		x = w.reshape(x, t.Size()/t.Last(), w.valueHeadCount/w.keyHeadCount, w.keyHeadCount, t.Last()/w.valueHeadCount)
		x = w.reshape(w.appendNode(abi.OpTranspose, abi.Attrs{Order: []int{0, 2, 1, 3}}, x), t.Shape...)
	}
	w.inputs[input] = w.multiplyByHadamard(w.multiplyBySigns(x, t.Last()), t)
	return w.inputs[input]
}

func (w *rotationWriter) multiplyByHadamard(x int, t abi.Type) int {
	blocks := w.reshape(x, t.Size()/w.blockSize, w.blockSize)
	return w.reshape(w.appendNode(abi.OpMatMul, abi.Attrs{}, blocks, w.matrix), t.Shape...)
}

// multiplyBySigns also applies the factor that normalizes the Hadamard matrix.
func (w *rotationWriter) multiplyBySigns(x, width int) int {
	if _, found := w.factors[width]; !found {
		values := []float64{1}
		if w.signs != nil {
			values = slices.Clone(w.signs[width])
		}
		for i := range values {
			values[i] /= math.Sqrt(float64(w.blockSize))
		}
		w.factors[width] = w.appendNode(abi.OpConstant, abi.Attrs{Shape: []int{len(values)}, Values: values})
	}
	return w.appendNode(abi.OpMul, abi.Attrs{}, x, w.factors[width])
}
