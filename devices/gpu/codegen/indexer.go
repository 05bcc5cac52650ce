package codegen

import (
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func init() { sequenceOpEmitters[abi.OpSelectBlocks] = (*generator).emitIndexer }

// indexerConfig configures IndexerTile, IndexerScoresF32 and select_top_blocks in indexer.cuh.
type indexerConfig struct {
	Heads, SelectedBlocks int
	Keys                  kvCacheLayout
	PageTable             int
	TileTokens            int // a power of two up to 16
	ScoreStride           int // elements per row of scores, which exceeds the block count
}

// indexerMMAConfig configures IndexerScores in indexer.cuh.
type indexerMMAConfig struct {
	Indexer                              indexerConfig
	WarpKeyFragments, WarpQueryFragments int
	Terms                                int // F16 terms of Q, as in flashAttentionConfig
}

const indexerWarps = 4

func (c indexerConfig) maxVisibleBlocks(s Shape) int {
	return s.Pages * devices.PageTokens / c.Keys.BlockTokens
}

// needsScores reports whether a token of the step may see more blocks than it selects.
func (c indexerConfig) needsScores(s Shape) bool { return c.maxVisibleBlocks(s) > c.SelectedBlocks }

func (c indexerMMAConfig) tileKeys() int { return 16 * indexerWarps * c.WarpKeyFragments }

func (c indexerMMAConfig) queryFragments() int {
	return ceilDiv(c.Indexer.Heads, 16/c.Indexer.TileTokens)
}

func (c indexerMMAConfig) sharedBytes() int {
	queryRows := 16 * plan.RoundUp(c.queryFragments(), c.WarpQueryFragments)
	rowBytes := 2*plan.RoundUp(c.Indexer.Keys.HeadDim, 16) + 16
	return (c.Terms*queryRows+c.tileKeys())*rowBytes + 4*queryRows
}

func (g *generator) getIndexerConfig(n *plan.Node) indexerConfig {
	keys := n.In[1]
	return indexerConfig{
		Heads: n.In[0].Shape[0], SelectedBlocks: n.Last(), Keys: g.getKVCacheLayout(keys), PageTable: keys.State.PageTable,
		TileTokens: 1, ScoreStride: plan.RoundUp(g.model.Config.Context/keys.BlockTokens()+1, 32),
	}
}

// selectIndexerMMA returns the largest tiles that fit in sharedBytes.
func (g *generator) selectIndexerMMA(n *plan.Node, sharedBytes int) (config indexerMMAConfig, applicable bool) {
	if n.In[1].State.Type == quant.F32 {
		return config, false
	}
	config = indexerMMAConfig{Indexer: g.getIndexerConfig(n), Terms: 2}
	if g.allowsF16Activations[n] {
		config.Terms = 1
	}
	maxTileTokens, maxKeyFragments := 1, 1
	if g.isPrefill() {
		maxTileTokens, maxKeyFragments = 16, 2
	}
	// The kernel has one stage of keys, so it relies on a second block on the SM to hide its loads.
	for _, limit := range []int{sharedBytes/2 - 1024, sharedBytes} {
		for config.WarpKeyFragments = maxKeyFragments; config.WarpKeyFragments >= 1; config.WarpKeyFragments-- {
			for config.Indexer.TileTokens = maxTileTokens; config.Indexer.TileTokens >= 1; config.Indexer.TileTokens /= 2 {
				config.WarpQueryFragments = min(config.queryFragments(), 4)
				if config.sharedBytes() <= limit {
					return config, true
				}
			}
		}
	}
	return config, false
}

// indexerScorer is a kernel template that computes the scores: IndexerScores or IndexerScoresF32.
type indexerScorer struct {
	template              string
	config                any
	indexer               indexerConfig
	tileKeys, sharedBytes int
}

func (g *generator) selectIndexerScorer(n *plan.Node, sharedBytes int) indexerScorer {
	if config, applicable := g.selectIndexerMMA(n, sharedBytes); applicable {
		return indexerScorer{"IndexerScores", config, config.Indexer, config.tileKeys(), config.sharedBytes()}
	}
	config := g.getIndexerConfig(n)
	return indexerScorer{"IndexerScoresF32", config, config, 16 * indexerWarps, 0}
}

func (g *generator) emitIndexer(group *plan.FusionGroup) error {
	n := group.Anchors[0]
	prologueBytes, isFusable := g.measurePrologue(group)
	scorer := g.selectIndexerScorer(n, g.target.SharedBytes)
	if !isFusable || prologueBytes+scorer.sharedBytes > g.target.SharedBytes {
		if err := g.emitUnfusedPrologue(group); err != nil {
			return err
		}
		group = withoutPrologue(group)
	}
	config := scorer.indexer
	maxTokens := g.maxRows(abi.TokenRows)
	maxTiles := maxSequenceTiles(Shape{Tokens: maxTokens, Sequences: g.model.Config.MaxSequences}, 1, config.TileTokens)
	tileBytes := 4 * config.TileTokens * config.ScoreStride
	chunkTiles := min(maxTiles, max(1, g.target.IndexerScoreBytes/tileBytes))
	scores := g.allocateTemporary(chunkTiles * tileBytes)

	scoring, err := g.buildIndexerScores(group, scorer, scores)
	if err != nil {
		return err
	}
	selection, err := g.buildIndexerTopK(n, config, scores)
	if err != nil {
		return err
	}
	for firstTile := 0; firstTile < maxTiles; firstTile += chunkTiles {
		countTiles := func(s Shape) int {
			return max(0, min(chunkTiles, maxSequenceTiles(s, 1, config.TileTokens)-firstTile))
		}
		g.launches = append(g.launches, scoring.withGrid(func(s Shape) Grid {
			if !config.needsScores(s) && firstTile > 0 {
				return Grid{} // the first launch always runs: it has the prologue, and every stage needs a kernel
			}
			splits := min(ceilDiv(config.maxVisibleBlocks(s), scorer.tileKeys), 4*g.target.SMCount/max(countTiles(s), 1))
			if !config.needsScores(s) {
				splits = 1
			}
			return Grid{X: countTiles(s), Y: max(splits, 1), Splits: firstTile}
		}), selection.withGrid(func(s Shape) Grid {
			if !config.needsScores(s) {
				return Grid{}
			}
			return Grid{X: countTiles(s), Y: config.TileTokens, Splits: firstTile}
		}))
	}
	return nil
}

func (l Launch) withGrid(grid func(Shape) Grid) *Launch {
	l.Grid = grid
	return &l
}

// buildIndexerScores returns a launch without a grid.
func (g *generator) buildIndexerScores(group *plan.FusionGroup, scorer indexerScorer, scores *plan.Buffer) (*Launch, error) {
	n, config := group.Anchors[0], scorer.indexer
	label := fmt.Sprintf("indexer scores heads=%d head_dim=%d tile_tokens=%d", config.Heads, config.Keys.HeadDim, config.TileTokens)
	w := g.newKernelWriter(label, indexerWarps*warpSize, 2)
	w.kernel.UsesMMA = scorer.sharedBytes > 0
	shared := w.allocateShared("Uint4", scorer.sharedBytes)
	w.writeLine("const %s<%s> indexer = {step, %s, {step, (int)args.header.splits, block_idx_x()}};",
		scorer.template, w.declareConfig(scorer.config), w.declareKVCache(n.In[1]))
	w.includeIndexerHeaders()
	w.writeLine("if (indexer.tile.token_count() == 0) return args.wait_for_inputs();")
	w.writeLine("indexer.prefetch(%s);", shared)
	prologue := w.runCacheWritingPrologue(group)
	weights := "broadcast(broadcast(1.0f))"
	if operand := n.FindInput("weights"); operand != nil {
		weights = prologue.matrixReader(operand)
	}
	w.writeLine("indexer.run(%s, %s, %s, (float*)%s);", shared, prologue.matrixReader(n.In[0]), weights, w.bufferAddress(scores))
	prologue.storeLiveOut("block_idx_x() + block_idx_y()")
	return w.build(nil)
}

// buildIndexerTopK returns a launch without a grid.
func (g *generator) buildIndexerTopK(n *plan.Node, config indexerConfig, scores *plan.Buffer) (*Launch, error) {
	w := g.newKernelWriter(fmt.Sprintf("indexer top %d", config.SelectedBlocks), 1024, 2)
	w.includeIndexerHeaders()
	w.writeLine("const IndexerTile<%s> tile(step, args.header.splits, block_idx_x());", w.declareConfig(config))
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("select_top_blocks(tile, block_idx_y(), (float*)%s, (int*)%s, %s);", w.bufferAddress(scores), w.nodeAddress(n), w.declareRadixSelector())
	return w.build(nil)
}

func (w *kernelWriter) includeIndexerHeaders() {
	for _, name := range []string{"kv_cache", "attention", "radix_select", "indexer"} {
		w.includeHeader(name)
	}
}
