package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// Constant is a value that depends on no token. It is evaluated lazily, by Data, Float32s or Float64s. A data
// movement op keeps a weight's format if it splits no quantization block and mixes no row scales; every other result is F32.
type Constant struct {
	quant.Tensor
	// Name is the model's name for the tensor, if the value is that tensor unmodified.
	Name string

	node *abi.Node
	in   []*Constant
	file quant.Tensor // of a weight node
	// firstWeightName names the first weight in the expression, or is "".
	firstWeightName string
}

// FoldConstants returns the value of each constant node of a validated entry point, and nil for the other nodes.
func FoldConstants(e *abi.Entry, types []abi.Type, weights map[string]quant.Tensor) ([]*Constant, error) {
	constants := make([]*Constant, len(e.Nodes))
	for i := range e.Nodes {
		if types[i].Rows != abi.Static {
			continue
		}
		n := &e.Nodes[i]
		c := &Constant{node: n, Tensor: quant.Tensor{Type: quant.F32, Shape: types[i].Shape, Derived: true}}
		for _, input := range n.Inputs {
			c.in = append(c.in, constants[input])
			c.firstWeightName = cmp.Or(c.firstWeightName, constants[input].firstWeightName)
		}
		if n.Op == abi.OpWeight {
			file, ok := weights[n.Name]
			if !ok || !abi.SameShape(file.Shape, n.Shape) {
				return nil, fmt.Errorf("the model has no usable weight %q of shape %v", n.Name, n.Shape)
			}
			if !file.Type.Supported() {
				return nil, fmt.Errorf("weight %q has format %v, for which no device has a kernel", n.Name, file.Type)
			}
			c.file = file
			c.firstWeightName = n.Name
		}
		c.selectFormat()
		c.View = c.buildView()
		c.Repack = c.buildRepack()
		c.Data = func() []byte { return newEvaluator().evaluateBytes(c) }
		constants[i] = c
	}
	return constants, nil
}

// FoldOutputs returns the outputs of an entry point that has only constant nodes, such as an import mapping.
func FoldOutputs(e *abi.Entry, weights map[string]quant.Tensor) (map[string]quant.Tensor, error) {
	types, err := e.Types()
	if err != nil {
		return nil, err
	}
	constants, err := FoldConstants(e, types, weights)
	if err != nil {
		return nil, err
	}
	tensors := make(map[string]quant.Tensor, len(e.Outputs))
	for name, i := range e.Outputs {
		if constants[i] == nil {
			return nil, fmt.Errorf("tensor %q depends on tokens", name)
		}
		tensors[name] = constants[i].Tensor
		if file := constants[i].file; file.Type.IsInteger() { // so that a conversion keeps the type
			tensors[name] = file
		}
	}
	return tensors, nil
}

// Float64s returns the elements without rounding them to the value's format.
func (c *Constant) Float64s() []float64 { return newEvaluator().evaluateFloats(c) }

func (c *Constant) selectFormat() {
	n := c.node
	switch {
	case n.Op == abi.OpWeight:
		scales := c.file.RowScales
		if hasWholeBlocks(c.file.Type, c.Shape) && !c.file.Type.IsInteger() && (scales == nil || hasWholeRows(abi.Size(c.Shape)/scales.Count, c.Shape)) {
			c.Type = c.file.Type
			c.RowScales = scales
			c.Derived = c.file.Derived
			c.Name = n.Name
		}
	case n.Op.Class() == abi.Movement && c.preservesBlocks():
		scales, keepsScales := c.moveRowScales()
		if !keepsScales {
			return
		}
		x := c.in[0]
		c.Type = x.Type
		c.RowScales = scales
		c.Derived = x.Derived || !c.isContiguous()
		if n.Op == abi.OpReshape {
			c.Name = x.Name
		}
	}
}

func hasWholeBlocks(t quant.Type, shape []int) bool {
	return abi.Type{Shape: shape}.Last()%t.BlockWeights() == 0
}

func (c *Constant) preservesBlocks() bool {
	n, t, lastAxis := c.node, c.in[0].Type, len(c.Shape)-1
	switch {
	case slices.ContainsFunc(c.in, func(x *Constant) bool { return x.Type != t }), !hasWholeBlocks(t, c.Shape):
		return false
	case t.BlockWeights() == 1:
		return true
	case n.Op == abi.OpSlice:
		return n.Axis != lastAxis || n.Start%t.BlockWeights() == 0
	case n.Op == abi.OpTranspose:
		return n.Order[lastAxis] == lastAxis
	}
	return true
}

// isContiguous reports whether a movement's result is a contiguous range of its input.
func (c *Constant) isContiguous() bool {
	return c.node.Op == abi.OpReshape || c.node.Op == abi.OpSlice && abi.Size(c.Shape[:c.node.Axis]) == 1
}
