// Package gpu runs models on NVIDIA and AMD GPUs. It compiles kernels for each graph at load, and
// launches a whole decode step as one CUDA graph.
package gpu

import (
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/internal/diskcache"
)

// Vendor is a GPU platform, as --device spells it.
type Vendor string

// The vendors.
const (
	CUDA Vendor = "cuda"
	HIP  Vendor = "hip"
)

var vendors = map[Vendor]*driver.Vendor{CUDA: driver.CUDA, HIP: driver.HIP}

// Options selects a GPU.
type Options struct {
	Vendor  Vendor
	Ordinal int            // the driver's index of the GPU, from 0
	Log     zerolog.Logger // for errors that cost only speed or memory
}

type device struct {
	gpu       *driver.GPU
	id        devices.ID
	target    codegen.Target
	toolchain toolchain
	compile   compileFunc
	cache     *diskcache.Cache
	log       zerolog.Logger
}

// New opens a GPU and runs its self-test. If the vendor has no driver or no GPU, the error wraps devices.ErrAbsent.
func New(o Options) (devices.Device, error) {
	if vendors[o.Vendor] == nil {
		return nil, fmt.Errorf("the GPU vendor is %q, must be %q or %q", o.Vendor, CUDA, HIP)
	}
	d, err := openDevice(vendors[o.Vendor], o)
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	d.toolchain, err = findToolchain(ctx, o.Vendor, d.gpu.Description)
	if err == nil {
		err = d.runSelfTest(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func openDevice(vendor *driver.Vendor, o Options) (*device, error) {
	gpu, err := driver.Open(vendor, o.Ordinal)
	if err != nil {
		return nil, err
	}
	d := &device{
		gpu: gpu, id: devices.ID{Backend: vendor.Name, Ordinal: o.Ordinal}, target: newTarget(gpu.Description),
		cache: openKernelCache(o.Log), log: o.Log,
	}
	d.compile = d.compileKernels
	return d, nil
}

func (d *device) Close() error { return d.gpu.Close() }

func (d *device) Info() devices.Info {
	gpu := d.gpu
	info := devices.Info{
		Name:        d.id.String(),
		Description: fmt.Sprintf("%s, %d multiprocessors, %s kernels (architecture version %d)", gpu.Name, gpu.SMCount, gpu.Architecture, gpu.ArchVersion),
		BatchTokens: selectBatchTokens(gpu.Description),
		Memory:      devices.DiscreteMemory,
	}
	if gpu.SharesHostMemory {
		info.Memory = devices.UnifiedMemory
	}
	err := gpu.WithContext(func() (err error) {
		info.FreeMemory, err = gpu.FreeBytes()
		return err
	})
	if err != nil {
		d.log.Error().Err(err).Str("device", info.Name).Msg("querying free GPU memory failed; assuming none")
	}
	return info
}

func selectBatchTokens(description driver.Description) int {
	if description.HasWGMMA {
		return 4096
	}
	return 1024
}

func newTarget(description driver.Description) codegen.Target {
	return codegen.Target{
		SMCount: description.SMCount, SharedBytes: description.SharedBytes, HasWGMMA: description.HasWGMMA,
		MemoryBoundTokens: 96, IndexerScoreBytes: 128 << 20, OperandType: codegen.F16,
	}
}

func (d *device) generate(model devices.Model, config devices.Config) (*plan.Model, *codegen.Program, error) {
	lowered, err := plan.Lower(model, config)
	if err != nil {
		return nil, nil, err
	}
	code, err := codegen.Generate(lowered, d.target)
	return lowered, code, err
}

func (d *device) Estimate(model devices.Model, config devices.Config) (devices.Footprint, error) {
	lowered, code, err := d.generate(model, config)
	if err != nil {
		return devices.Footprint{}, err
	}
	const moduleAndGraphBytes = 32 << 20
	footprint := lowered.Footprint()
	footprint.Weights = int64(code.ConstantBytes)
	footprint.Scratch = int64(code.ArenaBytes + maxStepBytes(lowered) + moduleAndGraphBytes)
	return footprint, nil
}

func (d *device) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	lowered, code, err := d.generate(model, config)
	if err != nil {
		return nil, err
	}
	for entry, reason := range code.Batch1Fallbacks {
		d.log.Warn().Err(reason).Str("entry", entry).Msg("no batch-1 GPU kernels; single tokens use the slower batched kernels")
	}
	p := &program{device: d, gpu: d.gpu, model: lowered, code: code}
	if err := p.load(ctx); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}
