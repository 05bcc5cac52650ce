// Package gpt2 describes GPT-2: learned position embeddings, LayerNorm, and a bias in every linear layer.
package gpt2

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture gpt2.
var Arch = sdk.Arch{
	Name:        "gpt2",
	Build:       build,
	HuggingFace: sdk.Imports{"gpt2": translate},
	Suggested:   "hf:openai-community/gpt2",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 256,
		"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-5,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	m := sdk.Decoder{Vocab: g.Vocab(), Width: g.Dim("hidden_size", "embedding_length"), Heads: g.Dim("heads", "attention.head_count")}
	m.KVHeads = m.Heads
	m.HeadDim = m.Width.Over(m.Heads, "head_dim")
	m.Eps = g.Float("attention.layer_norm_epsilon")
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	positions := g.Dim("positions", "context_length")

	x := g.Probe(m.Embed(g).Add(g.Weight("position_embd", positions, m.Width).Rows(g.Positions(positions))))
	for layer := range g.Blocks(g.Dim("layers", "block_count").Size) {
		y := sdk.Attend(m.QKV(layer, layer.LayerNorm("attn_norm", x, m.Eps)))
		x = x.Add(layer.Affine("attn_output", y.Flatten(), m.Width))
		y = layer.Affine("ffn_up", layer.LayerNorm("ffn_norm", x, m.Eps), intermediateSize).GELUTanh()
		x = x.Add(layer.Affine("ffn_down", y, m.Width))
		layer.Probe(x)
	}
	m.Output(g, g.LayerNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	c.Expect("activation_function", "gelu_new")
	c.Expect("scale_attn_weights", true)
	c.Expect("scale_attn_by_inverse_layer_idx", false)
	c.SetVocab(c.Int("vocab_size"))
	c.Set("block_count", c.Int("n_layer"))
	c.Set("context_length", c.Int("n_positions"))
	c.Set("embedding_length", c.Int("n_embd"))
	c.Set("feed_forward_length", c.IntOr("n_inner", 4*c.Int("n_embd")))
	c.Set("attention.head_count", c.Int("n_head"))
	c.Set("attention.layer_norm_epsilon", c.Float("layer_norm_epsilon"))
	if poolingType := c.PoolingType(); poolingType != sdk.NoPooling {
		c.Set("pooling_type", poolingType)
	}
	c.Head()

	c = c.Under("transformer")
	c.CopyAll(sdk.Names{"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm"})
	for layer := range c.Blocks("h", c.Int("n_layer")) {
		layer.CopyAll(sdk.Names{
			"ln_1": "attn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output",
			"ln_2": "ffn_norm", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
		}, sdk.Transposed)
		layer.Skip("attn.bias") // the causal mask
		layer.Skip("attn.masked_bias")
	}
}
