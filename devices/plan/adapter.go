package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// LoRA holds the low-rank updates of one [N, K] weight W for all of a model's adapters. A sequence that
// selects adapter i, counted from 1, computes W x + B[i-1] A[i-1] x.
type LoRA struct {
	A quant.Tensor // [adapter count, rank, K]
	B quant.Tensor // [adapter count, N, rank], including the factor alpha/rank
}

// AddAdapters adds a LoRA branch to each matmul of the named weights in a model from Build. The branch is
// two routed matmuls whose route is OpAdapterIndex, so one batch can mix adapters. After an error the
// model is unusable.
func (m *Model) AddAdapters(loraByWeight map[string]LoRA) error {
	names := slices.Sorted(maps.Keys(loraByWeight))
	for _, name := range names {
		a, b := loraByWeight[name].A.Shape, loraByWeight[name].B.Shape
		if len(a) != 3 || len(b) != 3 || a[0] != b[0] || m.AdapterCount != 0 && a[0] != m.AdapterCount {
			return fmt.Errorf("LoRA of %q: A is %v and B is %v, expected [count, rank, K] and [count, N, rank] with one count for all weights", name, a, b)
		}
		m.AdapterCount = a[0]
	}
	isApplied := map[string]bool{}
	for _, e := range m.Entries {
		if err := e.addAdapters(loraByWeight, isApplied); err != nil {
			return err
		}
	}
	for _, name := range names {
		if !isApplied[name] {
			return fmt.Errorf("LoRA of %q: no matmul reads a weight of that name", name)
		}
	}
	return nil
}

func (e *Entry) addAdapters(loraByWeight map[string]LoRA, isApplied map[string]bool) error {
	nodes := e.Nodes
	e.Nodes = nil
	adapterIndices := map[abi.Rows]*Node{}
	for _, n := range nodes {
		name := n.WeightName()
		if lora, isAdapted := loraByWeight[name]; isAdapted {
			if adapterIndices[n.Rows] == nil {
				indexType := abi.Type{Kind: abi.Index, Rows: n.Rows, Shape: []int{1}, Limit: lora.A.Shape[0] + 1}
				adapterIndices[n.Rows] = e.appendNode(&Node{Type: indexType, Op: OpAdapterIndex})
			}
			if err := e.addLoRABranch(n, name, lora, adapterIndices[n.Rows]); err != nil {
				return fmt.Errorf("LoRA of %q: %w", name, err)
			}
			isApplied[name] = true
		}
		e.appendNode(n)
	}
	return nil
}

func (e *Entry) appendNode(n *Node) *Node {
	n.ID = len(e.Nodes)
	e.Nodes = append(e.Nodes, n)
	return n
}

// addLoRABranch appends a copy of the matmul n and its LoRA branch, and turns n into their sum.
func (e *Entry) addLoRABranch(n *Node, name string, lora LoRA, adapterIndex *Node) error {
	if n.Op != abi.OpMatMul || len(n.Shape) != 1 || n.In[1].Constant.Name != name {
		return fmt.Errorf("%v reads the weight; only a matmul of the unmodified weight with one vector per token can be adapted", n)
	}
	x, rank := n.In[0], lora.A.Shape[1]
	if lora.A.Shape[2] != x.Last() || lora.B.Shape[1] != n.Last() || lora.B.Shape[2] != rank {
		return fmt.Errorf("tensor A is %v and B is %v, expected [count, rank, %d] and [count, %d, rank]", lora.A.Shape, lora.B.Shape, x.Last(), n.Last())
	}
	update := x
	for _, factor := range []struct {
		suffix string
		tensor quant.Tensor
	}{{".lora_a", lora.A}, {".lora_b", lora.B}} {
		weight, err := prependZeroMatrix(name+factor.suffix, factor.tensor)
		if err != nil {
			return err
		}
		update = e.appendNode(&Node{
			Type: abi.Type{Rows: n.Rows, Shape: []int{1, weight.Shape[1]}},
			Op:   abi.OpMatMulRouted, At: n.At, In: []*Node{update, e.appendNode(weight), adapterIndex},
		})
	}
	update = e.appendNode(&Node{Type: n.Type, Op: abi.OpReshape, Attrs: abi.Attrs{Shape: n.Shape}, At: n.At, In: []*Node{update}})
	base := *n
	n.Op = abi.OpAdd
	n.In = []*Node{e.appendNode(&base), update}
	return nil
}

// prependZeroMatrix returns a constant node: the stack of matrices behind a matrix of zeros, which
// adapter 0 (the base model) selects.
func prependZeroMatrix(name string, stack quant.Tensor) (*Node, error) {
	zeroShape := []int{1, stack.Shape[1], stack.Shape[2]}
	zeros := quant.Tensor{
		Type: stack.Type, Shape: zeroShape, Derived: true,
		Data: func() []byte { return make([]byte, stack.Type.Bytes(abi.Size(zeroShape))) }, // a block with scale 0 decodes to 0
	}
	expression := &abi.Entry{Nodes: []abi.Node{
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: name + ".zeros", Shape: zeroShape}},
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: name, Shape: stack.Shape}},
		{Op: abi.OpConcat, Inputs: []int{0, 1}},
	}}
	types, err := expression.Types()
	if err != nil {
		return nil, err
	}
	constants, err := FoldConstants(expression, types, map[string]quant.Tensor{name + ".zeros": zeros, name: stack})
	if err != nil {
		return nil, err
	}
	return &Node{Type: types[2], Op: abi.OpConcat, Constant: constants[2]}, nil
}
