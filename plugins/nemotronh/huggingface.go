package nemotronh

import "github.com/archhost/archhost/sdk"

var imports = sdk.Imports{
	"nemotron_h": translate, "nemotron_h_omni": translateOmni,
	"NemotronH_Nano_Omni_Reasoning_V3": translateOmni, "NemotronH_Nano_VL_V2": translateOmni,
}

var mixerNames = sdk.Names{
	"v_proj": "attn_v", "o_proj": "attn_output",
	"up_proj": "ffn_up", "down_proj": "ffn_down",

	"gate": "ffn_gate_inp", "gate.e_score_correction_bias": "exp_probs_b.bias",
	"experts.*.up_proj": "ffn_up_exps", "experts.*.down_proj": "ffn_down_exps",
	"experts.up_proj": "ffn_up_exps", "experts.down_proj": "ffn_down_exps",
	"shared_experts.up_proj": "ffn_up_shexp", "shared_experts.down_proj": "ffn_down_shexp",
	"fc1_latent_proj": "ffn_latent_down", "fc2_latent_proj": "ffn_latent_up",
}

func translate(c sdk.Checkpoint) {
	c.Expect("mlp_hidden_act", "relu2")
	c.Expect("mamba_hidden_act", "silu")
	c.Refuse("sliding_window", "sliding window attention")
	if key := "layers_block_type"; c.HasKey(key) {
		c.Keys = c.With(sdk.Values{"num_hidden_layers": len(c.Texts(key))})
	}
	c = c.WithAliases(sdk.Names{"layer_norm_epsilon": "rms_norm_eps"})
	d := c.WithDefaults(sdk.Values{"head_dim": c.IntOr("attention_head_dim", 128)}).Decoder()
	c.SetArchitecture("nemotron_h")
	c.Set("attention.layer_norm_epsilon", d.Eps)
	c.Head()
	c.Skip("mtp.")

	c = c.Under("backbone", "model")
	c.CopyAll(sdk.Names{"embeddings": "token_embd", "embedding": "token_embd", "norm_f": "output_norm"})
	var kvHeadCounts, intermediateSizes []int
	for layer := range c.Blocks("layers", d.Layers) {
		layer.Copy("attn_norm", "norm")
		kvHeadCount, intermediateSize := 0, 0
		if layer.Has("mixer.in_proj") {
			layer.Mamba2("mixer", c.Int(c.FirstKey("mamba_n_groups", "n_groups")))
		} else {
			layer.Under("mixer").CopyAll(mixerNames)
		}
		switch {
		case layer.Has("mixer.o_proj"):
			kvHeadCount = d.KVHeads.Size
			// Without RoPE this order changes nothing. It is that of llama.cpp's converter.
			layer.Copy("attn_q", "mixer.q_proj", sdk.AdjacentPairs(d.Heads.Size))
			layer.Copy("attn_k", "mixer.k_proj", sdk.AdjacentPairs(d.KVHeads.Size))
		case layer.Has("mixer.up_proj"):
			intermediateSize = layer.Tensor("mixer.up_proj.weight").Axis(0).Size
		case layer.Has("mixer.gate"):
			intermediateSize = c.Int("moe_intermediate_size")
			setExpertKeys(c)
		}
		kvHeadCounts = append(kvHeadCounts, kvHeadCount)
		intermediateSizes = append(intermediateSizes, intermediateSize)
	}
	c.Set("attention.head_count_kv", kvHeadCounts)
	c.Set("feed_forward_length", intermediateSizes)
}

func setExpertKeys(c sdk.Checkpoint) {
	c.SetArchitecture("nemotron_h_moe")
	c.Set("expert_weights_norm", c.BoolOr("norm_topk_prob", true))
	c.Set("expert_weights_scale", c.FloatOr("routed_scaling_factor", 1))
	c.CopyKeys(sdk.Names{
		"n_routed_experts": "expert_count", "num_experts_per_tok": "expert_used_count",
		"moe_intermediate_size": "expert_feed_forward_length", "moe_shared_expert_intermediate_size": "expert_shared_feed_forward_length",
		"n_group?": "expert_group_count", "topk_group?": "expert_group_used_count", "moe_latent_size?": "moe_latent_size",
	})
}

// translateOmni takes the text decoder of a multimodal checkpoint.
func translateOmni(c sdk.Checkpoint) {
	for _, module := range []string{"vision_model.", "mlp1.", "audio_tower.", "embed_audio.", "sound_encoder.", "sound_projection."} {
		c.Skip(module)
	}
	translate(c.Section("llm_config").LanguageModel())
}
