// Package phi3 describes the decoder of Phi-3 (arXiv:2404.14219), Phi-3.5-mini and Phi-4: a Llama decoder with fused
// projections, and with LongRoPE or a sliding window.
package phi3

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture phi3.
var Arch = sdk.Arch{
	Name:        "phi3",
	Build:       build,
	HuggingFace: sdk.Imports{"phi3": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		y := sdk.Attention{Window: layer.Window()}.Attend(q.Rotate(rope), k.Rotate(rope), v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		x = x.Add(layer.FusedSwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	rope := c.RopeSettings()
	rope.Expect(rope.FirstKey("rope_type", "type"), "default", "longrope") // in early configs, yarn also means LongRoPE
	c.SlidingWindow()
	sdk.Layout{Layer: sdk.Names{"mlp.gate_up_proj": "ffn_up"}}.Translate(c)
}
