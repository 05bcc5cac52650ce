package gguf

import (
	"strings"
	"testing"
)

func TestIsMatrixExcludesSensitiveWeights(t *testing.T) {
	for expected, modules := range map[bool]string{
		false: `blk.0.ffn_gate_inp blk.0.ffn_router_fc1 blk.3.indexer.k_proj blk.0.ssm_conv1d_q blk.0.shortconv.conv blk.0.attn_k_conv
			blk.0.cca_conv_grp blk.0.ssm_norm blk.0.attn_q_clip attn_rel_b blk.0.attn_rel_bias blk.0.attn_compressor_ape altup_proj
			blk.0.laurel_l per_layer_model_proj blk.0.hc_attn_fn output_hc_fn blk.0.attn_res_query blk.0.loop_msg_query`,
		true: `token_embd per_layer_token_embd output blk.0.ffn_gate_exps blk.0.shortconv.in_proj blk.0.attn_k_conv_proj blk.0.attn_rel
			blk.0.hc_ffn_up blk.0.indexer.attn_q_b blk.0.inp_gate blk.0.ssm_in`,
	} {
		for module := range strings.FieldsSeq(modules) {
			if actual := IsMatrix(module+".weight", []int{64, 256}); actual != expected {
				t.Errorf("IsMatrix(%s) is %t, expected %t", module, actual, expected)
			}
		}
	}
}
