package gpu

import (
	"maps"

	"github.com/archhost/archhost/sdk"
)

func mambaMetadata(innerSize, heads, groups, stateSize int) sdk.Values {
	return sdk.Values{"ssm.inner_size": innerSize, "ssm.time_step_rank": heads, "ssm.group_count": groups, "ssm.state_size": stateSize}
}

// recurrentMetadata is decoderMetadata with a recurrent layer and then an attention layer.
func recurrentMetadata(width, intermediateSize, heads, kvHeads, headDim int) sdk.Values {
	return decoderMetadata(width, intermediateSize, heads, kvHeads, headDim).With(sdk.Values{"block_count": 2, "attention.head_count_kv": []int{0, kvHeads}})
}

func nemotronMetadata(width, intermediateSize, heads, kvHeads int) sdk.Values {
	return decoderMetadata(width, 0, heads, 0, 128).With(sdk.Values{
		"block_count": 3, "attention.head_count_kv": []int{0, kvHeads, 0}, "feed_forward_length": []int{0, 0, intermediateSize},
	})
}

func init() {
	deltaAttention := sdk.Values{
		"kda.head_dim": 128, "attention.kv_lora_rank": 512, "rope.dimension_count": 64, "attention.key_length_mla": 192, "attention.value_length_mla": 128,
	}
	maps.Copy(geometries, map[string]sdk.Values{
		"nemotron_h": nemotronMetadata(4480, 15680, 40, 8).With(mambaMetadata(10240, 128, 8, 128)), // Nemotron-Nano-9B-v2
		"nemotron_h_moe": nemotronMetadata(2688, 1856, 32, 2).With(mambaMetadata(4096, 64, 8, 128)).With(expertMetadata(128, 6, 1856)).With(sdk.Values{ // Nemotron-3-Nano-30B-A3B
			"expert_shared_feed_forward_length": 3712,
		}),
		"granitehybrid": recurrentMetadata(1536, 512, 12, 4, 128).With(mambaMetadata(3072, 48, 1, 128)).With(expertMetadata(64, 6, 512)).With(sdk.Values{ // Granite-4.0-H-Tiny
			"expert_shared_feed_forward_length": 1024,
		}),
		"mamba2": mambaMetadata(8192, 128, 8, 128).With(sdk.Values{"block_count": 1, "embedding_length": 4096}), // Mamba-Codestral-7B
		"zamba":  recurrentMetadata(3712, 14848, 16, 16, 464).With(mambaMetadata(7424, 232, 2, 16)),             // Zamba-7B
		"zamba2": recurrentMetadata(2048, 8192, 32, 32, 128).With(mambaMetadata(4096, 64, 1, 128)).With(sdk.Values{ // Zamba2-1.2B
			"adapter_rank": 128, "attention.adapter_rank": 128, "rope.dimension_count": 128,
		}),
		"kimi-linear": recurrentMetadata(2304, 9216, 32, 1, 576).With(deltaAttention).With(expertMetadata(256, 8, 1024)), // Kimi-Linear-48B-A3B
		"bailingmoe3": recurrentMetadata(1536, 4608, 16, 1, 576).With(deltaAttention).With(expertMetadata(128, 8, 512)).With(sdk.Values{ // Ling-3.0-tiny
			"attention.q_lora_rank": 256, "expert_group_count": 8, "expert_group_used_count": 4,
		}),
	})
}
