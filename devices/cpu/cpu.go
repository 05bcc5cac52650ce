// Package cpu runs models on the host's processor, reading the weights in place from the mapped file.
//
// An entry point compiles to the stages of its plan.Schedule. Each stage becomes thread pool jobs: first its
// elementwise and row-wise ops, with a task per row, and then its matmuls and sequence ops.
package cpu

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/klauspost/cpuid/v2"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/cpu/threadpool"
)

// Options configures the device.
type Options struct {
	// Threads is the size of the thread pool; 0 selects DefaultThreads.
	Threads int
}

const (
	maxThreads  = 1024
	batchTokens = 512
)

type device struct {
	kernels    *kernels.Set
	threadPool *threadpool.Pool
	stepMutex  sync.Mutex // programs share the thread pool, one step at a time
}

// New starts the device's thread pool, which sleeps while no step runs. It changes no process-wide setting.
func New(options Options) (devices.Device, error) {
	if options.Threads < 0 || options.Threads > maxThreads {
		return nil, fmt.Errorf("invalid Options: Threads is %d, must be in [0, %d]", options.Threads, maxThreads)
	}
	set, err := kernels.Select()
	if err != nil {
		return nil, err
	}
	return &device{kernels: set, threadPool: threadpool.New(cmp.Or(options.Threads, DefaultThreads()))}, nil
}

func (d *device) Info() devices.Info {
	processor := cmp.Or(strings.TrimSpace(cpuid.CPU.BrandName), "processor")
	return devices.Info{
		Name:        "cpu",
		Description: fmt.Sprintf("%s, %s kernels, %d threads", processor, d.kernels.Name, d.threadPool.Size()),
		Memory:      devices.HostMemory,
		BatchTokens: batchTokens,
	}
}

func (d *device) Estimate(model devices.Model, config devices.Config) (devices.Footprint, error) {
	c, err := d.planProgram(model, config)
	if err != nil {
		return devices.Footprint{}, err
	}
	return c.getFootprint(), nil
}

func (d *device) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	c, err := d.planProgram(model, config)
	if err != nil {
		return nil, err
	}
	if err := c.load(ctx); err != nil {
		_ = c.Close() // the first error is the one to report
		return nil, err
	}
	return c.program, nil
}

// yieldThreadPool lets a step of another program run, if one is waiting. The caller holds stepMutex.
func (d *device) yieldThreadPool() {
	d.stepMutex.Unlock()
	runtime.Gosched()
	d.stepMutex.Lock()
}

func (d *device) Close() error {
	d.stepMutex.Lock()
	defer d.stepMutex.Unlock()
	d.threadPool.Close()
	return nil
}

// DefaultThreads returns the number of physical cores that this process may use, up to the current GOMAXPROCS.
func DefaultThreads() int { return threadpool.DefaultSize() }

// RecommendedGOMAXPROCS returns the lowest GOMAXPROCS at which a device with the given thread count runs at
// full speed. Below it, the threads share their time with other goroutines. A program that owns its process
// should resolve DefaultThreads first, then raise GOMAXPROCS, then call New.
func RecommendedGOMAXPROCS(threads int) int { return threadpool.RecommendedGOMAXPROCS(threads) }
