package llama4

import "github.com/archhost/archhost/sdk"

var layout = sdk.Layout{
	Defaults: sdk.Values{"rope_theta": 5e5},
	Keys: sdk.Names{
		"intermediate_size_mlp": "feed_forward_length", "interleave_moe_layer_step": "interleave_moe_layer_step",
		"use_qk_norm": "attention.qk_norm", "floor_scale?": "attention.temperature_length",
	},
	Floats: sdk.Names{"attn_scale?": "attention.temperature_scale"},
	Layer: sdk.Names{
		"feed_forward.gate_proj": "ffn_gate",
		"feed_forward.up_proj":   "ffn_up",
		"feed_forward.down_proj": "ffn_down",

		"feed_forward.router":                  "ffn_gate_inp",
		"feed_forward.experts.*.gate_proj":     "ffn_gate_exps",
		"feed_forward.experts.*.up_proj":       "ffn_up_exps",
		"feed_forward.experts.*.down_proj":     "ffn_down_exps",
		"feed_forward.shared_expert.gate_proj": "ffn_gate_shexp",
		"feed_forward.shared_expert.up_proj":   "ffn_up_shexp",
		"feed_forward.shared_expert.down_proj": "ffn_down_shexp",
	},
}

func translate(c sdk.Checkpoint) {
	c.Skip("vision_model.")
	c = c.LanguageModel().WithDefaults(sdk.Values{"attn_temperature_tuning": true})
	layout.Translate(c)
	if !c.IsEnabled("attn_temperature_tuning") {
		c.Set("attention.temperature_scale", 0.0)
	}

	var ropePattern any = c.IntOr("no_rope_layer_interval", 4)
	if c.HasKey("no_rope_layers") { // despite its name, 1 marks a layer with RoPE
		ropePattern = c.Ints("no_rope_layers")
	}
	c.Set("attention.rope_pattern", ropePattern)
	c.Set("attention.sliding_window_pattern", ropePattern)
	c.LayerTypes("chunked_attention", "full_attention")
	c.Set("attention.sliding_window", c.IntOr("attention_chunk_size", 0))

	for layer := range c.Blocks("model.layers", c.Int("num_hidden_layers")) {
		if name := "feed_forward.experts.gate_up_proj"; layer.HasTensor(name) { // [experts, in, out]
			gateUp := layer.Tensor(name)
			intermediateSize := c.Dim("intermediate_size", "intermediate_size")
			gate, up := gateUp.Cut(gateUp.Last(), intermediateSize, intermediateSize)
			layer.Put("ffn_gate_exps.weight", sdk.Transposed(gate))
			layer.Put("ffn_up_exps.weight", sdk.Transposed(up))
			layer.Put("ffn_down_exps.weight", sdk.Transposed(layer.Tensor("feed_forward.experts.down_proj")))
		}
	}
}
