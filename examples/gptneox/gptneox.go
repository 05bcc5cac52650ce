// Command gptneox is a plugin for GPT-NeoX and Pythia (arXiv:2204.06745), whose attention and MLP read the same input.
// It also shows how a plugin imports a checkpoint with its own names, and supplies a pre-tokenizer.
package main

import "github.com/archhost/archhost/sdk"

func init() {
	sdk.Register(sdk.Arch{
		Name:        "gptneox",
		Build:       build,
		HuggingFace: sdk.Imports{"gpt_neox": translate},
		Example: sdk.Values{
			"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 256,
			"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-5, "rope.dimension_count": 8,
		},
		PreTokenizers: map[string]sdk.PreTokenizer{"olmo": {Patterns: []string{
			`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`,
		}}},
	})
}

func main() {}

func build(g sdk.Scope) {
	if !g.BoolOr("use_parallel_residual", true) {
		g.Fail("use_parallel_residual is false, expected true")
	}
	m := sdk.Decoder{Vocab: g.Vocab(), Width: g.Dim("hidden_size", "embedding_length"), Heads: g.Dim("heads", "attention.head_count")}
	m.KVHeads = m.Heads
	m.HeadDim = m.Width.Over(m.Heads, "head_dim")
	m.Eps = g.Float("attention.layer_norm_epsilon")
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Halves, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(g.Int("block_count")) {
		q, k, v := m.QKV(layer, layer.LayerNorm("attn_norm", x, m.Eps))
		attention := layer.Linear("attn_output", sdk.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), m.Width)
		up := layer.Affine("ffn_up", layer.LayerNorm("ffn_norm", x, m.Eps), intermediateSize)
		x = layer.Probe(x.Add(attention).Add(layer.Affine("ffn_down", up.GELU(), m.Width)))
	}
	m.Output(g, g.LayerNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	c.Expect("hidden_act", "gelu")
	// transformers 4 has its own names for two RoPE settings.
	c = c.WithDefaults(sdk.Values{"partial_rotary_factor": c.FloatOr("rotary_pct", 0.25), "rope_theta": c.FloatOr("rotary_emb_base", 10000)})
	d := c.WithDefaults(sdk.Values{"rms_norm_eps": 0}).Decoder()
	c.Unset("attention.layer_norm_rms_epsilon")
	c.Set("attention.layer_norm_epsilon", c.Float("layer_norm_eps"))
	c.Set("use_parallel_residual", c.BoolOr("use_parallel_residual", true))
	c.Rope(d.HeadDim)

	c.CopyAll(sdk.Names{"gpt_neox.embed_in": "token_embd", "gpt_neox.final_layer_norm": "output_norm", "embed_out": "output"})
	for layer := range c.Blocks("gpt_neox.layers", d.Layers) {
		layer.CopyAll(sdk.Names{
			"input_layernorm": "attn_norm", "attention.dense": "attn_output",
			"post_attention_layernorm": "ffn_norm", "mlp.dense_h_to_4h": "ffn_up", "mlp.dense_4h_to_h": "ffn_down",
		})
		// The rows are [heads, qkv, head_dim] in the checkpoint and [qkv, heads, head_dim] in GGUF.
		layer.Copy("attn_qkv", "attention.query_key_value", sdk.Interleave(0, 1, d.Heads.Size, d.HeadDim.Size))
		for _, buffer := range []string{"bias", "masked_bias", "rotary_emb.inv_freq"} {
			layer.Skip("attention." + buffer)
		}
	}
}
