// Package kimilinear describes Kimi Linear (arXiv:2510.26692). Most layers use Kimi delta attention, and the others
// multi-head latent attention without positional encoding.
package kimilinear

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture kimi-linear.
var Arch = sdk.Arch{
	Name:        "kimi-linear",
	Build:       build,
	HuggingFace: sdk.Imports{"kimi_linear": translate},
	Suggested:   "hf:bartowski/moonshotai_Kimi-Linear-48B-A3B-Instruct-GGUF:Q4_K_M",
	Example: sdk.Values{
		"block_count": 2, "leading_dense_block_count": 1, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": []int{0, 1}, "attention.layer_norm_rms_epsilon": 1e-5,
		"attention.kv_lora_rank": 64, "rope.dimension_count": 32, "attention.key_length_mla": 64, "attention.value_length_mla": 32,
		"kda.head_dim": 32, "ssm.conv_kernel": 4,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_count": 1,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	g = g.WithDefaults(sdk.Values{"expert_weights_norm": true})
	m := g.Decoder()
	attention := g.LatentAttention(m)
	attention.Eps = 1e-6 // whatever rms_norm_eps is

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		y := layer.RMSNorm("attn_norm", x, m.Eps)
		if layer.BlockInt("attention.head_count_kv") == 0 {
			x = x.Add(layer.KimiDeltaAttention(y, m.Heads, m.Eps))
		} else {
			x = x.Add(layer.Linear("attn_output", attention.Attend(layer, y).Flatten(), m.Width))
		}
		x = layer.Probe(x.Add(layer.DeepSeekMoE(layer.RMSNorm("ffn_norm", x, m.Eps), sdk.SigmoidGating)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	c.Expect("mla_use_nope", true)
	c = c.WithAliases(sdk.Names{"model_max_length": "max_position_embeddings"})
	d := c.Decoder()
	c.Expect(c.FirstKey("linear_attn_config.num_heads", "linear_num_heads"), d.Heads.Size)
	c.SkipBlocksFrom("model.layers", d.Layers) // the MTP layers
	var kvHeadCounts []int
	c.LlamaFrame(d.Layers, func(layer sdk.Checkpoint) {
		layer.Under("block_sparse_moe", "mlp").DeepSeekMoE()
		if attention := layer.Under("self_attn"); attention.Has("b_proj") {
			kvHeadCounts = append(kvHeadCounts, 0)
			attention.KimiDeltaAttention()
		} else {
			kvHeadCounts = append(kvHeadCounts, 1)
			attention.LatentAttention()
			attention.Copy("attn_output", "o_proj")
		}
	})
	c.Set("attention.head_count_kv", kvHeadCounts)
}
