package cpu

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	anchorCompilers[abi.OpPool] = (*compiler).compilePool
	anchorCompilers[abi.OpMergeRows] = (*compiler).compileMergeRows
}

func (c *compiler) compilePool(n *plan.Node) job {
	p, x, y := c.program, c.getValue(n.In[0]), c.allocateOutput(n)
	return &perSequenceJob{p, 1, func(w *worker, s *devices.Sequence, firstRow, _ int) {
		if s.Outputs == 0 {
			return
		}
		firstOutput, _ := slices.BinarySearch(p.outputRowIndices, firstRow)
		pooled := w.floatRow(y, firstOutput)
		copy(pooled, w.floatRow(x, firstRow))
		if n.Attrs.Mode == abi.Mean {
			for i := 1; i < len(s.Tokens); i++ {
				w.Binary(kernels.Add, pooled, pooled, w.floatRow(x, firstRow+i))
			}
			w.Scale(pooled, pooled, 1/float32(len(s.Tokens)))
		}
		for i := 1; i < s.Outputs; i++ {
			copy(w.floatRow(y, firstOutput+i), pooled)
		}
	}}
}

func (c *compiler) compileMergeRows(n *plan.Node) job {
	p, x, y := c.program, c.getValue(n.In[0]), c.allocateOutput(n)
	count := n.Attrs.Count
	return &perSequenceJob{p, count, func(w *worker, s *devices.Sequence, firstRow, part int) {
		firstOutput, _ := slices.BinarySearch(p.outputRowIndices, firstRow)
		for i := range s.Outputs {
			destination := chunkAt(w.floatRow(y, firstOutput+i), part, n.Last())
			if token := len(s.Tokens) - (s.Outputs-i)*count + part; token >= 0 {
				copy(destination, w.floatRow(x, firstRow+token))
			} else {
				clear(destination)
			}
		}
	}}
}
