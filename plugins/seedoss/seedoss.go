// Package seedoss describes Seed-OSS: a Llama decoder with biases on the query, key and value projections.
package seedoss

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture seed_oss.
var Arch = sdk.Arch{
	Name:        "seed_oss",
	Build:       build,
	HuggingFace: sdk.Imports{"seed_oss": sdk.Layout{Layer: sdk.Names{"post_attention_layernorm": "post_attention_norm"}}.Translate},
	Suggested:   "hf:unsloth/Seed-OSS-36B-Instruct-GGUF",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-6,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		x = x.Add(layer.Linear("attn_output", sdk.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), m.Width))
		x = layer.Probe(x.Add(layer.SwiGLU(layer.RMSNorm("post_attention_norm", x, m.Eps), intermediateSize)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}
