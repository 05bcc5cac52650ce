// Package minicpm describes MiniCPM up to version 4 (arXiv:2404.06395): a Llama decoder that scales
// its embeddings, its residual branches and its logits.
package minicpm

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture minicpm.
var Arch = sdk.Arch{
	Name:        "minicpm",
	Build:       build,
	HuggingFace: sdk.Imports{"minicpm": translate},
	Q4NX:        sdk.LlamaQ4NX,
	Suggested:   "hf:openbmb/MiniCPM4-8B",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
		"embedding_scale": 12.0, "residual_scale": 0.5, "logit_scale": 2.0, "rope.scaling.type": "longrope",
	},
}

func build(g sdk.Scope) {
	g.RefuseVariations()
	g.Refuse("expert_count", "a mixture of experts")
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Adjacent, m.HeadDim)
	// Old files lack these keys; the defaults are what a converter writes for MiniCPM-2B.
	embeddingScale := g.FloatOr("embedding_scale", 12)
	residualScale := g.FloatOr("residual_scale", 1.4/math.Sqrt(float64(m.Layers)))
	logitDivisor := g.FloatOr("logit_scale", float64(m.Width.Size)/256)

	x := g.Probe(m.Embed(g).Scale(embeddingScale))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		y := sdk.Attend(q.Rotate(rope), k.Rotate(rope), v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width).Scale(residualScale))
		x = x.Add(layer.SwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize).Scale(residualScale))
		layer.Probe(x)
	}
	x = g.RMSNorm("output_norm", x, m.Eps)
	m.OutputScaled(g, x, 1/logitDivisor)
}

func translate(c sdk.Checkpoint) {
	c.Refuse("num_experts", "a mixture of experts")
	c.Refuse("sparse_config.topk", "sparse attention")
	c.Set("embedding_scale", c.Float("scale_emb"))
	c.Set("residual_scale", c.Float("scale_depth")/math.Sqrt(c.Float("num_hidden_layers")))
	c.Set("logit_scale", c.Float("hidden_size")/c.Float("dim_model_base"))
	c.LlamaLayout(sdk.Adjacent, func(layer sdk.Checkpoint) { layer.SwiGLU("mlp") })
}
