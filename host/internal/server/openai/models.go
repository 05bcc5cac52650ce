package openai

import (
	"time"

	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/server/api"
)

// modelObject has the fields of OpenAI's model object and of Anthropic's, so one route serves both.
type modelObject struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	OwnedBy string   `json:"owned_by"`
	Aliases []string `json:"aliases"`

	Type        string `json:"type"`
	DisplayName string `json:"display_name"`
	CreatedAt   string `json:"created_at"`

	// Context is the loaded context length, under each name that clients read.
	Context     int        `json:"context_length,omitempty"`
	MaxModelLen int        `json:"max_model_len,omitempty"`
	Meta        *modelMeta `json:"meta,omitempty"`
	// Architecture is llama-server's and OpenRouter's field. Like Meta, only a loaded model has it.
	Architecture *modelArchitecture `json:"architecture,omitempty"`
}

type modelArchitecture struct {
	InputModalities []string `json:"input_modalities"`
}

type modelMeta struct {
	Context         int `json:"n_ctx"`
	TrainingContext int `json:"n_ctx_train"`
	Vocabulary      int `json:"n_vocab"`
}

type modelList struct {
	Object  string        `json:"object"`
	Data    []modelObject `json:"data"`
	HasMore bool          `json:"has_more"`
	// Models is Codex's own model catalog. With an empty one, Codex uses its defaults.
	Models []struct{} `json:"models"`
}

func describeModel(c *api.Context, source *modelpool.Source) modelObject {
	object := modelObject{
		ID: source.Name, Object: "model", Created: c.Started.Unix(), OwnedBy: "archhost", Aliases: source.Names()[1:],
		Type: "model", DisplayName: source.Name, CreatedAt: c.Started.UTC().Format(time.RFC3339),
	}
	if _, model := c.Pool.Peek(source); model != nil {
		info := model.Engine.Info()
		object.Context = info.Context
		object.MaxModelLen = info.Context
		object.Meta = &modelMeta{Context: info.Context, TrainingContext: model.Graph.Context, Vocabulary: info.Vocabulary}
		object.Architecture = &modelArchitecture{InputModalities: []string{"text"}}
		if model.Generator.SupportsImages() {
			object.Architecture.InputModalities = []string{"text", "image"}
		}
	}
	return object
}

func listModels(c *api.Context) (*modelList, error) {
	list := &modelList{Object: "list", Data: []modelObject{}, Models: []struct{}{}}
	for _, source := range c.Pool.ListSources() {
		list.Data = append(list.Data, describeModel(c, source))
	}
	return list, nil
}

func getModel(c *api.Context) (*modelObject, error) {
	source, err := c.Pool.Find(c.Request.PathValue("model"))
	if err != nil {
		return nil, err
	}
	return new(describeModel(c, source)), nil
}
