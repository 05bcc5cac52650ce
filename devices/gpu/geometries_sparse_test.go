package gpu

import (
	"maps"

	"github.com/archhost/archhost/sdk"
)

func indexerMetadata(heads, headDim, topK int) sdk.Values {
	return sdk.Values{"attention.indexer.head_count": heads, "attention.indexer.key_length": headDim, "attention.indexer.top_k": topK}
}

func latentMetadata(queryRank, keyDim, valueDim int) sdk.Values {
	return sdk.Values{
		"block_count": 2, "attention.q_lora_rank": queryRank, "attention.kv_lora_rank": 512, "rope.dimension_count": 64,
		"attention.key_length_mla": keyDim, "attention.value_length_mla": valueDim, "expert_group_count": 1,
	}
}

func init() {
	maps.Copy(geometries, map[string]sdk.Values{
		// Qwen4-35B-A3B
		"qwen4exp": geometries["qwen35moe"].With(indexerMetadata(4, 256, 2048)).With(sdk.Values{
			"hyper_connection.low_rank": 320, "embedding_length_per_layer_input": 1024,
			"ple.head_vocab_sizes": []int{20000003, 20000023}, "ple.head_offsets": []int{0, 20000003},
		}),
		// DeepSeek-V3.2
		"deepseek32": decoderMetadata(7168, 18432, 128, 1, 576).With(latentMetadata(1536, 192, 128)).With(indexerMetadata(64, 128, 2048)).
			With(expertMetadata(256, 8, 2048)).With(sdk.Values{"expert_group_count": 8, "expert_group_used_count": 4}),
		// GLM-5.2
		"glm-dsa": decoderMetadata(6144, 12288, 64, 1, 576).With(latentMetadata(2048, 256, 256)).With(indexerMetadata(32, 128, 2048)).
			With(expertMetadata(256, 8, 2048)),
		// GLM-5.3-Flash
		"glm5-next": decoderMetadata(4096, 12288, 64, 1, 512).With(latentMetadata(1536, 256, 256)).With(indexerMetadata(32, 128, 2048)).
			With(expertMetadata(288, 8, 2048)).With(sdk.Values{
			"attention.head_count_kv": []int{0, 1}, "rope.dimension_count": 0, "kda.head_dim": 128, "attention.indexer.kpool": 16,
		}),
		// DeepSeek-V4-Flash
		"deepseek4": decoderMetadata(4096, 2048, 64, 1, 512).With(indexerMetadata(64, 128, 512)).With(expertMetadata(256, 6, 2048)).With(sdk.Values{
			"block_count": 3, "attention.q_lora_rank": 1024, "attention.sliding_window": 128, "rope.dimension_count": 64,
			"attention.output_group_count": 8, "attention.output_lora_rank": 1024,
		}),
	})
}
