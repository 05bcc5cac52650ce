package codegen

import (
	"math"

	"github.com/archhost/archhost/devices/plan"
)

// wgmmaAttentionConfig configures WgmmaAttention in flash_attention_wgmma.cuh.
type wgmmaAttentionConfig struct {
	Attention    attentionConfig
	SharedKV     bool // V is read from K's shared memory tile, as in MLA
	SplitHeadDim bool // the two warpgroups share 64 query rows and divide the head dimension
	TileKV       int  // positions per KV tile
}

const subtileColumns = 64

func (c wgmmaAttentionConfig) tileQ() int {
	if c.SplitHeadDim {
		return 64
	}
	return 128
}

func (c wgmmaAttentionConfig) keySubtiles() int {
	return ceilDiv(c.Attention.Keys.HeadDim, subtileColumns)
}

func (c wgmmaAttentionConfig) valueSubtiles() int {
	subtiles := ceilDiv(c.Attention.OutputHeadDim, subtileColumns)
	if c.SplitHeadDim {
		return plan.RoundUp(subtiles, 2)
	}
	return subtiles
}

func (c wgmmaAttentionConfig) sharedBytes() int {
	subtileRows := c.tileQ()*c.keySubtiles() + 2*c.TileKV*(c.keySubtiles()+c.valueSubtiles())
	if c.SharedKV {
		subtileRows = (c.tileQ() + 3*c.TileKV) * c.keySubtiles()
	}
	if c.SplitHeadDim {
		subtileRows += 4 * c.TileKV // the score exchange buffer
	}
	return 2 * subtileColumns * subtileRows
}

// selectWGMMAAttention returns the largest KV tile that fits in registers and shared memory.
func (g *generator) selectWGMMAAttention(op attentionOp) (config wgmmaAttentionConfig, applicable bool) {
	if !g.target.HasWGMMA || !g.isPrefill() || !g.allowsF16Activations[op.Node] || hasF32KVCache(op.Node) {
		return config, false
	}
	const maxOutputSubtiles = 4 // whose accumulators fit in a warpgroup's registers
	config = wgmmaAttentionConfig{Attention: op.config, TileKV: 128}
	config.SplitHeadDim = config.valueSubtiles() > maxOutputSubtiles
	// A gathering tile has one token, so only the many latent heads of MLA fill it.
	if op.config.gathers() && (!config.SplitHeadDim || 2*op.config.groupSize() < config.tileQ()) {
		return config, false
	}
	if config.valueSubtiles() > maxOutputSubtiles/2 {
		config.TileKV = 64
	}
	config.SharedKV = op.readsValuesFromKeys() && config.valueSubtiles() <= config.keySubtiles()
	for config.TileKV > 32 && config.sharedBytes() > g.target.SharedBytes {
		config.TileKV /= 2
	}
	return config, config.valueSubtiles() <= 2*maxOutputSubtiles && config.sharedBytes() <= g.target.SharedBytes
}

func (g *generator) emitWGMMAAttention(op attentionOp, config wgmmaAttentionConfig) error {
	const threads = 256 // two warpgroups
	n := op.Node
	w := g.newKernelWriter("WGMMA "+config.Attention.label(config.tileQ()), threads, 1)
	w.kernel.UsesMMA = true
	w.writeLine("const WgmmaAttention<%s> attention = {%s, step};", w.declareConfig(config), w.declareAttentionArguments(op))
	w.includeHeader("flash_attention_wgmma")
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("if (attention.tile.is_empty()) return;")
	smCount := g.target.SMCount
	maxSplitBlocks := 4 * smCount // the largest grid with KV splits
	partials := g.allocateTemporary(config.Attention.partialsBytes(maxSplitBlocks, config.tileQ()))
	queries := w.newRowWriter("0", n.Rows, nil).matrixReader(n.In[0])
	w.writeLine("attention.run(%s, %s, (float*)%s, (float*)%s);",
		w.allocateShared("Uint4", config.sharedBytes()), queries, w.nodeAddress(n), w.bufferAddress(partials))

	grid := op.restrictGrid(func(s Shape) Grid {
		blocks := config.Attention.maxBlocks(s, config.tileQ())
		return Grid{X: blocks, Y: chooseKVSplits(blocks, config.Attention.maxPages(s), maxSplitBlocks, smCount)}
	})
	if err := w.appendLaunch(grid); err != nil {
		return err
	}
	return g.emitMergeStates(n, partials, grid)
}

// chooseKVSplits returns the KV split count with the lowest estimated latency. Splits fill the last
// wave of blocks, at the cost of a merge kernel.
func chooseKVSplits(blocks, pages, maxSplitBlocks, smCount int) int {
	// Costs are in units of one block's time for one page.
	const (
		blockOverhead     = 4
		mergeOverhead     = 4
		mergeCostPerBlock = 0.08
	)
	best := 1
	minCost := math.Inf(1)
	for splits := 1; splits == 1 || splits*blocks <= maxSplitBlocks; splits++ {
		cost := float64(ceilDiv(blocks*splits, smCount) * (ceilDiv(pages, splits) + blockOverhead))
		if splits > 1 {
			cost += mergeOverhead + mergeCostPerBlock*float64(blocks*splits)
		}
		if cost < minCost {
			best = splits
			minCost = cost
		}
	}
	return best
}
