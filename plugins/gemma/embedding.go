package gemma

import (
	"cmp"

	"github.com/archhost/archhost/sdk"
)

const embeddingName = "gemma-embedding"

// Embedding is the GGUF architecture gemma-embedding (EmbeddingGemma, arXiv:2509.20354): Gemma 3 with bidirectional
// attention, whose sliding window extends by half its size to each side.
var Embedding = sdk.Arch{
	Name:        embeddingName,
	Build:       buildEmbedding,
	HuggingFace: sdk.Imports{"gemma3_text": translateEmbedding},
	Suggested:   "hf:ggml-org/embeddinggemma-300M-GGUF:Q8_0",
	Example:     example.With(sdk.Values{"block_count": 3, "attention.sliding_window_pattern": 3}),
}

func buildEmbedding(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "attention.causal")
	g.Refuse("attention.causal", "causal attention")
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 6, "pooling_type": sdk.MeanPooling})
	m := g.Decoder()
	ropes := g.LayerRopes(sdk.Halves, m.HeadDim)
	build(g, m, embed(g, m), func(layer sdk.Scope, q, k, v sdk.Tensor) sdk.Tensor {
		attention := sdk.Attention{Scale: g.FloatOr("attention.scale", 0), Bidirectional: true}
		if layer.IsSliding() {
			attention.Window = g.Int("attention.sliding_window")/2 + 1
		}
		q = layer.RMSNorm("attn_q_norm", q, m.Eps).Rotate(ropes.For(layer))
		k = layer.RMSNorm("attn_k_norm", k, m.Eps).Rotate(ropes.For(layer))
		return attention.Attend(q, k, v)
	})
}

func translateEmbedding(c sdk.Checkpoint) {
	if !c.BoolOr("use_bidirectional_attention", false) {
		c.Fail("use_bidirectional_attention is false, expected true: a causal model has the architecture gemma3")
	}
	c.SetArchitecture(embeddingName)
	c.Refuse("attn_logit_softcapping", "attention logit soft-capping")
	translate(c)
	c.Set("pooling_type", cmp.Or(c.PoolingType(), sdk.MeanPooling))
}
