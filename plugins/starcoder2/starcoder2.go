// Package starcoder2 describes StarCoder2 (arXiv:2402.19173): a decoder with LayerNorm, biases, sliding window
// attention and an MLP without a gate.
package starcoder2

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture starcoder2.
var Arch = sdk.Arch{
	Name:        "starcoder2",
	Build:       build,
	HuggingFace: sdk.Imports{"starcoder2": translate},
	Suggested:   "hf:bigcode/starcoder2-3b",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_epsilon": 1e-5,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	// llama.cpp's converter omits the window, which is the same in every published size.
	g = g.WithDefaults(sdk.Values{"attention.sliding_window": 4096})
	m := g.LayerNormDecoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.LayerNorm("attn_norm", x, m.Eps))
		y := sdk.Attention{Window: layer.Window()}.Attend(q.Rotate(rope), k.Rotate(rope), v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		y = layer.Linear("ffn_up", layer.LayerNorm("ffn_norm", x, m.Eps), intermediateSize).GELUTanh()
		x = layer.Probe(x.Add(layer.Linear("ffn_down", y, m.Width)))
	}
	m.Output(g, g.LayerNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	sdk.Layout{
		Activation: "gelu_pytorch_tanh",
		Defaults:   sdk.Values{"sliding_window": 0},
		Keys:       sdk.Names{"sliding_window": "attention.sliding_window"},
		Floats:     sdk.Names{"norm_epsilon": "attention.layer_norm_epsilon"},
		Layer:      sdk.Names{"mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down"},
	}.Translate(c.WithAliases(sdk.Names{"norm_epsilon": "rms_norm_eps"}))
}
