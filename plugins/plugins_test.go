package plugins_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// modelFixture is a model's metadata and tensor list, which tests edit into the layouts of published files.
type modelFixture struct {
	t    *testing.T
	arch sdk.Arch
	abi.BuildRequest
}

// newFixture returns an architecture's example model with some keys overridden, and every tensor that it needs.
func newFixture(t *testing.T, name string, keys abi.Metadata) *modelFixture {
	t.Helper()
	arch, err := sdk.Find(plugins.All(), name)
	if err != nil {
		t.Fatal(err)
	}
	f := &modelFixture{t, arch, abi.BuildRequest{Prefix: name, Keys: arch.Describe().Example, Vocabulary: 100, NoFile: true}}
	maps.Copy(f.Keys, keys)
	for _, e := range f.buildGraph().Entries {
		for _, n := range e.Nodes {
			if n.Op == abi.OpWeight {
				f.putTensor(n.Name, n.Shape...)
			}
		}
	}
	f.NoFile = false
	return f
}

func (f *modelFixture) putTensor(name string, shape ...int) {
	f.Tensors = slices.DeleteFunc(f.Tensors, func(t abi.TensorInfo) bool { return t.Name == name })
	f.Tensors = append(f.Tensors, abi.TensorInfo{Name: name, Shape: shape})
}

func (f *modelFixture) removeTensors(prefix string) {
	f.Tensors = slices.DeleteFunc(f.Tensors, func(t abi.TensorInfo) bool { return strings.HasPrefix(t.Name, prefix) })
}

func (f *modelFixture) buildGraph() *abi.Graph {
	f.t.Helper()
	g, err := f.arch.Graph(f.BuildRequest)
	if err != nil {
		f.t.Fatalf("%s: %v", f.arch.Name, err)
	}
	return g
}

func (f *modelFixture) expectError(expected string) {
	f.t.Helper()
	if _, err := f.arch.Graph(f.BuildRequest); err == nil || !strings.Contains(err.Error(), expected) {
		f.t.Errorf("%s: got %v, expected %q", f.arch.Name, err, expected)
	}
}

func (f *modelFixture) findNodes(entry string, op abi.Op) []abi.Node {
	f.t.Helper()
	return slices.DeleteFunc(f.buildGraph().Entry(entry).Nodes, func(n abi.Node) bool { return n.Op != op })
}

func TestEveryTensorIsValidated(t *testing.T) {
	for _, arch := range plugins.All() {
		f := newFixture(t, arch.Name, nil)
		allTensors := slices.Clone(f.Tensors)
		for _, tensor := range allTensors {
			f.putTensor(tensor.Name, append(slices.Clone(tensor.Shape), 3)...)
			f.expectError(tensor.Name + ": expected [")
			f.Tensors = slices.Clone(allTensors)
		}
		f.putTensor("blk.0.stray.weight", 4)
		f.expectError(`does not use the file's tensor "blk.0.stray.weight"`)
	}
}

// For any metadata value, the result is a valid graph or a one-line error, never a panic or a hang.
func TestInvalidMetadata(t *testing.T) {
	values := []any{nil, int64(0), int64(-1), int64(3), int64(abi.MaxAxis), int64(math.MaxInt64), 0.0, -1.5, math.NaN(), "x\ny", true, []int64{}}
	optional := []string{
		"rope.freq_base", "rope.dimension_count", "rope.scaling.factor", "rope.scaling.attn_factor", "nextn_predict_layers",
		"attention.recurrent_layers", "expert_weights_scale", "pooling_type",
	}
	for _, arch := range plugins.All() {
		t.Run(arch.Name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, arch.Name, nil)
			for _, key := range slices.AppendSeq(slices.Clip(optional), maps.Keys(f.Keys)) {
				for _, value := range values {
					request := f.BuildRequest
					request.Keys = maps.Clone(f.Keys)
					request.Keys[key] = value
					if _, err := arch.Graph(request); err != nil && (strings.Contains(err.Error(), "panic") || strings.Contains(err.Error(), "\n")) {
						t.Errorf("%s with %s = %v: %v", arch.Name, key, value, err)
					}
				}
			}
		})
	}
}

func TestUnsupportedKeysAreRejected(t *testing.T) {
	for _, c := range []struct {
		arch, key string
		value     any
	}{
		{"qwen2", "expert_count", int64(8)},
		{"llama", "final_logit_softcapping", 30.0},
		{"gemma3", "attn_logit_softcapping", 50.0},
		{"gemma3", "attention.causal", false},
		{"olmoe", "expert_gating_func", int64(2)},
		{"lfm2moe", "expert_gating_func", int64(1)},
		{"lfm2", "attention.sliding_window", int64(64)},
		{"qwen3", "expert_count", int64(8)},
		{"llama", "rope.scaling.type", "dynamic"},
		{"qwen2", "attention.sliding_window", int64(64)},
		{"qwen35", "final_logit_softcapping", 30.0},
		{"qwen3moe", "attention.causal", false},
		{"deepseek2", "expert_gating_func", int64(3)},
		{"deepseek2", "nextn_predict_layers", int64(2)},
		{"deepseek2", "attention.temperature_scale", 0.1},
		{"bert", "pooling_type", int64(9)},
		{"bert", "expert_count", int64(8)},
		{"qwen3", "pooling_type", int64(sdk.RankPooling)},
		{"qwen3", "embedding_length_out", int64(32)},
		{"llama", "vocab_size_out", int64(50)},
		{"llama", "classifier_free_guidance", true},
		{"llama", "rope.scaling.yarn_ext_factor", 0.5},
		{"llama", "rope.scaling.yarn_attn_factor", 0.5},
		{"qwen35", "rope.section_order", "zyxt"},
		{"qwen35", "rope.dimension_sections", []int64{2, 2, 2, 2}},
		{"qwen3moe", "expert_group_count", int64(2)},
		{"qwen35moe", "expert_group_count", int64(2)},
	} {
		f := newFixture(t, c.arch, nil)
		f.Keys[c.key] = c.value
		f.expectError(c.arch + "." + c.key)
	}
}

func TestUnsupportedConfigsAreRejected(t *testing.T) {
	for _, c := range []struct {
		modelType, settings, key string
		rejected                 bool
	}{
		{"llama", `"sliding_window": 64`, "sliding_window", true},
		{"llama", `"sliding_window": 512`, "sliding_window", false},
		{"llama", `"rope_scaling": {"type": "dynamic"}`, "dynamic", true},
		{"llama", `"quantization_config": {"quant_method": "awq"}`, "quant_method", true},
		{"qwen2", `"use_sliding_window": true`, "use_sliding_window", true},
		{"qwen3", `"pooling": {"pooling_mode_max_tokens": true}`, "pooling_mode_max_tokens", true},
		{"qwen3", `"pooling": {"pooling_mode_mean_tokens": true, "pooling_mode_lasttoken": true}`, "pooling_mode", true},
		{"qwen3", `"pooling": {"pooling_mode": ["mean", "cls"]}`, "pooling_mode", true},
		{"mistral", `"sliding_window": 64`, "sliding_window", false},
		{"ministral", `"sliding_window": 64, "layer_types": ["chunked_attention"]`, "layer_types", true},
		{"mixtral", `"hidden_act": "relu"`, "hidden_act", true},
		{"gemma2", `"hidden_activation": "gelu"`, "hidden_activation", true},
		{"olmoe", `"clip_qkv": 8.0`, "clip_qkv", true},
		{"olmoe", `"norm_topk_prob": true`, "norm_topk_prob", true},
		{"qwen2_moe", `"mlp_only_layers": [0]`, "mlp_only_layers", true},
		{"qwen3_next", `"norm_topk_prob": false`, "norm_topk_prob", true},
		{"phi3", `"rope_scaling": {"type": "yarn"}`, "yarn", true},
		{"lfm2", `"conv_bias": true`, "conv_bias", true},
		{"minicpm", `"sparse_config": {"topk": 64}`, "sparse_config", true},
		{"deepseek_v2", `"topk_method": "group_limited_greedy"`, "topk_method", true},
	} {
		arch := plugins.All()[slices.IndexFunc(plugins.All(), func(a sdk.Arch) bool { return a.HuggingFace[c.modelType] != nil })]
		config := fmt.Appendf(nil, `{"model_type": %q, "vocab_size": 8, "hidden_size": 8, "num_hidden_layers": 1,
			"num_attention_heads": 1, "rms_norm_eps": 1e-6, "max_position_embeddings": 512, %s}`, c.modelType, c.settings)
		// Without tensors there is always an error; the test is whether it names the config key.
		_, err := arch.Mapping(abi.ImportRequest{Format: abi.FormatHuggingFace, Config: config})
		if strings.Contains(fmt.Sprint(err), c.key) != c.rejected {
			t.Errorf("%s with %s: %v", c.modelType, c.settings, err)
		}
	}
}

func TestErrorIsReportedOnce(t *testing.T) {
	f := newFixture(t, "llama", nil)
	f.removeTensors("token_embd.")
	if _, err := f.arch.Graph(f.BuildRequest); strings.Count(fmt.Sprint(err), "token_embd") != 1 {
		t.Errorf("got %v, expected token_embd named once", err)
	}
}

func TestFusedQKVKeepsItsOrder(t *testing.T) {
	f := newFixture(t, "qwen2", abi.Metadata{"block_count": int64(1)})
	for _, part := range []string{"q", "k", "v"} {
		f.removeTensors("blk.0.attn_" + part + ".")
	}
	f.putTensor("blk.0.attn_qkv.weight", 256, 128)
	f.putTensor("blk.0.attn_qkv.bias", 256)
	main := f.buildGraph().Entries[0]
	rows := func(node int) string {
		for main.Nodes[node].Op != abi.OpSlice {
			node = main.Nodes[node].Inputs[0]
		}
		return fmt.Sprint(main.Nodes[node].Start, "+", main.Nodes[node].Count)
	}
	in := f.findNodes(abi.EntryMain, abi.OpAttention)[0].Inputs
	if actual, expected := []string{rows(in[0]), rows(in[1]), rows(in[2])}, []string{"0+128", "128+64", "192+64"}; !slices.Equal(actual, expected) {
		t.Errorf("q, k and v are the rows %v, expected %v", actual, expected)
	}
}

func TestLatentCacheInBothLayouts(t *testing.T) {
	legacy := abi.Metadata{
		"attention.key_length_mla": nil, "attention.value_length_mla": nil,
		"attention.key_length": int64(64), "attention.value_length": int64(32), "attention.head_count_kv": int64(4),
	}
	for _, keys := range []abi.Metadata{nil, legacy} {
		main := newFixture(t, "deepseek2", keys).buildGraph().Entries[0]
		types, _ := main.Types()
		stored := 0
		for i, n := range main.Nodes {
			if n.Op == abi.OpStore {
				stored += types[i].Size()
			}
		}
		if expected := 2 * (64 + 32); stored != expected {
			t.Errorf("the KV cache has %d elements per token, expected %d", stored, expected)
		}
	}
}

func TestGLMGatingDefault(t *testing.T) {
	f := newFixture(t, "deepseek2", abi.Metadata{"block_count": int64(47), "expert_gating_func": nil})
	if len(f.findNodes(abi.EntryMain, abi.OpSoftmax)) != 46 {
		t.Error("another vocabulary should mean softmax")
	}
	f.Vocabulary = 154880
	f.putTensor("token_embd.weight", f.Vocabulary, 64)
	f.Keys["block_count"], f.Keys["nextn_predict_layers"] = int64(48), int64(1)
	f.putTensor("blk.47.nextn.enorm.weight", 64)
	if len(f.findNodes(abi.EntryMain, abi.OpSigmoid)) != 46 {
		t.Error("GLM-4.7-Flash's sizes should mean sigmoid")
	}
}

func TestMTPHeadLayouts(t *testing.T) {
	f := newFixture(t, "qwen35moe", nil)
	f.putTensor("output.weight", 100, 64)
	mtpTensors := []string{"blk.2.nextn.embed_tokens.weight", "blk.2.nextn.shared_head_head.weight", "blk.2.nextn.shared_head_norm.weight"}
	uses := func(names ...string) bool {
		return slices.ContainsFunc(f.findNodes(abi.EntryDraft, abi.OpWeight), func(n abi.Node) bool { return slices.Contains(names, n.Name) })
	}
	if !uses("token_embd.weight") || !uses("output.weight") || !uses("output_norm.weight") {
		t.Error("an MTP head without tensors of its own should use the main model's")
	}
	f.putTensor(mtpTensors[0], 100, 64)
	f.putTensor(mtpTensors[1], 100, 64)
	f.putTensor(mtpTensors[2], 64)
	if uses("token_embd.weight", "output.weight", "output_norm.weight") {
		t.Error("an MTP head with tensors of its own should not use the main model's")
	}
	f.removeTensors("blk.0.")
	f.removeTensors("blk.1.")
	f.expectError("only an MTP head")
}

func TestAnnouncedMTPLayerMayBeAbsent(t *testing.T) {
	for _, name := range []string{"qwen35", "qwen35moe", "deepseek2"} {
		f := newFixture(t, name, abi.Metadata{"block_count": int64(3), "nextn_predict_layers": int64(1)})
		f.removeTensors("blk.2.")
		if f.buildGraph().Entry(abi.EntryDraft) != nil {
			t.Errorf("%s has a draft entry point without MTP tensors", name)
		}
		// Here block_count omits the MTP layer, so the last layer must not be skipped instead.
		f.putTensor("blk.2.attn_norm.weight", 64)
		f.expectError("blk.2.attn_norm.weight")
	}
}

func TestEveryDecoderImplementsPooling(t *testing.T) {
	for _, arch := range plugins.All() {
		for _, poolingType := range []int64{sdk.MeanPooling, sdk.CLSPooling, sdk.LastPooling} {
			f := newFixture(t, arch.Name, nil)
			if arch.Name != "bert" {
				f.putTensor("output.weight", 100, int(f.Keys["embedding_length"].(int64)))
			}
			f.Keys["pooling_type"] = poolingType
			outputs := f.buildGraph().Entry(abi.EntryMain).Outputs
			_, hasEmbedding := outputs[sdk.Embedding]
			_, hasLogits := outputs[sdk.Logits]
			if !hasEmbedding || hasLogits {
				t.Errorf("%s with pooling_type %d has the outputs %v, expected an embedding and no logits", arch.Name, poolingType, outputs)
			}
		}
	}
}

func TestRecurrentFlagsOverrideTheInterval(t *testing.T) {
	f := newFixture(t, "qwen35", abi.Metadata{"attention.recurrent_layers": []bool{true, true, false}})
	if actual := len(f.findNodes(abi.EntryMain, abi.OpDeltaRule)); actual != 2 {
		t.Errorf("%d recurrent layers, expected 2", actual)
	}
}

// XLM-RoBERTa's files have one segment, stored as a vector.
func TestScoringReadsSegmentsWhenThereAreTwo(t *testing.T) {
	f := newFixture(t, "bert", abi.Metadata{"pooling_type": int64(4)})
	two := len(f.findNodes(abi.EntryMain, abi.OpInput))
	f.putTensor("token_types.weight", 64)
	if one := len(f.findNodes(abi.EntryMain, abi.OpInput)); two != 1 || one != 0 {
		t.Errorf("%d inputs with two segments and %d with one, expected 1 and 0", two, one)
	}
}

func TestYarnAttentionFactor(t *testing.T) {
	const key = "rope.scaling.yarn_attn_factor"
	defaultMagnitude := 1 + 0.1*math.Log(4)
	f := newFixture(t, "qwen3", abi.Metadata{"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0})
	for factor, expected := range map[float64]float64{1.25: 1.25, defaultMagnitude: defaultMagnitude, 0.87824887: defaultMagnitude} {
		f.Keys[key] = factor
		if actual := f.findNodes(abi.EntryMain, abi.OpRope)[0].Scale; math.Abs(actual-expected) > 1e-6 {
			t.Errorf("with %s = %g the magnitude is %g, expected %g", key, factor, actual, expected)
		}
	}
	for _, ambiguous := range []float64{1, 0.5} {
		f.Keys[key] = ambiguous
		f.expectError("qwen3." + key)
	}
}

// llama.cpp's converter records neither the attention scale nor the window pattern of Gemma.
func TestGemmaDefaults(t *testing.T) {
	for _, c := range []struct {
		arch              string
		layerCount        int64
		queryScalar       float64
		slidingLayerCount int
	}{{"gemma2", 42, 32, 21}, {"gemma2", 46, 16, 23}, {"gemma3", 48, 32, 40}, {"gemma3", 62, 16, 52}} {
		f := newFixture(t, c.arch, abi.Metadata{"block_count": c.layerCount, "attention.sliding_window_pattern": nil})
		if actual := f.findNodes(abi.EntryMain, abi.OpAttention)[0].Scale; math.Abs(actual-1/math.Sqrt(c.queryScalar)) > 1e-6 {
			t.Errorf("%s with %d layers has the attention scale %g, expected 1/√%g", c.arch, c.layerCount, actual, c.queryScalar)
		}
		stores := slices.DeleteFunc(f.findNodes(abi.EntryMain, abi.OpStore), func(n abi.Node) bool { return n.Window == 0 })
		if len(stores) != 2*c.slidingLayerCount {
			t.Errorf("%s with %d layers has %d sliding ones, expected %d", c.arch, c.layerCount, len(stores)/2, c.slidingLayerCount)
		}
	}
}

func TestWindowThatCoversTheContextIsDropped(t *testing.T) {
	f := newFixture(t, "phi3", abi.Metadata{"attention.sliding_window": int64(512)})
	for context, expected := range map[int]int{0: 0, 256: 0, 513: 512} {
		f.Context = context
		if actual := f.findNodes(abi.EntryMain, abi.OpStore)[0].Window; actual != expected {
			t.Errorf("with the context %d the window is %d, expected %d", context, actual, expected)
		}
	}
}

func TestObsoleteQwen3NextLayoutIsRejected(t *testing.T) {
	f := newFixture(t, "qwen3next", nil)
	f.putTensor("blk.0.ssm_in.weight", 384, 64)
	f.expectError("ssm_in")
}
