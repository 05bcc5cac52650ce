package codegen

import (
	"fmt"
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func init() {
	sequenceOpEmitters[abi.OpAttention] = (*generator).emitAttention
	sequenceOpEmitters[abi.OpAttentionSpans] = (*generator).emitAttention
	sequenceOpEmitters[abi.OpAttentionRelative] = (*generator).emitAttention
}

// attentionConfig configures AttentionVariant in attention.cuh.
type attentionConfig struct {
	QueryHeads    int
	OutputHeadDim int // the leading columns of Values that are used
	Keys, Values  kvCacheLayout
	PageTable     int // see plan.State.PageTable
	SlidingWindow int // 0 for none
	Causal        bool
	SeesSpans     bool // see abi.OpAttentionSpans
	Chunked       bool // SlidingWindow is the length of aligned chunks
	// The relative position bias has BiasWidth offsets from BiasStart on; 0 for no bias.
	BiasStart, BiasWidth int
	// The elements between the rows of consecutive tokens; 0 for a constant.
	BiasTokenStride, SinksTokenStride int

	Access kvAccess
	// A selection has up to SelectedBlocks blocks of BlockTokens tokens; 0 for no selection.
	SelectedBlocks, BlockTokens int
	MaskWords                   int // per token, with maskedKV
	CompressedPageTable         int // with compressedKV, under which Keys is the recent cache and Values the compressed one
}

// attentionOp is an attention node with one way to access its KV rows.
type attentionOp struct {
	*plan.Node
	config             attentionConfig
	selection          *plan.Buffer // the block indices, or their bitmask; nil for none
	minPages, maxPages int          // the range of Shape.Pages in which its kernels run
}

// restrictGrid returns a grid that skips the launch outside the op's range of pages.
func (op attentionOp) restrictGrid(grid func(Shape) Grid) func(Shape) Grid {
	return func(s Shape) Grid {
		if s.Pages < op.minPages || s.Pages > op.maxPages {
			return Grid{}
		}
		return grid(s)
	}
}

// readsValuesFromKeys reports whether each KV row is both key and value.
func (op attentionOp) readsValuesFromKeys() bool {
	return op.In[1] == op.In[2] || op.config.Access == compressedKV
}

func (g *generator) newAttentionOp(n *plan.Node) attentionOp {
	keys := n.In[1]
	config := attentionConfig{
		QueryHeads:       n.Shape[0],
		OutputHeadDim:    n.Last(),
		Keys:             g.getKVCacheLayout(keys),
		Values:           g.getKVCacheLayout(n.In[2]),
		PageTable:        keys.State.PageTable,
		SlidingWindow:    keys.Limit,
		Causal:           n.Attrs.Mode != abi.Bidirectional,
		SeesSpans:        n.Op == abi.OpAttentionSpans,
		Chunked:          n.Attrs.Mode == abi.Chunked,
		Access:           denseKV,
		BlockTokens:      1,
		BiasTokenStride:  getTokenStride(n.FindInput("bias")),
		SinksTokenStride: getTokenStride(n.FindInput("sinks")),
	}
	if bias := n.FindInput("bias"); bias != nil {
		config.BiasStart = n.Attrs.Start
		config.BiasWidth = bias.Last()
	}
	return attentionOp{Node: n, config: config, maxPages: math.MaxInt}
}

// getTokenStride returns the row size of an optional operand that has token rows, and otherwise 0.
func getTokenStride(operand *plan.Node) int {
	if operand == nil || operand.Constant != nil {
		return 0
	}
	return operand.Size()
}

// maxBlocks bounds the grid's x dimension, for tiles of tileQ query rows.
func (c attentionConfig) maxBlocks(s Shape, tileQ int) int {
	rowsPerToken := c.groupSize()
	if c.gathers() {
		rowsPerToken = plan.RoundUp(rowsPerToken, tileQ)
	}
	return c.Keys.Heads * maxSequenceTiles(s, rowsPerToken, tileQ)
}

// groupSize is the number of query heads that share a KV head.
func (c attentionConfig) groupSize() int { return c.QueryHeads / c.Keys.Heads }

// maxPages bounds the pages that one query tile attends to.
func (c attentionConfig) maxPages(s Shape) int {
	if c.gathers() {
		return ceilDiv(c.maxGatheredRows(s.Pages*devices.PageTokens), devices.PageTokens)
	}
	if c.SlidingWindow > 0 {
		return min(s.Pages, (c.SlidingWindow+s.Tokens)/devices.PageTokens+1)
	}
	return s.Pages
}

func (c attentionConfig) label(tileQ int) string {
	prefix := map[kvAccess]string{maskedKV: "masked ", gatheredKV: "sparse ", compressedKV: "compressed "}[c.Access]
	return fmt.Sprintf("%sattention heads=%d/%d head_dim=%d tile_q=%d", prefix, c.QueryHeads, c.Keys.Heads, c.Keys.HeadDim, tileQ)
}

// partialsBytes returns the size of the partial states of blockCount blocks.
func (c attentionConfig) partialsBytes(blockCount, tileQ int) int {
	return 4 * blockCount * tileQ * (c.OutputHeadDim + 2)
}

func hasF32KVCache(n *plan.Node) bool {
	return n.In[1].State.Type == quant.F32 || n.In[2].State.Type == quant.F32
}

func (g *generator) emitAttention(group *plan.FusionGroup) error {
	return g.emitAttentionKernels(group, g.newAttentionOp(group.Anchors[0]))
}

// emitAttentionKernels emits the first applicable kernel, in descending order of speed.
func (g *generator) emitAttentionKernels(group *plan.FusionGroup, op attentionOp) error {
	if config, applicable := g.selectWGMMAAttention(op); applicable {
		return g.emitWGMMAAttention(op, config)
	}
	// The kernel reads the operands after q, keys and values from global memory.
	isInPrologue := func(operand *plan.Node) bool { return slices.Contains(group.Prologue, operand.ViewSource()) }
	if prologueBytes, isFusable := g.measurePrologue(group); isFusable && !slices.ContainsFunc(op.In[3:], isInPrologue) {
		if config, applicable := g.selectFlashAttention(op, g.target.SharedBytes-prologueBytes, 2); applicable {
			return g.emitFlashAttention(group, op, config)
		}
	}
	if err := g.emitUnfusedPrologue(group); err != nil {
		return err
	}
	for _, stages := range []int{2, 1} {
		if config, applicable := g.selectFlashAttention(op, g.target.SharedBytes, stages); applicable {
			return g.emitFlashAttention(withoutPrologue(group), op, config)
		}
	}
	return g.emitF32Attention(op)
}

// formatOperandAddress returns the address of an optional F32 operand, which is a constant or has token rows.
func (w *kernelWriter) formatOperandAddress(operand *plan.Node) string {
	switch {
	case operand == nil:
		return "nullptr"
	case operand.Constant != nil:
		return "(const float*)" + w.floatsAddress(operand)
	}
	return "(const float*)" + w.nodeAddress(operand)
}

// declareAttentionArguments returns the list of the AttentionVariant, the keys and the values.
func (w *kernelWriter) declareAttentionArguments(op attentionOp) string {
	keys := w.declareKVCache(op.In[1])
	values := w.declareKVCache(op.In[2])
	w.includeHeader("attention")
	sinks := w.formatOperandAddress(op.FindInput("sinks"))
	bias := w.formatOperandAddress(op.FindInput("bias"))
	selection := "nullptr"
	if op.selection != nil {
		selection = "(const int*)" + w.bufferAddress(op.selection)
	}
	scale := max(op.Attrs.Scale, 1e-30) // must stay positive in F32
	return fmt.Sprintf("AttentionVariant<%s>{%s, %s, %s, %s, %s}, %s, %s",
		w.declareConfig(op.config), formatFloat(scale), formatFloat(op.Attrs.SoftCap), sinks, bias, selection, keys, values)
}

// emitMergeStates emits the kernel that merges KV splits. It is skipped when attentionGrid has one split.
func (g *generator) emitMergeStates(n *plan.Node, partials *plan.Buffer, attentionGrid func(Shape) Grid) error {
	threads := 64
	if g.isBatch1() || g.isPrefill() {
		threads = 256
	}
	w := g.newKernelWriter("merge attention states", threads, 1)
	w.includeHeader("kv_cache")
	w.includeHeader("attention")
	heads := n.Shape[0]
	arguments := fmt.Sprintf("(const float*)%s, args.header.splits, (float*)%s, row", w.bufferAddress(partials), w.nodeAddress(n))
	w.writeLine("args.wait_for_inputs();")
	var countBlocks func(rowCount int) int
	if g.isPrefill() {
		w.writeLine("if (const int row = block_idx_x() * (THREADS / WARP) + warp_id(); row < step.token_count * %d)", heads)
		w.writeLine("  merge_states_per_warp<%d>(%s);", n.Last(), arguments)
		countBlocks = func(rowCount int) int { return ceilDiv(rowCount, threads/warpSize) }
	} else {
		blocksPerRow := ceilDiv(n.Last(), warpSize)
		w.writeLine("if (const int row = block_idx_x() / %d; row < step.token_count * %d)", blocksPerRow, heads)
		w.writeLine("  merge_states<%d>(%s, block_idx_x() %% %d * WARP, %s);", n.Last(), arguments, blocksPerRow, w.allocateShared("AttentionState", 12*threads))
		countBlocks = func(rowCount int) int { return rowCount * blocksPerRow }
	}
	return w.appendLaunch(func(s Shape) Grid {
		if splits := attentionGrid(s).Y; splits > 1 {
			return Grid{X: countBlocks(s.Tokens * heads), Y: 1, Splits: splits}
		}
		return Grid{}
	})
}

func (g *generator) emitF32Attention(op attentionOp) error {
	const warps = 4
	w := g.newKernelWriter("F32 attention", warps*warpSize, 1)
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("attention_f32(%s, step, (const float*)%s, (float*)%s);",
		w.declareAttentionArguments(op), w.nodeAddress(op.In[0]), w.nodeAddress(op.Node))
	return w.appendLaunch(func(s Shape) Grid { return Grid{X: maxSequenceTiles(s, op.Shape[0], warps), Y: 1} })
}
