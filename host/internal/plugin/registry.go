package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/diskcache"
)

// BuiltIn is the Path of the bundle that is embedded in the binary.
const BuiltIn = "built-in"

// localDirectory is the plugin directory in the current working directory.
const localDirectory = "plugins"

// ErrNotFound marks an architecture or model type that no plugin offers.
var ErrNotFound = errors.New("no plugin")

// Options configures a Registry.
type Options struct {
	Dirs []string // searched before the default directories
	Log  zerolog.Logger
}

// Registry discovers plugins. Each search reads the directories again, so a new or replaced file takes effect at the
// next load. It is safe for concurrent use.
type Registry struct {
	// userDirectories are searched before the built-in bundle, and so may replace its architectures.
	userDirectories []string
	cache           *diskcache.Cache
	only            *Module
	log             zerolog.Logger

	builtIn  atomic.Pointer[Module] // once it is loaded
	failures sync.Map               // checksum → describeFailure
	reported sync.Map               // the set of warnings already logged
}

// describeFailure caches the error of a module's describe call, so that a module that hangs does not delay every
// load. It expires because the cause may be transient.
type describeFailure struct {
	err     error
	expires time.Time
}

// Open returns a registry that searches o.Dirs and the default directories.
func Open(o Options) (*Registry, error) {
	for _, dir := range o.Dirs {
		if _, err := os.ReadDir(dir); err != nil {
			return nil, fmt.Errorf("plugin directory: %w", err)
		}
	}
	dirs := slices.Clone(o.Dirs)
	if self, err := os.Executable(); err == nil {
		dirs = append(dirs, filepath.Join(filepath.Dir(self), "plugins"))
	}
	if dir, err := configPath("plugins"); err == nil {
		dirs = append(dirs, dir)
	}
	r := &Registry{log: o.Log, cache: diskcache.Open("plugins", maxCacheBytes, o.Log)}
	for _, dir := range dirs {
		if !containsDirectory(r.userDirectories, dir) {
			r.userDirectories = append(r.userDirectories, dir)
		}
	}
	return r, nil
}

// NewSingleModuleRegistry returns a registry that finds nothing but this module.
func NewSingleModuleRegistry(m *Module) *Registry { return &Registry{only: m, log: zerolog.Nop()} }

func containsDirectory(directories []string, directory string) bool {
	return slices.ContainsFunc(directories, func(other string) bool { return isSameDirectory(other, directory) })
}

func isSameDirectory(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Find returns the first plugin for an architecture. modelDir is the model's directory, or "".
func (r *Registry) Find(ctx context.Context, architecture, modelDir string) (*Plugin, error) {
	p, err := r.search(ctx, modelDir, "architecture", architecture, listOwnName)
	if err == nil {
		r.log.Info().Str("architecture", architecture).Str("file", p.Path).Str("sha256", p.SHA256).Msg("chose plugin")
	}
	return p, err
}

func listOwnName(a abi.Architecture) []string    { return []string{a.Name} }
func listModelTypes(a abi.Architecture) []string { return a.ModelTypes }

// Importer returns a function that maps a Hugging Face model with the first plugin for its model type, or with the
// plugin for architecture if that is not "".
func (r *Registry) Importer(modelDir, architecture string) func(context.Context, string, abi.ImportRequest) (string, *abi.Mapping, error) {
	return func(ctx context.Context, modelType string, request abi.ImportRequest) (string, *abi.Mapping, error) {
		kind := "model type"
		requested := modelType
		listNames := listModelTypes
		if architecture != "" {
			kind = "architecture"
			requested = architecture
			listNames = listOwnName
		}
		p, err := r.search(ctx, modelDir, kind, requested, listNames)
		if err != nil {
			return "", nil, err
		}
		mapping, err := p.Import(ctx, request)
		if err == nil && architecture == "" && mapping.Architecture != "" {
			return mapping.Architecture, mapping, nil
		}
		return p.Architecture.Name, mapping, err
	}
}

func (r *Registry) search(ctx context.Context, modelDir, kind, requested string, listNames func(abi.Architecture) []string) (*Plugin, error) {
	var loadErrors strings.Builder
	for m, err := range r.Modules(ctx, modelDir) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if err != nil {
			fmt.Fprintf(&loadErrors, "; skipped %v", err)
			if _, alreadyReported := r.reported.LoadOrStore(err.Error(), true); !alreadyReported {
				r.log.Warn().Err(err).Msg("skipped a plugin")
			}
			continue
		}
		for _, a := range m.Architectures {
			if slices.Contains(listNames(a), requested) {
				return &Plugin{m, a}, nil
			}
		}
	}
	return nil, fmt.Errorf("%w for the %s %.80q%s; `host plugin list` shows the supported ones; upgrade the host, or add a plugin with --plugins DIR",
		ErrNotFound, kind, requested, &loadErrors)
}

// Modules yields every plugin file in search order, or the error that prevents its use.
func (r *Registry) Modules(ctx context.Context, modelDir string) iter.Seq2[*Module, error] {
	return func(yield func(*Module, error) bool) {
		if r.only != nil {
			yield(r.only, nil)
			return
		}
		yieldDirectory := func(dir string) bool {
			paths, err := listPluginFiles(dir, !isSameDirectory(dir, modelDir))
			if err != nil {
				return yield(nil, err)
			}
			for _, path := range paths {
				if !yield(r.Load(ctx, path)) {
					return false
				}
			}
			return true
		}
		for _, dir := range r.userDirectories {
			if !yieldDirectory(dir) {
				return
			}
		}
		// The remaining directories may hold files that the user did not choose, so they only add
		// architectures. They must not substitute for a bundle that fails to load either.
		bundle, err := r.Load(ctx, BuiltIn)
		if !yield(bundle, err) || err != nil {
			return
		}
		if !containsDirectory(r.userDirectories, localDirectory) && !yieldDirectory(localDirectory) {
			return
		}
		if modelDir != "" {
			yieldDirectory(modelDir)
		}
	}
}

// listPluginFiles returns a directory's plugin files, sorted by name.
func listPluginFiles(dir string, includeExecutables bool) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if !strings.HasPrefix(entry.Name(), ".") && (detectTransport(path) == Wasm || includeExecutables && isExecutable(path)) {
			paths = append(paths, path)
		}
	}
	return paths, err
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || filepath.Ext(path) == ".exe")
}

func detectTransport(path string) Transport {
	if path == BuiltIn || strings.EqualFold(filepath.Ext(path), ".wasm") {
		return Wasm
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		return Socket
	}
	return Process
}

// Load reads and describes the plugin at path, which may be BuiltIn.
func (r *Registry) Load(ctx context.Context, path string) (*Module, error) {
	if loaded := r.builtIn.Load(); loaded != nil && path == BuiltIn {
		return loaded, nil
	}
	m := &Module{Path: path, Transport: detectTransport(path), cache: r.cache, log: r.log, timeout: callTimeout}
	if err := r.load(ctx, m); err != nil {
		return nil, sanitizedError{fmt.Errorf("%s: %w", path, err)}
	}
	if path == BuiltIn {
		r.builtIn.Store(m)
	}
	return m, nil
}

func (r *Registry) load(ctx context.Context, m *Module) (err error) {
	switch {
	case m.Transport == Socket:
		return m.describe(ctx)
	case m.Path == BuiltIn:
		m.code = archhost.Bundle
	default:
		m.code, err = readCode(m.Path)
	}
	if err != nil {
		return err
	}
	m.SHA256 = computeChecksum(m.code)
	if m.Transport == Process && !isTrusted(m.SHA256) {
		return ErrUntrusted
	}
	if previous, ok := r.failures.Load(m.SHA256); ok && time.Now().Before(previous.(describeFailure).expires) {
		return previous.(describeFailure).err
	}
	err = m.describe(ctx)
	if err != nil && ctx.Err() == nil && m.Path != BuiltIn {
		r.failures.Store(m.SHA256, describeFailure{err, time.Now().Add(time.Minute)})
	}
	return err
}
