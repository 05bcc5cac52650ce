package plan

import (
	"slices"
	"sort"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// buildRepack returns the Tensor.Repack of a value that only reshapes, slices or concatenates tensors that have one.
func (c *Constant) buildRepack() quant.RepackFunc {
	n := c.node
	if slices.ContainsFunc(c.in, func(x *Constant) bool { return x.Repack == nil || !c.holdsFormatOf(x.Tensor) }) {
		return nil
	}
	switch {
	case n.Op == abi.OpWeight && c.holdsFormatOf(c.file):
		return c.file.Repack
	case n.Op == abi.OpReshape:
		return c.in[0].Repack
	case n.Op == abi.OpSlice:
		return c.buildSliceRepack()
	case n.Op == abi.OpConcat:
		return c.buildConcatRepack()
	}
	return nil
}

// buildSliceRepack reads one contiguous range of the input for each index of the outer axes.
func (c *Constant) buildSliceRepack() quant.RepackFunc {
	n, x := c.node, c.in[0]
	outerCount := abi.Size(c.Shape[:n.Axis])
	runBytes, stride, sliceOffset := c.Bytes()/outerCount, x.Bytes()/outerCount, c.Type.Bytes(n.Start*abi.Size(c.Shape[n.Axis+1:]))
	return func(dst []byte, start int) {
		for len(dst) > 0 {
			byteCount := min(len(dst), runBytes-start%runBytes)
			x.Repack(dst[:byteCount], start/runBytes*stride+sliceOffset+start%runBytes)
			dst = dst[byteCount:]
			start += byteCount
		}
	}
}

// buildConcatRepack reads one contiguous range of each input for each index of the outer axes.
func (c *Constant) buildConcatRepack() quant.RepackFunc {
	outerCount := abi.Size(c.Shape[:c.node.Axis])
	stride := c.Bytes() / outerCount
	runOffsets := []int{0}
	for i, x := range c.in {
		runOffsets = append(runOffsets, runOffsets[i]+x.Bytes()/outerCount)
	}
	return func(dst []byte, start int) {
		for len(dst) > 0 {
			offset := start % stride
			i := sort.SearchInts(runOffsets, offset+1) - 1
			byteCount := min(len(dst), runOffsets[i+1]-offset)
			c.in[i].Repack(dst[:byteCount], start/stride*(runOffsets[i+1]-runOffsets[i])+offset-runOffsets[i])
			dst = dst[byteCount:]
			start += byteCount
		}
	}
}
