package plugins_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// listWindows returns the window of each layer that has a KV cache.
func (f *modelFixture) listWindows() (windows []int) {
	f.t.Helper()
	for _, n := range f.findNodes(abi.EntryMain, abi.OpStore) {
		if n.Mode == abi.Keys {
			windows = append(windows, n.Window)
		}
	}
	return windows
}

// llama.cpp's converter omits these windows or their patterns.
func TestDefaultWindows(t *testing.T) {
	for _, c := range []struct {
		arch     string
		window   any
		expected []int
	}{
		{"gpt-oss", int64(128), []int{128, 0, 128, 0, 128}},
		{"muse-glimmer", int64(2048), []int{2048, 2048, 2048, 0, 2048}},
		{"cohere2", int64(4096), []int{4096, 4096, 4096, 0, 4096}},
		{"laguna", int64(512), []int{0, 512, 512, 512, 0}},
		{"starcoder2", nil, []int{4096, 4096, 4096, 4096, 4096}},
		{"llama4", nil, []int{8192, 8192, 8192, 0, 8192}},
		{"llama4", int64(0), []int{0, 0, 0, 0, 0}},
	} {
		f := newFixture(t, c.arch, abi.Metadata{
			"block_count": int64(5), "context_length": int64(16384), "attention.head_count": int64(4),
			"attention.sliding_window": c.window, "attention.sliding_window_pattern": nil,
		})
		if actual := f.listWindows(); !slices.Equal(actual, c.expected) {
			t.Errorf("%s with the window %v has the windows %v, expected %v", c.arch, c.window, actual, c.expected)
		}
	}
}

// The published gpt-oss files lack yarn_truncate, and their model does not truncate.
func TestGPTOSSDoesNotTruncateYarn(t *testing.T) {
	f := newFixture(t, "gpt-oss", abi.Metadata{
		"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0, "rope.scaling.original_context_length": int64(4096),
	})
	getFrequencies := func() []float64 {
		nodes := f.buildGraph().Entry(abi.EntryMain).Nodes
		return nodes[f.findNodes(abi.EntryMain, abi.OpRope)[0].Inputs[1]].Values
	}
	byDefault := getFrequencies()
	for _, truncates := range []bool{false, true} {
		f.Keys["rope.scaling.yarn_truncate"] = truncates
		if isDefault := slices.Equal(getFrequencies(), byDefault); isDefault == truncates {
			t.Errorf("with yarn_truncate = %t, equality with the default frequencies is %t", truncates, isDefault)
		}
	}
}

func TestOnlyMaverickLacksQKNorm(t *testing.T) {
	countNorms := func(expertCount int64) int {
		return len(newFixture(t, "llama4", abi.Metadata{"expert_count": expertCount}).findNodes(abi.EntryMain, abi.OpRMSNorm))
	}
	if scout, maverick := countNorms(16), countNorms(128); scout != maverick+2 {
		t.Errorf("Scout has %d norms and Maverick %d, expected two more in Scout's layer with RoPE", scout, maverick)
	}
}

// The published Gemma 3n and Gemma 4 files keep the key and value tensors of the layers that share a KV cache.
func TestGemmaSkipsProjectionsOfSharedLayers(t *testing.T) {
	for _, arch := range []string{"gemma3n", "gemma4"} {
		f := newFixture(t, arch, nil)
		unused := []string{"blk.2.attn_k.weight", "blk.2.attn_k_norm.weight", "blk.2.attn_v.weight"}
		for _, name := range unused {
			f.putTensor(name, 64, 64)
		}
		if skipped, cacheCount := f.buildGraph().Skipped, len(f.listWindows()); !slices.Equal(skipped, unused) || cacheCount != 2 {
			t.Errorf("%s skips %v and has %d KV caches, expected %v and 2", arch, skipped, cacheCount, unused)
		}
		f.Keys["attention.shared_kv_layers"] = int64(2)
		f.expectError("attention.shared_kv_layers includes layer 1")
	}
}

func TestGLMSkipsMTPLayer(t *testing.T) {
	for _, arch := range []string{"glm4", "glm4moe"} {
		f := newFixture(t, arch, abi.Metadata{"block_count": int64(3), "nextn_predict_layers": int64(1)})
		expected := []string{"blk.2.attn_norm.weight", "blk.2.nextn.enorm.weight"}
		for _, name := range expected {
			f.putTensor(name, 64)
		}
		if skipped := f.buildGraph().Skipped; !slices.Equal(skipped, expected) {
			t.Errorf("%s skips %v, expected %v", arch, skipped, expected)
		}
	}
}

// These have the most nodes, the largest tables and the longest contexts.
func TestLargestPublishedGraphsAreValid(t *testing.T) {
	for _, c := range []struct {
		arch       string
		vocabulary int
		keys       sdk.Values
	}{
		{"gemma3n", 262400, sdk.Values{ // E4B
			"block_count": 35, "embedding_length": 2048, "feed_forward_length": 16384, "embedding_length_per_layer_input": 256,
			"attention.sliding_window_pattern": 5, "attention.shared_kv_layers": 15,
			"activation_sparsity_scale": slices.Concat(slices.Repeat([]float64{1.645}, 10), slices.Repeat([]float64{-math.MaxFloat32}, 25)),
		}},
		{"llama4", 202048, sdk.Values{ // Scout
			"block_count": 48, "context_length": 10485760, "embedding_length": 5120, "expert_count": 16, "expert_feed_forward_length": 8192,
			"interleave_moe_layer_step": 1, "attention.sliding_window": 8192, "attention.temperature_length": 8192,
		}},
		{"inkling2_loop", 200058, sdk.Values{ // Mini
			"block_count": 24, "context_length": 1048576, "embedding_length": 2304, "attention.sliding_window_pattern": 6,
			"attention.head_count": 24, "attention.head_count_kv": 8, "attention.key_length": 128,
			"attention.sliding_window": 1024, "attention.relative_extent": 1024, "attn_res.block_size": 6,
			"loop.start": 6, "loop.end": 18, "loop.count": 3,
		}},
	} {
		arch, err := sdk.Find(plugins.All(), c.arch)
		if err != nil {
			t.Fatal(err)
		}
		arch.Example = arch.Example.With(c.keys)
		if _, err := arch.Graph(abi.BuildRequest{Keys: arch.Describe().Example, Vocabulary: c.vocabulary, NoFile: true}); err != nil {
			t.Errorf("%s: %v", c.arch, err)
		}
	}
}

func TestUnsupportedDecoderKeysAreRejected(t *testing.T) {
	for _, c := range []struct {
		arch, key string
		value     any
	}{
		{"gemma3n", "altup.active_idx", int64(1)},
		{"gemma4", "attention.causal", false},
		{"lfm3", "attention.causal", false},
		{"zaya1", "expert_used_count", int64(2)},
		{"laguna", "expert_gating_func", int64(3)},
		{"inkling2_loop", "loop.end", int64(3)},
	} {
		f := newFixture(t, c.arch, nil)
		f.Keys[c.key] = c.value
		f.expectError(c.key)
	}
}

func TestUnsupportedDecoderConfigsAreRejected(t *testing.T) {
	for _, c := range []struct{ modelType, key, value string }{
		{"gemma4_text", "use_bidirectional_attention", `"all"`},
		{"gemma3n_text", "altup_correct_scale", "false"},
		{"gpt_oss", "swiglu_limit", "5.0"},
		{"lfm3", "use_attention_gate", "false"},
		{"lfm3_vl", "d1_attention", `"set"`},
		{"muse_glimmer_text", "post_norm_eps", "1e-5"},
		{"minimax_m2", "scoring_func", `"softmax"`},
		{"flint", "router_score_function", `"softmax"`},
		{"laguna", "moe_router_logit_softcapping", "5.0"},
		{"laguna", "moe_apply_router_weight_on_input", "true"},
		{"cohere2", "use_qk_norm", "true"},
		{"zaya", "cca_time1", "3"},
		{"inkling2_loop_text", "attn_res_normalize_values", "false"},
	} {
		arch := plugins.All()[slices.IndexFunc(plugins.All(), func(a sdk.Arch) bool { return a.HuggingFace[c.modelType] != nil })]
		config := fmt.Appendf(nil, `{"model_type": %q, %q: %s}`, c.modelType, c.key, c.value)
		_, err := arch.Mapping(abi.ImportRequest{Format: abi.FormatHuggingFace, Config: config})
		if !strings.Contains(fmt.Sprint(err), c.key) {
			t.Errorf("%s with %s = %s: got %v, expected an error that names the key", c.modelType, c.key, c.value, err)
		}
	}
}
