package plan

import "github.com/archhost/archhost/abi"

// applyMovement applies a movement op to inputs that are already in the result's format.
func (c *Constant) applyMovement(in [][]byte) []byte {
	n := c.node
	switch n.Op {
	case abi.OpReshape:
		return in[0]
	case abi.OpTranspose:
		return c.transpose(in[0])
	}
	// Slice and concat copy one contiguous range of each input for every index of the outer axes.
	outerCount := abi.Size(c.Shape[:n.Axis])
	if n.Op == abi.OpSlice {
		innerSize := abi.Size(c.Shape[n.Axis+1:])
		startByte, endByte := c.Type.Bytes(n.Start*innerSize), c.Type.Bytes((n.Start+n.Count)*innerSize)
		if outerCount == 1 {
			return in[0][startByte:endByte]
		}
		out, stride := make([]byte, 0, c.Bytes()), len(in[0])/outerCount
		for i := range outerCount {
			out = append(out, in[0][i*stride+startByte:i*stride+endByte]...)
		}
		return out
	}
	out := make([]byte, 0, c.Bytes())
	for i := range outerCount {
		for _, x := range in {
			runBytes := len(x) / outerCount
			out = append(out, x[i*runBytes:(i+1)*runBytes]...)
		}
	}
	return out
}

// transpose copies contiguous ranges: the trailing axes that the permutation leaves in place.
func (c *Constant) transpose(x []byte) []byte {
	order, shape := c.node.Order, c.in[0].Shape
	permutedRank := len(order)
	for permutedRank > 0 && order[permutedRank-1] == permutedRank-1 {
		permutedRank--
	}
	runBytes := c.Type.Bytes(abi.Size(shape[permutedRank:]))
	out := make([]byte, 0, len(x))
	var copyAxis func(axis, offset int)
	copyAxis = func(axis, offset int) {
		if axis == permutedRank {
			out = append(out, x[offset:offset+runBytes]...)
			return
		}
		stride := runBytes * abi.Size(shape[order[axis]+1:permutedRank])
		for i := range c.Shape[axis] {
			copyAxis(axis+1, offset+i*stride)
		}
	}
	copyAxis(0, 0)
	return out
}
