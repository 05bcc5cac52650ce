package qwen3moe

import (
	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// VL is the GGUF architecture qwen3vl: Qwen3 with an image encoder.
var VL = sdk.Arch{
	Name:        "qwen3vl",
	Build:       func(g sdk.Scope) { build(g, applyMLP) },
	HuggingFace: sdk.Imports{"qwen3_vl": translateVL},
	Suggested:   "hf:Qwen/Qwen3-VL-4B-Instruct",
	Example:     example,
}

// VLMoE is the GGUF architecture qwen3vlmoe.
var VLMoE = sdk.Arch{
	Name:        "qwen3vlmoe",
	Build:       func(g sdk.Scope) { build(g, applyMoE) },
	HuggingFace: sdk.Imports{"qwen3_vl_moe": translateVL},
	Suggested:   "hf:Qwen/Qwen3-VL-30B-A3B-Instruct-GGUF:Q4_K_M",
	Example:     moeExample,
}

func translateVL(c sdk.Checkpoint) {
	text := c.Section("text_config")
	text.Refuse("mlp_only_layers", "dense layers among the MoE layers")
	layout := sdk.Layout{Skip: []string{"model.visual."}, Expect: sdk.Values{"decoder_sparse_step": 1, "norm_topk_prob": true}}
	// The published checkpoints store each expert's matrices as [in_features, out_features].
	experts := c.Under("model.language_model.layers.0.mlp.experts")
	if experts.HasTensor("down_proj") && experts.Tensor("down_proj").Last().Size == text.Int("hidden_size") {
		layout.Layer = sdk.Names{"mlp.experts.gate_up_proj": ""}
		layout.Transforms = map[string]sdk.Transform{"ffn_down_exps": sdk.Transposed}
		size := text.Dim("intermediate_size", "moe_intermediate_size")
		for layer := range text.Blocks("model.language_model.layers", text.Int("num_hidden_layers")) {
			gateUp := layer.Tensor("mlp.experts.gate_up_proj")
			gate, up := gateUp.Cut(gateUp.Last(), size, size)
			layer.Put("ffn_gate_exps.weight", sdk.Transposed(gate))
			layer.Put("ffn_up_exps.weight", sdk.Transposed(up))
		}
	}
	layout.Translate(text)
	vision.SetQwenSections(text, 24, 20, 20)
	if key := "vision_config.deepstack_visual_indexes"; c.HasKey(key) {
		c.Set("n_deepstack_layers", len(c.Ints(key)))
	}
	vision.TranslateQwen(c)
}
