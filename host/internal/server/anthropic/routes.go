// Package anthropic implements Anthropic's Messages API.
package anthropic

import (
	"github.com/archhost/archhost/host/internal/server/api"
)

// ListRoutes returns the routes of this protocol. Package openai serves the model list for both.
func ListRoutes() []api.Route {
	return []api.Route{
		api.Post(FormatError, "/v1/messages", "Create a message", createMessage).WithStreaming(),
		api.Post(FormatError, "/v1/messages/count_tokens", "Count the tokens of the rendered prompt", countTokens),
	}
}

type tokenCount struct {
	InputTokens int `json:"input_tokens"`
}

func countTokens(c *api.Context, body *messagesRequest) (*tokenCount, error) {
	request, err := body.translate(c)
	if err != nil {
		return nil, err
	}
	count, err := c.Model.Generator.CountTokens(c.Request.Context(), request)
	return &tokenCount{count}, err
}
