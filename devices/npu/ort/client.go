// Package ort runs ONNX Runtime in a child process, where a vendor's compiler or driver may abort
// or hang without harm to the host.
package ort

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"time"

	"github.com/archhost/archhost/internal/worker"
)

// Provider says which execution provider to use, and where its libraries are.
type Provider struct {
	Runtime string // the path of ONNX Runtime
	Name    string // as ONNX Runtime spells it
	// Plugin is the path of a provider that is not built into the runtime, and Hardware the kind of
	// device that it must offer.
	Plugin   string
	Hardware Hardware
}

// CPUProvider is the runtime's own provider. With any other, nothing may fall back to it.
const CPUProvider = "CPUExecutionProvider"

// Hardware is an OrtHardwareDeviceType.
type Hardware int32

// The kinds of hardware.
const (
	CPU Hardware = 0
	NPU Hardware = 2
)

// Graph is a model file with static shapes. Graphs with one Path share a session.
type Graph struct {
	Path string
	// CompiledPath is the file that caches the provider's compiled graph (an EPContext model).
	CompiledPath    string
	Options         map[string]string // the provider's
	Inputs, Outputs []Port
}

// Port is an input or output of floats, which a run reads or writes in place in the arena.
type Port struct {
	Name   string
	Shape  []int
	Offset int // in bytes
}

// Limits bound the time and memory of the child process.
type Limits struct {
	// LoadTimeout is the CPU time, for each CPU of the machine, in which the runtime must load a graph.
	// Other processes' load does not count against it.
	LoadTimeout time.Duration
	// RunTimeout is the wall-clock time for one run, since a hung NPU uses no CPU time.
	RunTimeout  time.Duration
	MemoryBytes int64
}

// wallTimeFactor scales the wall-clock timeouts of loading, for a busy machine. They end a child that is blocked.
const wallTimeFactor = 12

// Runtime is a child process with the graphs that it has loaded. It is not safe for concurrent use.
type Runtime struct {
	setup    setup
	limits   Limits
	child    *worker.Worker
	graphIDs map[*Graph]int
}

// setup initializes a new child process.
type setup struct {
	Provider
	Arena string // its path
}

// request is one of three calls: Setup alone queries the version, Setup with Graph loads the graph under
// GraphID, and GraphID alone runs it.
type request struct {
	Setup   *setup `json:",omitempty"`
	Graph   *Graph `json:",omitempty"`
	GraphID int
}

const serviceName = "NPU"

var errNotLoaded = errors.New("the graph is not loaded")

// New returns a runtime, whose child starts with the first call. The arena is still owned by the caller.
func New(provider Provider, arena *Arena, limits Limits) *Runtime {
	child := worker.New(serviceName, worker.Limits{
		Timeout: limits.LoadTimeout * time.Duration(runtime.NumCPU()),
		Memory:  limits.MemoryBytes,
	})
	return &Runtime{setup{provider, arena.path}, limits, child, map[*Graph]int{}}
}

// QueryVersion opens the runtime and the provider in a child, and returns the runtime's version.
func QueryVersion(ctx context.Context, provider Provider, limits Limits) (string, error) {
	r := New(provider, &Arena{}, limits)
	defer r.Close()
	version, err := r.call(ctx, wallTimeFactor*limits.RunTimeout, request{Setup: &r.setup})
	return string(version), err
}

// Load compiles a graph, or reads its compiled form. It fails unless the provider takes every node.
func (r *Runtime) Load(ctx context.Context, g *Graph) error {
	if r.graphIDs[g] == 0 {
		r.graphIDs[g] = len(r.graphIDs) + 1
	}
	_, err := r.call(ctx, wallTimeFactor*r.limits.LoadTimeout, request{&r.setup, g, r.graphIDs[g]})
	return err
}

// Run computes a graph's outputs. If the child process has restarted, it loads the graph again first.
func (r *Runtime) Run(ctx context.Context, g *Graph) error {
	_, err := r.call(ctx, r.limits.RunTimeout, request{GraphID: r.graphIDs[g]})
	if err == nil || err.Error() != errNotLoaded.Error() { // only an error's text crosses the pipe
		return err
	}
	if err := r.Load(ctx, g); err != nil {
		return err
	}
	_, err = r.call(ctx, r.limits.RunTimeout, request{GraphID: r.graphIDs[g]})
	return err
}

func (r *Runtime) call(ctx context.Context, timeout time.Duration, req request) ([]byte, error) {
	message, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, worker.ErrTimeout)
	defer cancel()
	return r.child.Call(ctx, message)
}

// Close terminates the child process.
func (r *Runtime) Close() { r.child.Close() }
