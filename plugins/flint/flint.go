// Package flint describes Flint. Attention has QK-norm and sinks; the sliding window layers have RoPE, and the others
// no position embedding. After the leading dense layers, sigmoid-routed experts run beside a shared one.
package flint

import (
	"slices"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture flint.
var Arch = sdk.Arch{
	Name:        "flint",
	Build:       build,
	HuggingFace: sdk.Imports{"flint": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 17, "attention.sliding_window_pattern": 2,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32,
		"expert_shared_feed_forward_length": 64, "expert_weights_norm": true, "leading_dense_block_count": 1,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.NormalizedQKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		if layer.UsesRope() {
			q = q.Rotate(rope)
			k = k.Rotate(rope)
		}
		y := sdk.Attention{Window: layer.Window(), Sinks: layer.Weight("attn_sinks", m.Heads)}.Attend(q, k, v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		x = layer.Probe(x.Add(layer.DeepSeekMoE(layer.RMSNorm("ffn_norm", x, m.Eps), sdk.SigmoidGating)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	usesRope := slices.Clone(c.LayerTypes("sliding_attention", "full_attention"))
	if key := "no_rope_layer_indices"; c.HasKey(key) {
		for i := range usesRope {
			usesRope[i] = !slices.Contains(c.Ints(key), i)
		}
	}
	c.Set("attention.rope_pattern", usesRope)
	c.Set("expert_gating_func", sdk.SigmoidGating)
	if key := "mlp_only_layers"; c.HasKey(key) {
		c.Set("leading_dense_block_count", len(c.Ints(key)))
	}
	layout := sdk.Layout{
		Expect: sdk.Values{"decoder_sparse_step": 1, "router_score_function": "sigmoid", "softmax_type": "learnable", "use_sliding_window": true},
		Keys:   sdk.Names{"norm_topk_prob": "expert_weights_norm"},
		Layer:  sdk.Names{"self_attn.softmax_offset": "attn_sinks", "self_attn.sinks": "attn_sinks"},
	}
	if c.BoolOr("router_expert_bias", false) {
		layout.Layer["mlp.gate.expert_bias"] = "exp_probs_b.bias"
	} else {
		for layer := range c.Blocks("model.layers", len(usesRope)) {
			layer.Skip("mlp.gate.expert_bias")
		}
	}
	layout.Translate(c)
}
