package codegen

import (
	"cmp"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

func init() { sequenceOpEmitters[abi.OpPoolBlocks] = (*generator).emitPoolBlocks }

// poolBlocksConfig configures pool_blocks in pool_blocks.cuh.
type poolBlocksConfig struct {
	Stride                           int
	HasScores, HasBias               bool
	ValuesPageTable, ScoresPageTable int
}

func (g *generator) emitPoolBlocks(group *plan.FusionGroup) error {
	n := group.Anchors[0]
	values, scores, bias := n.In[0], n.FindInput("scores"), n.FindInput("bias")
	config := poolBlocksConfig{
		Stride: n.Attrs.Stride, HasScores: scores != nil, HasBias: bias != nil,
		ValuesPageTable: values.State.PageTable, ScoresPageTable: cmp.Or(scores, values).State.PageTable,
	}
	w := g.newKernelWriter("pool blocks", rowKernelThreads, 1)
	w.writeLine("const SequenceTile tile = find_sequence_tile</*ROWS_PER_TOKEN=*/1, /*TILE_ROWS=*/1>(step, block_idx_x());")
	w.writeLine("if (tile.start < 0) return args.wait_for_inputs();")
	prologue := w.runCacheWritingPrologue(group)
	w.writeLine("pool_blocks<%s>(step, tile, %s, %s, %s, (float*)%s);", w.declareConfig(config),
		w.declareKVCache(values), w.declareKVCache(cmp.Or(scores, values)), w.formatOperandAddress(bias), w.nodeAddress(n))
	w.includeHeader("attention")
	w.includeHeader("pool_blocks")
	prologue.storeLiveOut("block_idx_x()")
	return w.appendLaunch(gridPerRow(abi.TokenRows, 1))
}
