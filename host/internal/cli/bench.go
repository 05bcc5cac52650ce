package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/measure"
	"github.com/archhost/archhost/host/internal/settings"
)

type benchCommand struct {
	Model       string      `short:"m" required:"" placeholder:"MODEL" help:"${model}"`
	NPrompt     []int       `short:"p" default:"512" help:"Tokens in each prompt; 0 skips prefill. This flag and the next three take lists."`
	NGen        []int       `short:"n" default:"128" help:"Tokens to decode; 0 skips decoding."`
	NDepth      []int       `short:"d" default:"0" help:"Tokens already in the KV cache."`
	Streams     []int       `default:"1" help:"Batch size, in sequences. Several decode from the ends of their prompts."`
	Case        []benchCase `sep:"none" placeholder:"p=N,n=N,d=N,streams=N" help:"Run this row, instead of every combination of the four lists. Repeat it for more rows."`
	Repetitions int         `short:"r" default:"5" help:"Times to run each measurement."`
	JSON        bool        `help:"Print one JSON object for each row."`

	placementFlags `embed:"" group:"Placement"`
}

type benchCase measure.Case

func (c *benchCase) UnmarshalText(text []byte) error {
	*c = benchCase{Streams: 1}
	fields := map[string]*int{"p": &c.Prompt, "n": &c.Decode, "d": &c.Depth, "streams": &c.Streams}
	for setting := range strings.SplitSeq(string(text), ",") {
		name, value, _ := strings.Cut(setting, "=")
		n, err := strconv.Atoi(value)
		if err != nil || fields[name] == nil {
			return fmt.Errorf("%q is not p=N, n=N, d=N or streams=N", setting)
		}
		*fields[name] = n
	}
	return nil
}

func (c *benchCommand) listCases() []benchCase {
	if len(c.Case) > 0 {
		return c.Case
	}
	var cases []benchCase
	for _, streams := range c.Streams {
		for _, depth := range c.NDepth {
			for _, prompt := range c.NPrompt {
				for _, decode := range c.NGen {
					cases = append(cases, benchCase{Prompt: prompt, Decode: decode, Depth: depth, Streams: streams})
				}
			}
		}
	}
	return cases
}

func (c *benchCommand) Run(ctx context.Context, env *Env) error {
	options, err := c.buildOptions(env, c.Model)
	if err != nil {
		return err
	}
	cases := c.listCases()
	if err := configureForCases(&options, cases, c.Repetitions); err != nil {
		return err
	}
	program, err := openForLogits(ctx, options)
	if err != nil {
		return err
	}
	defer program.Close()
	if !c.JSON {
		fmt.Fprintf(env.Stdout, benchColumns, "streams", "depth", "prompt", "tokens/s", "decode", "tokens/s")
	}
	for _, row := range cases {
		speed, err := measure.MeasureSpeed(ctx, program, measure.Case(row), c.Repetitions)
		if err != nil {
			return err
		}
		if err := c.printResult(env, program, measure.Case(row), speed); err != nil {
			return err
		}
	}
	return nil
}

// configureForCases validates the cases, and sets the context length and batch size for the largest.
func configureForCases(options *load.Options, cases []benchCase, repetitions int) error {
	const maxTokens = abi.MaxContext / 4
	if repetitions < 1 {
		return usagef("--repetitions is %d, must be at least 1", repetitions)
	}
	for _, row := range cases {
		switch {
		case min(row.Prompt, row.Decode, row.Depth) < 0 || max(row.Prompt, row.Decode, row.Depth) > maxTokens:
			return usagef("a case has p=%d, n=%d and d=%d tokens; each must be in [0, %d]", row.Prompt, row.Decode, row.Depth, maxTokens)
		case row.Prompt+row.Decode == 0:
			return usagef("a case has p=0 and n=0 tokens; one must be at least 1")
		case row.Streams < 1 || row.Streams > settings.MaxParallel:
			return usagef("a case has streams=%d, must be in [1, %d]", row.Streams, settings.MaxParallel)
		}
		options.Context = max(options.Context, measure.Case(row).Context())
		options.Parallel = max(options.Parallel, row.Streams)
	}
	return nil
}

const benchColumns = "%7v %7v %7v %22s %7v %22s\n"

func (c *benchCommand) printResult(env *Env, program *load.Program, row measure.Case, speed measure.Speed) error {
	if c.JSON {
		return json.NewEncoder(env.Stdout).Encode(struct {
			Model        string `json:"model"`
			Architecture string `json:"architecture"`
			Device       string `json:"device"`
			measure.Case
			measure.Speed
		}{load.GetModelName(c.Model), program.Plugin.Architecture.Name, program.Placement[0].Device, row, speed})
	}
	rate := func(mean, stddev float64) string {
		if mean == 0 {
			return "-"
		}
		return fmt.Sprintf("%.2f ± %.2f", mean, stddev)
	}
	_, err := fmt.Fprintf(env.Stdout, benchColumns, row.Streams, row.Depth,
		row.Prompt, rate(speed.Prefill, speed.PrefillStddev), row.Decode, rate(speed.Decode, speed.DecodeStddev))
	return err
}

// openForLogits compiles a model for measurement: with logits as the only output, and no prefix cache.
func openForLogits(ctx context.Context, o load.Options) (*load.Program, error) {
	o.Outputs = map[string][]string{abi.EntryMain: {abi.OutputLogits}}
	o.CacheBytes = new(int64(0))
	return load.OpenProgram(ctx, o)
}
