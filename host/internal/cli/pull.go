package cli

import (
	"context"
	"fmt"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

type pullCommand struct {
	Models   []string `arg:"" name:"model" help:"hf:owner/repo[:quant]"`
	Force    bool     `help:"Download a model even if it cannot run."`
	NoMMProj bool     `name:"no-mmproj" help:"Do not download the image encoder."`
}

func (c *pullCommand) Run(ctx context.Context, env *Env) error {
	var checks []hub.Check
	if !c.Force {
		plugins, err := env.openPluginsQuietly()
		if err != nil {
			return err
		}
		checks = append(checks, load.Options{Plugins: plugins}.CheckModel)
	}
	for _, model := range c.Models {
		path, err := hub.Pull(ctx, model, env.Stderr, checks...)
		if err == nil && !c.NoMMProj {
			_, err = hub.ResolveProjector(ctx, model, path, env.Stderr)
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(env.Stdout, path)
	}
	return nil
}

// openModelFile opens a model without building its graph. It downloads the weights only if their headers open.
func openModelFile(ctx context.Context, env *Env, o load.Options) (*modelfile.File, error) {
	open := func(ctx context.Context, path string) (*modelfile.File, error) {
		return modelfile.Open(ctx, path, o.Plugins.Importer(modelfile.Dir(path), o.Arch))
	}
	path, err := hub.Resolve(ctx, o.Ref, env.Stderr, func(ctx context.Context, path string) error {
		file, err := open(ctx, path)
		if err != nil {
			return err
		}
		return file.Close()
	})
	if err != nil {
		return nil, err
	}
	o.Log = env.Log
	o.Progress = env.Stderr
	return o.OpenWithProjector(ctx, path, func() (*modelfile.File, error) { return open(ctx, path) })
}
