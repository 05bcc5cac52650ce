package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/inference"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
)

type serveCommand struct {
	Model     []string `short:"m" sep:"none" placeholder:"MODEL" env:"LLAMA_ARG_MODEL" help:"${model} Repeat it for several; leave it out to serve the stored models."`
	Alias     []string `short:"a" sep:"none" placeholder:"NAME,..." env:"LLAMA_ARG_ALIAS" help:"Names for the model in the API. Repeat it to name each --model in turn."`
	ModelsMax count    `placeholder:"N" env:"LLAMA_ARG_MODELS_MAX" help:"Maximum number of loaded models. The default is as many as fit."`

	Host         string         `group:"HTTP" default:"127.0.0.1" env:"ARCHHOST_HOST,LLAMA_ARG_HOST" help:"Address to listen on."`
	Port         uint16         `group:"HTTP" default:"8080" env:"ARCHHOST_HTTP_PORT,LLAMA_ARG_PORT" help:"Port to listen on; 0 selects a free one."`
	APIKey       repeatedString `group:"HTTP" name:"api-key" placeholder:"KEY,..." env:"ARCHHOST_API_KEY,LLAMA_API_KEY" help:"Require one of these keys. A key that contains a comma goes in double quotes."`
	APIKeyFile   repeatedString `group:"HTTP" name:"api-key-file" placeholder:"FILE" env:"ARCHHOST_API_KEY_FILE,LLAMA_ARG_API_KEY_FILE" help:"Read keys from this file, one on each line; # starts a comment line."`
	NoAuth       bool           `group:"HTTP" help:"Listen beyond loopback without a key."`
	AllowHost    []string       `group:"HTTP" placeholder:"NAME" help:"Also accept this Host header."`
	AllowOrigin  []string       `group:"HTTP" placeholder:"ORIGIN" help:"Let web pages from this origin call the API."`
	DrainTimeout time.Duration  `group:"HTTP" default:"${drain_timeout}" help:"Time that running requests get to finish after SIGTERM."`

	engineFlags `embed:""`
	Parallel    int   `group:"Engine" default:"${parallel}" env:"LLAMA_ARG_N_PARALLEL" help:"(-np) Maximum sequences in a batch."`
	Queue       count `group:"Engine" default:"${queue_length}" help:"Maximum queued requests; further ones get 429."`

	// Accepted for compatibility with llama-server. These features are always enabled.
	Jinja      bool `hidden:""`
	Metrics    bool `hidden:""`
	Embeddings bool `hidden:"" aliases:"embedding"`
	Reranking  bool `hidden:"" aliases:"rerank"`
}

func (c *serveCommand) Run(ctx context.Context, env *Env) error {
	apiKeys, err := collectAPIKeys(c.APIKey, c.APIKeyFile)
	if err != nil {
		return err
	}
	options := c.convertFlags(env, c.Parallel)
	options.QueueLength = new(int(c.Queue))
	if err := prepareOptions(&options); err != nil {
		return err
	}
	sources, err := c.listSources(ctx, env)
	if err != nil {
		return err
	}
	err = inference.Serve(ctx, sources, options, inference.ServeOptions{
		HandlerOptions: inference.HandlerOptions{APIKeys: apiKeys, AllowedHosts: c.AllowHost, AllowedOrigins: c.AllowOrigin},
		Host:           c.Host, Port: int(c.Port), NoAuth: c.NoAuth, MaxLoaded: int(c.ModelsMax), DrainTimeout: &c.DrainTimeout,
	})
	if errors.Is(err, inference.ErrUnsafeBind) {
		return usageError{err}
	}
	return err
}

// listSources returns the models to serve. The first --model is preloaded, and so is a single stored model.
func (c *serveCommand) listSources(ctx context.Context, env *Env) ([]inference.Source, error) {
	if len(c.Alias) > len(c.Model) && len(c.Model) != 1 {
		return nil, usagef("--alias is given %d times and --model %d times; each --alias needs a --model", len(c.Alias), len(c.Model))
	}
	refs := c.Model
	if len(refs) == 0 {
		plugins, err := env.openPlugins()
		if err != nil {
			return nil, err
		}
		if refs, err = listStoredModels(ctx, plugins, c.Arch); err != nil {
			return nil, err
		}
	}
	sources := make([]inference.Source, len(refs))
	for i, ref := range refs {
		s := &sources[i]
		*s = inference.Source{Ref: ref, Preload: i == 0 && (len(c.Model) > 0 || len(refs) == 1)}
		if i < len(c.Alias) {
			aliases := c.Alias[i : i+1]
			if len(refs) == 1 {
				aliases = c.Alias
			}
			if names := splitAliases(aliases); len(names) > 0 {
				s.Name = names[0]
				s.Aliases = names[1:]
			}
		}
		// Report a wrong path at startup, not when the model is first requested.
		if i > 0 && !strings.HasPrefix(ref, hub.Prefix) {
			if _, err := modelfile.Identify(ref); err != nil {
				return nil, err
			}
		}
	}
	return sources, nil
}

// splitAliases returns the non-empty names in comma-separated lists.
func splitAliases(lists []string) (names []string) {
	for name := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		name = strings.TrimSpace(name)
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// listStoredModels returns the stored models that have a plugin, or those of one architecture.
func listStoredModels(ctx context.Context, plugins *plugin.Registry, arch string) (refs []string, err error) {
	stored, err := hub.ListStored()
	if err != nil {
		return nil, err
	}
	for _, model := range stored {
		identity, err := modelfile.Identify(model.Path)
		if err != nil {
			continue
		}
		if slices.ContainsFunc(listArchitectures(ctx, plugins, model.Path), func(a abi.Architecture) bool {
			return (arch == "" || a.Name == arch) && (a.Name == identity.Architecture || slices.Contains(a.ModelTypes, identity.ModelType))
		}) {
			refs = append(refs, model.Ref)
		}
	}
	switch {
	case len(refs) > 0:
		return refs, nil
	case arch == "":
		return nil, errors.New("no model is stored; name one with -m, or get one with: host pull hf:OWNER/REPO")
	}
	found, err := plugins.Find(ctx, arch, "")
	if err != nil {
		return nil, err
	}
	suggested := cmp.Or(found.Architecture.Suggested, "hf:OWNER/REPO")
	return nil, fmt.Errorf("no %s model is stored; get one with: host pull %s", arch, suggested)
}

// listArchitectures returns the architectures of every valid plugin that the model at modelPath could use.
func listArchitectures(ctx context.Context, plugins *plugin.Registry, modelPath string) (all []abi.Architecture) {
	for module, err := range plugins.Modules(ctx, modelfile.Dir(modelPath)) {
		if err == nil {
			all = append(all, module.Architectures...)
		}
	}
	return all
}
