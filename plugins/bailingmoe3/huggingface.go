package bailingmoe3

import "github.com/archhost/archhost/sdk"

func translate(c sdk.Checkpoint) {
	c.Expect("gated_attention_proj_granularity_type", "head_wise")
	c.Expect("no_kda_lora", true)
	c.Expect("rope_interleave", true)
	c.Expect("linear_silu", true)
	c.Refuse("use_mla_nope", "latent attention without RoPE")
	c.Refuse("scale_router_input", "a scaled router input")
	c = c.WithAliases(sdk.Names{"model_max_length": "max_position_embeddings"}).WithDefaults(sdk.Values{"rope_theta": 6e6})
	d := c.Decoder()
	rope := c.RopeSettings()
	rope.Expect(rope.FirstKey("rope_type", "type"), "default")
	c.Set("rope.freq_base", rope.Float("rope_theta"))
	c.Set("kda.safe_gate", c.BoolOr("kda_safe_gate", true))
	c.Set("kda.gate_lower_bound", c.FloatOr("kda_lower_bound", -5))
	for key, name := range map[string]string{"expert_swiglu_limit_list": "swiglu_clamp_exp", "share_expert_swiglu_limit_list": "swiglu_clamp_shexp"} {
		if c.HasKey(key) {
			limits := c.Floats(key)
			c.Set(name, limits[:min(len(limits), d.Layers)])
		}
	}
	c.Head()

	c = c.Under("model")
	c.CopyAll(sdk.Names{"word_embeddings": "token_embd", "embed_tokens": "token_embd", "norm": "output_norm"})
	c.SkipBlocksFrom("layers", d.Layers) // the MTP layer
	var kvHeadCounts []int
	for layer := range c.Blocks("layers", d.Layers) {
		layer.Copy("attn_norm", "input_layernorm")
		layer.Copy("ffn_norm", "post_attention_layernorm")
		layer.Under("mlp").DeepSeekMoE()
		if attention := layer.Under("attention", "self_attn"); attention.Has("b_proj") {
			kvHeadCounts = append(kvHeadCounts, 0)
			translateDeltaAttention(attention)
		} else {
			kvHeadCounts = append(kvHeadCounts, 1)
			attention.LatentAttention()
			attention.CopyAll(sdk.Names{"g_proj": "attn_gate", "dense": "attn_output", "o_proj": "attn_output"})
		}
	}
	c.Set("attention.head_count_kv", kvHeadCounts)
}

func translateDeltaAttention(c sdk.Checkpoint) {
	c.DeltaAttention()
	c.Copy("ssm_g_a", "g_proj")
	c = c.Under("forget_gate")
	c.Copy("ssm_f_a", "f_proj")
	c.Put("ssm_dt.bias", c.Tensor("dt_bias"))
	rate := c.Tensor("A_log").Exp().Flatten()
	c.Put("ssm_a", rate.As(rate.Last(), sdk.NewDim("1", 1)))
}
