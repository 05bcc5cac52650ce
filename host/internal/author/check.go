package author

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
)

const (
	// Tolerance is the maximum relative error that float32 arithmetic explains.
	Tolerance = 1e-3

	decodedTokens = 10
	checkedTokens = devices.PageTokens + decodedTokens/2 // so that decoding crosses a KV cache page boundary
)

// Checker compares devices with the reference on one model, which should have F32 weights.
type Checker struct {
	Graph *abi.Graph

	options  load.Options
	tokens   []int32
	expected map[string]activations // by entry point
}

// NewChecker runs random tokens through the reference in one step.
func NewChecker(ctx context.Context, o load.Options) (*Checker, error) {
	graph, err := loadGraph(ctx, o)
	if err != nil {
		return nil, err
	}
	length := min(checkedTokens, graph.Context)
	vocabulary := abi.MaxAxis
	for _, e := range graph.Entries {
		length = min(length, cmp.Or(e.MaxPositions(), length))
		vocabulary = min(vocabulary, cmp.Or(e.Vocabulary(), vocabulary))
	}
	c := &Checker{Graph: graph, options: o, expected: map[string]activations{}}
	rng := rand.New(rand.NewPCG(5, 6))
	for range length {
		c.tokens = append(c.tokens, rng.Int32N(int32(vocabulary)))
	}
	return c, c.forEachEntry(ctx, "reference", func(p *load.Program, e *abi.Entry) (err error) {
		c.expected[e.Name], err = evaluate(p, e, c.tokens, length)
		return err
	})
}

// Check compares a device's prefill, and its decode if the model has one, with the reference's
// prefill. It returns the largest deviation, or an error that names the first output above Tolerance.
func (c *Checker) Check(ctx context.Context, device string) (maxDeviation float64, err error) {
	err = c.forEachEntry(ctx, device, func(p *load.Program, e *abi.Entry) error {
		for _, phase := range []struct {
			name    string
			decoded int
		}{{"prefill", 0}, {"decode", min(decodedTokens, len(c.tokens)-1)}} {
			if phase.decoded > 0 && e.WholeSequence() {
				continue
			}
			actual, err := evaluate(p, e, c.tokens, len(c.tokens)-phase.decoded)
			if err != nil {
				return err
			}
			for _, output := range sortOutputs(e) {
				d := measureDeviation(output, actual[output], c.expected[e.Name][output], len(c.tokens))
				maxDeviation = max(maxDeviation, d.relative)
				if d.relative > Tolerance {
					return fmt.Errorf("%s of entry %q: output %v%s", phase.name, e.Name, d, formatSourcePosition(e, output))
				}
			}
		}
		return nil
	})
	return maxDeviation, err
}

func (c *Checker) forEachEntry(ctx context.Context, device string, do func(*load.Program, *abi.Entry) error) error {
	o := c.options
	o.Device = device
	p, err := openWithAllOutputs(ctx, o, c.Graph, len(c.tokens))
	if err != nil {
		return err
	}
	for i := 0; i < len(p.Graph.Entries) && err == nil; i++ {
		err = do(p, &p.Graph.Entries[i])
	}
	return errors.Join(err, p.Close())
}
