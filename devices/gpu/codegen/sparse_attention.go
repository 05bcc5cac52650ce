package codegen

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	sequenceOpEmitters[abi.OpSparseAttention] = (*generator).emitSparseAttention
	sequenceOpEmitters[abi.OpCompressedAttention] = (*generator).emitSparseAttention
}

// kvAccess is how an attention kernel finds its KV rows. It mirrors the enum in attention.cuh.
type kvAccess = cConstant

const (
	denseKV      kvAccess = "KVAccess::Dense"
	maskedKV     kvAccess = "KVAccess::Masked"
	gatheredKV   kvAccess = "KVAccess::Gathered"
	compressedKV kvAccess = "KVAccess::Compressed"
)

func (c attentionConfig) gathers() bool { return c.Access == gatheredKV || c.Access == compressedKV }

// maxGatheredRows bounds the KV rows that one query gathers, in a sequence of tokenCount tokens.
func (c attentionConfig) maxGatheredRows(tokenCount int) int {
	blockCount := tokenCount / c.BlockTokens
	if c.SelectedBlocks > 0 {
		blockCount = min(blockCount, c.SelectedBlocks)
	}
	if c.Access == compressedKV {
		return min(tokenCount, c.SlidingWindow) + blockCount
	}
	return min(tokenCount, (blockCount+1)*c.BlockTokens-1)
}

// emitSparseAttention emits a kernel that gathers each token's KV rows. In prefill it may add dense attention under a
// mask, which shares each KV tile among many tokens, and so is faster while the sequences are short.
func (g *generator) emitSparseAttention(group *plan.FusionGroup) error {
	op := g.newAttentionOp(group.Anchors[0])
	if selection := op.FindInput("selection"); selection != nil {
		op.selection = g.nodeBuffer(selection)
		op.config.SelectedBlocks = selection.Last()
		op.config.BlockTokens = selection.BlockTokens()
	}
	if op.Op == abi.OpCompressedAttention {
		compressed := op.In[2]
		op.config.Access = compressedKV
		op.config.BlockTokens = compressed.BlockTokens()
		op.config.CompressedPageTable = compressed.State.PageTable
		return g.emitAttentionKernels(group, op)
	}
	if maxPages := g.selectMaxMaskedPages(op); maxPages > 0 {
		masked := op
		masked.maxPages = maxPages
		if err := g.emitMaskedAttention(group, masked); err != nil {
			return err
		}
		op.minPages = maxPages + 1
	}
	op.config.Access = gatheredKV
	return g.emitAttentionKernels(group, op)
}

// selectMaxMaskedPages returns the longest sequence, in pages, for which the mask is faster; 0 if it never is.
func (g *generator) selectMaxMaskedPages(op attentionOp) int {
	// Gathering a KV row takes as long as multiplying it by this many query rows.
	gatherCostInQueryRows := 32
	if config, usesWGMMA := g.selectWGMMAAttention(op); usesWGMMA && !config.SplitHeadDim {
		gatherCostInQueryRows = 136 // on an H200
	}
	const maxMaskBlocks = 1 << 16
	c := op.config
	if _, usesMMA := g.selectFlashAttention(op, g.target.SharedBytes, 2); !usesMMA || !g.isPrefill() || 2*c.groupSize() > gatherCostInQueryRows {
		return 0
	}
	blockCount := min(c.SelectedBlocks*gatherCostInQueryRows/c.groupSize(), maxMaskBlocks)
	return ceilDiv(min(blockCount*c.BlockTokens, g.model.Config.Context), devices.PageTokens)
}

// emitMaskedAttention emits a kernel that converts the selection to a bitmask, and attention under that mask.
func (g *generator) emitMaskedAttention(group *plan.FusionGroup, op attentionOp) error {
	const overhangPages = 2 // a KV tile may extend past its sequence
	op.config.Access = maskedKV
	op.config.MaskWords = ceilDiv((op.maxPages+overhangPages)*devices.PageTokens, 32*op.config.BlockTokens)
	mask := g.allocateTemporary(4 * op.config.MaskWords * g.maxRows(abi.TokenRows))

	w := g.newKernelWriter("selection mask", 128, 1)
	w.includeHeader("kv_cache")
	w.includeHeader("attention")
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("if (block_idx_x() < step.token_count) build_selection_mask<AttentionVariant<%s>>(step, block_idx_x(), (const int*)%s, (int*)%s, %s);",
		w.declareConfig(op.config), w.bufferAddress(op.selection), w.bufferAddress(mask), w.allocateShared("int", 4*op.config.MaskWords))
	if err := w.appendLaunch(op.restrictGrid(gridPerRow(abi.TokenRows, 1))); err != nil {
		return err
	}
	op.selection = mask
	return g.emitAttentionKernels(group, op)
}
