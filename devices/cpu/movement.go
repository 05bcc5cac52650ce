package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	rowCompilers[abi.OpSlice] = (*compiler).compileSlice
	rowCompilers[abi.OpTranspose] = (*compiler).compileTranspose
	rowCompilers[abi.OpConcat] = (*compiler).compileConcat
}

// stridedIndexer maps the index of a run (contiguous range) of a result to its start offset in an operand.
type stridedIndexer struct {
	shape, axisStrides []int // of the axes outside the run
}

func (s stridedIndexer) start(run int) (offset int) {
	for axis := len(s.shape) - 1; run > 0; axis-- {
		offset += run % s.shape[axis] * s.axisStrides[axis]
		run /= s.shape[axis]
	}
	return offset
}

func computeStrides(shape []int) []int {
	axisStrides := make([]int, len(shape))
	for axis := range shape {
		axisStrides[axis] = abi.Size(shape[axis+1:])
	}
	return axisStrides
}

func (c *compiler) compileSlice(n *plan.Node, y *value) rowOp {
	strides := computeStrides(n.In[0].Shape)
	return c.compileStridedCopy(n, y, stridedIndexer{n.Shape[:n.Attrs.Axis], strides}, n.Attrs.Start*strides[n.Attrs.Axis])
}

func (c *compiler) compileTranspose(n *plan.Node, y *value) rowOp {
	strides := computeStrides(n.In[0].Shape)
	var indexer stridedIndexer
	for axis, sourceAxis := range n.Attrs.Order {
		indexer.axisStrides = append(indexer.axisStrides, strides[sourceAxis])
		if sourceAxis != axis {
			indexer.shape = n.Shape[:axis+1]
		}
	}
	return c.compileStridedCopy(n, y, indexer, 0)
}

// compileStridedCopy copies each run of the result from the input, at the element offset + indexer.start(run).
func (c *compiler) compileStridedCopy(n *plan.Node, y *value, indexer stridedIndexer, offset int) rowOp {
	x := c.getValue(n.In[0])
	runCount := abi.Size(indexer.shape)
	runLength := abi.Size(n.Shape[len(indexer.shape):])
	return func(w *worker, row int) {
		dst, src := w.indexRow(y, row), w.indexRow(x, row)[offset:]
		for run := range runCount {
			copy(chunkAt(dst, run, runLength), src[indexer.start(run):])
		}
	}
}

func (c *compiler) compileConcat(n *plan.Node, y *value) rowOp {
	var in []*value
	for _, x := range n.In {
		in = append(in, c.getValue(x))
	}
	outer := abi.Size(n.Shape[:n.Attrs.Axis])
	return func(w *worker, row int) {
		dst := w.row(y, row)
		for i := range outer {
			for _, x := range in {
				copiedBytes := copy(dst, chunkAt(w.row(x, row), i, x.bytes/outer))
				dst = dst[copiedBytes:]
			}
		}
	}
}
