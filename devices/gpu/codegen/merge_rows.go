package codegen

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

func init() { sequenceOpEmitters[abi.OpMergeRows] = (*generator).emitMergeRows }

// emitMergeRows fuses no prologue: the input of an op that selects rows is in memory.
func (g *generator) emitMergeRows(group *plan.FusionGroup) error {
	n := group.Anchors[0]
	w := g.newKernelWriter("merge rows", rowKernelThreads, 1)
	w.includeHeader("pool")
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("if (block_idx_x() < step.output_count) op_merge_rows<%s>(step, block_idx_x(), (const float*)%s, (float*)%s);",
		w.declareConfig(rowShape{Count: n.Attrs.Count, Width: n.Last()}), w.nodeAddress(n.In[0]), w.nodeAddress(n))
	return w.appendLaunch(gridPerRow(abi.OutputRows, 1))
}
