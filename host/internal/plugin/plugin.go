// Package plugin discovers architecture plugins and calls them. Every call runs in a new child process, and every
// response is validated here.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Plugin is one architecture of a module.
type Plugin struct {
	*Module
	Architecture abi.Architecture
}

// Build returns a validated graph whose weights match the request's tensors.
func (p *Plugin) Build(ctx context.Context, request abi.BuildRequest) (*abi.Graph, error) {
	request.Architecture = p.Architecture.Name
	response, _, err := p.call(ctx, abi.Request{Build: &request})
	switch {
	case err != nil:
	case response.Graph == nil:
		err = errors.New("the response has no graph")
	case !request.NoFile:
		err = abi.CheckWeights(response.Graph.Entries, response.Graph.Skipped, request.Tensors)
	}
	if err == nil {
		err = checkCommonKeys(request, response.Graph.Entry(abi.EntryMain))
	}
	if err != nil {
		return nil, p.wrapError(err)
	}
	return response.Graph, nil
}

// checkCommonKeys rejects a graph that ignores a GGUF key whose meaning is the same for every architecture.
func checkCommonKeys(request abi.BuildRequest, main *abi.Entry) error {
	_, hasEmbedding := main.Outputs[abi.OutputEmbedding]
	_, hasScore := main.Outputs[abi.OutputScore]
	if poolingType, _ := request.Keys["pooling_type"].(int64); poolingType > 0 && !hasEmbedding && !hasScore {
		return fmt.Errorf("%spooling_type = %d requires an embedding or score output, which this plugin lacks", request.Prefix, poolingType)
	}
	isCausal := func(n abi.Node) bool {
		return n.Mode == abi.Causal || n.Mode == abi.Chunked || n.Op == abi.OpSparseAttention || n.Op == abi.OpCompressedAttention
	}
	if request.Keys["attention.causal"] == false && slices.ContainsFunc(main.Nodes, isCausal) {
		return fmt.Errorf("%sattention.causal = false requires bidirectional attention, which this plugin lacks", request.Prefix)
	}
	return nil
}

// Import returns a validated mapping. The caller that executes it checks it against the model files.
func (p *Plugin) Import(ctx context.Context, request abi.ImportRequest) (*abi.Mapping, error) {
	request.Architecture = p.Architecture.Name
	response, _, err := p.call(ctx, abi.Request{Import: &request})
	if err == nil && response.Mapping == nil {
		err = errors.New("the response has no mapping")
	}
	if err != nil {
		return nil, p.wrapError(err)
	}
	return response.Mapping, nil
}

func (p *Plugin) wrapError(err error) error {
	return fmt.Errorf("plugin %s (%s): %w", p.Architecture.Name, p.Path, sanitizedError{err})
}

// sanitizedError wraps an error that contains a plugin's text: it truncates it and removes control characters.
type sanitizedError struct{ error }

func (q sanitizedError) Error() string { return fmt.Sprintf("%.4000s", sanitizeText(q.error.Error())) }
func (q sanitizedError) Unwrap() error { return q.error }
