// Package npu runs a model on a neural processing unit, through ONNX Runtime.
//
// Ops that read a run-time index, and ops that a provider does not support, run on the CPU device. The rest
// is partitioned; a typical partition is one layer's output projection and FFN with the next layer's QKV
// projections. Each partition compiles to static-shape ONNX graphs that take the KV cache or recurrent
// state as inputs, and costs one dispatch.
package npu

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/devices/split"
	"github.com/archhost/archhost/internal/diskcache"
)

// Options configures the device.
type Options struct {
	// Provider is one of Providers. If it is empty, the device needs NPU hardware and never emulates one.
	Provider string
	// CPU runs the rest of the graph and verifies the NPU's results. If New succeeds, the device owns it.
	CPU devices.Device
	Log zerolog.Logger
}

const (
	lockPath      = "/tmp/archhost-npu.lock" // not under TMPDIR, which differs between users
	lockTimeout   = 10 * time.Second
	maxCacheBytes = 32 << 30
)

var runtimeLimits = ort.Limits{LoadTimeout: 20 * time.Minute, RunTimeout: time.Minute, MemoryBytes: 8 << 30}

type device struct {
	accelerator *accelerator
	unlock      func()
}

// New opens the NPU and locks it until Close. An error names what is missing: the device file, its
// permissions, the driver, the runtime or the provider.
func New(options Options) (devices.Device, error) {
	provider, err := systemRoot("/").selectProvider(options.Provider)
	if err != nil {
		return nil, err
	}
	d, err := openDevice(provider, options)
	if err != nil {
		return nil, fmt.Errorf("provider %s: %w", provider.name, err)
	}
	return d, nil
}

func openDevice(p *provider, options Options) (*device, error) {
	libraries, err := p.findLibraries()
	if err != nil {
		return nil, err
	}
	unlock := func() {}
	if !p.isEmulated() {
		unlock, err = lockNPU(lockPath, lockTimeout)
		if err != nil {
			return nil, err
		}
	}
	version, err := ort.QueryVersion(context.Background(), libraries, runtimeLimits)
	if err != nil {
		unlock()
		return nil, err
	}
	return &device{unlock: unlock, accelerator: &accelerator{
		provider: p, libraries: libraries, runtimeVersion: version, limits: runtimeLimits,
		cpu: options.CPU, cache: diskcache.Open("npu", maxCacheBytes, options.Log), log: options.Log,
	}}, nil
}

func (d *device) Info() devices.Info {
	info := d.accelerator.Info()
	info.Description += "; the rest on " + d.accelerator.cpu.Info().Description
	return info
}

// newSplitDevice combines the CPU and the NPU, at the indices cpuIndex and npuIndex.
func (d *device) newSplitDevice(rule split.Rule) *split.Device {
	return split.New(rule, d.accelerator.cpu, d.accelerator)
}

func (d *device) Estimate(model devices.Model, config devices.Config) (devices.Footprint, error) {
	placement := newPlacement(d.accelerator.provider, model, config)
	return d.newSplitDevice(placement.selectDevice).Estimate(model, config)
}

func (d *device) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	placement := newPlacement(d.accelerator.provider, model, config)
	placement.logReport(d.accelerator.log)
	return d.newSplitDevice(placement.selectDevice).Compile(ctx, model, config)
}

func (d *device) Close() error {
	defer d.unlock()
	return d.accelerator.cpu.Close()
}
