// Package llamacpp implements llama-server's own API: completion, infill, reranking, tokenization and monitoring.
package llamacpp

import (
	"github.com/archhost/archhost/host/internal/server/api"
)

// ListRoutes returns the routes of this protocol.
func ListRoutes() []api.Route {
	rerank := api.Post(FormatError, "/v1/rerank", "Rank documents for a query", rerankDocuments)
	health := api.Get(FormatError, "/health", "Check whether the server accepts requests", checkHealth).WithoutAuth()
	return []api.Route{
		rerank, rerank.WithPath("/rerank"), rerank.WithPath("/v1/reranking"),
		api.Post(FormatError, "/completion", "Create a text completion in llama-server's format", createCompletion).WithStreaming(),
		api.Post(FormatError, "/infill", "Fill in the middle between a prefix and a suffix", createInfill).WithStreaming(),
		api.Post(FormatError, "/tokenize", "Convert text to tokens", tokenizeText),
		api.Post(FormatError, "/detokenize", "Convert tokens to text", detokenizeTokens),
		api.Post(FormatError, "/apply-template", "Render a chat's prompt", applyTemplate),
		api.Get(FormatError, "/props", "Get a model's settings and chat template", getProperties).WithModelQuery(),
		api.Get(FormatError, "/slots", "List a model's running requests", listSlots).WithModelQuery(),
		health, health.WithPath("/v1/health"),
	}
}
