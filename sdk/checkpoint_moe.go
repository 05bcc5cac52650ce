package sdk

// deepSeekMoENames has the modules of a feed-forward sublayer, with each spelling that checkpoints use.
var deepSeekMoENames = Names{
	"gate_proj": "ffn_gate", "up_proj": "ffn_up", "down_proj": "ffn_down",
	"gate": "ffn_gate_inp", "gate.e_score_correction_bias": "exp_probs_b.bias", "gate.expert_bias": "exp_probs_b.bias",

	"experts.*.gate_proj": "ffn_gate_exps", "experts.*.up_proj": "ffn_up_exps", "experts.*.down_proj": "ffn_down_exps",
	"experts.*.w1": "ffn_gate_exps", "experts.*.w3": "ffn_up_exps", "experts.*.w2": "ffn_down_exps",
	"experts.gate_up_proj": "ffn_gate_exps+ffn_up_exps", "experts.down_proj": "ffn_down_exps",

	"shared_experts.gate_proj": "ffn_gate_shexp", "shared_experts.up_proj": "ffn_up_shexp", "shared_experts.down_proj": "ffn_down_shexp",
}

// DeepSeekMoE copies the tensors that Scope.DeepSeekMoE reads from this module, which is an MLP or an MoE, and sets
// its keys for sigmoid gating.
func (c Checkpoint) DeepSeekMoE() {
	c.Expect("hidden_act", "silu")
	c.CopyAll(deepSeekMoENames)
	if !c.Has("gate") {
		c.Set("leading_dense_block_count", c.Index+1)
		return
	}
	if c.Index == 0 {
		c.Set("leading_dense_block_count", 0)
	}
	c.Expect(c.FirstKey("scoring_func", "score_function", "moe_router_activation_func"), "sigmoid")
	c.Set("expert_gating_func", SigmoidGating)
	c.Set("expert_count", c.Int(c.FirstKey(expertCountKeys...)))
	c.Set("expert_weights_norm", c.BoolOr(c.FirstKey("norm_topk_prob", "moe_renormalize"), true))
	c.Set("expert_weights_scale", c.FloatOr("routed_scaling_factor", 1))
	c.CopyKeys(Names{
		"num_experts_per_tok|num_experts_per_token": "expert_used_count",
		"moe_intermediate_size":                     "expert_feed_forward_length",
		"n_shared_experts|num_shared_experts?":      "expert_shared_count",
		"n_group|num_expert_group?":                 "expert_group_count",
		"topk_group?":                               "expert_group_used_count",
	})
	if c.Has("shared_experts.down_proj") {
		c.Set("expert_shared_feed_forward_length", c.Tensor("shared_experts.down_proj.weight").Last())
	}
}
