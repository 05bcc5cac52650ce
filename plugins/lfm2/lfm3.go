package lfm2

import (
	"maps"

	"github.com/archhost/archhost/sdk"
)

// LFM3 is the GGUF architecture lfm3. It adds sliding window layers, a gate on each attention head, and a norm after
// each sublayer.
var LFM3 = sdk.Arch{
	Name:        "lfm3",
	Build:       buildLFM3,
	HuggingFace: sdk.Imports{"lfm3": translateLFM3, "lfm3_vl": translateLFM3},
	Example: example.With(sdk.Values{
		"attention.head_count_kv": []int{0, 2, 2}, "shortconv.l_cache": 7,
		"attention.sliding_window": 16, "attention.sliding_window_pattern": []bool{false, true, false},
	}),
}

func buildLFM3(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	ropes := g.LayerRopes(sdk.Halves, m.HeadDim)
	hasPostNorms := g.Block(0).Has("post_attention_norm") // use_sandwich_norm
	applyPostNorm := func(layer sdk.Scope, name string, y sdk.Tensor) sdk.Tensor {
		if hasPostNorms {
			return layer.RMSNorm(name, y, m.Eps)
		}
		return y
	}

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		y := layer.RMSNorm("attn_norm", x, m.Eps)
		if layer.BlockInt("attention.head_count_kv") == 0 {
			y = applyShortConv(layer.In("shortconv"), y)
		} else {
			y = applyGatedAttention(layer, m, ropes.For(layer), y)
		}
		x = x.Add(applyPostNorm(layer, "post_attention_norm", y))
		y = layer.SwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize)
		x = layer.Probe(x.Add(applyPostNorm(layer, "post_ffw_norm", y)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func applyGatedAttention(layer sdk.Scope, m sdk.Decoder, rope sdk.Rope, x sdk.Tensor) sdk.Tensor {
	q, k, v := m.NormalizedQKV(layer, x)
	y := sdk.Attention{Window: layer.Window()}.Attend(q.Rotate(rope), k.Rotate(rope), v)
	return layer.Linear("attn_output", y.Mul(layer.Linear("attn_gate", x, m.Heads).Sigmoid()).Flatten(), m.Width)
}

func translateLFM3(c sdk.Checkpoint) {
	c = c.LanguageModel()
	c.Expect("use_attention_gate", true)
	c.Refuse("d1_attention", "the bidirectional attention of the D1 models")
	// Published configs name the type default, but the partial rotation is p-RoPE, as llama.cpp's converter writes it.
	if key := "rope_parameters.full_attention.rope_type"; c.TextOr(key, "default") == "default" {
		c.Keys = c.With(sdk.Values{key: "proportional"})
	}
	c.LayerTypes("sliding_attention", "full_attention", "conv")
	layerNames := sdk.Names{
		"self_attn.gate_proj": "attn_gate",
		"post_operator_norm":  "post_attention_norm",
		"post_ffn_norm":       "post_ffw_norm",
	}
	maps.Copy(layerNames, layout.Layer)
	translateHybrid(c, sdk.Layout{Model: sdk.Names{"embedding_norm": "output_norm"}, Layer: layerNames})
}
