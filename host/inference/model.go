// Package inference runs language models inside a Go program, without cgo. [Open] returns a [Model], which
// generates text, chats, embeds, reranks, tokenizes and serves HTTP. [Serve] runs the whole server of the host command.
//
// The package changes no process-wide setting, such as GOMAXPROCS, the garbage collector's, signal handlers or the
// environment, and it writes nothing to the standard streams.
//
// # Worker processes
//
// Chat templates, plugins and GPU compilers can hang or abort, so they run in child processes of the program's own
// executable. This package's init function takes over such a child, so main never runs in it, and neither does the
// initialization of any package that imports this one. Go may initialize the program's other packages first.
package inference

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/settings"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/worker"
)

// Every worker service is registered by now, since this package imports the packages that have one.
func init() { worker.Main() }

// Errors for [errors.Is].
var (
	// ErrOutOfMemory means that the model or a request does not fit the device.
	ErrOutOfMemory = devices.ErrOutOfMemory
	// ErrQueueFull means that Options.QueueLength calls are already waiting.
	ErrQueueFull = engine.ErrQueueFull
	// ErrClosed is returned after [Model.Close].
	ErrClosed = engine.ErrClosed
)

// ContextLengthError rejects an input that is too long; find it with errors.AsType[*ContextLengthError].
// Its int fields Prompt and Context are the input's length, or a lower bound of it, and the limit, in tokens.
type ContextLengthError = engine.OverflowError

// Model is a loaded model. It is safe for concurrent use: concurrent calls run in one batch, and share
// the prefix cache. If the model's file is replaced, the next call reloads it.
type Model struct {
	pool    *modelpool.Pool
	source  *modelpool.Source
	plugins *plugin.Registry
	log     zerolog.Logger
	info    Info
}

// Info describes a model as [Open] loaded it.
type Info struct {
	Name            string // in the HTTP API
	Device          string // the primary one
	ContextLength   int    // in tokens
	HasChatTemplate bool   // required by Chat
	SupportsImages  bool   // see Message.Images
}

// Open loads a model. ref is a GGUF file, a Hugging Face model directory, or hf:owner/repo[:quant], which
// is downloaded unless it is already stored. ctx bounds only the load. The caller must close the model.
func Open(ctx context.Context, ref string, options Options) (*Model, error) {
	loadOptions, err := settings.Model(options).BuildLoadOptions(ref)
	if err != nil {
		return nil, err
	}
	poolOptions := modelpool.NewOptions(loadOptions, []modelpool.Source{{Name: load.GetModelName(ref), Ref: ref}}, 1)
	poolOptions.Log = options.Log.Level(max(options.Log.GetLevel(), zerolog.WarnLevel)) // a pool of one model evicts nothing
	pool, err := modelpool.New(context.WithoutCancel(ctx), poolOptions)
	if err != nil {
		return nil, err
	}
	m := &Model{pool: pool, source: pool.ListSources()[0], plugins: loadOptions.Plugins, log: options.Log}
	lease, err := pool.Acquire(ctx, m.source)
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	defer pool.Release(lease)
	m.info = Info{
		Name: lease.Name, Device: lease.Placement[0].Device,
		ContextLength: lease.Engine.Info().Context, HasChatTemplate: lease.Template != nil, SupportsImages: lease.Generator.SupportsImages(),
	}
	return m, nil
}

// Info describes the model.
func (m *Model) Info() Info { return m.info }

// CheckHealth returns an error if the model can serve no further call, as after a step timeout or the loss of its device.
func (m *Model) CheckHealth(ctx context.Context) error {
	lease, err := m.pool.Acquire(ctx, m.source)
	if err != nil {
		return err
	}
	defer m.pool.Release(lease)
	return lease.Engine.Health()
}

// Close rejects new calls, waits for those in progress and frees the model. Cancel their contexts to end them
// sooner. A loop over [Model.Generate] or [Model.Chat] is a call in progress, so its body must not call Close.
func (m *Model) Close() error { return m.pool.Close() }

// TokenizeOptions selects how [Model.Tokenize] treats special tokens.
type TokenizeOptions struct {
	// AddSpecial adds the tokens that the model expects around a text, such as BOS.
	AddSpecial bool
	// ParseSpecial lets the text of a control token become that token. Leave it false for untrusted text.
	ParseSpecial bool
}

// Tokenize returns the token ids of text.
func (m *Model) Tokenize(ctx context.Context, text string, options TokenizeOptions) ([]int32, error) {
	lease, err := m.pool.Acquire(ctx, m.source)
	if err != nil {
		return nil, err
	}
	defer m.pool.Release(lease)
	return lease.Tokenizer.Encode(text, tokenizer.Options(options))
}

// Detokenize returns the text of tokens, including that of control tokens.
func (m *Model) Detokenize(ctx context.Context, tokens []int32) (string, error) {
	lease, err := m.pool.Acquire(ctx, m.source)
	if err != nil {
		return "", err
	}
	defer m.pool.Release(lease)
	for i, token := range tokens {
		if size := lease.Tokenizer.Size(); token < 0 || int(token) >= size {
			return "", fmt.Errorf("tokens[%d] is %d, must be in [0, %d]", i, token, size-1)
		}
	}
	return lease.Tokenizer.Decode(tokens), nil
}

// Version returns the version of Archhost in this program, as the Go toolchain recorded it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Path == "github.com/archhost/archhost" && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
}
