package q4nx

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/archhost/archhost/host/internal/model/gguf"
)

// modules maps a GGUF module name to its Q4NX name. Other modules keep their GGUF names.
var modules = map[string]string{
	"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head",

	"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "post_attention_norm": "post_attention_layernorm",
	"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj", "attn_output": "self_attn.o_proj",
	"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm",
	"ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj",

	"attn_qkv": "linear_attn.qkv_proj", "attn_gate": "self_attn.gate_proj",
	"ssm_alpha": "linear_attn.ssm_alpha_proj", "ssm_beta": "linear_attn.ssm_beta_proj", "ssm_out": "linear_attn.ssm_out_proj",
	"ssm_conv1d": "linear_attn.ssm_conv1d", "ssm_norm": "linear_attn.ssm_norm", "ssm_a": "linear_attn.ssm_a", "ssm_dt": "linear_attn.ssm_dt",

	"attn_q_a": "self_attn.q_a_proj", "attn_q_a_norm": "self_attn.q_a_layernorm", "attn_q_b": "self_attn.q_b_proj",
	"attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa", "attn_kv_a_norm": "self_attn.kv_a_layernorm",
	"attn_k_b": "self_attn.k_b_proj", "attn_v_b": "self_attn.v_b_proj",

	"ffn_gate_inp": "mlp.gate", "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
	"ffn_gate_exps": "mlp.experts.gate_proj", "ffn_up_exps": "mlp.experts.up_proj", "ffn_down_exps": "mlp.experts.down_proj",
	"ffn_gate_shexp": "mlp.shared_expert.gate_proj", "ffn_up_shexp": "mlp.shared_expert.up_proj", "ffn_down_shexp": "mlp.shared_expert.down_proj",
}

// getModuleName returns a GGUF tensor's name without its blk.N prefix and its .weight or .bias suffix.
func getModuleName(name string) string {
	name = strings.TrimPrefix(name, fmt.Sprintf("blk.%d.", gguf.ParseLayerIndex(name)))
	return strings.TrimSuffix(strings.TrimSuffix(name, ".weight"), ".bias")
}

// toQ4NXName returns the full Q4NX name of a GGUF tensor.
func toQ4NXName(name string) string {
	layer := gguf.ParseLayerIndex(name)
	rest, hasLayerPrefix := strings.CutPrefix(name, fmt.Sprintf("blk.%d.", layer))
	rest = cmp.Or(modules[getModuleName(name)], getModuleName(name)) + strings.TrimPrefix(rest, getModuleName(name))
	if hasLayerPrefix {
		return fmt.Sprintf("model.layers.%d.%s", layer, rest)
	}
	return rest
}
