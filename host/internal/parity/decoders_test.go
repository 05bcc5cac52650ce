package parity

import (
	"maps"
	"math"

	"github.com/archhost/archhost/abi"
)

func init() {
	maps.Copy(extraCheckpoints, map[string]checkpointCase{
		"gemma4-e2b":           {"gemma4", withKey("attention.sliding_window", int64(21))},
		"gemma4-moe":           {"gemma4", withoutTensor("blk.1.ffn_down_exps.scale")},
		"gemma4-unified":       {"gemma4", withoutTensor("rope_freqs.weight")},
		"gpt-oss":              {"gpt-oss", withEditedNodes(abi.OpMinimum, func(n *abi.Node, _ []abi.Node) { n.Inputs[1] = n.Inputs[0] })},
		"gemma3n":              {"gemma3n", withKey("activation_sparsity_scale", []float64{1.6, 0.5244, -math.MaxFloat32, -math.MaxFloat32, -math.MaxFloat32})},
		"gemma3n-media-tokens": {"gemma3n", withKey("attention.sliding_window", int64(21))},
		"lfm3":                 {"lfm3", withoutTensor("rope_freqs.weight")},
		"lfm3-vision":          {"lfm3", withKey("attention.sliding_window", int64(21))},
		"muse-glimmer":         {"muse-glimmer", withKey("attention.rope_pattern", int64(0))},
		"glm4":                 {"glm4", withWrongRopeStyle},
		"glm4-vision":          {"glm4", withKey("rope.dimension_sections", nil)},
		"glm4moe":              {"glm4moe", withKey("expert_group_count", nil)},
		"glm4moe-vision":       {"glm4moe", withKey("expert_weights_norm", false)},
		"minimax-m2":           {"minimax-m2", withoutTensor("blk.0.exp_probs_b.bias")},
		"flint":                {"flint", withKey("attention.rope_pattern", int64(0))},
		"laguna":               {"laguna", withKey("rope.dimension_count_swa", nil)},
		"laguna-element-gate":  {"laguna", withKey("expert_weights_scale", nil)},
		"cohere2":              {"cohere2", withKey("attention.rope_pattern", int64(0))},
		"seed-oss":             {"seed_oss", withoutTensor("blk.0.attn_v.bias")},
		"starcoder2":           {"starcoder2", withWrongRopeStyle},
		"starcoder2-window":    {"starcoder2", withKey("attention.sliding_window", int64(21))},
		"zaya1":                {"zaya1", withEditedNodes(abi.OpSelect, func(n *abi.Node, _ []abi.Node) { n.Inputs[1] = n.Inputs[2] })},
		"zaya1-window":         {"zaya1", withKey("attention.sliding_window", int64(21))},
		"llama4":               {"llama4", withKey("attention.temperature_length", int64(17))},
		"llama4-vision":        {"llama4", withKey("attention.qk_norm", false)},
		"inkling2-loop":        {"inkling2_loop", withKey("loop.count", int64(2))},
		"inkling2-loop-text":   {"inkling2_loop", withKey("attention.log_scale_floor", int64(40))},
	})
}
