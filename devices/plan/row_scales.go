package plan

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// This file keeps a weight's quant.RowScales beside its codes through data movement, and finally multiplies the
// result of a matmul or gather by them. No kernel reads them, and the weight stays memory-mapped.

// getRunLength returns the number of consecutive elements of c that share a row scale.
func (c *Constant) getRunLength() int {
	if c.RowScales == nil {
		return abi.Size(c.Shape)
	}
	return abi.Size(c.Shape) / c.RowScales.Count
}

// moveRowScales returns the row scales of a movement op's result. It reports false if the elements of one of
// its rows would have different scales.
func (c *Constant) moveRowScales() (scales *quant.RowScales, ok bool) {
	n, x, lastAxis := c.node, c.in[0], len(c.Shape)-1
	if !slices.ContainsFunc(c.in, func(x *Constant) bool { return x.RowScales != nil }) {
		return nil, true
	}
	firstMovedAxis := n.Axis
	for n.Op == abi.OpTranspose && firstMovedAxis < lastAxis && n.Order[firstMovedAxis] == firstMovedAxis {
		firstMovedAxis++
	}
	switch {
	case n.Op == abi.OpReshape:
		return x.RowScales, hasWholeRows(x.getRunLength(), c.Shape)
	case n.Op != abi.OpConcat && x.getRunLength()%abi.Size(x.Shape[firstMovedAxis:]) == 0: // no element leaves its run
		return x.RowScales, true
	case n.Op == abi.OpConcat && n.Axis == lastAxis, n.Op == abi.OpTranspose && n.Order[lastAxis] != lastAxis:
		return nil, false
	case n.Op == abi.OpConcat && n.Axis == 0:
		return c.concatenateRowScales(), true
	}
	return c.moveScaleOfEachRow(), true
}

func hasWholeRows(elementCount int, shape []int) bool {
	return elementCount%abi.Type{Shape: shape}.Last() == 0
}

// concatenateRowScales keeps the longest runs that divide those of all inputs, such as one for each expert.
func (c *Constant) concatenateRowScales() *quant.RowScales {
	runLength := 0
	for _, x := range c.in {
		for remainder := x.getRunLength(); remainder != 0; { // Euclid's algorithm
			runLength, remainder = remainder, runLength%remainder
		}
	}
	return &quant.RowScales{Count: abi.Size(c.Shape) / runLength, Values: func() (values []float32) {
		for _, x := range c.in {
			values = append(values, x.ExpandScales(abi.Size(x.Shape)/runLength)...)
		}
		return values
	}}
}

// moveScaleOfEachRow applies c's op, which keeps rows whole, to tensors with one scale in place of each row.
func (c *Constant) moveScaleOfEachRow() *quant.RowScales {
	newScaleTensor := func(x *Constant) *Constant {
		shape := append(slices.Clone(x.Shape[:len(x.Shape)-1]), 1)
		return &Constant{node: x.node, Tensor: quant.Tensor{Type: quant.F32, Shape: shape}}
	}
	count := abi.Size(c.Shape[:len(c.Shape)-1])
	return &quant.RowScales{Count: count, Values: func() []float32 {
		moved := newScaleTensor(c)
		var in [][]byte
		for i, x := range c.in {
			moved.in = append(moved.in, newScaleTensor(x))
			in = append(in, encodeF32(x.ExpandScales(abi.Size(moved.in[i].Shape))))
		}
		return decode(quant.F32, moved.applyMovement(in), count)
	}}
}

// applyRowScales turns each matmul or gather of a weight with row scales into that op times the scales.
func applyRowScales(e *Entry) {
	nodes := e.Nodes
	e.Nodes = nil
	for _, n := range nodes {
		var scales *Node
		switch {
		case n.Op.Class() == abi.MatMul && n.In[1].Constant.RowScales != nil:
			scales = e.appendMatMulScales(n)
		case n.Op == abi.OpGather && n.In[0].Constant.RowScales != nil:
			table := n.In[0].Constant
			shape := []int{1}
			if table.RowScales.Count > 1 {
				shape = []int{table.Shape[0], 1}
			}
			scales = e.appendLookup(e.appendConstant(shape, func() []float32 { return table.ExpandScales(shape[0]) }), n.In[1])
		}
		if scales != nil {
			unscaled := *n
			*n = Node{Type: n.Type, Op: abi.OpMul, At: n.At, In: []*Node{e.appendNode(&unscaled), scales}}
		}
		e.appendNode(n)
	}
}

// appendMatMulScales returns a node that broadcasts to the result of the matmul n.
func (e *Entry) appendMatMulScales(n *Node) *Node {
	weight := n.In[1].Constant
	matrixCount, rowCount := abi.Size(weight.Shape[:len(weight.Shape)-2]), weight.Shape[len(weight.Shape)-2]
	scalesPerMatrix, firstRow, usedCount := rowCount, n.FirstRow, n.Last()
	if matrixCount%weight.RowScales.Count == 0 {
		scalesPerMatrix = 1
		firstRow = 0
		usedCount = 1
	}
	if weight.RowScales.Count == 1 {
		matrixCount = 1
	}
	shape := []int{matrixCount, usedCount}
	if matrixCount == 1 {
		shape = shape[1:]
	}
	scales := e.appendConstant(shape, func() (values []float32) {
		for matrix := range slices.Chunk(weight.ExpandScales(matrixCount*scalesPerMatrix), scalesPerMatrix) {
			values = append(values, matrix[firstRow:][:usedCount]...)
		}
		return values
	})
	if n.Op == abi.OpMatMulRouted {
		return e.appendLookup(scales, n.In[2])
	}
	return scales
}

// appendLookup gathers the rows of a table of scales. A vector applies to every index, and is returned as it is.
func (e *Entry) appendLookup(scales, index *Node) *Node {
	if len(scales.Shape) == 1 {
		return scales
	}
	shape := append(slices.Clone(index.Shape), scales.Last())
	return e.appendNode(&Node{Type: abi.Type{Rows: index.Rows, Shape: shape}, Op: abi.OpGather, In: []*Node{scales, index}})
}

// appendConstant appends an unnamed F32 weight whose values are computed lazily.
func (e *Entry) appendConstant(shape []int, computeValues func() []float32) *Node {
	tensor := quant.Tensor{Type: quant.F32, Shape: shape, Derived: true, Data: func() []byte { return encodeF32(computeValues()) }}
	constant := &Constant{Tensor: tensor, file: tensor, node: &abi.Node{Op: abi.OpWeight}}
	return e.appendNode(&Node{Type: abi.Type{Rows: abi.Static, Shape: shape}, Op: abi.OpWeight, Constant: constant})
}
