package gpu

import (
	"maps"

	"github.com/archhost/archhost/sdk"
)

func init() {
	maps.Copy(geometries, map[string]sdk.Values{
		// Gemma-4-26B-A4B
		"gemma4": decoderMetadata(2816, 2112, 16, 8, 512).With(slidingWindow).With(expertMetadata(128, 8, 704)).With(sdk.Values{
			"attention.head_count_kv": []int{8, 2}, "attention.key_length_swa": 256, "attention.sliding_window": 1024,
			"attention.shared_kv_layers": 0, "embedding_length_per_layer_input": 0,
		}),
		// gpt-oss-20b
		"gpt-oss": decoderMetadata(2880, 2880, 64, 8, 64).With(slidingWindow).With(expertMetadata(32, 4, 2880)).With(sdk.Values{
			"attention.sliding_window": 128,
		}),
		// Gemma-3n-E2B
		"gemma3n": decoderMetadata(2048, 8192, 8, 2, 256).With(sdk.Values{
			"block_count": 3, "attention.sliding_window": 512, "embedding_length_per_layer_input": 256,
		}),
		// LFM3-1.7B
		"lfm3": decoderMetadata(2048, 7680, 16, 4, 128).With(sdk.Values{
			"block_count": 3, "attention.head_count_kv": []int{0, 4, 4}, "attention.sliding_window": 256,
		}),
		// Muse-Glimmer-30B
		"muse-glimmer": decoderMetadata(6656, 19968, 32, 2, 128).With(slidingWindow).With(sdk.Values{"attention.sliding_window": 2048}),
		// GLM-4-9B-0414
		"glm4": decoderMetadata(4096, 13696, 32, 2, 128).With(sdk.Values{"rope.dimension_count": 64}),
		// GLM-4.5-Air
		"glm4moe": decoderMetadata(4096, 10944, 96, 8, 128).With(twoLayers).With(expertMetadata(128, 8, 1408)).With(sdk.Values{
			"rope.dimension_count": 64,
		}),
		// MiniMax-M2
		"minimax-m2": decoderMetadata(3072, 1536, 48, 8, 128).With(expertMetadata(256, 8, 1536)).With(sdk.Values{"rope.dimension_count": 64}),
		// Flint-40B
		"flint": decoderMetadata(2048, 6144, 32, 4, 128).With(slidingWindow).With(expertMetadata(256, 6, 512)).With(sdk.Values{
			"attention.sliding_window": 513, "expert_shared_feed_forward_length": 1024,
		}),
		// Laguna-XS.2
		"laguna": decoderMetadata(2048, 8192, 48, 8, 128).With(twoLayers).With(expertMetadata(256, 8, 512)).With(sdk.Values{
			"attention.head_count": []int{48, 64}, "attention.sliding_window": 512,
			"rope.dimension_count": 64, "rope.dimension_count_swa": 128,
		}),
		// Command-R7B
		"cohere2": decoderMetadata(4096, 14336, 32, 8, 128).With(slidingWindow),
		// Seed-OSS-36B
		"seed_oss": decoderMetadata(5120, 27648, 80, 8, 128),
		// StarCoder2-3B
		"starcoder2": decoderMetadata(3072, 12288, 24, 2, 128),
		// ZAYA1-8B
		"zaya1": decoderMetadata(2048, 2048, 8, 2, 128).With(twoLayers).With(expertMetadata(16, 1, 2048)).With(sdk.Values{
			"rope.dimension_count": 64, "router_hidden_size": 256,
		}),
		// Llama-4-Maverick
		"llama4": decoderMetadata(5120, 16384, 40, 8, 128).With(slidingWindow).With(expertMetadata(128, 1, 8192)).With(sdk.Values{
			"attention.sliding_window": 8192, "attention.temperature_length": 8192,
		}),
		// Inkling-2-Mini
		"inkling2_loop": decoderMetadata(2304, 1152, 24, 8, 128).With(slidingWindow).With(expertMetadata(128, 8, 1152)).With(sdk.Values{
			"attention.sliding_window": 1024, "attention.relative_extent": 1024, "loop.gate_rank": 64,
		}),
	})
}
