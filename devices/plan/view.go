package plan

import (
	"slices"
	"sort"

	"github.com/archhost/archhost/abi"
)

// buildView returns the Tensor.View of a value that only regroups contiguous ranges of tensors that have one.
func (c *Constant) buildView() func(start, end int) []byte {
	n := c.node
	if slices.ContainsFunc(c.in, func(x *Constant) bool { return x.View == nil || !c.holdsFormatOf(x.Tensor) }) {
		return nil
	}
	switch {
	case n.Op == abi.OpWeight && c.holdsFormatOf(c.file):
		return c.file.View
	case n.Op == abi.OpReshape:
		return c.in[0].View
	case n.Op == abi.OpSlice:
		// Each index of the outer axes selects one contiguous range of the input.
		x, outerCount := c.in[0], abi.Size(c.Shape[:n.Axis])
		runBytes, stride, sliceOffset := c.Bytes()/outerCount, x.Bytes()/outerCount, c.Type.Bytes(n.Start*abi.Size(c.Shape[n.Axis+1:]))
		return func(start, end int) []byte {
			if start%runBytes+end-start > runBytes {
				return nil
			}
			sourceOffset := start/runBytes*stride + sliceOffset + start%runBytes
			return x.View(sourceOffset, sourceOffset+end-start)
		}
	case n.Op == abi.OpConcat && n.Axis == 0:
		startOffsets := []int{0}
		for i, x := range c.in {
			startOffsets = append(startOffsets, startOffsets[i]+x.Bytes())
		}
		return func(start, end int) []byte {
			i := sort.SearchInts(startOffsets, start+1) - 1
			if end > startOffsets[i+1] {
				return nil
			}
			return c.in[i].View(start-startOffsets[i], end-startOffsets[i])
		}
	}
	return nil
}
