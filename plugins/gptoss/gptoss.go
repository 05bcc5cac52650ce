// Package gptoss describes gpt-oss (arXiv:2508.10925). Its layers alternate between sliding window and full
// attention, both with attention sinks, and its experts have biases and a clamped SwiGLU.
package gptoss

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture gpt-oss.
var Arch = sdk.Arch{
	Name:        "gpt-oss",
	Build:       build,
	HuggingFace: sdk.Imports{"gpt_oss": translate},
	Suggested:   "hf:ggml-org/gpt-oss-20b-GGUF",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-5, "attention.sliding_window": 16,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32,
	},
}

const (
	swigluLimit = 7.0
	swigluAlpha = 1.702
)

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	// The published files predate the key yarn_truncate.
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 2, "rope.scaling.yarn_truncate": false})
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		qkv := layer.FusedQKV(layer.RMSNorm("attn_norm", x, m.Eps), m.Heads.Times(m.HeadDim), m.KVHeads.Times(m.HeadDim))
		q := qkv.Affine("attn_q", m.Heads, m.HeadDim).Rotate(rope)
		k := qkv.Affine("attn_k", m.KVHeads, m.HeadDim).Rotate(rope)
		v := qkv.Affine("attn_v", m.KVHeads, m.HeadDim)
		y := sdk.Attention{Window: layer.Window(), Sinks: layer.Weight("attn_sinks", m.Heads)}.Attend(q, k, v)
		x = x.Add(layer.Affine("attn_output", y.Flatten(), m.Width))
		x = layer.Probe(x.Add(applyMoE(layer, layer.RMSNorm("post_attention_norm", x, m.Eps))))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	moe := layer.Mixture()
	routerLogits := layer.Affine("ffn_gate_inp", x, moe.Experts)
	expertIDs := routerLogits.TopK(moe.Active)
	project := func(name string, x sdk.Tensor, out sdk.Dim) sdk.Tensor {
		return layer.Routed(name, x, expertIDs, out).Add(layer.Bias(name, moe.Experts, out).Rows(expertIDs))
	}
	gate := project("ffn_gate_exps", x, moe.Hidden).Minimum(layer.Scalar(swigluLimit))
	up := project("ffn_up_exps", x, moe.Hidden).Clamp(-swigluLimit, swigluLimit)
	y := gate.Scale(swigluAlpha).Sigmoid().Mul(gate).Mul(up.Shift(1))
	return project("ffn_down_exps", y, x.Last()).Mul(routerLogits.Take(expertIDs).Softmax()).Sum(moe.Active)
}

func translate(c sdk.Checkpoint) {
	c.Expect("swiglu_limit", swigluLimit)
	c.Expect("swiglu_alpha", swigluAlpha)
	c.Expect("attention_bias", true)
	c.SlidingWindow()
	d := c.Decoder()
	c.Rope(d.HeadDim)
	c.Set("rope.scaling.yarn_truncate", c.RopeSettings().BoolOr("truncate", true))
	c.Set("expert_count", c.Int("num_local_experts"))
	c.Set("expert_used_count", c.Int("num_experts_per_tok"))
	c.Set("expert_feed_forward_length", c.Int("intermediate_size"))
	c.Head()
	c = c.Under("model")
	c.CopyAll(sdk.Names{"embed_tokens": "token_embd", "norm": "output_norm"})
	for layer := range c.Blocks("layers", d.Layers) {
		layer.Attention(d, sdk.Halves)
		layer.CopyAll(sdk.Names{
			"input_layernorm":            "attn_norm",
			"self_attn.sinks":            "attn_sinks",
			"post_attention_layernorm":   "post_attention_norm",
			"mlp.router":                 "ffn_gate_inp",
			"mlp.experts.down_proj_bias": "ffn_down_exps.bias",
		})
		layer.Put("ffn_down_exps.weight", readExperts(layer, "mlp.experts.down_proj"))
		putGateAndUp(layer, ".weight", readExperts(layer, "mlp.experts.gate_up_proj"))
		putGateAndUp(layer, ".bias", layer.Tensor("mlp.experts.gate_up_proj_bias"))
	}
}

// readExperts returns [experts, out, in]. MXFP4 checkpoints have that layout, and the others its transpose.
func readExperts(layer sdk.Checkpoint, name string) sdk.Tensor {
	if layer.Has(name) {
		return layer.Tensor(name + ".weight")
	}
	return sdk.Transposed(layer.Tensor(name))
}

// putGateAndUp separates the gate's and the up projection's rows, which alternate.
func putGateAndUp(layer sdk.Checkpoint, suffix string, gateUp sdk.Tensor) {
	pair := sdk.NewDim("pair", 2)
	gateUp = gateUp.Split(gateUp.Axis(1), gateUp.Axis(1).Over(pair, "rows"), pair)
	layer.Put("ffn_gate_exps"+suffix, gateUp.At(pair, 0))
	layer.Put("ffn_up_exps"+suffix, gateUp.At(pair, 1))
}
