package codegen

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

func init() { sequenceOpEmitters[abi.OpConv] = (*generator).emitConv }

// convConfig configures CausalConv and FusedConv in conv.cuh.
type convConfig struct {
	Channels, KernelSize int
	TileTokens           int // tokens per thread
}

func newConvConfig(n *plan.Node) convConfig {
	return convConfig{Channels: n.Size(), KernelSize: n.In[1].Last(), TileTokens: abi.MaxTaps}
}

// declareFusedConvs declares a FusedConv for each convolution in a batch-1 group's epilogue, and returns their names.
func (w *kernelWriter) declareFusedConvs(group *plan.FusionGroup) (names []string) {
	for _, n := range group.Epilogue {
		if n.Op != abi.OpConv {
			continue
		}
		states := w.declareRecurrentState(n)
		w.includeHeader("conv")
		name := formatFusedConvName(group, n)
		w.writeLine("const FusedConv<%s, decltype(%s)> %s(step, %[2]s, (const float*)%[4]s);",
			w.declareConfig(newConvConfig(n)), states, name, w.floatsAddress(n.In[1]))
		names = append(names, name)
	}
	return names
}

func formatFusedConvName(group *plan.FusionGroup, n *plan.Node) string {
	return fmt.Sprint("conv", slices.Index(group.Epilogue, n))
}

func (g *generator) emitConv(group *plan.FusionGroup) error {
	threads := 128
	if g.isBatch1() && slices.ContainsFunc(group.Prologue, func(n *plan.Node) bool { return n.Class() == abi.RowWise }) {
		threads = batch1Threads // every block computes the whole prologue
	}
	n := group.Anchors[0]
	config := newConvConfig(n)
	blocksPerTile := ceilDiv(config.Channels, threads)

	w := g.newKernelWriter(fmt.Sprintf("conv %d", config.Channels), threads, 1)
	states := w.declareRecurrentState(n)
	w.includeHeader("conv")
	name := w.declareConfig(config)
	w.writeLine("const SequenceTile tile = find_sequence_tile</*ROWS_PER_TOKEN=*/1, %s::TileTokens>(step, block_idx_x() / %d);", name, blocksPerTile)
	w.writeLine("if (tile.start < 0) return args.wait_for_inputs();")
	w.writeLine("CausalConv<%s> conv(tile, block_idx_x() %% %d * THREADS + thread_id(), (const float*)%s, %s[tile.sequence.slot]);",
		name, blocksPerTile, w.floatsAddress(n.In[1]), states)
	prologue := w.fusePrologue(group)
	prologue.waitForInputs()
	prologue.computeNodes()
	w.writeLine("conv.run(step, %s, %s, (float*)%s);", states, prologue.matrixReader(n.In[0]), w.nodeAddress(n))
	prologue.storeLiveOut("block_idx_x()")
	return w.appendLaunch(func(s Shape) Grid {
		return Grid{X: blocksPerTile * maxSequenceTiles(s, 1, config.TileTokens), Y: 1}
	})
}
