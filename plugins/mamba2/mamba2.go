// Package mamba2 describes Mamba-2 (arXiv:2405.21060) and Codestral Mamba: state space layers only, with no KV cache.
package mamba2

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture mamba2.
var Arch = sdk.Arch{
	Name:        "mamba2",
	Build:       build,
	HuggingFace: sdk.Imports{"mamba2": translate},
	Suggested:   "hf:mistralai/Mamba-Codestral-7B-v0.1",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "attention.layer_norm_rms_epsilon": 1e-5,
		"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 128,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	m := sdk.Decoder{Vocab: g.Vocab(), Width: g.Dim("width", "embedding_length"), Eps: g.Float("attention.layer_norm_rms_epsilon")}
	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(g.Dim("blocks", "block_count").Size) {
		x = layer.Probe(x.Add(layer.Mamba2(layer.RMSNorm("attn_norm", x, m.Eps), m.Eps)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translate(c sdk.Checkpoint) {
	c.Expect("hidden_act", "silu")
	c.Expect("rms_norm", true)
	c.SetVocab(c.Int("vocab_size"))
	c.CopyKeys(sdk.Names{"num_hidden_layers": "block_count", "hidden_size": "embedding_length"})
	c.Set("attention.layer_norm_rms_epsilon", c.FloatOr("layer_norm_epsilon", 1e-5))
	// The model has no positions, attention or MLP. These are the values that llama.cpp expects.
	c.Set("context_length", 1<<20)
	c.Set("attention.head_count", 0)
	c.Set("feed_forward_length", 0)
	c.Head()
	c = c.Under("backbone")
	c.CopyAll(sdk.Names{"embeddings": "token_embd", "embedding": "token_embd", "norm_f": "output_norm"})
	for layer := range c.Blocks("layers", c.Int("num_hidden_layers")) {
		layer.Copy("attn_norm", "norm")
		layer.Mamba2("mixer", c.IntOr("n_groups", 8))
	}
}
