package zamba

import (
	"fmt"

	"github.com/archhost/archhost/sdk"
)

func translateV1(c sdk.Checkpoint) {
	c.Expect("hidden_mamba_act", "silu")
	translate(c, "shared_transf", func(layer sdk.Checkpoint) {
		layer = layer.Under("mamba")
		aLog := layer.Tensor("A_log")
		inner := aLog.Axis(0).Times(aLog.Axis(1))
		layer.Set("ssm.group_count", aLog.Axis(0))
		layer.Set("ssm.inner_size", inner)
		layer.Set("ssm.state_size", aLog.Last())
		layer.Set("ssm.time_step_rank", layer.Tensor("dt_proj_weight").Last())
		layer.Set("ssm.conv_kernel", layer.Tensor("conv1d.weight").Last())
		layer.Copy("ssm_in", "in_proj", sdk.Interleave(0, 1, inner.Size, 1)) // its rows alternate between input and gate
		layer.Copy("ssm_conv1d", "conv1d", sdk.SqueezeConvKernel)
		layer.Put("ssm_a", sdk.NegatedExp(aLog))
		layer.Put("ssm_d", layer.Tensor("D"))
		layer.CopyAll(sdk.Names{"x_proj_weight": "ssm_x", "dt_proj_weight": "ssm_dt", "dt_proj_bias": "ssm_dt.bias", "out_proj": "ssm_out"})
	})
}

func translateV2(c sdk.Checkpoint) {
	c.Refuse("use_long_context", "a rescaled RoPE base")
	c = c.WithDefaults(sdk.Values{"adapter_rank": 128, "intermediate_size": 4 * c.Int("hidden_size")})
	c.Set("adapter_rank", c.Int("adapter_rank"))
	if c.BoolOr("use_shared_attention_adapter", false) {
		c.Set("attention.adapter_rank", c.Int("adapter_rank"))
	}
	d := translate(c, "shared_transformer", func(layer sdk.Checkpoint) { layer.Mamba2("mamba", c.IntOr("mamba_ngroups", 1)) })
	if c.BoolOr("use_mem_rope", false) {
		c.Rope(d.HeadDim)
	}
	c.Set("ssm.time_step_min", c.FloatOr("time_step_min", 0.001))
	c.Unset("ssm.time_step_max")
	c.Set("ssm.norm_epsilon", 1e-5)
}

func translate(c sdk.Checkpoint, sharedModule string, translateMixer func(layer sdk.Checkpoint)) sdk.Decoder {
	c.Expect("hidden_act", "gelu")
	headDim := 2 * c.Int("hidden_size") / max(c.Int("num_attention_heads"), 1)
	c.Keys = c.With(sdk.Values{"head_dim": c.IntOr("attention_head_dim", headDim)})
	d := c.Decoder()
	c.Head()
	c = c.Under("model")
	c.Copy("token_embd", "embed_tokens")
	c.Copy("output_norm", "final_layernorm")

	var kvHeadCounts, hybridLayers []int
	for layer := range c.Blocks("layers", d.Layers) {
		kvHeadCounts = append(kvHeadCounts, 0)
		if layer.Has("linear") {
			kvHeadCounts[layer.Index] = d.KVHeads.Size
			hybridLayers = append(hybridLayers, layer.Index)
			layer.Copy("shared_output", "linear")
			layer = layer.Under("mamba_decoder")
		}
		layer.Copy("attn_norm", "input_layernorm")
		translateMixer(layer)
	}
	c.Set("attention.head_count_kv", kvHeadCounts)
	translateSharedBlocks(c, sharedModule, hybridLayers)
	return d
}

var (
	sharedNames = map[string]string{
		"input_layernorm": "attn_norm", "pre_ff_layernorm": "ffn_norm", "feed_forward.down_proj": "ffn_down",
		"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
	}
	adapterNames = map[string]string{
		"self_attn.linear_q": "attn_q", "self_attn.linear_k": "attn_k", "self_attn.linear_v": "attn_v", "feed_forward.gate_up_proj": "ffn_gate_up",
	}
)

// translateSharedBlocks copies each shared block, and the adapters that it holds for the layers that use it. The block
// is stored under any of those layers. If several have it, the others are copies of tied weights.
func translateSharedBlocks(c sdk.Checkpoint, sharedModule string, hybridLayers []int) {
	blockCount := c.DimOr("", "num_mem_blocks", sdk.NewDim("", 1)).Size
	c.Set("shared_block_count", blockCount)
	for block := range min(blockCount, len(hybridLayers)) {
		source := ""
		for i := block; i < len(hybridLayers); i += blockCount {
			module := fmt.Sprint("layers.", hybridLayers[i], ".", sharedModule)
			if source != "" {
				c.Skip(module + ".")
			} else if c.Has(module + ".input_layernorm") {
				source = module
			}
		}
		shared := c.Under(source)
		prefix := fmt.Sprint("shared.", block, ".")
		names := sdk.Names{"feed_forward.gate_up_proj": prefix + "ffn_gate_up"}
		for module, name := range sharedNames {
			names[module] = prefix + name
		}
		for i := block; i < len(hybridLayers); i += blockCount {
			for module, name := range adapterNames {
				names[fmt.Sprint(module, "_adapter_list.", i, ".0")] = fmt.Sprint("blk.", hybridLayers[i], ".", name, "_lora_a")
				names[fmt.Sprint(module, "_adapter_list.", i, ".1")] = fmt.Sprint("blk.", hybridLayers[i], ".", name, "_lora_b")
			}
		}
		shared.CopyAll(names)
		if shared.Has("feed_forward.gate_proj") {
			gate := shared.Tensor("feed_forward.gate_proj.weight")
			shared.Put(prefix+"ffn_gate_up.weight", gate.Concat(gate.Axis(0), shared.Tensor("feed_forward.up_proj.weight")))
		}
	}
}
