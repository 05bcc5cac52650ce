package zaya

import "github.com/archhost/archhost/sdk"

var layout = sdk.Layout{
	Expect: sdk.Values{"cca_time1": 2, "attention_bias": false},
	Keys:   sdk.Names{"cca_time0": "ssm.conv_kernel", "router_hidden_size": "router_hidden_size"},
	Skip:   []string{"diffusion_output_layer.", "diffusion_markov_head."},
	Model:  sdk.Names{"input_hidden_states_scale": "res_scale_in", "input_hidden_states_bias": "res_scale_in.bias"},
	Layer: sdk.Names{
		"self_attn.qkv_proj.q_proj":            "attn_q",
		"self_attn.qkv_proj.k_proj":            "attn_k",
		"self_attn.qkv_proj.conv_qk_depthwise": "ssm_conv1d",
		"self_attn.qk_norm.temp":               "cca_temp",

		"mlp.gate.down_proj":           "ffn_gate_inp",
		"mlp.gate.router_states_scale": "ffn_router_eda",
		"mlp.gate.router_mlp.norm":     "ffn_router_norm",
		"mlp.gate.router_mlp.fc1":      "ffn_router_fc1",
		"mlp.gate.router_mlp.fc2":      "ffn_router_fc2",
		"mlp.gate.router_mlp.out_proj": "ffn_router_out",
		"mlp.gate.balancing_biases":    "exp_probs_b.bias",
		"mlp.experts.gate_up_proj":     "ffn_gate_up_exps",
	},
}

func translate(c sdk.Checkpoint) {
	c.LayerTypes("hybrid_sliding", "hybrid")
	layout.Translate(c.Section("rope_parameters.hybrid"))
	for layer := range c.Blocks("model.layers", c.Int("num_hidden_layers")) {
		const projections = "self_attn.qkv_proj."
		current := layer.Tensor(projections + "v_proj_current.weight")
		layer.Put("attn_v.weight", current.Concat(current.Axis(0), layer.Tensor(projections+"v_proj_delayed.weight")))

		kernel := layer.Tensor(projections + "conv_qk_grouped.weight") // [heads*out, in, kernel_size]
		channels, headDim, kernelSize := kernel.Axis(0), kernel.Axis(1), kernel.Last()
		matrices := channels.Times(headDim)
		kernel = kernel.As(matrices, kernelSize).Swap(matrices, kernelSize)
		layer.Put("cca_conv_grp.weight", kernel.As(kernelSize, channels.Over(headDim, "heads"), headDim, headDim))
		layer.Put("cca_conv_grp.bias", layer.Tensor(projections+"conv_qk_grouped.bias"))

		putResidualScales(layer, "attn", "post_attention_residual_scale.")
		putResidualScales(layer, "ffn", "post_mlp_residual_scale.")
	}
}

// putResidualScales merges the two biases, which the checkpoint adds before scaling, into one that is added after.
func putResidualScales(layer sdk.Checkpoint, sublayer, module string) {
	outputScale := layer.Tensor(module + "hidden_states_scale")
	residualScale := layer.Tensor(module + "residual_scale")
	layer.Put(sublayer+"_res_scale_hs.weight", outputScale)
	layer.Put(sublayer+"_resid_scale.weight", residualScale)
	outputBias := layer.Tensor(module + "hidden_states_bias").Mul(outputScale)
	layer.Put(sublayer+"_resid_scale.bias", outputBias.Add(layer.Tensor(module+"residual_bias").Mul(residualScale)))
}
