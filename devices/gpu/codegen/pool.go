package codegen

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

func init() { sequenceOpEmitters[abi.OpPool] = (*generator).emitPool }

// poolConfig configures op_pool in pool.cuh.
type poolConfig struct {
	Size int  // elements per row
	Mean bool // false takes the first token's row
}

// emitPool fuses no prologue: the input of an op that selects rows is in memory.
func (g *generator) emitPool(group *plan.FusionGroup) error {
	n := group.Anchors[0]
	config := poolConfig{Size: n.Size(), Mean: n.Attrs.Mode == abi.Mean}

	w := g.newKernelWriter("pool", rowKernelThreads, 1)
	w.includeHeader("pool")
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("if (block_idx_x() < step.output_count) op_pool<%s>(step, block_idx_x(), (const float*)%s, (float*)%s);",
		w.declareConfig(config), w.nodeAddress(n.In[0]), w.nodeAddress(n))
	return w.appendLaunch(gridPerRow(abi.OutputRows, 1))
}
