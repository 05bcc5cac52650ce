package bert

import "github.com/archhost/archhost/sdk"

// Nomic is the GGUF architecture nomic-bert (arXiv:2402.01613): BERT with RoPE and SwiGLU.
var Nomic = sdk.Arch{
	Name:        "nomic-bert",
	Build:       buildNomic,
	HuggingFace: sdk.Imports{"nomic_bert": translateNomic},
	Suggested:   "hf:nomic-ai/nomic-embed-text-v1.5",
	Example:     example.With(sdk.Values{"rope.freq_base": 1000.0}),
}

func buildNomic(g sdk.Scope) {
	m := readEncoder(g)
	rope := g.Rope(sdk.Halves, m.headDim)

	x := g.Probe(g.LayerNorm("token_embd_norm", m.embedWords(g).Add(m.embedTokenTypes(g)), m.eps))
	for layer := range g.Blocks(g.Int("block_count")) {
		q, k, v := sdk.Decoder{Heads: m.heads, KVHeads: m.heads, HeadDim: m.headDim}.QKV(layer, x)
		y := sdk.Attention{Bidirectional: true}.Attend(q.Rotate(rope), k.Rotate(rope), v)
		x = layer.LayerNorm("attn_output_norm", x.Add(layer.Linear("attn_output", y.Flatten(), m.hiddenSize)), m.eps)
		x = layer.Probe(layer.LayerNorm("layer_output_norm", x.Add(layer.SwiGLU(x, m.intermediateSize)), m.eps))
	}
	m.output(g, x)
}

// translateNomic reads transformers' config keys, and those of the published checkpoints' own modeling code.
func translateNomic(c sdk.Checkpoint) {
	c = c.WithAliases(sdk.Names{
		"n_embd": "hidden_size", "n_inner": "intermediate_size", "n_head": "num_attention_heads", "n_layer": "num_hidden_layers",
		"n_positions": "max_position_embeddings", "layer_norm_epsilon": "layer_norm_eps",
		"rotary_emb_base": "rope_theta", "rotary_emb_fraction": "partial_rotary_factor",
	}).RopeSettings()
	c.Expect(c.FirstKey("activation_function", "hidden_act"), "swiglu", "silu")
	c.Refuse("causal", "causal attention")
	c.Refuse("prenorm", "pre-norm layers")
	c.Refuse("use_rms_norm", "RMSNorm")
	c.Refuse("moe_every_n_layers", "a mixture of experts")
	c.Refuse("rotary_emb_interleaved", "interleaved RoPE")
	c.Refuse("rotary_emb_scale_base", "xPos")
	c.Expect("rope_type", "default", "dynamic")
	setKeys(c)
	if c.HasKey("rotary_scaling_factor") || c.TextOr("rope_type", "") == "dynamic" {
		// Dynamic NTK scaling equals plain RoPE only up to the trained length.
		c.Set("context_length", c.Int(c.FirstKey("max_trained_positions", "max_position_embeddings")))
	}
	c.Set("rope.freq_base", c.FloatOr("rope_theta", 1000))
	headDim := c.Dim("hidden_size", "hidden_size").Over(c.Dim("heads", "num_attention_heads"), "head_dim")
	c.Set("rope.dimension_count", int(float64(headDim.Size)*c.FloatOr("partial_rotary_factor", 1)))

	model := c.Under("nomic_bert", "bert")
	copyHead(c, model)
	copyEmbeddings(model)
	for layer := range model.Blocks("encoder.layers", c.Int("num_hidden_layers")) {
		layer.CopyAll(sdk.Names{
			"attn.Wqkv": "attn_qkv", "attn.out_proj": "attn_output", "norm1": "attn_output_norm",
			"mlp.fc11": "ffn_up", "mlp.fc12": "ffn_gate", "mlp.fc2": "ffn_down", "norm2": "layer_output_norm",
		})
	}
}
