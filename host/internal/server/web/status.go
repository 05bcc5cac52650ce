package web

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/server/api"
)

type statusResponse struct {
	Version string        `json:"version"`
	Models  []modelStatus `json:"models"`
}

type modelStatus struct {
	Name  string `json:"name"`
	State string `json:"state" jsonschema:"enum=unloaded,enum=loading,enum=loaded"`
	// Queued counts the requests that wait for the model to load or for the engine to schedule them.
	Queued int `json:"queued"`
	*loadedStatus
}

type loadedStatus struct {
	Architecture      string          `json:"architecture"`
	Plugin            string          `json:"plugin"`
	Context           int             `json:"context"`
	SupportsReasoning bool            `json:"reasons"`
	Placement         []placement     `json:"placement"`
	Pools             []api.CachePool `json:"pools"`
	Running           int             `json:"running"`

	PromptTokens    int64   `json:"prompt_tokens"`
	CachedTokens    int64   `json:"cached_tokens"`
	GeneratedTokens int64   `json:"generated_tokens"`
	PromptSeconds   float64 `json:"prompt_seconds"`
	DecodeSeconds   float64 `json:"decode_seconds"`
}

type placement struct {
	Device      string `json:"device"`
	Description string `json:"description"`
	Runs        string `json:"runs"`
	Weights     int64  `json:"weight_bytes"`
	Scratch     int64  `json:"scratch_bytes"`
}

func getStatus(c *api.Context) (*statusResponse, error) {
	response := &statusResponse{Version: c.Version, Models: []modelStatus{}}
	for _, source := range c.Pool.ListSources() {
		state, model := c.Pool.Peek(source)
		status := modelStatus{Name: source.Name, State: state, Queued: c.Pool.CountWaiting(source)}
		if model != nil {
			stats := model.Engine.Stats()
			status.Queued += stats.Queued
			status.loadedStatus = getLoadedStatus(model, stats)
		}
		response.Models = append(response.Models, status)
	}
	return response, nil
}

func getLoadedStatus(m *modelpool.Model, s engine.Stats) *loadedStatus {
	status := &loadedStatus{
		Architecture: m.Plugin.Architecture.Name, Plugin: m.Plugin.Path, Context: m.Engine.Info().Context, SupportsReasoning: m.Generator.SupportsReasoning(),
		Placement: []placement{}, Pools: api.ListCachePools(s), Running: len(s.Running),
		PromptTokens: s.PromptTokens, CachedTokens: s.CachedTokens, GeneratedTokens: s.GeneratedTokens,
		PromptSeconds: s.PromptTime.Seconds(), DecodeSeconds: s.DecodeTime.Seconds(),
	}
	for _, part := range m.Placement {
		status.Placement = append(status.Placement, placement{part.Device, part.Description, part.Runs, part.Weights, part.Scratch})
	}
	return status
}

type pluginInfo struct {
	Path          string   `json:"path,omitempty"`
	SHA256        string   `json:"sha256,omitempty"`
	Transport     string   `json:"transport,omitempty"`
	Architectures []string `json:"architectures,omitempty"`
	// Error is the reason why a file cannot be loaded.
	Error string `json:"error,omitempty"`
}

func listPlugins(c *api.Context) (*[]pluginInfo, error) {
	infos := []pluginInfo{}
	if c.Plugins == nil {
		return &infos, nil
	}
	for module, err := range c.Plugins.Modules(c.Request.Context(), "") {
		if err != nil {
			infos = append(infos, pluginInfo{Error: err.Error()})
			continue
		}
		info := pluginInfo{Path: module.Path, SHA256: module.SHA256, Transport: string(module.Transport)}
		for _, architecture := range module.Architectures {
			info.Architectures = append(info.Architectures, architecture.Name)
		}
		infos = append(infos, info)
	}
	return &infos, nil
}

type graphResponse struct {
	*abi.Graph
	// Types gives the storage format of each weight.
	Types map[string]string `json:"types"`
}

func getGraph(c *api.Context) (*graphResponse, error) {
	if err := c.AcquireModel(c.Request.URL.Query().Get("model")); err != nil {
		return nil, err
	}
	response := &graphResponse{Graph: c.Model.Graph, Types: map[string]string{}}
	for name, tensor := range c.Model.File.Tensors {
		response.Types[name] = tensor.Type.String()
	}
	return response, nil
}
