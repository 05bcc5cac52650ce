package author

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// Diff prints each output's relative error from the tensor of the same name in a file written by
// dump_activations.py. Its error names the first output above tolerance.
func Diff(ctx context.Context, w io.Writer, o load.Options, dump string, tolerance float64) (err error) {
	tokens, expected, err := readDump(dump)
	if err != nil {
		return fmt.Errorf("%s: %w", dump, err)
	}
	graph, err := loadGraph(ctx, o)
	if err != nil {
		return err
	}
	p, err := openWithAllOutputs(ctx, o, graph, len(tokens))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	e := p.Graph.Entry(abi.EntryMain)
	actual, err := evaluate(p, e, tokens, len(tokens))
	if err != nil {
		return err
	}

	var firstError error
	comparedCount := 0
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "OUTPUT\tDEVIATION\tPOSITION\tRESULT")
	for _, output := range sortOutputs(e) {
		if expected[output] == nil {
			continue
		}
		if len(actual[output]) != len(expected[output]) {
			return fmt.Errorf("output %q%s has %d elements for %d tokens, and the dump has %d",
				output, formatSourcePosition(e, output), len(actual[output]), len(tokens), len(expected[output]))
		}
		comparedCount++
		d := measureDeviation(output, actual[output], expected[output], len(tokens))
		status := "ok"
		if d.relative > tolerance {
			status = "differs"
			if firstError == nil {
				firstError = fmt.Errorf("the first output to diverge: %v%s", d, formatSourcePosition(e, output))
			}
		}
		fmt.Fprintf(table, "%s\t%.1e\t%d\t%s\n", sanitizeLabel(output), d.relative, d.position, status)
	}
	if comparedCount == 0 {
		return fmt.Errorf("%s has none of the graph's outputs; mark the end of each layer with Probe", dump)
	}
	return errors.Join(table.Flush(), firstError)
}

func readDump(path string) (tokens []int32, expected activations, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	file, err := safetensors.Parse(data)
	if err != nil {
		return nil, nil, err
	}
	expected = activations{}
	for name, tensor := range file.Tensors {
		if tensor.Type != "F32" {
			return nil, nil, fmt.Errorf("the tensor %q is %s, expected F32", name, tensor.Type)
		}
		expected[name] = make([]float32, len(tensor.Data)/quant.F32.BlockBytes())
		quant.Decode(quant.F32, expected[name], tensor.Data)
	}
	for _, id := range expected["tokens"] {
		tokens = append(tokens, int32(id))
	}
	if len(tokens) == 0 {
		return nil, nil, errors.New("it has no tokens; make it with dump_activations.py")
	}
	return tokens, expected, nil
}
