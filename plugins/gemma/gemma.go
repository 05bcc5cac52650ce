// Package gemma describes the text decoders of Gemma 2 (arXiv:2408.00118) and Gemma 3 (arXiv:2503.19786). Both
// interleave sliding window and full attention, and normalize each sublayer's input and output. Gemma 3 replaces
// attention logit soft-capping with QK-norm, and gives its sliding layers their own RoPE.
package gemma

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// Gemma2 is the GGUF architecture gemma2.
var Gemma2 = sdk.Arch{
	Name:        "gemma2",
	Build:       buildGemma2,
	HuggingFace: sdk.Imports{"gemma2": translateGemma2},
	Example:     example,
}

// Gemma3 is the GGUF architecture gemma3.
var Gemma3 = sdk.Arch{
	Name:        "gemma3",
	Build:       buildGemma3,
	HuggingFace: sdk.Imports{"gemma3": translateWithImages, "gemma3_text": translateGemma3},
	Example:     example.With(sdk.Values{"block_count": 3, "attention.sliding_window_pattern": 3}),
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
	"attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 16,
}

// attentionFunc attends with one layer's projected queries, keys and values.
type attentionFunc func(layer sdk.Scope, q, k, v sdk.Tensor) sdk.Tensor

func buildGemma2(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "attn_logit_softcapping", "final_logit_softcapping")
	g = g.WithDefaults(sdk.Values{
		"attention.sliding_window": 4096, "attention.sliding_window_pattern": 2,
		"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
	})
	m := g.Decoder()
	rope := g.Rope(sdk.Halves, m.HeadDim)
	scale := readAttentionScale(g, m, 46)
	build(g, m, embed(g, m), func(layer sdk.Scope, q, k, v sdk.Tensor) sdk.Tensor {
		attention := sdk.Attention{Scale: scale, SoftCap: g.Float("attn_logit_softcapping"), Window: layer.Window()}
		return attention.Attend(q.Rotate(rope), k.Rotate(rope), v)
	})
}

func buildGemma3(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "final_logit_softcapping")
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 6})
	m := g.Decoder()
	ropes := g.LayerRopes(sdk.Halves, m.HeadDim)
	scale := readAttentionScale(g, m, 62)
	x := embed(g, m)
	hasImages := g.ProjectorType("gemma3") != ""
	if hasImages {
		buildImageEncoder(g, m.Width)
		x = g.InsertMedia(x)
	}
	build(g, m, x, func(layer sdk.Scope, q, k, v sdk.Tensor) sdk.Tensor {
		rope := ropes.For(layer)
		q = layer.RMSNorm("attn_q_norm", q, m.Eps).Rotate(rope)
		k = layer.RMSNorm("attn_k_norm", k, m.Eps).Rotate(rope)
		return sdk.Attention{Scale: scale, Window: layer.Window(), MediaSpans: hasImages}.Attend(q, k, v)
	})
}

func embed(g sdk.Scope, m sdk.Decoder) sdk.Tensor {
	return m.Embed(g).Scale(math.Sqrt(float64(m.Width.Size)))
}

func build(g sdk.Scope, m sdk.Decoder, x sdk.Tensor, attend attentionFunc) {
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")

	g.Probe(x)
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		y := layer.Linear("attn_output", attend(layer, q, k, v).Flatten(), m.Width)
		x = x.Add(layer.RMSNorm("post_attention_norm", y, m.Eps))
		y = layer.GeGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize)
		x = x.Add(layer.RMSNorm("post_ffw_norm", y, m.Eps))
		layer.Probe(x)
	}
	m.OutputSoftCapped(g, g.RMSNorm("output_norm", x, m.Eps))
}

// readAttentionScale returns 1/√query_pre_attn_scalar. llama.cpp's converter omits that value: it is head_dim,
// except in the 27B model, which has layerCount27B layers.
func readAttentionScale(g sdk.Scope, m sdk.Decoder, layerCount27B int) float64 {
	scalar := m.HeadDim
	if m.Layers == layerCount27B {
		scalar = m.Width.Over(m.Heads, "")
	}
	return g.FloatOr("attention.scale", 1/math.Sqrt(float64(scalar.Size)))
}

func translateGemma2(c sdk.Checkpoint) {
	c.Set("attn_logit_softcapping", c.FloatOr("attn_logit_softcapping", 0))
	translate(c)
}

func translateWithImages(c sdk.Checkpoint) {
	translateGemma3(c)
	translateImageEncoder(c)
}

func translateGemma3(c sdk.Checkpoint) {
	if c.BoolOr("use_bidirectional_attention", false) {
		translateEmbedding(c)
		return
	}
	// The text_config of the published checkpoints omits the values that equal transformers' defaults.
	c = c.LanguageModel().WithDefaults(sdk.Values{
		"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
		"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e6, "sliding_window": 4096,
	})
	c.Refuse("attn_logit_softcapping", "attention logit soft-capping")
	translate(c)
}

func translate(c sdk.Checkpoint) {
	c.SlidingWindow()
	c.Set("attention.scale", 1/math.Sqrt(c.Float("query_pre_attn_scalar")))
	c.Set("final_logit_softcapping", c.FloatOr("final_logit_softcapping", 0))
	sdk.Layout{Activation: "gelu_pytorch_tanh", Norm: sdk.AddOne, Layer: sdk.Names{
		"post_attention_layernorm":   "post_attention_norm",
		"pre_feedforward_layernorm":  "ffn_norm",
		"post_feedforward_layernorm": "post_ffw_norm",
	}}.Translate(c)
}
