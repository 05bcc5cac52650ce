package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/atomicfile"
)

// pluginUnderTest names one plugin file, which is used instead of plugin discovery.
type pluginUnderTest struct {
	File string `arg:"" help:"A plugin, or built-in."`
	Arch string `placeholder:"NAME" help:"One of the plugin's architectures."`
}

// open returns the selected architectures of the file, and load options that use no other plugin.
func (t *pluginUnderTest) open(ctx context.Context, env *Env) ([]*plugin.Plugin, load.Options, error) {
	o := load.Options{Arch: t.Arch, Log: env.Log.Level(max(env.Log.GetLevel(), zerolog.WarnLevel)), Progress: env.Stderr}
	registry, err := env.openPlugins()
	if err != nil {
		return nil, o, err
	}
	m, err := registry.Load(ctx, t.File)
	if err != nil {
		return nil, o, err
	}
	var plugins []*plugin.Plugin
	for _, name := range m.Names() {
		if t.Arch == "" || t.Arch == name {
			plugins = append(plugins, m.Plugin(name))
		}
	}
	if len(plugins) == 0 {
		return nil, o, usagef("%s has no architecture %q; it has %s", t.File, t.Arch, strings.Join(m.Names(), ", "))
	}
	if len(plugins) == 1 {
		o.Arch = plugins[0].Architecture.Name
	}
	o.Plugins = plugin.NewSingleModuleRegistry(m)
	return plugins, o, nil
}

// withTinyModel calls use with the path of a tiny random model, which is temporary unless outputPath is set.
func withTinyModel(ctx context.Context, p *plugin.Plugin, outputPath string, use func(path string) error) error {
	if outputPath == "" {
		dir, err := os.MkdirTemp("", "archhost")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		outputPath = filepath.Join(dir, "tiny.gguf")
	}
	if err := author.WriteTinyModel(ctx, p, outputPath); err != nil {
		return err
	}
	return use(outputPath)
}

type pluginCheckCommand struct {
	pluginUnderTest
	Device []string `placeholder:"NAME" help:"Check these devices; by default, every one that is present."`
	Save   string   `placeholder:"FILE" help:"Keep the tiny model as this new GGUF file, which can be served."`
}

func (c *pluginCheckCommand) Run(ctx context.Context, env *Env) error {
	plugins, o, err := c.open(ctx, env)
	if err != nil {
		return err
	}
	if c.Save != "" && len(plugins) > 1 {
		return usagef("--save needs --arch, since %s has several architectures", c.File)
	}
	if _, err := os.Stat(c.Save); err == nil {
		return usagef("%s exists; --save does not overwrite a file", c.Save)
	}
	for _, p := range plugins {
		err = errors.Join(err, withTinyModel(ctx, p, c.Save, func(path string) error {
			o.Ref = path
			return c.checkArchitecture(ctx, env, p.Architecture.Name, o)
		}))
	}
	return err
}

func (c *pluginCheckCommand) checkArchitecture(ctx context.Context, env *Env, name string, o load.Options) error {
	checker, err := author.NewChecker(ctx, o)
	if err != nil {
		return err
	}
	fmt.Fprintf(env.Stdout, "%s: valid, %s\n", name, author.SummarizeGraph(checker.Graph))
	names := c.Device
	if len(names) == 0 {
		names = load.ListDeviceNames()
		slices.Reverse(names) // reference first, so that a plugin error is not attributed to a device
	}
	for _, device := range names {
		switch maxError, err := checker.Check(ctx, device); {
		case err == nil:
			fmt.Fprintf(env.Stdout, "  %-10s ok, within %.1e\n", device, maxError)
		case len(c.Device) == 0 && errors.Is(err, devices.ErrAbsent):
			fmt.Fprintf(env.Stdout, "  %-10s not present\n", device)
		default:
			return fmt.Errorf("%s on %s: %w", name, device, err)
		}
	}
	return nil
}

type pluginGraphCommand struct {
	pluginUnderTest
	Model  string `short:"m" help:"Show the graph of this model, instead of the plugin's tiny example."`
	Device string `default:"auto" placeholder:"NAME" help:"Plan for this device."`
	SVG    string `placeholder:"FILE" help:"Also draw the graph to this file."`
	JSON   bool   `help:"Print the graph as the plugin encodes it."`
}

func (c *pluginGraphCommand) Run(ctx context.Context, env *Env) error {
	plugins, o, err := c.open(ctx, env)
	if err != nil {
		return err
	}
	show := func(model string) error {
		o.Ref = model
		o.Device = c.Device
		p, err := load.Plan(ctx, o)
		if err == nil {
			err = c.printGraph(env, p)
		}
		return errors.Join(err, p.Close())
	}
	switch {
	case c.Model != "":
		return show(c.Model)
	case len(plugins) > 1:
		return usagef("%s has several architectures; give --arch or -m", c.File)
	}
	return withTinyModel(ctx, plugins[0], "", show)
}

func (c *pluginGraphCommand) printGraph(env *Env, p *load.Program) error {
	outline, err := author.NewOutline(p)
	if err != nil {
		return err
	}
	if c.SVG != "" {
		if err := atomicfile.Write(c.SVG, outline.SVG()); err != nil {
			return err
		}
	}
	if c.JSON {
		return json.NewEncoder(env.Stdout).Encode(p.Graph)
	}
	return outline.WriteText(env.Stdout)
}

type pluginDiffCommand struct {
	pluginUnderTest
	Model       string  `short:"m" required:"" help:"The model that produced the activations."`
	Activations string  `short:"a" required:"" placeholder:"FILE" help:"The output of dump_activations.py."`
	Device      string  `default:"reference" placeholder:"NAME" help:"Run on this device."`
	Tolerance   float64 `default:"1e-3" help:"Maximum error of a token's activations, relative to their L2 norm."`
}

func (c *pluginDiffCommand) Run(ctx context.Context, env *Env) error {
	if !(c.Tolerance >= 0) {
		return usagef("--tolerance is %g, must be at least 0", c.Tolerance)
	}
	_, o, err := c.open(ctx, env)
	if err != nil {
		return err
	}
	o.Ref = c.Model
	o.Device = c.Device
	return author.Diff(ctx, env.Stdout, o, c.Activations, c.Tolerance)
}
