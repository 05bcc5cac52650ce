// Package smollm3 describes SmolLM3: a Llama decoder in which every fourth layer has no position embedding
// (NoPE, arXiv:2501.18795).
package smollm3

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture smollm3.
var Arch = sdk.Arch{
	Name:        "smollm3",
	Build:       build,
	HuggingFace: sdk.Imports{"smollm3": translate},
	Q4NX:        sdk.LlamaQ4NX,
	Suggested:   "hf:HuggingFaceTB/SmolLM3-3B",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
		"attention.rope_pattern": []bool{true, false},
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	g = g.WithDefaults(sdk.Values{"attention.rope_pattern": 4})
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Adjacent, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		if layer.MatchesPattern("attention.rope_pattern") {
			q = q.Rotate(rope)
			k = k.Rotate(rope)
		}
		x = x.Add(layer.Linear("attn_output", sdk.Attend(q, k, v).Flatten(), m.Width))
		x = x.Add(layer.SwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	c.Refuse("use_sliding_window", "sliding window attention")
	var usesRope []bool
	for _, flag := range c.Ints("no_rope_layers") { // despite its name, 1 marks a layer with RoPE
		usesRope = append(usesRope, flag != 0)
	}
	c.Set("attention.rope_pattern", usesRope)
	sdk.Layout{Pairing: sdk.Adjacent}.Translate(c)
}
