package glm4

import "github.com/archhost/archhost/sdk"

// selectTextModel skips the vision encoder and the MTP layers.
func selectTextModel(c sdk.Checkpoint) sdk.Checkpoint {
	c.Skip("model.visual.")
	c = c.LanguageModel().WithDefaults(sdk.Values{"partial_rotary_factor": 0.5})
	c.Under("model.language_model", "model").SkipBlocksFrom("layers", c.Int("num_hidden_layers"))
	return c
}

func translateDense(c sdk.Checkpoint) {
	c = selectTextModel(c)
	layout := sdk.Layout{Layer: sdk.Names{
		"post_self_attn_layernorm": "post_attention_norm",
		"mlp.gate_up_proj":         "ffn_up",
		"post_mlp_layernorm":       "post_ffw_norm",
	}}
	if rope := c.RopeSettings(); rope.HasKey("mrope_section") {
		c.Set(ropeSectionsKey, append(rope.Ints("mrope_section"), 0))
		reorder := newPairSeparator(c.Decoder().HeadDim, rope.Float("partial_rotary_factor"))
		layout.Transforms = map[string]sdk.Transform{"attn_q": reorder, "attn_k": reorder}
	}
	layout.Translate(c)
}

// newPairSeparator returns the Transform that reorders each head's rotated rows from interleaved to NeoX style.
func newPairSeparator(headDim sdk.Dim, rotaryFraction float64) sdk.Transform {
	rotated := sdk.NewDim("rotated", int(float64(headDim.Size)*rotaryFraction))
	return func(t sdk.Tensor) sdk.Tensor {
		rows := t.Axis(0)
		heads := rows.Over(headDim, "heads")
		byHead := t.Split(rows, heads, headDim)
		reordered := sdk.Interleave(1, 1, rotated.Size/2, 1)(byHead.Slice(headDim, 0, rotated))
		if rotated.Size < headDim.Size {
			reordered = reordered.Concat(rotated, byHead.Slice(headDim, rotated.Size, headDim.Minus(rotated, "unrotated")))
		}
		return reordered.As(t.Axes()...)
	}
}

func translateMoE(c sdk.Checkpoint) {
	c = selectTextModel(c)
	d := c.Decoder()
	c.Rope(d.HeadDim)
	c.Head()
	c = c.Under("model.language_model", "model")
	c.CopyAll(sdk.Names{"embed_tokens": "token_embd", "norm": "output_norm"})
	for layer := range c.Blocks("layers", d.Layers) {
		layer.CopyAll(sdk.Names{
			"input_layernorm":          "attn_norm",
			"self_attn.q_norm":         "attn_q_norm",
			"self_attn.k_norm":         "attn_k_norm",
			"post_attention_layernorm": "post_attention_norm",
		})
		layer.Attention(d, sdk.Halves)
		layer.Under("mlp").DeepSeekMoE()
	}
}
