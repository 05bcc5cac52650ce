// Package openai implements OpenAI's API: chat completions, completions, Responses, embeddings and the model list.
package openai

import (
	"github.com/archhost/archhost/host/internal/server/api"
)

// ListRoutes returns the routes of this protocol.
func ListRoutes() []api.Route {
	chatCompletions := api.Post(FormatError, "/v1/chat/completions", "Create a chat completion", createChatCompletion).WithStreaming()
	responses := api.Post(FormatError, "/v1/responses", "Create a response", createResponse).WithStreaming()
	models := api.Get(FormatError, "/v1/models", "List the models", listModels)
	return []api.Route{
		chatCompletions, chatCompletions.WithPath("/chat/completions"),
		api.Post(FormatError, "/v1/completions", "Create a text completion", createCompletion).WithStreaming(),
		responses, responses.WithPath("/responses"),
		api.Post(FormatError, "/v1/embeddings", "Create embeddings", createEmbeddings),
		models, models.WithPath("/models"),
		api.Get(FormatError, "/v1/models/{model...}", "Get a model", getModel),
	}
}
