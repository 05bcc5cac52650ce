// Package nemotronh describes Nemotron-H (arXiv:2504.03624) and Nemotron 3 (arXiv:2512.20856). Each layer is one
// sublayer: Mamba-2, attention without positional encoding, an MLP, or a mixture of experts.
package nemotronh

import "github.com/archhost/archhost/sdk"

// Dense is the GGUF architecture nemotron_h.
var Dense = sdk.Arch{
	Name:        "nemotron_h",
	Build:       build,
	HuggingFace: imports,
	Suggested:   "hf:nvidia/NVIDIA-Nemotron-Nano-9B-v2",
	Example:     example,
}

// MoE is the GGUF architecture nemotron_h_moe.
var MoE = sdk.Arch{
	Name:        "nemotron_h_moe",
	Build:       build,
	HuggingFace: imports,
	Suggested:   "hf:unsloth/Nemotron-3-Nano-30B-A3B-GGUF:Q4_K_M",
	Example: example.With(sdk.Values{
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_feed_forward_length": 64,
		"expert_weights_norm": true, "expert_weights_scale": 2.5,
	}),
}

var example = sdk.Values{
	"block_count": 3, "context_length": 512, "embedding_length": 64, "feed_forward_length": []int{0, 0, 96},
	"attention.head_count": 4, "attention.head_count_kv": []int{0, 2, 0}, "attention.key_length": 32, "attention.layer_norm_epsilon": 1e-5,
	"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 128,
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	const epsKey = "attention.layer_norm_rms_epsilon"
	m := g.WithDefaults(sdk.Values{epsKey: g.Float(g.FirstKey("attention.layer_norm_epsilon", epsKey))}).Decoder()
	if m.HasDraft(g) {
		g.SkipBlocks(m.Layers) // the MTP layer
	}
	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		x = layer.Probe(x.Add(applySublayer(layer, m, layer.RMSNorm("attn_norm", x, m.Eps))))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applySublayer(layer sdk.Scope, m sdk.Decoder, x sdk.Tensor) sdk.Tensor {
	isFeedForward := layer.BlockInt("feed_forward_length") > 0
	switch {
	case isFeedForward && (layer.IntOr("expert_count", 0) == 0 || layer.Has("ffn_up")):
		return applyMLP(layer, "", x, layer.BlockDim("intermediate_size", "feed_forward_length"))
	case isFeedForward:
		return applyMoE(layer, x)
	case layer.BlockInt("attention.head_count_kv") > 0:
		return layer.Linear("attn_output", sdk.Attend(m.ForLayer(layer).QKV(layer, x)).Flatten(), m.Width)
	}
	return layer.Mamba2(x, m.Eps)
}

func applyMLP(layer sdk.Scope, suffix string, x sdk.Tensor, intermediateSize sdk.Dim) sdk.Tensor {
	return layer.Linear("ffn_down"+suffix, applySquaredReLU(layer, layer.Linear("ffn_up"+suffix, x, intermediateSize)), x.Last())
}

func applySquaredReLU(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	x = x.Maximum(layer.Scalar(0))
	return x.Mul(x)
}

// applyMoE sums the routed experts and a shared one. With moe_latent_size, the routed experts work in a smaller
// space (LatentMoE). A model that was pruned has different sizes in each layer.
func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	moe := sdk.Mixture{
		Experts: layer.Dim("experts", "expert_count"),
		Active:  layer.BlockDim("active", "expert_used_count"),
		Hidden:  layer.BlockDim("expert_hidden", "expert_feed_forward_length"),
	}
	if size := layer.Elements("ffn_gate_inp"); size > 0 {
		moe.Experts.Size = min(moe.Experts.Size, size/max(x.Last().Size, 1))
	}
	expertIDs, routingWeights := layer.Route(x, moe, sdk.SigmoidGating)
	applyExperts := func(y sdk.Tensor) sdk.Tensor {
		hidden := applySquaredReLU(layer, layer.Routed("ffn_up_exps", y, expertIDs, moe.Hidden))
		return layer.Routed("ffn_down_exps", hidden, expertIDs, y.Last()).Mul(routingWeights).Sum(moe.Active)
	}
	shared := applyMLP(layer, "_shexp", x, layer.Dim("shared_expert_hidden", "expert_shared_feed_forward_length"))
	if layer.IntOr("moe_latent_size", 0) == 0 {
		return applyExperts(x).Add(shared)
	}
	latent := layer.Linear("ffn_latent_down", x, layer.Dim("latent_size", "moe_latent_size"))
	return layer.Linear("ffn_latent_up", applyExperts(latent), x.Last()).Add(shared)
}
