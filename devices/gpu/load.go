package gpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
)

// load allocates the program's memory, then compiles its kernels while its weights are uploaded.
func (p *program) load(ctx context.Context) error {
	if err := p.gpu.WithContext(p.allocate); err != nil {
		return fmt.Errorf("%d MiB of weights and %d MiB of scratch on %s: %w", p.code.ConstantBytes>>20, p.code.ArenaBytes>>20, p.gpu.Name, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.loadKernels(ctx) })
	p.uploadConstants(ctx, group)
	return group.Wait()
}

// addCleanup registers cleanup for Close if err, the error of acquiring a resource, is nil. It returns err.
func (p *program) addCleanup(err error, cleanup func() error) error {
	if err == nil {
		p.cleanups = append(p.cleanups, cleanup)
	}
	return err
}

func (p *program) allocate() error {
	var err error
	allocateDevice := func(pointer *driver.Pointer, bytes int) {
		if err == nil {
			*pointer, err = p.gpu.Allocate(bytes)
			err = p.addCleanup(err, func() error { return p.gpu.Free(*pointer) })
		}
	}
	allocatePinned := func(pinned *driver.Pinned, bytes int) {
		if err == nil {
			*pinned, err = p.gpu.AllocatePinned(bytes)
			err = p.addCleanup(err, func() error { return p.gpu.FreePinned(*pinned) })
		}
	}
	p.stream, err = p.gpu.NewStream()
	err = p.addCleanup(err, p.stream.Close)
	allocateDevice(&p.constants, p.code.ConstantBytes)
	allocateDevice(&p.arena, p.code.ArenaBytes)
	allocateDevice(&p.step, maxStepBytes(p.model))
	allocatePinned(&p.stepOnHost, maxStepBytes(p.model))
	allocatePinned(&p.candidateLists, p.model.Config.MaxOutputs*int(unsafe.Sizeof(codegen.CandidateList{})))
	p.profile = newProfile(p.code)
	if p.profile != nil {
		allocateDevice(&p.profile.deviceTimestamps, 8*len(p.profile.timestamps))
	}
	p.pools = make([]*driver.AddressRange, len(p.model.BlockBytes))
	for i, group := range p.model.Config.CacheGroups {
		if err == nil {
			p.pools[i], err = p.gpu.Reserve(p.model.BlockBytes[i] * group.BlockCount)
			err = p.addCleanup(err, p.pools[i].Release)
		}
	}
	p.ngramEmbeddings = newNGramEmbeddings(p.model)
	p.graphs = map[graphKey]driver.Graph{}
	p.outputs = map[string][]float32{}
	p.result.Outputs = map[string][]float32{}
	return err
}

func (p *program) loadKernels(ctx context.Context) error {
	modules, err := p.device.compile(ctx, p.code.Kernels)
	if err != nil {
		return err
	}
	p.kernels = make(map[*codegen.Kernel]driver.Kernel, len(modules))
	return p.gpu.WithContext(func() error {
		for i, k := range p.code.Kernels {
			loaded, err := p.gpu.LoadKernel(modules[i], codegen.EntryPoint, k.BlockSize(p.gpu.WarpSize), k.SharedBytes, k.BlocksPerSM)
			if err := p.addCleanup(err, func() error { return p.gpu.UnloadKernel(loaded) }); err != nil {
				return fmt.Errorf("loading kernel %q: %w", k.Label, err)
			}
			p.kernels[k] = loaded
		}
		return nil
	})
}

// uploadChunk is a range of a constant buffer's units.
type uploadChunk struct {
	buffer               *codegen.ConstantBuffer
	firstUnit, unitCount int
	open                 func() codegen.FillFunc // shared by the buffer's chunks
	uploadedUnits        *atomic.Int64           // of the whole buffer
}

// uploadConstants repacks and uploads the weights in chunks, so that the host never holds a second copy.
func (p *program) uploadConstants(ctx context.Context, group *errgroup.Group) {
	const (
		chunkBytes = 4 << 20
		maxWorkers = 12
	)
	chunks := make(chan uploadChunk)
	group.Go(func() error {
		defer close(chunks)
		for _, buffer := range p.code.Constants {
			chunk := uploadChunk{buffer: buffer, open: sync.OnceValue(buffer.Open), uploadedUnits: new(atomic.Int64)}
			unitsPerChunk := max(1, chunkBytes/buffer.UnitBytes)
			for ; chunk.firstUnit < buffer.Units; chunk.firstUnit += unitsPerChunk {
				chunk.unitCount = min(unitsPerChunk, buffer.Units-chunk.firstUnit)
				select {
				case chunks <- chunk:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}
		return nil
	})
	for range min(runtime.GOMAXPROCS(0), maxWorkers, 1+p.code.ConstantBytes/chunkBytes) {
		group.Go(func() error {
			upload := func() error { return p.uploadChunks(chunks) }
			return p.gpu.WithContext(func() error { return devices.CatchMemoryFault(upload) })
		})
	}
}

func (p *program) uploadChunks(chunks <-chan uploadChunk) (err error) {
	stream, err := p.gpu.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	var staging []byte
	for chunk := range chunks {
		buffer := chunk.buffer
		size := chunk.unitCount * buffer.UnitBytes
		staging = slices.Grow(staging[:0], size)[:size]
		clear(staging)
		chunk.open()(staging, chunk.firstUnit)
		destination := p.constants.Add(buffer.Offset + chunk.firstUnit*buffer.UnitBytes)
		if err := errors.Join(stream.Upload(destination, staging), stream.Synchronize()); err != nil {
			return err
		}
		// On an APU the file's page cache would be a second copy in the same memory.
		isComplete := chunk.uploadedUnits.Add(int64(chunk.unitCount)) == int64(buffer.Units)
		if isComplete && p.gpu.Integrated && buffer.Source != nil {
			for _, mapped := range buffer.Source.ListMappedRanges() {
				if err := evict(mapped); err != nil {
					p.device.log.Debug().Err(err).Msg("uploaded weights stay in the page cache")
				}
			}
		}
	}
	return nil
}

func (p *program) Close() error {
	p.profile.report()
	return p.gpu.WithContext(func() error {
		err := p.destroyGraphs()
		for _, cleanup := range slices.Backward(p.cleanups) {
			err = errors.Join(err, cleanup())
		}
		p.cleanups = nil
		p.closed = true
		return err
	})
}
