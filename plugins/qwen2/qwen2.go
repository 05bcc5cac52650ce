// Package qwen2 describes the decoder of Qwen2 and Qwen2.5 (arXiv:2407.10671), both dense and MoE.
package qwen2

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture qwen2.
var Arch = sdk.Arch{
	Name:        "qwen2",
	Build:       func(g sdk.Scope) { build(g, applyMLP) },
	HuggingFace: sdk.Imports{"qwen2": translate},
	Suggested:   "hf:bartowski/Qwen2.5-7B-Instruct-GGUF:Q4_K_M",
	Example:     example,
}

// MoE is the GGUF architecture qwen2moe.
var MoE = sdk.Arch{
	Name:        "qwen2moe",
	Build:       func(g sdk.Scope) { build(g, applyMoE) },
	HuggingFace: sdk.Imports{"qwen2_moe": translateMoE},
	Example:     example.With(sdk.Values{"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32}),
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
}

func build(g sdk.Scope, applyFeedForward func(sdk.Scope, sdk.Tensor) sdk.Tensor) {
	g.RefuseVariations()
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps)) // each projection has a bias
		y := sdk.Attend(q.Rotate(rope), k.Rotate(rope), v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		x = x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps)))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applyMLP(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	layer.Refuse("expert_count", "a mixture of experts")
	return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
}

func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	return layer.MoE(x, sdk.SoftmaxThenTopK).Add(layer.GatedSharedExpert(x))
}

func translate(c sdk.Checkpoint) {
	c.Refuse("use_sliding_window", "sliding window attention")
	c.LlamaLayout(sdk.Halves, func(layer sdk.Checkpoint) { layer.SwiGLU("mlp") })
}

func translateMoE(c sdk.Checkpoint) {
	c.Refuse("use_sliding_window", "sliding window attention")
	c.Refuse("norm_topk_prob", "renormalized routing weights")
	c.Refuse("mlp_only_layers", "dense layers among the MoE layers")
	c.Expect("decoder_sparse_step", 1)
	sdk.Layout{}.Translate(c)
}
