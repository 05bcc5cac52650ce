package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/load"
)

type inspectCommand struct {
	Model   string `arg:"" placeholder:"MODEL" help:"${model}"`
	Tensors bool   `help:"List every tensor too."`
	JSON    bool   `help:"Print the report as JSON."`

	engineFlags `embed:""`
	Parallel    int `group:"Engine" default:"${parallel}" env:"LLAMA_ARG_N_PARALLEL" help:"(-np) Maximum sequences in a batch."`
}

// modelReport is what a model's header and plan show. Sizes are in bytes.
type modelReport struct {
	Name         string            `json:"name"`
	Path         string            `json:"path"`
	Architecture string            `json:"architecture"`
	Parameters   int64             `json:"parameters"`
	Formats      map[string]int64  `json:"formats"`
	Metadata     map[string]string `json:"metadata"`
	Tensors      []abi.TensorInfo  `json:"tensors,omitempty"`

	Plugin         string      `json:"plugin,omitempty"`
	PluginSHA256   string      `json:"plugin_sha256,omitempty"`
	Context        int         `json:"context,omitempty"`
	TrainedContext int         `json:"trained_context,omitempty"`
	Placement      []load.Part `json:"placement,omitempty"`
}

// Run prints a partial report even for a model that has no plugin or does not fit.
func (c *inspectCommand) Run(ctx context.Context, env *Env) error {
	options, err := buildLoadOptions(c.convertFlags(env, c.Parallel), c.Model)
	if err != nil {
		return err
	}
	plan, err := load.Plan(ctx, options)
	switch {
	case plan.File == nil:
	case c.JSON:
		err = cmp.Or(json.NewEncoder(env.Stdout).Encode(c.buildReport(plan)), err)
	default:
		err = cmp.Or(c.buildReport(plan).write(env.Stdout), err)
	}
	return cmp.Or(err, plan.Close())
}

func (c *inspectCommand) buildReport(plan *load.Program) *modelReport {
	r := &modelReport{
		Name: load.GetModelName(c.Model), Path: plan.File.Path, Architecture: cmp.Or(c.Arch, plan.File.Architecture),
		Formats: map[string]int64{}, Metadata: map[string]string{}, Context: plan.Config.Context, Placement: plan.Placement,
	}
	for _, tensor := range plan.File.Tensors {
		r.Parameters += int64(abi.Size(tensor.Shape))
		r.Formats[tensor.Type.String()] += int64(tensor.Bytes())
	}
	for key, value := range plan.File.Metadata {
		r.Metadata[key] = summarizeValue(value)
	}
	if c.Tensors {
		r.Tensors = plan.File.BuildRequest(r.Architecture, 0).Tensors
	}
	if plan.Plugin != nil {
		r.Plugin = plan.Plugin.Path
		r.PluginSHA256 = plan.Plugin.SHA256
	}
	if plan.Graph != nil {
		r.TrainedContext = plan.Graph.Context
	}
	return r
}

// summarizeValue shortens a metadata value to one line.
func summarizeValue(value any) string {
	const maxLength = 72
	const maxElements = 8
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Slice && v.Len() > maxElements:
		return fmt.Sprintf("%d values", v.Len())
	case v.Kind() == reflect.String && v.Len() > maxLength:
		return fmt.Sprintf("%.*s… (%d bytes)", maxLength-16, v.String(), v.Len())
	case v.Kind() == reflect.Float64:
		value = float32(v.Float())
	}
	return fmt.Sprint(value)
}

func (r *modelReport) write(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name, format string, args ...any) {
		fmt.Fprintf(w, "%s\t%s\n", formatSingleLine(name), formatSingleLine(fmt.Sprintf(format, args...)))
	}
	for _, key := range slices.Sorted(maps.Keys(r.Metadata)) {
		row(key, "%s", r.Metadata[key])
	}
	fmt.Fprintln(w)
	for _, t := range r.Tensors {
		row(t.Name, "%-7s %v", t.Type, t.Shape)
	}
	if len(r.Tensors) > 0 {
		fmt.Fprintln(w)
	}
	row("model", "%s", r.Name)
	row("path", "%s", r.Path)
	row("architecture", "%s", r.Architecture)
	row("parameters", "%s", humanize.Comma(r.Parameters))
	for _, format := range slices.Sorted(maps.Keys(r.Formats)) {
		row("in "+format, "%s", load.FormatBytes(r.Formats[format]))
	}
	if r.Plugin != "" {
		row("plugin", "%s (sha256 %s)", r.Plugin, r.PluginSHA256)
	}
	for i, p := range r.Placement {
		if i == 0 {
			row("context", "%d of the trained %d", r.Context, r.TrainedContext)
		}
		fmt.Fprintln(w)
		row("device", "%s: %s", p.Device, p.Description)
		row("runs", "%s", p.Runs)
		if p.Paged {
			row("weights", "%s, with the experts read from disk as needed", load.FormatBytes(p.Weights))
		} else {
			row("weights", "%s", load.FormatBytes(p.Weights))
		}
		row("scratch", "%s", load.FormatBytes(p.Scratch))
		if p.Process > 0 {
			row("process", "%s", load.FormatBytes(p.Process))
		}
		row("cache memory", "%s for one full context, up to %s in total; committed as it is used", load.FormatBytes(p.Sequence), load.FormatBytes(p.State))
		row("needs", "%s of the %s free", load.FormatBytes(p.RequiredBytes()), load.FormatBytes(p.Free))
	}
	return w.Flush()
}
