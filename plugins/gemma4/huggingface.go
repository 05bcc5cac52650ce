package gemma4

import (
	"fmt"
	"math"

	"github.com/archhost/archhost/sdk"
)

var layout = sdk.Layout{
	Activation: "gelu_pytorch_tanh",
	Model: sdk.Names{
		"embed_tokens_per_layer":     "per_layer_token_embd",
		"per_layer_model_projection": "per_layer_model_proj",
		"per_layer_projection_norm":  "per_layer_proj_norm",
	},
	Layer: sdk.Names{
		"post_attention_layernorm":   "post_attention_norm",
		"pre_feedforward_layernorm":  "ffn_norm",
		"post_feedforward_layernorm": "post_ffw_norm",
		"layer_scalar":               "layer_output_scale",

		"altup.modality_router":      "altup_router",
		"altup.router_norm":          "altup_router_norm",
		"altup.prediction_coefs":     "altup_predict_coef",
		"altup.correction_coefs":     "altup_correct_coef",
		"altup.correct_output_scale": "altup_correct_scale",
		"laurel.linear_left":         "laurel_l",
		"laurel.linear_right":        "laurel_r",
		"laurel.post_laurel_norm":    "laurel_post_norm",

		"per_layer_input_gate":      "inp_gate",
		"per_layer_projection":      "proj",
		"post_per_layer_input_norm": "post_norm",

		"router.proj":                  "ffn_gate_inp",
		"experts.gate_up_proj":         "ffn_gate_up_exps",
		"experts.down_proj":            "ffn_down_exps",
		"experts.*.gate_proj":          "ffn_gate_exps",
		"experts.*.up_proj":            "ffn_up_exps",
		"experts.*.down_proj":          "ffn_down_exps",
		"pre_feedforward_layernorm_2":  "pre_ffw_norm_2",
		"post_feedforward_layernorm_1": "post_ffw_norm_1",
		"post_feedforward_layernorm_2": "post_ffw_norm_2",
	},
}

// selectTextModel skips the image and audio modules, and sets the keys that Gemma 3n and Gemma 4 share.
func selectTextModel(c sdk.Checkpoint) sdk.Checkpoint {
	for _, module := range []string{"audio_tower", "embed_audio", "embed_vision", "vision_embedder"} {
		c.Skip("model." + module + ".")
	}
	c = c.LanguageModel()
	c.Expect("use_bidirectional_attention", "vision", false)
	c.LayerTypes("sliding_attention", "full_attention")
	c.Set("attention.shared_kv_layers", c.IntOr("num_kv_shared_layers", 0))
	c.Set("final_logit_softcapping", c.FloatOr("final_logit_softcapping", 0))
	c.Set(perLayerInputKey, c.IntOr("hidden_size_per_layer_input", 0))
	return c
}

func translateWithImages(c sdk.Checkpoint) {
	translate(c)
	translateImageEncoder(c)
}

func translate(c sdk.Checkpoint) {
	c = selectTextModel(c)
	layerCount := c.Int("num_hidden_layers")
	c.Set("attention.key_length_swa", c.Int("head_dim"))
	c.Set("attention.value_length_swa", c.Int("head_dim"))
	// The sizes of the full attention layers are in global_* keys or in per_layer_config. The last layer is one.
	overrides := c.Section(fmt.Sprint("per_layer_config.", layerCount-1))
	fullHeadDim := c.IntOr("global_head_dim", overrides.Int("head_dim"))
	fullKVHeads := overrides.Int("num_key_value_heads")
	if c.BoolOr("attention_k_eq_v", false) {
		fullKVHeads = c.IntOr("num_global_key_value_heads", fullKVHeads)
	}
	c.Keys = c.With(sdk.Values{"head_dim": fullHeadDim, "num_experts_per_tok": c.IntOr("top_k_experts", 0)})
	if !c.BoolOr("enable_moe_block", false) {
		c.Keys = c.With(sdk.Values{"num_experts": nil})
	}
	layout.Translate(c)

	var kvHeads, intermediateSizes []int
	layerTypes := c.Texts("layer_types")
	for layer := range c.Under("model.language_model", "model").Blocks("layers", min(layerCount, len(layerTypes))) {
		kvHeads = append(kvHeads, fullKVHeads)
		if layerTypes[layer.Index] == "sliding_attention" {
			kvHeads[layer.Index] = c.Int("num_key_value_heads")
		}
		intermediateSizes = append(intermediateSizes, layer.Tensor("mlp.up_proj.weight").Axis(0).Size) // see use_double_wide_mlp
		if layer.Has("router.proj") {
			layer.Put("ffn_gate_inp.scale", layer.Tensor("router.scale"))
			layer.Put("ffn_down_exps.scale", layer.Tensor("router.per_expert_scale"))
		}
	}
	c.Set("attention.head_count_kv", kvHeads)
	c.Set("feed_forward_length", intermediateSizes)
}

func translateGemma3n(c sdk.Checkpoint) {
	c = selectTextModel(c).WithDefaults(sdk.Values{"rope_theta": 1e6})
	c.Expect("altup_correct_scale", true)
	c.CopyKeys(sdk.Names{"altup_active_idx": "altup.active_idx", "altup_num_inputs": "altup.num_inputs"})
	var cutoffs []float64
	for _, sparsity := range c.Floats("activation_sparsity_pattern") {
		cutoffs = append(cutoffs, max(math.Sqrt2*math.Erfinv(2*sparsity-1), -math.MaxFloat32)) // the normal quantile
	}
	c.Set(sparsityKey, cutoffs)

	// The ids past the per-layer table stand for images and audio, so the vocabulary ends before them.
	vocab := c.Dim("vocab", "vocab_size_per_layer_input")
	trim := func(table sdk.Tensor) sdk.Tensor { return table.Slice(table.Axis(0), 0, vocab) }
	trimmedLayout := layout
	trimmedLayout.Transforms = map[string]sdk.Transform{"token_embd": trim}
	c.CopyKeys(sdk.Names{"intermediate_size": "feed_forward_length"}) // one for each layer
	c.Keys = c.With(sdk.Values{"vocab_size": vocab, "intermediate_size": nil})
	trimmedLayout.Translate(c)

	c = c.Under("model.language_model", "model")
	extraStreamCount := c.Int("altup_num_inputs") - 1
	c.Put("altup_proj.weight", stackProjections(c, "altup_projections", extraStreamCount))
	c.Put("altup_unembd_proj.weight", stackProjections(c, "altup_unembed_projections", extraStreamCount))
}

// stackProjections returns the matrices of a list of linear layers as [count, rows, columns].
func stackProjections(c sdk.Checkpoint, list string, count int) sdk.Tensor {
	first := c.Tensor(list + ".0.weight")
	stacked := first
	for element := range c.Blocks(list, count) {
		if element.Index > 0 {
			stacked = stacked.Concat(stacked.Axis(0), element.Tensor("weight"))
		}
	}
	return stacked.As(sdk.NewDim("count", count), first.Axis(0), first.Last())
}
