package plan

import (
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// AdapterInput names the input from which an exported partition computes OpAdapterIndex. Its row for a
// token is the one-hot encoding of devices.Sequence.Adapter, with Model.AdapterCount+1 elements.
const AdapterInput = "plan:adapter"

// TransferName returns the name under which an exported partition outputs a node of its Sends, or takes a
// node of its Receives as an input.
func (n *Node) TransferName() string { return fmt.Sprint("transfer:", n.Origin.ID) }

// Export converts the partition to an ABI entry point that any device can compile, and adds the tensors
// that it names to weights.
//
// ABI inputs have token rows. The caller therefore stores each row of a transferred value with output
// rows at the index of its token; the other rows are not read.
func (p *Partition) Export(name string, weights map[string]quant.Tensor) abi.Entry {
	x := exporter{
		entry:   abi.Entry{Name: name, Outputs: map[string]int{}},
		weights: weights, constantIndices: map[*Constant]int{}, inputIndices: map[string]int{},
	}
	for _, n := range p.Nodes {
		x.nodeIndices = append(x.nodeIndices, x.addNode(n))
	}
	for _, n := range p.Sends {
		x.entry.Outputs[n.TransferName()] = x.nodeIndices[n.ID]
	}
	for output, n := range p.Outputs {
		x.entry.Outputs[output] = x.nodeIndices[n.ID]
	}
	return x.entry
}

// exporter builds an ABI entry point. Its methods return, and its tables hold, indices in entry.Nodes.
type exporter struct {
	entry           abi.Entry
	weights         map[string]quant.Tensor
	nodeIndices     []int // by Node.ID
	constantIndices map[*Constant]int
	inputIndices    map[string]int // of the inputs that implement internal ops, by name
}

func (x *exporter) appendNode(n abi.Node) int {
	x.entry.Nodes = append(x.entry.Nodes, n)
	return len(x.entry.Nodes) - 1
}

func (x *exporter) addNode(n *Node) int {
	switch {
	case n.Constant != nil:
		return x.addConstant(n.Constant)
	case n.Op == OpTransfer:
		return x.addInput(n.TransferName(), n.Rows, n.Shape)
	case n.Op == OpAdapterIndex:
		oneHot := x.addInput(AdapterInput, n.Rows, []int{n.Limit})
		return x.appendNode(abi.Node{Op: abi.OpTopK, Attrs: abi.Attrs{Count: 1}, Inputs: []int{oneHot}})
	}
	exported := abi.Node{Op: n.Op, Attrs: n.Attrs, At: n.At}
	for _, in := range n.In {
		exported.Inputs = append(exported.Inputs, x.nodeIndices[in.ID])
	}
	return x.appendNode(exported)
}

func (x *exporter) addInput(name string, rows abi.Rows, shape []int) int {
	index, exists := x.inputIndices[name]
	if !exists {
		index = x.appendNode(abi.Node{Op: abi.OpInput, Attrs: abi.Attrs{Name: name, Shape: shape}})
		x.inputIndices[name] = index
	}
	if rows == abi.OutputRows {
		return x.appendNode(abi.Node{Op: abi.OpPick, Inputs: []int{index}})
	}
	return index
}

// addConstant exports a constant's expression, not its value, so that the device folds it lazily and in float64.
func (x *exporter) addConstant(c *Constant) int {
	if index, exists := x.constantIndices[c]; exists {
		return index
	}
	exported := *c.node
	exported.Inputs = nil
	for _, in := range c.in {
		exported.Inputs = append(exported.Inputs, x.addConstant(in))
	}
	if exported.Op == abi.OpWeight {
		x.weights[exported.Name] = c.file
	}
	x.constantIndices[c] = x.appendNode(exported)
	return x.constantIndices[c]
}
