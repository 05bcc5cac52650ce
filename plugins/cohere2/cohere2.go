// Package cohere2 describes Command R7B and Command A (arXiv:2504.00698). Attention and the MLP run in parallel on
// one LayerNorm. The sliding window layers have RoPE, and the others no position embedding.
package cohere2

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture cohere2.
var Arch = sdk.Arch{
	Name:        "cohere2",
	Build:       build,
	HuggingFace: sdk.Imports{"cohere2": translate, "cohere2_vision": translate},
	Suggested:   "hf:bartowski/c4ai-command-r7b-12-2024-GGUF",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_epsilon": 1e-5,
		"attention.sliding_window": 16, "attention.sliding_window_pattern": 2, "logit_scale": 0.25,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 4})
	m := g.LayerNormDecoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Adjacent, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		normalized := normalize(layer, "attn_norm", x, m.Eps)
		q, k, v := m.QKV(layer, normalized)
		if layer.UsesRope() {
			q = q.Rotate(rope)
			k = k.Rotate(rope)
		}
		y := sdk.Attention{Window: layer.Window()}.Attend(q, k, v)
		x = layer.Probe(x.Add(layer.SwiGLU(normalized, intermediateSize)).Add(layer.Linear("attn_output", y.Flatten(), m.Width)))
	}
	m.OutputSoftCapped(g, normalize(g, "output_norm", x, m.Eps))
}

// normalize is LayerNorm without a bias, except that some checkpoints store one of zeros.
func normalize(s sdk.Scope, name string, x sdk.Tensor, eps float64) sdk.Tensor {
	if s.HasTensor(name + ".bias") {
		return s.LayerNorm(name, x, eps)
	}
	return x.LayerNorm(eps).Mul(s.Weight(name, x.Last()))
}

func translate(c sdk.Checkpoint) {
	c = c.LanguageModel().WithAliases(sdk.Names{"layer_norm_eps": "rms_norm_eps"})
	c.SlidingWindow()
	sdk.Layout{
		Expect: sdk.Values{"rotary_pct": 1, "use_qk_norm": false},
		Floats: sdk.Names{"layer_norm_eps": "attention.layer_norm_epsilon", "logit_scale": "logit_scale"},
	}.Translate(c)
}
