// Package deepseek2 describes the decoders of DeepSeek and their relatives. This file has DeepSeek-V2
// (arXiv:2405.04434), DeepSeek-V3 (arXiv:2412.19437) and GLM-4.7-Flash: multi-head latent attention, and MoE with
// shared experts.
package deepseek2

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture deepseek2.
var Arch = sdk.Arch{
	Name:        "deepseek2",
	Build:       build,
	HuggingFace: sdk.Imports{"deepseek_v2": translateV2, "deepseek_v3": translateV3, "glm4_moe_lite": translateV3, "kimi_k2": translateV3},
	Suggested:   "hf:unsloth/GLM-4.7-Flash-GGUF:Q4_K_M",
	Example:     example,
}

var example = sdk.Values{
	"block_count": 2, "leading_dense_block_count": 1, "context_length": 512, "embedding_length": 64,
	"feed_forward_length": 96, "attention.head_count": 4, "attention.layer_norm_rms_epsilon": 1e-6,
	"attention.q_lora_rank": 32, "attention.kv_lora_rank": 64, "rope.dimension_count": 32,
	"attention.key_length_mla": 64, "attention.value_length_mla": 32,
	"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_count": 1,
	"expert_group_count": 4, "expert_group_used_count": 2, "expert_gating_func": sdk.SigmoidGating, "expert_weights_norm": true,
}

// sublayer maps a layer's normalized hidden states to a residual update.
type sublayer func(layer sdk.Scope, x sdk.Tensor) sdk.Tensor

func build(g sdk.Scope) {
	d := g.Decoder()
	defaultGating := sdk.SoftmaxGating
	if (d.Layers == 47 || d.Layers == 48) && d.Vocab.Size == 154880 {
		defaultGating = sdk.SigmoidGating // some published GLM-4.7-Flash files lack the key
	}
	buildDecoder(g, d, g.LatentAttention(d).WithRope(g).Attend, defaultGating)
}

// buildDecoder takes an attention sublayer without its output projection.
func buildDecoder(g sdk.Scope, d sdk.Decoder, attend sublayer, defaultGating int) {
	g.RefuseVariations()
	skipMTPLayers(g, d)
	x := g.Probe(d.Embed(g))
	for layer := range g.Blocks(d.Layers) {
		x = x.Add(layer.Linear("attn_output", attend(layer, layer.RMSNorm("attn_norm", x, d.Eps)).Flatten(), d.Width))
		x = x.Add(layer.DeepSeekMoE(layer.RMSNorm("ffn_norm", x, d.Eps), defaultGating))
		layer.Probe(x)
	}
	d.Output(g, g.RMSNorm("output_norm", x, d.Eps))
}

func skipMTPLayers(g sdk.Scope, d sdk.Decoder) {
	if d.HasDraft(g) {
		g.SkipBlocks(d.Layers)
	}
}
