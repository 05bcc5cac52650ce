package llamacpp

import (
	"net/http"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

type healthResponse struct {
	Status string `json:"status"`
}

func checkHealth(c *api.Context) (*healthResponse, error) {
	if err := c.CheckHealth(); err != nil {
		return nil, api.NewError(http.StatusServiceUnavailable, "unavailable", "%v", err)
	}
	return &healthResponse{"ok"}, nil
}

type properties struct {
	Defaults struct {
		Context int             `json:"n_ctx"`
		Params  engine.Sampling `json:"params"`
	} `json:"default_generation_settings"`
	Slots        int    `json:"total_slots"`
	Alias        string `json:"model_alias"`
	Path         string `json:"model_path"`
	ChatTemplate string `json:"chat_template"`
	BOS          string `json:"bos_token"`
	EOS          string `json:"eos_token"`
	Modalities   struct {
		Vision bool `json:"vision"`
		Audio  bool `json:"audio"`
	} `json:"modalities"`
	Build string `json:"build_info"`
}

func getProperties(c *api.Context) (*properties, error) {
	if err := c.AcquireModel(c.Request.URL.Query().Get("model")); err != nil {
		return nil, err
	}
	m := c.Model
	info := m.Engine.Info()
	named := m.Tokenizer.Named()
	p := &properties{
		Slots: info.Parallel, Alias: m.Source.Name, Path: m.File.Path, Build: c.Version,
		BOS: getTokenText(m.Tokenizer, named.BOS), EOS: getTokenText(m.Tokenizer, named.EOS),
	}
	p.Modalities.Vision = m.Generator.SupportsImages()
	p.Defaults.Context = info.Context
	p.Defaults.Params = m.Sampling
	if m.Template != nil {
		p.ChatTemplate = m.Template.Source()
	}
	return p, nil
}

func getTokenText(t *tokenizer.Tokenizer, token int32) string {
	if token < 0 {
		return ""
	}
	return string(t.Piece(token))
}

// slot is an index in the running batch. Unlike llama-server's slots, it owns no KV cache between requests.
type slot struct {
	ID         int    `json:"id"`
	Context    int    `json:"n_ctx"`
	Processing bool   `json:"is_processing"`
	Request    string `json:"request,omitempty"`
	Prompt     int    `json:"n_prompt_tokens"`
	Processed  int    `json:"n_prompt_tokens_processed"`
	Cached     int    `json:"n_prompt_tokens_cache"`
	Decoded    int    `json:"n_decoded"`
}

// listSlots never loads a model, since monitors poll it.
func listSlots(c *api.Context) (*[]slot, error) {
	source, err := c.Pool.Find(c.Request.URL.Query().Get("model"))
	if err != nil {
		return nil, err
	}
	slots := []slot{}
	_, model := c.Pool.Peek(source)
	if model == nil {
		return &slots, nil
	}
	info := model.Engine.Info()
	running := model.Engine.Stats().Running
	for i := range max(info.Parallel, len(running)) {
		var request engine.RunningSequence
		if i < len(running) {
			request = running[i]
		}
		usage := request.Usage
		slots = append(slots, slot{
			ID: i, Context: info.Context, Processing: i < len(running), Request: request.ID,
			Prompt: usage.Prompt, Processed: usage.Processed, Cached: usage.Cached, Decoded: usage.Generated,
		})
	}
	return &slots, nil
}
