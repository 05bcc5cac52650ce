package codegen

import "github.com/archhost/archhost/devices/plan"

// kvCacheLayout configures PagedKVCache in kv_cache.cuh.
type kvCacheLayout struct {
	Type            cConstant // a KVType
	Heads, HeadDim  int
	BlockTokens     int // tokens per row
	PageStrideBytes int
}

func (g *generator) getKVCacheLayout(store *plan.Node) kvCacheLayout {
	return kvCacheLayout{
		Type:            cConstant("KVType::" + store.State.Type.String()),
		Heads:           store.Shape[0],
		HeadDim:         store.Last(),
		BlockTokens:     store.BlockTokens(),
		PageStrideBytes: g.model.BlockBytes[store.State.Group],
	}
}

// declareKVCache returns the name of a store node's PagedKVCache.
func (w *kernelWriter) declareKVCache(store *plan.Node) string {
	w.includeHeader("kv_cache")
	return w.declareVariable("PagedKVCache<%s>{%s}", w.declareConfig(w.g.getKVCacheLayout(store)), w.addArgument(Arg{State: store.State}))
}

// runCacheWritingPrologue waits for the previous kernel and runs a group's fused prologue, after which the block
// can read the KV rows that it appended.
func (w *kernelWriter) runCacheWritingPrologue(group *plan.FusionGroup) *rowWriter {
	prologue := w.fusePrologue(group)
	prologue.waitForInputs()
	prologue.computeNodes()
	if len(prologue.nodes) > 0 {
		w.writeLine("sync_block();")
	}
	return prologue
}

// measurePrologue returns the shared memory that a group's fused prologue takes in a kernel of up to
// maxFlashAttentionThreads. isFusable is false if it is too long.
func (g *generator) measurePrologue(group *plan.FusionGroup) (sharedBytes int, isFusable bool) {
	w := g.newKernelWriter("", maxFlashAttentionThreads, 1)
	w.runCacheWritingPrologue(group)
	return w.kernel.SharedBytes, w.err == nil
}

// withoutPrologue returns what remains of a sequence op's group after emitUnfusedPrologue.
func withoutPrologue(group *plan.FusionGroup) *plan.FusionGroup {
	return &plan.FusionGroup{Rows: group.Rows, Anchors: group.Anchors}
}
