package q4nx

import (
	"encoding/json"

	"github.com/archhost/archhost/host/internal/model/gguf"
)

// configKeys pairs the keys of config.json with GGUF's. A later pair overrides an earlier one.
var configKeys = []struct{ config, gguf string }{
	{"hidden_size", "embedding_length"}, {"num_hidden_layers", "block_count"}, {"max_position_embeddings", "context_length"},
	{"intermediate_size", "feed_forward_length"}, {"intermediate_size", "expert_feed_forward_length"},
	{"num_attention_heads", "attention.head_count"}, {"num_key_value_heads", "attention.head_count_kv"},
	{"head_dim", "attention.key_length"}, {"head_dim", "attention.value_length_mla"}, {"v_head_dim", "attention.value_length_mla"},
	{"rms_norm_eps", "attention.layer_norm_rms_epsilon"}, {"rope_theta", "rope.freq_base"}, {"rope_dim", "rope.dimension_count"},
	{"num_experts", "expert_count"}, {"num_experts_per_tok", "expert_used_count"}, {"moe_intermediate_size", "expert_feed_forward_length"},
	{"norm_topk_prob", "expert_weights_norm"}, {"expert_shared", "expert_shared_count"}, {"expert_weights_scale", "expert_weights_scale"},
	{"expert_gating_func", "expert_gating_func"}, {"leading_dense_block_count", "leading_dense_block_count"},
	{"q_lora_rank", "attention.q_lora_rank"}, {"kv_lora_rank", "attention.kv_lora_rank"},
	{"embedding_scale", "embedding_scale"}, {"residual_scale", "residual_scale"}, {"logit_scale", "logit_scale"},
	{"linear_num_key_heads", "ssm.group_count"}, {"linear_num_value_heads", "ssm.time_step_rank"},
	{"linear_key_head_dim", "ssm.state_size"}, {"linear_value_head_dim", "ssm.state_size"}, {"linear_conv_kernel_dim", "ssm.conv_kernel"},
}

// BuildConfig returns the config.json of a directory. It is for other programs; Parse does not need it.
func BuildConfig(model *gguf.File, modelType string, vocabulary int) ([]byte, error) {
	architecture, _ := model.Metadata["general.architecture"].(string)
	_, untied := model.Tensors[outputName]
	config := map[string]any{
		"model_type": modelType, "arch": architecture, "tie_word_embeddings": !untied,
		"vocab_size": roundUp(vocabulary, tileRows),
	}
	for _, pair := range configKeys {
		if value, ok := model.Metadata[architecture+"."+pair.gguf]; ok {
			config[pair.config] = value
		}
	}
	for _, key := range []string{"bos_token_id", "eos_token_id", "add_bos_token"} {
		if value, ok := model.Metadata["tokenizer.ggml."+key]; ok {
			config[key] = value
		}
	}
	return json.MarshalIndent(config, "", "  ")
}
