package gpu

import (
	"maps"

	"github.com/archhost/archhost/sdk"
)

func init() {
	base := sdk.Values{"block_count": 1, "embedding_length": 768, "feed_forward_length": 3072, "attention.head_count": 12}
	maps.Copy(geometries, map[string]sdk.Values{
		"mpnet":        base,                                          // all-mpnet-base-v2
		"nomic-bert":   base.With(sdk.Values{"context_length": 2048}), // nomic-embed-text-v1.5
		"jina-bert-v2": base.With(sdk.Values{"context_length": 8192}), // jina-embeddings-v2-base-en
		// ModernBERT-base
		"modern-bert": base.With(twoLayers).With(sdk.Values{"context_length": 8192, "feed_forward_length": 1152, "attention.sliding_window": 128}),
		// embeddinggemma-300m
		"gemma-embedding": decoderMetadata(768, 1152, 3, 1, 256).With(slidingWindow).With(sdk.Values{"context_length": 2048, "attention.sliding_window": 512}),
	})
}
