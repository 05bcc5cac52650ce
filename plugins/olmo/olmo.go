// Package olmo describes OLMo 2 (arXiv:2501.00656), OLMo 3 (arXiv:2512.13961) and OLMoE (arXiv:2409.02060). All
// apply QK-norm across the heads. OLMo 2 normalizes each sublayer's output and not its input, and OLMo 3 adds
// sliding window attention to three layers in four.
package olmo

import "github.com/archhost/archhost/sdk"

// Dense is the GGUF architecture olmo2, which includes OLMo 3.
var Dense = sdk.Arch{
	Name:        "olmo2",
	Build:       buildDense,
	HuggingFace: sdk.Imports{"olmo2": translateDense, "olmo3": translateDense},
	Suggested:   "hf:allenai/OLMo-2-0425-1B-Instruct",
	Example:     example.With(sdk.Values{"attention.sliding_window": 16, "attention.sliding_window_pattern": 2}),
}

// MoE is the GGUF architecture olmoe.
var MoE = sdk.Arch{
	Name:        "olmoe",
	Build:       buildMoE,
	HuggingFace: sdk.Imports{"olmoe": translateMoE},
	Example:     example.With(sdk.Values{"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32}),
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
}

// attentionFactorKey holds YaRN's final magnitude in olmo2 files, and not a multiplier of the default one.
const attentionFactorKey = "rope.scaling.attn_factor"

func buildDense(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 4})
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	globalRope := g.Rope(sdk.Halves, m.HeadDim)
	globalRope.Magnitude = g.FloatOr(attentionFactorKey, globalRope.Magnitude)
	localRope := g.PlainRope(sdk.Halves, m.HeadDim, g.FloatOr(g.FirstKey("rope.freq_base_swa", "rope.freq_base"), 10000))

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		rope := globalRope
		if layer.IsSliding() {
			rope = localRope
		}
		x = x.Add(layer.RMSNorm("post_attention_norm", applyAttention(layer, m, rope, x), m.Eps))
		x = x.Add(layer.RMSNorm("post_ffw_norm", layer.SwiGLU(x, intermediateSize), m.Eps))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func buildMoE(g sdk.Scope) {
	g.RefuseVariations()
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		x = x.Add(applyAttention(layer, m, rope, layer.RMSNorm("attn_norm", x, m.Eps)))
		x = x.Add(layer.MoE(layer.RMSNorm("ffn_norm", x, m.Eps), sdk.SoftmaxThenTopK))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applyAttention(layer sdk.Scope, m sdk.Decoder, rope sdk.Rope, x sdk.Tensor) sdk.Tensor {
	q, k, v := m.QKV(layer, x)
	q = layer.RMSNorm("attn_q_norm", q.Flatten(), m.Eps).As(m.Heads, m.HeadDim).Rotate(rope)
	k = layer.RMSNorm("attn_k_norm", k.Flatten(), m.Eps).As(m.KVHeads, m.HeadDim).Rotate(rope)
	return layer.Linear("attn_output", sdk.Attention{Window: layer.Window()}.Attend(q, k, v).Flatten(), m.Width)
}

func translateDense(c sdk.Checkpoint) {
	c.SlidingWindow()
	sdk.Layout{Layer: sdk.Names{
		"post_attention_layernorm":   "post_attention_norm",
		"post_feedforward_layernorm": "post_ffw_norm",
	}}.Translate(c)
	rope := c.Section("rope_parameters.full_attention").RopeSettings()
	rope.Refuse("mscale", "another YaRN magnitude than attention_factor")
	if rope.HasKey("attention_factor") {
		c.Set(attentionFactorKey, rope.Float("attention_factor"))
	}
}

func translateMoE(c sdk.Checkpoint) {
	c.Refuse("clip_qkv", "clipping of queries, keys and values")
	c.Refuse("norm_topk_prob", "renormalized routing weights")
	sdk.Layout{}.Translate(c.WithDefaults(sdk.Values{"rms_norm_eps": 1e-5}))
}
