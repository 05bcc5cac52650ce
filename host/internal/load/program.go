package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
)

// Program is a model placed on its devices. Its Program field is nil until it is compiled.
type Program struct {
	engine.Model
	File      *modelfile.File
	Plugin    *plugin.Plugin
	Placement []Part

	device  devices.Device
	encoder encoderPlacement
	closers []func() error // in the order of opening
}

// OpenProgram compiles a model whose Step the caller calls directly, without an engine or a tokenizer.
func OpenProgram(ctx context.Context, o Options) (*Program, error) {
	p, err := Plan(ctx, o)
	if err == nil {
		err = p.compile(ctx, &o)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Plan computes a model's placement and memory from its header, and allocates no device memory. Even with
// an error it returns a Program, with the fields that it could determine, which the caller must close.
func Plan(ctx context.Context, o Options) (*Program, error) {
	p := &Program{}
	return p, p.plan(ctx, &o, 0, func() {})
}

// plan calls onFileOpened once File and Plugin are set. draftBytes of the device are reserved for a draft model.
func (p *Program) plan(ctx context.Context, o *Options, draftBytes int64, onFileOpened func()) error {
	// GPU driver initialization is slow, so it overlaps with opening the file.
	openDevice := sync.OnceValues(func() (devices.Device, error) { return OpenDevice(o.DeviceOptions, o.Log) })
	go openDevice() //nolint:errcheck // the result is kept for the calls below
	p.closers = append(p.closers, func() error {
		if device, err := openDevice(); err == nil {
			return device.Close()
		}
		return nil
	})
	if err := p.openFile(ctx, o); err != nil {
		return err
	}
	onFileOpened()
	return p.guardFileReads(func() error {
		return p.retryWithoutDefaultEncoder(o, func() error { return p.placeModel(ctx, o, draftBytes, openDevice) })
	})
}

// placeModel builds the graph, and chooses its placement and the sizes of its cache pools.
func (p *Program) placeModel(ctx context.Context, o *Options, draftBytes int64, openDevice func() (devices.Device, error)) error {
	if err := p.buildGraph(ctx, o, o.Context); err != nil {
		return err
	}
	device, err := openDevice()
	if err != nil {
		return err
	}
	placer := placer{Options: o, model: p.getDeviceModel(), device: device, draftBytes: draftBytes, budget: cmp.Or(o.Budget, NewMemoryBudget(nil, 0))}
	placer.openCPU = sync.OnceValues(func() (devices.Device, error) {
		cpu, err := OpenDevice(DeviceOptions{Device: "cpu", Threads: o.Threads}, o.Log)
		if err == nil {
			p.closers = append(p.closers, cpu.Close)
		}
		return cpu, err
	})
	placer.hostFreeBytes, err = GetFreeHostMemory()
	if err != nil {
		return err
	}
	chosen, err := placer.choosePlacement()
	if err != nil {
		return err
	}
	chosen, err = placer.leaveHeadroom(chosen)
	if err != nil {
		return err
	}
	if fittedContext := chosen.config.Context; fittedContext != cmp.Or(o.Context, p.Graph.Context) {
		// The graph may depend on the context length, as with some RoPE scaling types.
		if err := p.buildGraph(ctx, o, fittedContext); err != nil {
			return err
		}
		chosen, err = placer.recomputePlacement(p.getDeviceModel(), chosen)
		if err != nil {
			return err
		}
	}
	p.applyPlacement(chosen, o)
	return nil
}

func (p *Program) openFile(ctx context.Context, o *Options) error {
	path, err := hub.Resolve(ctx, o.Ref, o.Progress, o.CheckModel)
	if err != nil {
		return err
	}
	return p.openPath(ctx, o, path)
}

func (p *Program) openPath(ctx context.Context, o *Options, path string) (err error) {
	p.File, err = o.OpenWithProjector(ctx, path, func() (*modelfile.File, error) {
		return modelfile.Open(ctx, path, o.Plugins.Importer(modelfile.Dir(path), o.Arch))
	})
	if err != nil {
		return wrapFileChange(err)
	}
	p.closers = slices.Insert(p.closers, 0, p.File.Close)
	p.Plugin, err = o.Plugins.Find(ctx, cmp.Or(o.Arch, p.File.Architecture), p.File.Dir())
	return err
}

func (p *Program) buildGraph(ctx context.Context, o *Options, context int) error {
	graph, err := p.Plugin.Build(ctx, p.File.BuildRequest(p.Plugin.Architecture.Name, context))
	if err != nil {
		return err
	}
	if err := p.File.ApplyRotations(graph); err != nil {
		return err
	}
	p.Graph = graph
	if maxPositions := graph.Entry(abi.EntryMain).MaxPositions(); maxPositions > 0 && context > maxPositions {
		return fmt.Errorf("the context length is %d, must be at most %d, the model's number of positions", context, maxPositions)
	}
	if o.Outputs == nil {
		return engine.ValidateGraph(graph)
	}
	return nil
}

func (p *Program) getDeviceModel() devices.Model {
	return devices.Model{Graph: p.Graph, Weights: p.File.Tensors}
}

// applyPlacement sizes the cache pools of a placement that fits, and records it in p.
func (p *Program) applyPlacement(pl *placement, o *Options) {
	p.device = pl.device
	p.encoder = pl.encoder
	p.Config = pl.config
	p.Cache = computePrefixCacheBudget(&p.Config, pl.budgets, o.CacheBytes)
	p.Config.CacheGroups = sizeCacheGroups(&p.Config, pl.budgets, p.Cache, o.MaxDraft)
	for _, b := range pl.budgets {
		p.Footprint.Add(b.Footprint)
		p.Placement = append(p.Placement, Part{
			Device: b.device.Name, Description: b.device.Description, Runs: b.runs,
			Weights: b.Weights, Scratch: b.Scratch, Process: b.estimateProcessBytes(p.Graph),
			State: b.sumBlockBytes(&p.Config, getBlockCount), Sequence: b.getSequenceBytes(p.Config),
			Free: b.availableBytes, Paged: b.paged,
			onHost: b.usesHostMemory(), memoryDomains: b.listMemoryDomains(), marginBytes: b.getMarginBytes(),
		})
	}
}

func (p *Program) compile(ctx context.Context, o *Options) error {
	if p.Config.Context > p.Graph.Context {
		o.Log.Warn().Int("context", p.Config.Context).Int("trained", p.Graph.Context).Msg("the context is longer than the model was trained on")
	}
	for _, part := range p.Placement {
		o.Log.Info().Str("device", part.Device).Str("hardware", part.Description).Str("runs", part.Runs).
			Str("weights", FormatBytes(part.Weights)).Str("scratch", FormatBytes(part.Scratch)).Str("state_limit", FormatBytes(part.State)).
			Int("context", p.Config.Context).Msg("placed")
		if part.Paged {
			o.Log.Warn().Str("free", FormatBytes(part.Free)).Msg("the experts do not fit in memory, so they are read from disk as needed")
		}
	}
	p.watchFile()
	return p.guardFileReads(func() error { return p.compileOnDevice(ctx) })
}

func (p *Program) compileOnDevice(ctx context.Context) error {
	program, err := p.device.Compile(ctx, p.getDeviceModel(), p.Config)
	if err != nil {
		return err
	}
	mappedWeightBytes.Add(p.Footprint.Mapped)
	p.Program = program
	p.closers = append(p.closers, func() error {
		mappedWeightBytes.Add(-p.Footprint.Mapped)
		return program.Close()
	})
	return p.compileEncoder(ctx)
}

// Close frees the program and its devices, and unmaps the file.
func (p *Program) Close() (err error) {
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer())
	}
	p.closers = nil
	return err
}

// AllocateSequences assigns KV cache pages and a recurrent state slot, at the lowest indices, to count
// sequences of up to length tokens. The caller sets their Tokens, Position and Outputs. Sliding-window
// pages form a ring buffer.
func (p *Program) AllocateSequences(count, length int) ([]devices.Sequence, error) {
	config := p.Config
	config.Context = length
	sequences := make([]devices.Sequence, count)
	for i := range sequences {
		sequences[i].StateSlot = int32(i)
		sequences[i].PageTables = make([][]int32, len(config.CacheGroups))
	}
	for index, group := range config.CacheGroups {
		blocksPerSequence := engine.CountMinBlocks(&config, group)
		if group.BlockCount > 0 && group.BlockCount < count*blocksPerSequence {
			return nil, &FitError{fmt.Sprintf("the cache memory of %d sequences of %d tokens does not fit", count, length)}
		}
		for i := 0; i < count && group.Kind != devices.Recurrent; i++ {
			for page := range countContextPages(&config) {
				sequences[i].PageTables[index] = append(sequences[i].PageTables[index], int32(page%blocksPerSequence*count+i))
			}
		}
	}
	return sequences, nil
}
