package gpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// The fused prologue (norms, RoPE and the KV cache writes) competes with the KV tiles for shared memory.
func TestEveryHeadGeometryHasBatch1FlashAttention(t *testing.T) {
	all := plugins.All()
	a := all[slices.IndexFunc(all, func(a sdk.Arch) bool { return a.Name == "gemma3" })]
	for _, headDim := range []int{64, 128, 256, 512} {
		for _, heads := range [][2]int{{8, 4}, {16, 2}, {16, 8}, {32, 16}, {64, 8}} {
			model := newModelWithGeometry(t, a, decoderMetadata(2048, 4096, heads[0], heads[1], headDim))
			for _, c := range []gpuSpec{t4, rtx5090, h100} {
				code := generateProgram(t, c, model, newServingConfig(c, model.Graph))
				if err := code.Batch1Fallbacks[abi.EntryMain]; err != nil && strings.Contains(err.Error(), "attention") {
					t.Errorf("%v heads of %d on %s: %v", heads, headDim, c.Architecture, err)
				}
				if slices.ContainsFunc(code.Kernels, func(k *codegen.Kernel) bool { return strings.Contains(k.Definition, "attention_f32(") }) {
					t.Errorf("%v heads of %d on %s have no flash attention", heads, headDim, c.Architecture)
				}
			}
		}
	}
}
