// Package llama4 describes the text decoder of Llama 4. Most layers have RoPE and attend within a chunk. The others
// attend to everything, without a position embedding and with a temperature that depends on the position. The routing
// weight of an expert scales its input.
package llama4

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture llama4.
var Arch = sdk.Arch{
	Name:        "llama4",
	Build:       build,
	HuggingFace: sdk.Imports{"llama4": translate, "llama4_text": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-5, "attention.sliding_window": 16, "attention.sliding_window_pattern": 2,
		"attention.temperature_length": 16, "interleave_moe_layer_step": 2,
		"expert_count": 8, "expert_used_count": 1, "expert_feed_forward_length": 32,
	},
}

const maverickExpertCount = 128

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "attention.temperature_scale")
	// llama.cpp's converter omits these values. The window is the chunk length; 0 means RoPE and no chunks.
	g = g.WithDefaults(sdk.Values{
		"attention.sliding_window": 8192, "attention.sliding_window_pattern": 4,
		"attention.temperature_scale": 0.1, "attention.temperature_length": 8192,
		"attention.qk_norm": g.IntOr("expert_count", 0) != maverickExpertCount,
	})
	if !g.IsEnabled("attention.sliding_window") {
		g = g.WithDefaults(sdk.Values{"attention.rope_pattern": 0})
	}
	m := g.Decoder()
	rope := g.Rope(sdk.Adjacent, m.HeadDim)
	scaleQueries := g.AttentionTemperature("attention.temperature_length", 1)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		switch {
		case !layer.UsesRope():
			q = scaleQueries(q)
		case g.Bool("attention.qk_norm"):
			q = q.Rotate(rope).RMSNorm(m.Eps)
			k = k.Rotate(rope).RMSNorm(m.Eps)
		default:
			q = q.Rotate(rope)
			k = k.Rotate(rope)
		}
		y := sdk.Attention{Window: layer.Window(), Chunked: layer.Window() > 0}.Attend(q, k, v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		x = layer.Probe(x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps))))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applyFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.MatchesPattern("interleave_moe_layer_step") {
		return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
	}
	moe := layer.Mixture()
	routerLogits := layer.Linear("ffn_gate_inp", x, moe.Experts)
	expertIDs := routerLogits.TopK(moe.Active)
	weights := routerLogits.Take(expertIDs).Sigmoid()
	// The projections are linear, so scaling the input equals scaling the gate and the output.
	activate := func(gate, up sdk.Tensor) sdk.Tensor { return gate.Mul(weights).SiLU().Mul(up) }
	return layer.GLUExperts(x, expertIDs, weights, moe.Hidden, activate).Add(layer.SharedExpert(x, moe.Hidden))
}
