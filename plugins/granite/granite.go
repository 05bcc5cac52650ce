// Package granite describes Granite 3 and 4, both dense and MoE: a Llama decoder with the four multipliers of maximal
// update parametrization (arXiv:2408.13359). The hybrid models replace most attention layers with Mamba-2.
package granite

import (
	"cmp"
	"slices"

	"github.com/archhost/archhost/sdk"
)

// Dense is the GGUF architecture granite.
var Dense = sdk.Arch{
	Name:        "granite",
	Build:       build,
	HuggingFace: sdk.Imports{"granite": translate, "granitemoehybrid": translateGranite4},
	Q4NX:        sdk.LlamaQ4NX,
	Suggested:   "hf:ibm-granite/granite-4.0-350m",
	Example:     example,
}

// MoE is the GGUF architecture granitemoe.
var MoE = sdk.Arch{
	Name:        "granitemoe",
	Build:       build,
	HuggingFace: sdk.Imports{"granitemoe": translate, "granitemoeshared": translate, "granitemoehybrid": translateGranite4},
	Q4NX:        sdk.LlamaQ4NX,
	Suggested:   "hf:ibm-granite/granite-3.1-1b-a400m-instruct",
	Example:     example.With(sdk.Values{"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32}),
}

// Hybrid is the GGUF architecture granitehybrid.
var Hybrid = sdk.Arch{
	Name: "granitehybrid",
	Build: func(g sdk.Scope) {
		buildDecoder(g, func(layer sdk.Scope) bool { return layer.BlockInt("attention.head_count_kv") == 0 })
	},
	HuggingFace: sdk.Imports{"granitemoehybrid": translateGranite4},
	Q4NX:        sdk.LlamaQ4NX,
	Suggested:   "hf:ibm-granite/granite-4.0-h-tiny-GGUF:Q4_K_M",
	Example: example.With(sdk.Values{
		"attention.head_count_kv": []int{0, 2}, "rope.scaling.finetuned": false,
		"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 1, "ssm.time_step_rank": 4, "ssm.inner_size": 128,
	}),
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
	"embedding_scale": 12.0, "residual_scale": 0.5, "attention.scale": 0.125, "logit_scale": 2.0,
}

func build(g sdk.Scope) { buildDecoder(g, func(sdk.Scope) bool { return false }) }

func buildDecoder(g sdk.Scope, isMamba func(layer sdk.Scope) bool) {
	g.RefuseVariations()
	m := g.Decoder()
	rope := g.Rope(sdk.Adjacent, m.HeadDim)
	usesRope := g.BoolOr("rope.scaling.finetuned", true) // the key that GGUF uses for position_embedding_type
	attention := sdk.Attention{Scale: g.FloatOr("attention.scale", 0)}
	residualScale := readScale(g, "residual_scale")
	mixTokens := func(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
		if isMamba(layer) {
			return layer.Mamba2(x, m.Eps)
		}
		q, k, v := m.QKV(layer, x)
		if usesRope {
			q = q.Rotate(rope)
			k = k.Rotate(rope)
		}
		return layer.Linear("attn_output", attention.Attend(q, k, v).Flatten(), m.Width)
	}

	x := g.Probe(m.Embed(g).Scale(readScale(g, "embedding_scale")))
	for layer := range g.Blocks(m.Layers) {
		x = x.Add(mixTokens(layer, layer.RMSNorm("attn_norm", x, m.Eps)).Scale(residualScale))
		x = x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps)).Scale(residualScale))
		layer.Probe(x)
	}
	m.OutputScaled(g, g.RMSNorm("output_norm", x, m.Eps), 1/readScale(g, "logit_scale"))
}

// readScale reads a multiplier. In GGUF, 0 means that it is unset.
func readScale(g sdk.Scope, key string) float64 { return cmp.Or(g.FloatOr(key, 0), 1) }

func applyFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.IntOr("expert_count", 0) == 0 {
		return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
	}
	y := layer.MoE(x, sdk.TopKThenSoftmax)
	if key := "expert_shared_feed_forward_length"; layer.IntOr(key, 0) > 0 {
		return y.Add(layer.SharedExpert(x, layer.Dim("shared_intermediate_size", key)))
	}
	return y
}

func translate(c sdk.Checkpoint) {
	c.Set("embedding_scale", c.FloatOr("embedding_multiplier", 1))
	c.Set("residual_scale", c.FloatOr("residual_multiplier", 1))
	c.Set("attention.scale", c.FloatOr("attention_multiplier", 1))
	c.Set("logit_scale", c.FloatOr("logits_scaling", 1))
	names := sdk.Names{
		"block_sparse_moe.router.layer":  "ffn_gate_inp",
		"block_sparse_moe.input_linear":  "ffn_gate_exps+ffn_up_exps",
		"block_sparse_moe.output_linear": "ffn_down_exps",
		"shared_mlp.input_linear":        "ffn_gate_shexp+ffn_up_shexp",
		"shared_mlp.output_linear":       "ffn_down_shexp",
	}
	if c.IntOr("num_local_experts", 0) == 0 {
		names = sdk.Names{"shared_mlp.input_linear": "ffn_gate+ffn_up", "shared_mlp.output_linear": "ffn_down"}
	}
	sdk.Layout{Pairing: sdk.Adjacent, Layer: names}.Translate(c)
}

// translateGranite4 selects the architecture as llama.cpp's converter does: by whether there are Mamba layers or experts.
func translateGranite4(c sdk.Checkpoint) {
	translate(c)
	c.Set("rope.scaling.finetuned", c.TextOr("position_embedding_type", "nope") == "rope")
	if c.IntOr("num_local_experts", 0) == 0 {
		c.SetArchitecture("granite")
		c.Set("feed_forward_length", c.Int("shared_intermediate_size"))
	} else {
		c.SetArchitecture("granitemoe")
	}
	var kvHeadCounts []int
	for layer := range c.Under("model").Blocks("layers", c.Int("num_hidden_layers")) {
		kvHeadCounts = append(kvHeadCounts, c.Int(c.FirstKey("num_key_value_heads", "num_attention_heads")))
		if layer.Has("mamba.in_proj") {
			kvHeadCounts[layer.Index] = 0
			layer.Mamba2("mamba", c.IntOr("mamba_n_groups", 1))
		}
	}
	if slices.Contains(kvHeadCounts, 0) {
		c.SetArchitecture("granitehybrid")
		c.Set("attention.head_count_kv", kvHeadCounts)
	}
}
