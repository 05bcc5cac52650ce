// Package lfm2 describes LFM2 and LFM2.5 (arXiv:2511.23404), both dense and MoE, and their successor LFM3. Most layers
// mix tokens with a gated short convolution, and the others with attention.
package lfm2

import (
	"cmp"

	"github.com/archhost/archhost/sdk"
)

// Dense is the GGUF architecture lfm2.
var Dense = sdk.Arch{
	Name:        "lfm2",
	Build:       build,
	HuggingFace: sdk.Imports{"lfm2": translate},
	Example:     example,
}

// MoE is the GGUF architecture lfm2moe.
var MoE = sdk.Arch{
	Name:        "lfm2moe",
	Build:       build,
	HuggingFace: sdk.Imports{"lfm2_moe": translateMoE},
	Example: example.With(sdk.Values{
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "leading_dense_block_count": 1,
	}),
}

var example = sdk.Values{
	"block_count": 3, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": []int{0, 2, 0},
	"attention.layer_norm_rms_epsilon": 1e-5, "shortconv.l_cache": 3,
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		y := layer.RMSNorm("attn_norm", x, m.Eps)
		if layer.BlockInt("attention.head_count_kv") == 0 {
			x = x.Add(applyShortConv(layer.In("shortconv"), y))
		} else {
			x = x.Add(applyAttention(layer, m, rope, y))
		}
		x = x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps)))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("token_embd_norm", x, m.Eps)) // GGUF's name for the final norm
}

// applyShortConv is a causal depthwise convolution between an input gate and an output gate.
func applyShortConv(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	hiddenSize := x.Last()
	projectionSize := hiddenSize.Plus(hiddenSize).Plus(hiddenSize)
	inputGate, outputGate, y := layer.Linear("in_proj", x, projectionSize).Cut3(projectionSize, hiddenSize, hiddenSize, hiddenSize)
	y = y.Mul(inputGate).Conv(layer.Weight("conv", hiddenSize, layer.Dim("kernel_size", "shortconv.l_cache")))
	return layer.Linear("out_proj", y.Mul(outputGate), hiddenSize)
}

func applyAttention(layer sdk.Scope, m sdk.Decoder, rope sdk.Rope, x sdk.Tensor) sdk.Tensor {
	q, k, v := m.NormalizedQKV(layer, x)
	return layer.Linear("attn_output", sdk.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), m.Width)
}

func applyFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.IntOr("expert_count", 0) == 0 || layer.Index < layer.IntOr("leading_dense_block_count", 0) {
		return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
	}
	return applyMoE(layer, x)
}

// applyMoE routes by sigmoid scores. The load-balancing bias affects the selection and not the routing weights.
func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.IntOr("expert_gating_func", sdk.SigmoidGating) != sdk.SigmoidGating {
		layer.Refuse("expert_gating_func", "another gating function than sigmoid")
	}
	moe := layer.Mixture()
	scores := layer.Linear("ffn_gate_inp", x, moe.Experts).Sigmoid()
	expertIDs := scores.Add(layer.Bias("exp_probs_b", moe.Experts)).TopK(moe.Active)
	weights := scores.Take(expertIDs)
	weights = weights.Div(weights.Sum(moe.Active).Shift(1e-6)).Scale(cmp.Or(layer.FloatOr("expert_weights_scale", 0), 1))
	return layer.Experts(x, expertIDs, weights, moe.Hidden)
}

var layout = sdk.Layout{
	Model: sdk.Names{"embedding_norm": "token_embd_norm"},
	Layer: sdk.Names{
		"operator_norm":         "attn_norm",
		"self_attn.q_layernorm": "attn_q_norm",
		"self_attn.k_layernorm": "attn_k_norm",
		"self_attn.out_proj":    "attn_output",

		"conv.in_proj":  "shortconv.in_proj",
		"conv.conv":     "shortconv.conv",
		"conv.out_proj": "shortconv.out_proj",

		"ffn_norm":        "ffn_norm",
		"feed_forward.w1": "ffn_gate",
		"feed_forward.w3": "ffn_up",
		"feed_forward.w2": "ffn_down",

		"feed_forward.gate":         "ffn_gate_inp",
		"feed_forward.expert_bias":  "exp_probs_b.bias",
		"feed_forward.experts.*.w1": "ffn_gate_exps",
		"feed_forward.experts.*.w3": "ffn_up_exps",
		"feed_forward.experts.*.w2": "ffn_down_exps",
	},
}

func translate(c sdk.Checkpoint) { translateHybrid(c, layout) }

func translateHybrid(c sdk.Checkpoint, layout sdk.Layout) {
	c.Refuse("conv_bias", "a convolution bias")
	layout.Translate(c.WithDefaults(sdk.Values{"rope_theta": 1e6}))
	c.Set("shortconv.l_cache", c.Int("conv_L_cache"))
	var kvHeads []int
	for layer := range c.Under("model.language_model", "model").Blocks("layers", c.Int("num_hidden_layers")) {
		if layer.Has("conv.conv") {
			kvHeads = append(kvHeads, 0)
		} else {
			kvHeads = append(kvHeads, c.Int("num_key_value_heads"))
		}
		if layer.Has("feed_forward.w1") { // transformers adjusts the config's intermediate size
			c.Set("feed_forward_length", layer.Tensor("feed_forward.w1.weight").Axis(0))
		}
	}
	c.Set("attention.head_count_kv", kvHeads)
}

func translateMoE(c sdk.Checkpoint) {
	c.Expect("norm_topk_prob", true)
	c.Expect("use_expert_bias", true)
	c.Set("expert_gating_func", sdk.SigmoidGating)
	c.Set("expert_weights_scale", c.FloatOr("routed_scaling_factor", 1))
	c.Set("leading_dense_block_count", c.Int("num_dense_layers"))
	translate(c)
}
