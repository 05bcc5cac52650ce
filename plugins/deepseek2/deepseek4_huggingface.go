package deepseek2

import (
	"slices"

	"github.com/archhost/archhost/sdk"
)

// The tensor names of DeepSeek's own code. transformers saves a few differently, and those follow on the same line.
var (
	v4ModelNames = sdk.Names{
		"norm":  "output_norm",
		"embed": "token_embd", "embed_tokens": "token_embd",
		"hc_head_fn": "output_hc_fn", "hc_head.hc_fn": "output_hc_fn",
		"hc_head_base": "output_hc_base", "hc_head.hc_base": "output_hc_base",
		"hc_head_scale": "output_hc_scale", "hc_head.hc_scale": "output_hc_scale",
	}
	v4AttentionNames = sdk.Names{
		"kv_norm": "attn_kv_a_norm", "norm": "attn_kv_a_norm",

		"wq_a": "attn_q_a", "q_norm": "attn_q_a_norm", "wq_b": "attn_q_b", "wkv": "attn_kv", "attn_sink": "attn_sinks",
		"wo_a": "attn_output_a", "wo_b": "attn_output_b", "indexer.wq_b": "indexer.attn_q_b", "indexer.weights_proj": "indexer.proj",
		"compressor.wkv": "attn_compressor_kv", "compressor.wgate": "attn_compressor_gate",
		"compressor.ape": "attn_compressor_ape", "compressor.norm": "attn_compressor_norm",
		"indexer.compressor.wkv": "indexer_compressor_kv", "indexer.compressor.wgate": "indexer_compressor_gate",
		"indexer.compressor.ape": "indexer_compressor_ape", "indexer.compressor.norm": "indexer_compressor_norm",
	}
	v4MoENames = sdk.Names{
		"experts.*.w1": "ffn_gate_exps", "experts.*.w3": "ffn_up_exps", "experts.*.w2": "ffn_down_exps",
		"shared_experts.w1": "ffn_gate_shexp", "shared_experts.w3": "ffn_up_shexp", "shared_experts.w2": "ffn_down_shexp",
	}
)

func translateV4(c sdk.Checkpoint) {
	c.Expect("hidden_act", "silu")
	c.Expect("scoring_func", "sqrtsoftplus")
	c.Expect("num_key_value_heads", 1)
	d := c.Decoder()
	c.CopyKeys(indexerKeys)
	c.CopyKeys(sdk.Names{
		"q_lora_rank": "attention.q_lora_rank", "sliding_window": "attention.sliding_window",
		"o_groups": "attention.output_group_count", "o_lora_rank": "attention.output_lora_rank",
		"n_routed_experts": "expert_count", "num_experts_per_tok": "expert_used_count",
		"moe_intermediate_size": "expert_feed_forward_length", "n_shared_experts": "expert_shared_count",
	})
	c.CopyFloats(sdk.Names{"routed_scaling_factor": "expert_weights_scale"})
	c.Set("expert_gating_func", sdk.SqrtSoftplusGating)
	c.Expect("norm_topk_prob", true)
	c.Set("expert_weights_norm", true)
	c.Set("attention.compress_ratios", readCompressRatios(c))
	translateV4Rope(c)

	for _, prefix := range []string{"mtp.", "vision.", "aligner.", "image_"} {
		c.Skip(prefix)
	}
	c.Copy("output", "head")
	c = c.Under("model")
	c.CopyAll(v4ModelNames)
	c.Set("hash_layer_count", 0)
	for layer := range c.Blocks("layers", d.Layers) {
		translateHyperConnections(layer)
		layer.CopyAll(sdk.Names{"attn_norm": "attn_norm", "ffn_norm": "ffn_norm"})
		layer.Under("attn").CopyAll(v4AttentionNames)
		translateV4MoE(layer.Under("ffn"))
	}
}

func translateV4MoE(moe sdk.Checkpoint) {
	moe.CopyAll(v4MoENames)
	moe.Put("ffn_gate_inp.weight", moe.Tensor("gate.weight"))
	moe.Skip("gate.bias") // hash routing reads none, and bias_vl is for image tokens
	if moe.HasTensor("gate.tid2eid") {
		moe.Set("hash_layer_count", moe.Index+1)
		moe.Put("ffn_gate_tid2eid.weight", moe.Tensor("gate.tid2eid"))
	} else {
		moe.Put("exp_probs_b.bias", moe.Tensor("gate.bias"))
	}
}

// readCompressRatios reads the published key, or the layer types that transformers saves.
func readCompressRatios(c sdk.Checkpoint) (ratios []int) {
	if !c.HasKey("layer_types") {
		return c.Ints("compress_ratios")
	}
	types := []string{"sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"}
	c.Expect("compress_rates."+types[1], sparseRatio)
	c.Expect("compress_rates."+types[2], heavyRatio)
	for _, name := range c.Texts("layer_types") {
		i := slices.Index(types, name)
		if i < 0 {
			c.Fail("layer_types has the element %q, expected one of %q", name, types)
			return nil
		}
		ratios = append(ratios, []int{0, sparseRatio, heavyRatio}[i])
	}
	return ratios
}

// translateV4Rope reads the published keys, whose scaling applies only to the layers with a compressed KV cache, or the
// two sections that transformers saves.
func translateV4Rope(c sdk.Checkpoint) {
	window, compressed := c.Section("rope_parameters.main").RopeSettings(), c.Section("rope_parameters.compress").RopeSettings()
	c.Expect("rope_parameters.main.rope_type", "default")
	compressed.Expect("attention_factor", 1)
	if c.HasKey("rope_parameters.compress.factor") && !compressed.HasKey("attention_factor") {
		c.Fail("rope_parameters.compress has no attention_factor; this plugin implements only 1")
	}
	compressed.Keys = compressed.With(sdk.Values{"partial_rotary_factor": 1.0})
	compressed.Rope(c.Dim("qk_rope_head_dim", "qk_rope_head_dim"))
	c.Unset("rope.scaling.attn_factor")
	c.Set("rope.freq_base", window.FloatOr("rope_theta", 10000))
	c.Set("attention.compress_rope_freq_base", c.Float(c.FirstKey("rope_parameters.compress.rope_theta", "compress_rope_theta")))
}
