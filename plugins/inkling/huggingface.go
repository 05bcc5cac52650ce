package inkling

import (
	"slices"
	"strconv"

	"github.com/archhost/archhost/sdk"
)

var keyNames = sdk.Names{
	"sliding_window_size":                           "attention.sliding_window",
	"d_rel":                                         "attention.relative_length",
	"rel_extent":                                    "attention.relative_extent",
	"log_scaling_n_floor":                           "attention.log_scale_floor",
	"conv_kernel_size|sconv_kernel_size":            "shortconv.l_cache",
	"n_layers_per_attn_res_block":                   "attn_res.block_size",
	"n_routed_experts":                              "expert_count",
	"num_experts_per_tok":                           "expert_used_count",
	"moe_intermediate_size|intermediate_size":       "expert_feed_forward_length",
	"swa_head_dim|head_dim":                         "attention.key_length_swa",
	"loop_config.core_start|loop_layer_index_start": "loop.start",
	"loop_config.core_end|loop_layer_index_end":     "loop.end",
	"loop_config.num_passes|loop_num_passes":        "loop.count",
	"loop_config.gate_rank|loop_gate_rank":          "loop.gate_rank",
}

var floatNames = sdk.Names{
	"qk_l2_clip_threshold":    "attention.qk_clip",
	"rel_l2_clip_threshold":   "attention.relative_clip",
	"log_scaling_alpha":       "attention.log_scale_alpha",
	"route_scale":             "expert_weights_scale",
	"mlp_gate_softcap":        "activation.situ_beta",
	"mlp_up_softcap":          "activation.situ_linear_beta",
	"final_logit_softcapping": "final_logit_softcapping",
}

var layerNames = sdk.Names{
	"attn_norm":    "attn_norm",
	"q_input_norm": "attn_q_inp_norm",
	"k_input_norm": "attn_k_inp_norm",
	"v_input_norm": "attn_v_inp_norm",

	"attn.wq_du":               "attn_q",
	"attn.wk_dv":               "attn_k",
	"attn.wv_dv":               "attn_v",
	"attn.wr_du":               "attn_rel",
	"attn.wo_ud":               "attn_output",
	"attn.gate_attn":           "attn_gate",
	"attn.attn_sink_proj":      "attn_sink_proj",
	"attn.q_l2_clip.scale":     "attn_q_clip",
	"attn.rel_l2_clip.scale":   "attn_rel_clip",
	"attn.k_sconv.weight_proj": "attn_k_conv_proj",
	"attn.v_sconv.weight_proj": "attn_v_conv_proj",

	"mlp_norm":              "ffn_norm",
	"mlp.gate.weight":       "ffn_gate_inp",
	"mlp.gate.bias":         "exp_probs_b.bias",
	"mlp.experts.w2_weight": "ffn_down_exps",
}

// translate reads the tensor names of the published checkpoint, which transformers also saves.
func translate(c sdk.Checkpoint) {
	for _, prefix := range []string{"model.visual.", "model.mtp.", "mtp."} {
		c.Skip(prefix)
	}
	c = c.LanguageModel().WithAliases(sdk.Names{"model_max_length": "max_position_embeddings"})
	c.Expect("scoring_func", "sigmoid")
	c.Expect("use_value_norm_no_gamma", true)
	c.Expect("attn_res_normalize_values", true)
	d := c.Decoder()
	c.SetVocab(c.Int("unpadded_vocab_size"))
	c.CopyKeys(keyNames)
	c.CopyFloats(floatNames)
	setLayerKeys(c, d)

	c = c.Under("model").Under("llm")
	c.CopyAll(sdk.Names{
		"embed": "token_embd", "embed_norm": "token_embd_norm", "attn_res.output_query": "output_res_query",
		"norm": "output_norm", "unembed": "output",
	})
	start, end := c.Int(c.FirstKey("loop_config.core_start", "loop_layer_index_start")), c.Int(c.FirstKey("loop_config.core_end", "loop_layer_index_end"))
	for layer := range c.Blocks("layers", d.Layers) {
		translateLayer(layer)
		layer.Put("ffn_res_query.weight", c.Tensor("attn_res.mlp_queries."+strconv.Itoa(layer.Index)))
		if layer.Index > 0 {
			layer.Put("attn_res_query.weight", c.Tensor("attn_res.attn_queries."+strconv.Itoa(layer.Index-1)))
		}
		if start <= layer.Index && layer.Index < end {
			translateMessageGates(c, layer, layer.Index-start)
		}
	}
}

func setLayerKeys(c sdk.Checkpoint, d sdk.Decoder) {
	isSliding := c.LayerTypes("hybrid_sliding", "hybrid")
	if isSliding == nil {
		for layer := range c.Blocks("layers", d.Layers) {
			isSliding = append(isSliding, slices.Contains(c.Ints("local_layer_ids"), layer.Index))
		}
		c.Set("attention.sliding_window_pattern", isSliding)
	}
	setCounts := func(key string, fullCount, slidingCount int) {
		counts := slices.Repeat([]int{fullCount}, len(isSliding))
		for i := range counts {
			if isSliding[i] {
				counts[i] = slidingCount
			}
		}
		c.Set(key, counts)
	}
	setCounts("attention.head_count", d.Heads.Size, c.IntOr("swa_num_attention_heads", d.Heads.Size))
	setCounts("attention.head_count_kv", d.KVHeads.Size, c.IntOr("swa_num_key_value_heads", d.KVHeads.Size))
}

func translateLayer(layer sdk.Checkpoint) {
	layer.CopyAll(layerNames)
	layer.Put("attn_rel_bias.weight", sdk.Transposed(layer.Tensor("attn.rel_logits_proj.proj")))
	for _, names := range [][2]string{
		{"attn.k_sconv", "attn_k_conv"}, {"attn.v_sconv", "attn_v_conv"}, {"attn_sconv", "attn_post_conv"}, {"mlp_sconv", "ffn_post_conv"},
	} {
		module, name := names[0], names[1]
		if layer.Has(module) {
			layer.Copy(name, module, func(kernel sdk.Tensor) sdk.Tensor { return kernel.As(kernel.Axis(0), kernel.Last()) })
		} else {
			kernel := layer.Tensor(module + ".static_w") // [lags, channels]
			layer.Put(name+".weight", sdk.Transposed(kernel.Reverse(kernel.Axis(0))))
		}
	}
	gateUp := layer.Tensor("mlp.experts.w13_weight") // the gate's rows alternate with the up projection's
	layer.Put("ffn_gate_up_exps.weight", sdk.Interleave(1, 1, gateUp.Axis(1).Size/2, 1)(gateUp))
}

func translateMessageGates(c, layer sdk.Checkpoint, loopIndex int) {
	for input, module := range []string{"attn", "k", "v", "mlp"} {
		for _, part := range []string{"down", "gain", "forget"} {
			layer.Put("loop_"+inputNames[input]+"_ctrl_"+part+".weight", layer.Tensor("controllers."+module+"."+part+"_weight"))
		}
	}
	// One tensor has each layer's queries for q and the FFN, and the other those for k and v.
	one := sdk.NewDim("one", 1)
	outer := c.Tensor("middle_cycle_cross_pass_queries")
	inner := c.Tensor("middle_cycle_cross_pass_kv_queries")
	layer.Put("loop_msg_query.weight", outer.Slice(outer.Axis(0), 2*loopIndex, one).Concat(one,
		inner.Slice(inner.Axis(0), 2*loopIndex, one.Plus(one)), outer.Slice(outer.Axis(0), 2*loopIndex+1, one)))
}
