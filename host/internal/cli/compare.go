package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/measure"
)

type compareCommand struct {
	Model       string             `short:"m" required:"" placeholder:"FILE" help:"A GGUF file."`
	Baselines   []measure.Baseline `name:"peer" sep:"none" placeholder:"'PROGRAM [FLAGS]'" help:"A baseline: a llama-bench, or for several streams a llama-batched-bench, with its own flags. Repeat it for more."`
	Case        []benchCase        `sep:"none" default:"p=512,n=32" placeholder:"p=N,n=N,d=N,streams=N" help:"A benchmark case, as in bench. Repeat it for more."`
	Threads     int                `short:"t" placeholder:"N" help:"Threads for every program. The default is the physical cores that this process may use."`
	Repetitions int                `short:"r" default:"3" help:"Rounds, in each of which every program runs once. The medians are printed."`
}

func (c *compareCommand) Run(ctx context.Context, env *Env) error {
	options, err := (&placementFlags{Device: "cpu", Threads: c.Threads}).buildOptions(env, c.Model)
	if err != nil {
		return err
	}
	c.Threads = options.Threads
	options.KeyType = nil
	options.ValueType = nil // F16, as in the baselines
	if err := configureForCases(&options, c.Case, c.Repetitions); err != nil {
		return err
	}
	program, err := openForLogits(ctx, options)
	if err != nil {
		return err
	}
	defer program.Close()
	fmt.Fprintln(env.Stdout, program.Placement[0].Description)
	for i, baseline := range c.Baselines {
		fmt.Fprintf(env.Stdout, "peer %d: %v\n", i+1, baseline)
	}
	for _, row := range c.Case {
		prefill := measure.Case(row)
		decode := measure.Case(row)
		prefill.Decode = 0
		if row.Streams == 1 {
			decode.Prompt = 0
		}
		if row.Prompt > 0 && (row.Streams == 1 || row.Decode == 0) {
			err = c.compareCase(ctx, env, program, fmt.Sprint("prefill ", row.Prompt), prefill)
		}
		if err == nil && row.Decode > 0 {
			err = c.compareCase(ctx, env, program, fmt.Sprint("decode ", row.Decode), decode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compareCase prints the result of one case. The programs alternate, so that changes in machine load affect all equally.
func (c *compareCommand) compareCase(ctx context.Context, env *Env, program *load.Program, label string, row measure.Case) error {
	var hostRates, bandwidths []float64
	baselineRates := make([][]float64, len(c.Baselines))
	for range c.Repetitions {
		// This also faults the weights back into the page cache, from which a baseline may have evicted them.
		bandwidths = append(bandwidths, measure.MeasureReadBandwidth(program, c.Threads))
		speed, err := measure.MeasureSpeed(ctx, program, row, 1)
		if err != nil {
			return err
		}
		hostRates = append(hostRates, cmp.Or(speed.Decode, speed.Prefill))
		for i, baseline := range c.Baselines {
			rate, err := baseline.MeasureThroughput(ctx, program.File.Path, c.Threads, row)
			if err != nil {
				env.Log.Warn().Msgf("peer %d failed: %v", i+1, err)
				continue
			}
			baselineRates[i] = append(baselineRates[i], rate)
		}
	}
	line := []string{fmt.Sprintf("%-12s depth %-5d streams %-2d %8.1f tokens/s", label, row.Depth, row.Streams, computeMedian(hostRates))}
	for i, rates := range baselineRates {
		if rate := computeMedian(rates); rate > 0 {
			line = append(line, fmt.Sprintf("%.2f × peer %d (%.1f)", computeMedian(hostRates)/rate, i+1, rate))
		}
	}
	if row.Decode > 0 && row.Streams == 1 {
		bytes, err := measure.CountDecodeBytes(devices.Model{Graph: program.Graph, Weights: program.File.Tensors}, program.Config, row.Depth+row.Decode/2)
		if err != nil {
			return err
		}
		limit := computeMedian(bandwidths) / float64(bytes)
		line = append(line, fmt.Sprintf("%.0f%% of the limit (%.1f at %.1f GB/s)", 100*computeMedian(hostRates)/limit, limit, computeMedian(bandwidths)/1e9))
	}
	_, err := fmt.Fprintln(env.Stdout, strings.Join(line, "   "))
	return err
}

// computeMedian returns 0 for no values.
func computeMedian(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
