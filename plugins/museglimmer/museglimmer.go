// Package museglimmer describes the text decoder of Muse Glimmer. Its sliding window layers have RoPE and its full
// attention layers no position embedding. Attention has an output gate, and each sublayer a norm before and after it.
package museglimmer

import (
	"slices"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture muse-glimmer.
var Arch = sdk.Arch{
	Name:        "muse-glimmer",
	Build:       build,
	HuggingFace: sdk.Imports{"muse_glimmer": translate, "muse_glimmer_text": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-5, "attention.sliding_window": 16, "attention.sliding_window_pattern": 2,
		"logit_scale": 0.2, "final_logit_softcapping": 20.0,
	},
}

const postNormEpsilon = 1e-8

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "final_logit_softcapping")
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 4})
	g.Keys = g.With(sdk.Values{"rope.freq_base": g.FloatOr(g.FirstKey("rope.freq_base_swa", "rope.freq_base"), 10000)})
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Adjacent, m.HeadDim)

	x := g.Probe(m.Embed(g).RMSNorm(m.Eps))
	for layer := range g.Blocks(m.Layers) {
		normalized := layer.RMSNorm("attn_norm", x, m.Eps)
		q, k, v := m.NormalizedQKV(layer, normalized)
		if layer.UsesRope() {
			q = q.Rotate(rope)
			k = k.Rotate(rope)
		}
		gate := layer.Linear("attn_gate", normalized, m.Heads, m.HeadDim).Sigmoid()
		y := layer.Linear("attn_output", sdk.Attention{Window: layer.Window()}.Attend(q, k, v).Mul(gate).Flatten(), m.Width)
		x = x.Add(layer.RMSNorm("post_attention_norm", y, postNormEpsilon))
		y = layer.SwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize)
		x = layer.Probe(x.Add(layer.RMSNorm("post_ffw_norm", y, postNormEpsilon)))
	}
	m.OutputSoftCapped(g, g.RMSNorm("output_norm", x, m.Eps))
}

var layout = sdk.Layout{
	Pairing:    sdk.Adjacent,
	Norm:       sdk.AddOne,
	Transforms: map[string]sdk.Transform{"output_norm": func(weight sdk.Tensor) sdk.Tensor { return weight }},
	Skip:       []string{"model.vision_adapter.", "model.vision_projection."},
	Expect:     sdk.Values{"post_norm_eps": postNormEpsilon},
	Floats:     sdk.Names{"output_multiplier": "logit_scale", "final_logit_softcapping": "final_logit_softcapping"},
	Layer: sdk.Names{
		"self_attn.gate_proj":        "attn_gate",
		"post_attention_layernorm":   "post_attention_norm",
		"pre_feedforward_layernorm":  "ffn_norm",
		"post_feedforward_layernorm": "post_ffw_norm",
	},
}

func translate(c sdk.Checkpoint) {
	c = c.LanguageModel()
	c.SlidingWindow()
	layout.Translate(c)
	if key := "layer_rope_theta"; c.HasKey(key) {
		var usesRope []bool
		for _, base := range c.Floats(key) {
			usesRope = append(usesRope, base != 0)
		}
		c.Set("attention.rope_pattern", usesRope)
	}
	// The checkpoint's QK-norm has no weights; GGUF stores qk_scale_factor as the query's.
	for layer := range c.Blocks("layers", c.Int("num_hidden_layers")) {
		layer.PutNumbers("attn_q_norm.weight", slices.Repeat([]float64{c.Float("qk_scale_factor")}, c.Int("head_dim")))
		layer.PutNumbers("attn_k_norm.weight", slices.Repeat([]float64{1}, c.Int("head_dim")))
	}
}
