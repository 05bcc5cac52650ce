package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/plugin"
)

type pluginCommands struct {
	New   pluginNewCommand   `cmd:"" help:"Start a module with a decoder to edit and this host's SDK."`
	Build pluginBuildCommand `cmd:"" help:"Compile a module to a plugin."`
	Check pluginCheckCommand `cmd:"" help:"Run a tiny random model on every device against the reference."`
	Graph pluginGraphCommand `cmd:"" help:"Show a plugin's graph with shapes, fusions, placement and bytes."`
	Diff  pluginDiffCommand  `cmd:"" help:"Compare each layer with activations from transformers."`
	List  pluginListCommand  `cmd:"" help:"List the plugins in the order of discovery."`
	Trust pluginTrustCommand `cmd:"" help:"Let an executable plugin run, by pinning its checksum."`
}

type pluginNewCommand struct {
	Dir  string `arg:"" help:"A new or empty directory."`
	Arch string `required:"" placeholder:"NAME" help:"The architecture's name."`
}

func (c *pluginNewCommand) Run(env *Env) error {
	if err := author.New(c.Dir, c.Arch); err != nil {
		return err
	}
	_, err := fmt.Fprintf(env.Stdout, "Wrote %s. Next: host plugin build %s -o plugins/%s.wasm\n", filepath.Join(c.Dir, "model.go"), c.Dir, c.Arch)
	return err
}

type pluginBuildCommand struct {
	Dir     string `arg:"" help:"The plugin's Go module."`
	Output  string `short:"o" required:"" placeholder:"FILE" help:"The file to write."`
	Process bool   `help:"Build a go-plugin executable, for debuggers, instead of a .wasm file."`
}

func (c *pluginBuildCommand) Run(ctx context.Context, env *Env) error {
	if c.Process == strings.EqualFold(filepath.Ext(c.Output), ".wasm") {
		return usagef("the name of a wasm plugin ends in .wasm, and that of one built with --process does not")
	}
	if err := author.Build(ctx, c.Dir, c.Output, c.Process, env.Stderr); err != nil {
		return err
	}
	if c.Process {
		_, err := fmt.Fprintf(env.Stdout, "Wrote %s. To let it run: host plugin trust %[1]s\n", c.Output)
		return err
	}
	registry, err := env.openPlugins()
	if err != nil {
		return err
	}
	m, err := registry.Load(ctx, c.Output) // also fills the compilation cache
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(env.Stdout, "Wrote %s: %s, SHA-256 %s\n", c.Output, strings.Join(m.Names(), ", "), m.SHA256)
	return err
}

type pluginTrustCommand struct {
	File   string `arg:"" help:"An executable plugin."`
	Revoke bool   `help:"Remove the pin."`
}

func (c *pluginTrustCommand) Run(env *Env) error {
	sum, err := plugin.Trust(c.File, !c.Revoke)
	if err != nil {
		return err
	}
	verb := map[bool]string{false: "Pinned", true: "Revoked"}[c.Revoke]
	_, err = fmt.Fprintf(env.Stdout, "%s %s, SHA-256 %s\n", verb, c.File, sum)
	return err
}

type pluginListCommand struct {
	JSON bool `help:"Print JSON, with whole checksums."`
}

type listedPlugin struct {
	Architecture string           `json:"architecture"`
	ModelTypes   []string         `json:"model_types"`
	File         string           `json:"file"`
	Transport    plugin.Transport `json:"transport"`
	SHA256       string           `json:"sha256"`
	// Shadowed is true if a file of higher precedence provides the same architecture.
	Shadowed bool `json:"shadowed"`
}

func (c *pluginListCommand) Run(ctx context.Context, env *Env) error {
	registry, err := env.openPlugins()
	if err != nil {
		return err
	}
	var plugins []listedPlugin
	seen := map[string]bool{}
	for m, err := range registry.Modules(ctx, "") {
		if ctx.Err() != nil {
			return errors.Join(ctx.Err(), err)
		}
		if err != nil {
			env.Log.Warn().Err(err).Msg("skipped a plugin")
			continue
		}
		for _, a := range m.Architectures {
			plugins = append(plugins, listedPlugin{a.Name, a.ModelTypes, m.Path, m.Transport, m.SHA256, seen[a.Name]})
			seen[a.Name] = true
		}
	}
	if c.JSON {
		return json.NewEncoder(env.Stdout).Encode(plugins)
	}
	table := tabwriter.NewWriter(env.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ARCHITECTURE\tFILE\tTRANSPORT\tSHA-256\tMODEL TYPES")
	for _, p := range plugins {
		if p.Shadowed {
			p.Architecture += " (shadowed)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.12s\t%s\n", p.Architecture, formatSingleLine(p.File), p.Transport, p.SHA256, strings.Join(p.ModelTypes, " "))
	}
	return table.Flush()
}
