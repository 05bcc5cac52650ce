package author

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/load"
)

// loadGraph returns the model's graph, even if the model does not fit in memory.
func loadGraph(ctx context.Context, o load.Options) (*abi.Graph, error) {
	o.Device = "reference"
	p, err := load.Plan(ctx, o)
	if p.Graph != nil && errors.Is(err, devices.ErrOutOfMemory) {
		err = nil
	}
	return p.Graph, errors.Join(err, p.Close())
}

// openWithAllOutputs compiles every output of every entry point for one sequence, with an F32 KV cache.
func openWithAllOutputs(ctx context.Context, o load.Options, graph *abi.Graph, tokens int) (*load.Program, error) {
	o.Outputs = map[string][]string{}
	for _, e := range graph.Entries {
		o.Outputs[e.Name] = slices.Sorted(maps.Keys(e.Outputs))
	}
	o.Context = tokens
	o.BatchTokens = tokens
	o.OutputRows = tokens
	o.Parallel = 1
	o.KeyType = new(quant.F32)
	o.ValueType = new(quant.F32)
	o.CacheBytes = new(int64(0))
	return load.OpenProgram(ctx, o)
}

// activations holds the rows of each output, one for each token.
type activations map[string][]float32

// evaluate runs the first prefill tokens in one step and the rest one at a time. Input nodes get
// the same random numbers each time.
func evaluate(p *load.Program, e *abi.Entry, tokens []int32, prefill int) (activations, error) {
	sequences, err := p.AllocateSequences(1, len(tokens))
	if err != nil {
		return nil, err
	}
	seq := &sequences[0]
	rng := rand.New(rand.NewPCG(3, 4))
	all := activations{}
	for count := prefill; seq.Position < len(tokens); count = 1 {
		seq.Tokens = tokens[seq.Position:][:count]
		seq.Outputs = count
		batch := devices.Batch{Entry: e.Name, Sequences: sequences, Inputs: map[string][]float32{}, Read: p.Config.Outputs[e.Name]}
		for range count {
			fillInputs(batch.Inputs, e, rng)
		}
		result, err := p.Program.Step(&batch)
		if err != nil {
			return nil, err
		}
		for name, rows := range result.Outputs {
			all[name] = append(all[name], rows...)
		}
		seq.Position += count
	}
	return all, nil
}

func fillInputs(inputs map[string][]float32, e *abi.Entry, rng *rand.Rand) {
	for _, n := range e.Nodes {
		if n.Op != abi.OpInput {
			continue
		}
		for range abi.Size(n.Shape) {
			x := float32(rng.NormFloat64())
			if n.Name == abi.InputSegment {
				x = 0 // a single text
			}
			inputs[n.Name] = append(inputs[n.Name], x)
		}
	}
}

// sortOutputs returns an entry's outputs in the order that they are computed.
func sortOutputs(e *abi.Entry) []string {
	names := slices.Sorted(maps.Keys(e.Outputs))
	slices.SortStableFunc(names, func(a, b string) int { return e.Outputs[a] - e.Outputs[b] })
	return names
}

// formatSourcePosition returns the plugin's source position of an output, as a suffix for an error message.
func formatSourcePosition(e *abi.Entry, output string) string {
	if at := e.Nodes[e.Outputs[output]].At; at != "" {
		return ", computed at " + at
	}
	return ""
}
