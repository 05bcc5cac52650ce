package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/diskcache"
)

type listCommand struct {
	JSON bool `help:"Print JSON, with paths."`
}

type listedModel struct {
	hub.Model
	modelfile.Identity
	// Error is why the model cannot run.
	Error string `json:"error,omitempty"`
}

func (c *listCommand) Run(ctx context.Context, env *Env) error {
	models, err := checkStoredModels(ctx, env)
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(env.Stdout).Encode(models)
	}
	if len(models) == 0 {
		fmt.Fprintln(env.Stderr, "No models are stored. Get one with: host pull hf:owner/repo[:quant]")
		return nil
	}
	table := tabwriter.NewWriter(env.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MODEL\tARCHITECTURE\tSIZE\tDOWNLOADED")
	for _, m := range models {
		kind := cmp.Or(m.Architecture, m.ModelType, "(unreadable)")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s", formatSingleLine(m.Ref), formatSingleLine(kind), humanize.Bytes(uint64(m.Bytes)), humanize.Time(m.Modified))
		if m.Error != "" {
			fmt.Fprint(table, "\t(cannot run)")
		}
		fmt.Fprintln(table)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, m := range models {
		if m.Error != "" {
			fmt.Fprintf(env.Stderr, "%s cannot run: %s\n", formatSingleLine(m.Ref), formatSingleLine(m.Error))
		}
	}
	return nil
}

// checkStoredModels returns the stored models, each with the error that would reject it.
func checkStoredModels(ctx context.Context, env *Env) ([]listedModel, error) {
	stored, err := hub.ListStored()
	if err != nil {
		return nil, err
	}
	plugins, err := env.openPluginsQuietly()
	if err != nil {
		return nil, err
	}
	checker, err := newModelChecker(plugins, env)
	if err != nil {
		return nil, err
	}
	models := make([]listedModel, len(stored))
	var group errgroup.Group
	group.SetLimit(min(8, runtime.GOMAXPROCS(0))) // each check holds a tokenizer in memory
	for i, model := range stored {
		group.Go(func() error {
			identity, err := modelfile.Identify(model.Path)
			if err == nil {
				err = checker.checkModel(ctx, model)
			}
			models[i] = listedModel{Model: model, Identity: identity}
			if err != nil {
				models[i].Error = err.Error()
			}
			return context.Cause(ctx)
		})
	}
	return models, group.Wait()
}

// modelChecker caches on disk which models passed load's check, since that builds each one's tokenizer.
type modelChecker struct {
	plugins    *plugin.Registry
	cache      *diskcache.Cache
	executable os.FileInfo
}

func newModelChecker(plugins *plugin.Registry, env *Env) (modelChecker, error) {
	const maxCacheBytes = 1 << 20
	path, err := os.Executable()
	if err != nil {
		return modelChecker{}, err
	}
	executable, err := os.Stat(path)
	return modelChecker{plugins, diskcache.Open("checks", maxCacheBytes, env.Log), executable}, err
}

func (c modelChecker) checkModel(ctx context.Context, model hub.Model) error {
	key := fmt.Appendln(nil, c.executable.Size(), c.executable.ModTime().UnixNano(), model.Path, model.Bytes, model.Modified.UnixNano())
	for module, err := range c.plugins.Modules(ctx, modelfile.Dir(model.Path)) {
		if err == nil { // the check reports a module that fails to load
			key = append(key, module.SHA256...)
		}
	}
	if _, hasPassed := c.cache.Get(key); hasPassed {
		return nil
	}
	err := load.Options{Plugins: c.plugins}.CheckModel(ctx, model.Path)
	if err == nil {
		c.cache.Put(key, nil)
	}
	return err
}
