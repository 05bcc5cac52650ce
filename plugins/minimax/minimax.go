// Package minimax describes MiniMax-M2 and its point releases. QK-norm spans all heads, RoPE covers a part of each
// head, and every layer has sigmoid-routed experts without a shared one.
package minimax

import "github.com/archhost/archhost/sdk"

// M2 is the GGUF architecture minimax-m2.
var M2 = sdk.Arch{
	Name:        "minimax-m2",
	Build:       build,
	HuggingFace: sdk.Imports{"minimax_m2": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-6, "rope.dimension_count": 16,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	g = g.WithDefaults(sdk.Values{"expert_weights_norm": true})
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		q = layer.RMSNorm("attn_q_norm", q.Flatten(), m.Eps).As(m.Heads, m.HeadDim)
		k = layer.RMSNorm("attn_k_norm", k.Flatten(), m.Eps).As(m.KVHeads, m.HeadDim)
		x = x.Add(layer.Linear("attn_output", sdk.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), m.Width))
		x = layer.Probe(x.Add(layer.DeepSeekMoE(layer.RMSNorm("ffn_norm", x, m.Eps), sdk.SigmoidGating)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	c.Set("expert_gating_func", sdk.SigmoidGating)
	layout := sdk.Layout{
		Defaults: sdk.Values{"rope_theta": 5e6},
		Expect:   sdk.Values{"scoring_func": "sigmoid"},
		Layer: sdk.Names{
			"block_sparse_moe.gate":                    "ffn_gate_inp",
			"block_sparse_moe.e_score_correction_bias": "exp_probs_b.bias",
			"block_sparse_moe.experts.*.w1":            "ffn_gate_exps",
			"block_sparse_moe.experts.*.w3":            "ffn_up_exps",
			"block_sparse_moe.experts.*.w2":            "ffn_down_exps",
		},
	}
	if c.HasKey("rotary_dim") {
		layout.Defaults["partial_rotary_factor"] = c.Float("rotary_dim") / max(c.Float("head_dim"), 1)
	}
	layout.Translate(c)
}
