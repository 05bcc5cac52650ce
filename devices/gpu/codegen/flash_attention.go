package codegen

import (
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
)

// flashAttentionConfig configures FlashAttention in flash_attention.cuh.
type flashAttentionConfig struct {
	Attention attentionConfig
	SharedKV  bool // V is read from K's shared memory tile, as in MLA
	WarpsQ    int  // warps along the query rows, 16 rows each
	WarpsVO   int  // warps along the output columns
	WarpsKV   int  // warps along a KV tile's positions
	TileKV    int  // positions per KV tile
	Stages    int  // KV tiles in shared memory
	Terms     int  // F16 terms of Q and P: 1, or 2 for a high and a low term
}

const maxFlashAttentionThreads = 8 * warpSize

func (c flashAttentionConfig) tileQ() int    { return 16 * c.WarpsQ }
func (c flashAttentionConfig) threads() int  { return warpSize * c.WarpsQ * c.WarpsVO * c.WarpsKV }
func (c flashAttentionConfig) paddedQK() int { return plan.RoundUp(c.Attention.Keys.HeadDim, 16) }
func (c flashAttentionConfig) paddedVO() int {
	return plan.RoundUp(c.Attention.OutputHeadDim, 16*c.WarpsVO)
}

func (c flashAttentionConfig) sharedBytes() int {
	keyRowBytes := 2*c.paddedQK() + 16
	valueRowBytes := 2*c.paddedVO() + 16
	if c.SharedKV {
		valueRowBytes = 0
	}
	mainLoopBytes := c.Terms*c.tileQ()*keyRowBytes + c.Stages*c.TileKV*(keyRowBytes+valueRowBytes)
	epilogueBytes := 4 * c.WarpsKV * c.tileQ() * (c.paddedVO() + 8)
	return max(mainLoopBytes, epilogueBytes)
}

// selectFlashAttention uses two terms if op may not round its activations and they fit in sharedBytes.
func (g *generator) selectFlashAttention(op attentionOp, sharedBytes, stages int) (config flashAttentionConfig, applicable bool) {
	if hasF32KVCache(op.Node) {
		return config, false
	}
	if !g.allowsF16Activations[op.Node] {
		if config, fits := g.fitFlashAttention(op, sharedBytes, stages, 2); fits {
			return config, true
		}
	}
	return g.fitFlashAttention(op, sharedBytes, stages, 1)
}

// fitFlashAttention returns the largest tiles that fit in sharedBytes. In decode the warps divide the KV
// positions of 16 query rows; in prefill they divide the query rows.
func (g *generator) fitFlashAttention(op attentionOp, sharedBytes, stages, terms int) (config flashAttentionConfig, fits bool) {
	headDim := op.Last()
	maxWarpTileVO := 256 // output columns that fit in a warp's registers
	if g.target.SharedBytes <= 64<<10 && (headDim <= maxWarpTileVO || !op.readsValuesFromKeys() && headDim <= 2*maxWarpTileVO) {
		maxWarpTileVO /= 2 // few query rows fit, so the block gets its warps from the columns
	}
	config = flashAttentionConfig{Attention: op.config, WarpsQ: 1, WarpsVO: ceilDiv(headDim, maxWarpTileVO), WarpsKV: 1, Stages: stages, Terms: terms}
	hasFewQueryRows := !g.isPrefill() || op.config.gathers() && op.config.groupSize() <= 16
	switch {
	case hasFewQueryRows && headDim > 16:
		config.WarpsVO = max(config.WarpsVO, 2)
	case !hasFewQueryRows && headDim <= 128:
		config.WarpsQ = 4
	case !hasFewQueryRows:
		config.WarpsQ = 8 / config.WarpsVO
	}
	maxTileKV := devices.PageTokens
	if op.config.gathers() {
		config.WarpsQ = min(config.WarpsQ, ceilDiv(op.config.groupSize(), 16)) // a tile has one token
		if g.isPrefill() && hasFewQueryRows {
			maxTileKV /= 2 // so that several of these short blocks share an SM
		}
	}
	config.SharedKV = op.readsValuesFromKeys() && config.paddedVO() <= config.paddedQK()
	for ; config.WarpsQ >= 1; config.WarpsQ /= 2 {
		for config.TileKV = maxTileKV; config.TileKV >= 16; config.TileKV /= 2 {
			if hasFewQueryRows {
				config.WarpsKV = min(config.TileKV/16, 8/config.WarpsVO)
			}
			if config.sharedBytes() <= sharedBytes {
				return g.deepenPipeline(config, sharedBytes), true
			}
		}
	}
	return config, false
}

// deepenPipeline adds stages in decode, where one tile of small heads in flight cannot hide the memory latency.
// It leaves most of the shared memory to the neighboring kernels, which prefetch their weights meanwhile.
func (g *generator) deepenPipeline(config flashAttentionConfig, sharedBytes int) flashAttentionConfig {
	deeper := config
	deeper.Stages = 4
	if g.isPrefill() || !g.target.HasWGMMA || deeper.sharedBytes() > min(sharedBytes, g.target.SharedBytes*2/5) {
		return config
	}
	return deeper
}

func (g *generator) emitFlashAttention(group *plan.FusionGroup, op attentionOp, config flashAttentionConfig) error {
	n := op.Node
	w := g.newKernelWriter(config.Attention.label(config.tileQ()), config.threads(), 1)
	w.kernel.UsesMMA = true
	if !g.isBatch1() && config.paddedVO()/config.WarpsVO <= 128 && config.threads()*config.WarpsQ <= 512 {
		w.kernel.BlocksPerSM = 2
	}
	shared := w.allocateShared("Uint4", config.sharedBytes())
	w.writeLine("const FlashAttention<%s> attention = {%s, step};", w.declareConfig(config), w.declareAttentionArguments(op))
	w.includeHeader("flash_attention")
	w.writeLine("if (attention.tile.is_empty()) return args.wait_for_inputs();")
	w.writeLine("attention.prefetch(%s);", shared)
	prologue := w.runCacheWritingPrologue(group)
	maxSplitBlocks := g.target.SMCount // the largest grid with KV splits
	if !g.isBatch1() {
		maxSplitBlocks *= 2
	}
	partials := g.allocateTemporary(config.Attention.partialsBytes(maxSplitBlocks, config.tileQ()))
	w.writeLine("attention.run(%s, %s, (float*)%s, (float*)%s);", shared, prologue.matrixReader(n.In[0]), w.nodeAddress(n), w.bufferAddress(partials))
	prologue.storeLiveOut("block_idx_x() + block_idx_y()")

	grid := op.restrictGrid(func(s Shape) Grid {
		const maxUnsplitWork = 1024 // in pages times columns: takes no longer than the merge kernel would
		blocks := config.Attention.maxBlocks(s, config.tileQ())
		pages := config.Attention.maxPages(s)
		if pages*(config.Attention.Keys.HeadDim+config.Attention.OutputHeadDim) <= maxUnsplitWork {
			return Grid{X: blocks, Y: 1}
		}
		return Grid{X: blocks, Y: max(1, min(pages, maxSplitBlocks/blocks))}
	})
	if err := w.appendLaunch(grid); err != nil {
		return err
	}
	return g.emitMergeStates(n, partials, grid)
}
