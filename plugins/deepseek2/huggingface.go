package deepseek2

import "github.com/archhost/archhost/sdk"

func translateV2(c sdk.Checkpoint) {
	// group_limited_greedy scores a group by its top expert, which GGUF cannot represent.
	c.Expect("topk_method", "greedy")
	c.Expect("scoring_func", "softmax")
	c.Expect("norm_topk_prob", false)
	c.Set("expert_gating_func", sdk.SoftmaxGating)
	translateDecoder(c)
}

func translateV3(c sdk.Checkpoint) {
	setSigmoidRouterKeys(c)
	translateDecoder(c)
}

func setSigmoidRouterKeys(c sdk.Checkpoint) {
	c.Expect("topk_method", "noaux_tc")
	c.Expect("scoring_func", "sigmoid")
	c.Set("expert_gating_func", sdk.SigmoidGating)
	c.Set("expert_weights_norm", c.BoolOr("norm_topk_prob", true))
	c.CopyKeys(sdk.Names{"n_group": "expert_group_count", "topk_group": "expert_group_used_count"})
}

func translateDecoder(c sdk.Checkpoint) {
	c.Expect("rope_interleave", true)
	d := c.Decoder()
	c.Set("attention.head_count_kv", 1)
	c.Set("leading_dense_block_count", 0)
	translateRope(c, c.Dim("qk_rope_head_dim", "qk_rope_head_dim"))
	c.LlamaFrame(d.Layers, func(layer sdk.Checkpoint) {
		translateLatentAttention(layer.Under("self_attn"))
		translateFeedForward(layer)
	})
	c.Under("model").SkipBlocksFrom("layers", d.Layers) // the MTP layers
}

func translateRope(c sdk.Checkpoint, ropeHeadDim sdk.Dim) {
	c.Rope(ropeHeadDim)
	rope := c.RopeSettings()
	if rope.TextOr(rope.FirstKey("rope_type", "type"), "") != "yarn" {
		return
	}
	// Published models have mscale equal to mscale_all_dim, which leaves RoPE's magnitude at 1.
	mscaleAllDim := rope.Float("mscale_all_dim")
	if mscaleAllDim == 0 || mscaleAllDim != rope.Float("mscale") || rope.HasKey("attention_factor") {
		c.Fail("this plugin implements YaRN only with mscale equal to mscale_all_dim, and no attention_factor")
	}
	c.Unset("rope.scaling.attn_factor")
	c.Set("rope.scaling.yarn_log_multiplier", 0.1*mscaleAllDim)
}

func translateLatentAttention(attention sdk.Checkpoint) {
	attention.LatentAttention()
	attention.Copy("attn_output", "o_proj")
}

func translateFeedForward(layer sdk.Checkpoint) {
	layer.Set("expert_shared_count", layer.Int("n_shared_experts"))
	layer.Set("expert_weights_scale", layer.FloatOr("routed_scaling_factor", 1))
	if !layer.Has("mlp.gate") {
		layer.Set("leading_dense_block_count", layer.Index+1)
		layer.SwiGLU("mlp")
		return
	}
	layer.Experts("mlp")
	layer.SharedExpert("mlp.shared_experts")
	if bias := "mlp.gate.e_score_correction_bias"; layer.HasTensor(bias) {
		layer.Put("exp_probs_b.bias", layer.Tensor(bias))
	}
}
