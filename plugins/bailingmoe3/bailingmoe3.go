// Package bailingmoe3 describes Ling 3. Most layers use Kimi delta attention with full-rank gates, and the others
// multi-head latent attention with an output gate for each head.
package bailingmoe3

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture bailingmoe3.
var Arch = sdk.Arch{
	Name:        "bailingmoe3",
	Build:       build,
	HuggingFace: sdk.Imports{"bailing_hybrid": translate, "bailing_moe_v3": translate},
	Suggested:   "hf:inclusionAI/Ling-3.0-tiny",
	Example: sdk.Values{
		"block_count": 2, "leading_dense_block_count": 1, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": []int{0, 1}, "attention.layer_norm_rms_epsilon": 1e-6,
		"attention.kv_lora_rank": 64, "rope.dimension_count": 32, "attention.key_length_mla": 64, "attention.value_length_mla": 32,
		"kda.head_dim": 32, "kda.gate_lower_bound": -5.0, "ssm.conv_kernel": 4,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_count": 1, "expert_weights_norm": true,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	m := g.Decoder()
	attention := g.LatentAttention(m).WithRope(g)
	if m.HasDraft(g) {
		g.SkipBlocks(m.Layers) // the MTP layer
	}
	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		y := layer.RMSNorm("attn_norm", x, m.Eps)
		if layer.BlockInt("attention.head_count_kv") == 0 {
			x = x.Add(applyDeltaAttention(layer, m, y))
		} else {
			gate := layer.Linear("attn_gate", y, m.Heads).Sigmoid()
			x = x.Add(layer.Linear("attn_output", attention.Attend(layer, y).Mul(gate).Flatten(), m.Width))
		}
		x = layer.Probe(x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps))))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applyDeltaAttention(layer sdk.Scope, m sdk.Decoder, x sdk.Tensor) sdk.Tensor {
	headDim := layer.Dim("linear_head_dim", "kda.head_dim")
	dt := layer.Linear("ssm_f_a", x, m.Heads, headDim).Add(layer.Bias("ssm_dt", m.Heads.Times(headDim)).As(m.Heads, headDim))
	rate := layer.Tensor("ssm_a", m.Heads) // exp(A_log)
	var logDecay sdk.Tensor
	if layer.BoolOr("kda.safe_gate", true) {
		logDecay = dt.Mul(rate).Sigmoid().Scale(layer.Float("kda.gate_lower_bound"))
	} else {
		logDecay = dt.Softplus().Mul(rate.Scale(-1))
	}
	return layer.DeltaAttention(x, logDecay, layer.Linear("ssm_g_a", x, m.Heads, headDim), m.Eps)
}

// applyFeedForward is Scope.DeepSeekMoE with limits on the experts' activations.
func applyFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.Index < layer.IntOr("leading_dense_block_count", 0) {
		return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
	}
	moe := layer.Mixture()
	expertIDs, routingWeights := layer.Route(x, moe, sdk.SigmoidGating)
	routed := layer.GLUExperts(x, expertIDs, routingWeights, moe.Hidden, newClampedSwiGLU(layer, "swiglu_clamp_exp"))

	sharedSize := sdk.NewDim("", max(layer.IntOr("expert_shared_count", 1), 1)).Times(moe.Hidden)
	sharedSize = layer.DimOr("shared_expert_hidden", "expert_shared_feed_forward_length", sharedSize)
	shared := newClampedSwiGLU(layer, "swiglu_clamp_shexp")(layer.Linear("ffn_gate_shexp", x, sharedSize), layer.Linear("ffn_up_shexp", x, sharedSize))
	return routed.Add(layer.Linear("ffn_down_shexp", shared, x.Last()))
}

// newClampedSwiGLU returns SwiGLU's activation, with both factors clamped to this layer's element of limitKey unless that is 0.
func newClampedSwiGLU(layer sdk.Scope, limitKey string) func(gate, up sdk.Tensor) sdk.Tensor {
	limit := layer.BlockFloatOr(limitKey, 0)
	return func(gate, up sdk.Tensor) sdk.Tensor {
		if limit <= 0 {
			return gate.SiLU().Mul(up)
		}
		return gate.SiLU().Minimum(layer.Scalar(limit)).Mul(up.Clamp(-limit, limit))
	}
}
