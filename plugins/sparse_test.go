package plugins_test

import (
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
)

func TestInvalidSparseMetadataIsRejectedByName(t *testing.T) {
	for _, c := range []struct {
		arch, key string
		value     any
	}{
		{"qwen4exp", "attention.indexer.top_k", int64(18)},
		{"qwen4exp", "ple.head_offsets", []int64{0, 100}},
		{"qwen4exp", "ple.layer_multipliers", []int64{3, 5}},
		{"glm-dsa", "attention.indexer.types", []bool{false, true}},
		{"deepseek4", "attention.compress_ratios", []int64{0, 8, 128}},
		{"glm5-next", "attention.indexer.kpool_select_tail", false},
		{"glm5-next", "rope.dimension_count", int64(32)},
	} {
		f := newFixture(t, c.arch, nil)
		f.Keys[c.key] = c.value
		f.expectError(c.key)
	}
}

// llama.cpp tells GLM-5.2 from GLM-5 by the context length, in files without attention.indexer.types.
func TestGLM5IndexerDefault(t *testing.T) {
	for context, expected := range map[int64]int{202752: 8, 1 << 20: 4} {
		f := newFixture(t, "glm-dsa", abi.Metadata{"block_count": int64(8), "attention.indexer.types": slices.Repeat([]bool{true}, 8)})
		delete(f.Keys, "attention.indexer.types")
		f.Keys["context_length"] = context
		if count := len(f.findNodes(abi.EntryMain, abi.OpSelectBlocks)); count != expected {
			t.Errorf("with the context length %d there are %d indexers, expected %d", context, count, expected)
		}
	}
}

func TestQwen4ReadsAPaddedFP8Table(t *testing.T) {
	f := newFixture(t, "qwen4exp", abi.Metadata{"ple.head_vocab_sizes": []int64{160_000_003, 160_000_017}, "ple.head_offsets": []int64{0, 160_000_003}})
	f.putTensor("per_layer_token_embd.weight", 320_000_128, 32)
	f.putTensor("per_layer_token_embd.scale", 1)
	entry := f.buildGraph().Entry(abi.EntryMain)
	isScaled := slices.ContainsFunc(entry.Nodes, func(n abi.Node) bool {
		return n.Op == abi.OpMul && entry.Nodes[n.Inputs[1]].Name == "per_layer_token_embd.scale"
	})
	if !isScaled {
		t.Error("no node multiplies by per_layer_token_embd.scale")
	}
}
