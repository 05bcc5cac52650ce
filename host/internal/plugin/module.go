package plugin

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/diskcache"
)

// Transport is how the host communicates with a module.
type Transport string

// The transports.
const (
	Wasm    Transport = "wasm"
	Process Transport = "process"
	Socket  Transport = "socket" // an executable plugin that is already running, such as under a debugger
)

// Module is a snapshot of one plugin file: replacing the file does not affect it.
type Module struct {
	Path, SHA256  string
	Transport     Transport
	Architectures []abi.Architecture

	code  []byte
	cache *diskcache.Cache // of responses and compiled code
	log   zerolog.Logger
	// timeout is the base CPU time limit of a call.
	timeout time.Duration
}

// Limits on a module.
const (
	maxFileBytes      = 128 << 20
	maxCacheBytes     = 1 << 30
	maxOutputBytes    = 16 << 10
	guestMemoryBytes  = 512 << 20
	workerMemoryBytes = 3 * guestMemoryBytes // the rest is for the compiler
)

func readCode(path string) ([]byte, error) {
	// Opening a named pipe would block.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("a plugin must be a regular file of at most %d MiB", maxFileBytes>>20)
	}
	return os.ReadFile(path)
}

func computeChecksum(code []byte) string { return fmt.Sprintf("%x", sha256.Sum256(code)) }

// Names lists the module's architectures.
func (m *Module) Names() (names []string) {
	for _, a := range m.Architectures {
		names = append(names, a.Name)
	}
	return names
}

// Plugin returns the module's architecture of that name, or nil.
func (m *Module) Plugin(architecture string) *Plugin {
	for _, a := range m.Architectures {
		if a.Name == architecture {
			return &Plugin{m, a}
		}
	}
	return nil
}

func (m *Module) describe(ctx context.Context) error {
	response, _, err := m.call(ctx, abi.Request{Describe: &struct{}{}})
	if err != nil {
		return err
	}
	m.Architectures = response.Architectures
	for i := range m.Architectures {
		m.Architectures[i].Syntaxes = slices.Concat(m.Architectures[i].Syntaxes, response.Syntaxes)
	}
	if len(m.Architectures) == 0 {
		return errors.New("it describes no architecture")
	}
	return nil
}

// call returns the response to a request, both decoded and encoded. A sandboxed module is a pure function, so all of
// its responses are cached. Of an executable's responses, only the description is.
func (m *Module) call(ctx context.Context, request abi.Request) (*abi.Response, []byte, error) {
	request.ABI = abi.Version
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, nil, err
	}
	cacheable := m.Transport == Wasm || m.Transport == Process && request.Describe != nil
	if m.Path == BuiltIn && request.Describe != nil { // the bundle stores this response
		cacheable = false
	}
	cacheKey := append([]byte("response "+m.SHA256), encoded...)
	if cacheable {
		if cached, found := m.cache.Get(cacheKey); found {
			response, err := abi.DecodeResponse(cached)
			return response, cached, err
		}
	}
	result, err := m.callTransport(ctx, request, encoded)
	if err != nil {
		return nil, nil, err
	}
	if result.Output != "" {
		m.log.Info().Str("plugin", m.Path).Msg("the plugin printed: " + sanitizeText(result.Output))
	}
	response, err := abi.DecodeResponse(result.Response)
	switch {
	case err != nil:
	case response.Error != "":
		err = errors.New(response.Error)
	case result.Output != "": // not cached, so that the output is logged on every call
	case cacheable:
		m.cache.Put(cacheKey, result.Response)
	}
	return response, result.Response, err
}

func (m *Module) callTransport(ctx context.Context, request abi.Request, encoded []byte) (callResult, error) {
	switch {
	case m.Path == BuiltIn:
		return m.callBundle(ctx, request, encoded)
	case m.Transport == Wasm:
		return m.callWasm(ctx, compileRequest{Code: m.code}, encoded)
	case m.Transport == Process:
		return m.callProcess(ctx, encoded)
	}
	return m.callSocket(ctx, encoded)
}

// callResult is the result of one call.
type callResult struct {
	Response []byte
	Output   string // stdout and stderr
}
