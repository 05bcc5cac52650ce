package abi

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// StackWildcard, in the name of a mapping's weight of shape [n, rows, columns], stands for each index below n: the
// weight is the stack of those n matrices. A checkpoint with a tensor for each expert would exceed MaxNodes otherwise.
const StackWildcard = ".*."

// StackMembers returns the names of the matrices of a stacked weight, or nil for any other node.
func (n *Node) StackMembers() []string {
	list, member, isStack := strings.Cut(n.Name, StackWildcard)
	if n.Op != OpWeight || !isStack || len(n.Shape) != 3 || n.Shape[0] > MaxInputs {
		return nil
	}
	names := make([]string, n.Shape[0])
	for i := range names {
		names[i] = list + "." + strconv.Itoa(i) + "." + member
	}
	return names
}

// ExpandStacks rewrites each stacked weight of a validated mapping as the concatenation of its matrices. The result
// is bounded by the checkpoint's tensorCount.
func (m *Mapping) ExpandStacks(tensorCount int) error {
	var nodes []Node
	newIndex := make([]int, len(m.Tensors.Nodes))
	memberCount := 0
	for i, n := range m.Tensors.Nodes {
		n.Inputs = slices.Clone(n.Inputs)
		for j, input := range n.Inputs {
			n.Inputs[j] = newIndex[input]
		}
		if members := n.StackMembers(); members != nil {
			memberCount += len(members)
			if memberCount > MaxNodes+tensorCount {
				return fmt.Errorf("the mapping stacks over %d matrices, but the checkpoint has %d tensors", MaxNodes+tensorCount, tensorCount)
			}
			concat := Node{Op: OpConcat}
			for _, name := range members {
				concat.Inputs = append(concat.Inputs, len(nodes))
				nodes = append(nodes, Node{Op: OpWeight, Attrs: Attrs{Name: name, Shape: n.Shape[1:]}})
			}
			n = Node{Op: OpReshape, Inputs: []int{len(nodes)}, Attrs: Attrs{Shape: n.Shape}}
			nodes = append(nodes, concat)
		}
		newIndex[i] = len(nodes)
		nodes = append(nodes, n)
	}
	m.Tensors.Nodes = nodes
	for name, index := range m.Tensors.Outputs {
		m.Tensors.Outputs[name] = newIndex[index]
	}
	return nil
}
