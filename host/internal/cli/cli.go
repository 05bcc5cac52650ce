// Package cli is the command line: flags, logging, signals and exit codes. Results go to standard
// output; logs, progress and errors go to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/settings"
)

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
	exitNoFit   = 3
)

// Env holds the standard streams, the logger and the global flags of a command.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            zerolog.Logger
	// PluginDirs holds the values of --plugins.
	PluginDirs []string
}

// openPlugins opens the plugin registry over --plugins and the default directories.
func (e *Env) openPlugins() (*plugin.Registry, error) {
	return plugin.Open(plugin.Options{Dirs: e.PluginDirs, Log: e.Log})
}

// openPluginsQuietly is openPlugins for a command that only checks models, and does not log each chosen plugin.
func (e *Env) openPluginsQuietly() (*plugin.Registry, error) {
	return plugin.Open(plugin.Options{Dirs: e.PluginDirs, Log: e.Log.Level(max(e.Log.GetLevel(), zerolog.WarnLevel))})
}

// usageError is a command-line error, which exits with exitUsage.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs one command line and returns its exit code. The first interrupt or SIGTERM cancels the
// command's context, and a second one ends the process.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	err := execute(ctx, args, &Env{Stdin: stdin, Stdout: stdout, Stderr: stderr})
	if err == nil {
		return 0
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(stderr, "host:", formatSingleLine(err.Error()))
	switch {
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, devices.ErrOutOfMemory):
		return exitNoFit
	}
	return exitFailure
}

// parseCommandLine fills root from args and the environment. It returns a nil context after printing help.
func parseCommandLine(root *commands, args []string, env *Env) (*kong.Context, error) {
	root.Run.SamplingFlags = bindSamplingFlags(&root.Run.sampling)
	printedHelp := false
	parser, err := kong.New(root,
		kong.Name("host"), kong.Description("Serves language models whose architectures are sandboxed plugins."),
		kong.Writers(env.Stdout, env.Stderr), kong.Exit(func(int) { printedHelp = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true, WrapUpperBound: 110}),
		kong.Vars{
			"model":    "A .gguf file, a Hugging Face model directory or hf:owner/repo[:quant].",
			"devices":  strings.Join(load.ListDeviceNames(), ", "),
			"parallel": strconv.Itoa(load.DefaultParallel),

			"draft_tokens":  strconv.Itoa(settings.DefaultDraftTokens),
			"queue_length":  strconv.Itoa(settings.DefaultQueueLength),
			"step_timeout":  fmt.Sprintf("%gm", settings.DefaultStepTimeout.Minutes()),
			"drain_timeout": fmt.Sprintf("%gm", settings.DefaultDrainTimeout.Minutes()),
		},
		kong.WithHyphenPrefixedParameters(true))
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(expandShortFlags(args))
	if printedHelp {
		return nil, nil
	}
	if err != nil {
		return nil, usagef("%w (see --help)", err)
	}
	return command, checkLlamaEnvironment(command, os.Environ())
}

func execute(ctx context.Context, args []string, env *Env) error {
	var root commands
	command, err := parseCommandLine(&root, args, env)
	if command == nil || err != nil {
		return err
	}
	env.PluginDirs = root.Plugins
	if env.Log, err = newLogger(env.Stderr, root.LogLevel, root.LogFormat); err != nil {
		return err
	}
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run(env)
}

// longFlagNames maps llama-server's single-dash, multi-letter flags, which kong cannot parse, to their long forms.
var longFlagNames = map[string]string{
	"-np": "--parallel", "-ngl": "--gpu-layers", "-ctk": "--cache-type-k", "-ctv": "--cache-type-v",
	"-cmoe": "--cpu-moe", "-md": "--model-draft", "-ub": "--ubatch-size", "-dev": "--device",
	"-cram": "--cache-ram", "-sys": "--system", "-mm": "--mmproj",
}

func expandShortFlags(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		if long, ok := longFlagNames[arg]; ok {
			args[i] = long
		}
	}
	return args
}
