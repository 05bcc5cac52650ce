package gpu

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
	"github.com/archhost/archhost/devices/plan"
)

type program struct {
	device *device
	gpu    *driver.GPU
	model  *plan.Model
	code   *codegen.Program

	stream                     driver.Stream
	constants, arena, step     driver.Pointer
	stepOnHost, candidateLists driver.Pinned
	pools                      []*driver.AddressRange // by cache group
	kernels                    map[*codegen.Kernel]driver.Kernel
	graphs                     map[graphKey]driver.Graph
	cleanups                   []func() error
	closed                     bool

	ngramEmbeddings []*ngramEmbedding

	argument []uint64
	outputs  map[string][]float32
	sampler  candidateSampler
	result   devices.Result
	profile  *profile
}

// graphKey determines a step's launches and their grids.
type graphKey struct {
	variant *codegen.Variant
	shape   codegen.Shape
	samples bool
}

const (
	// maxGraphTokens is the largest step that uses a CUDA graph. In larger steps the launch overhead is negligible.
	maxGraphTokens = 128
	maxGraphs      = 256
)

var errClosed = errors.New("the program is closed")

func (p *program) Step(b *devices.Batch) (*devices.Result, error) {
	if p.closed {
		return nil, errClosed
	}
	entry, err := p.model.CheckBatch(b)
	if err != nil {
		return nil, err
	}
	if err := p.gpu.WithContext(func() error { return p.runStep(entry, b) }); err != nil {
		return nil, fmt.Errorf("%s: %w", p.gpu.Name, err)
	}
	return &p.result, nil
}

// commitBlocks backs the pages and slots that a step uses with physical memory.
func (p *program) commitBlocks(entry *plan.Entry, step *encodedStep) error {
	for i, group := range entry.PagedGroups {
		if err := p.pools[group].Commit(step.pageExtents[i] * p.model.BlockBytes[group]); err != nil {
			return err
		}
	}
	if group := entry.RecurrentGroup; group >= 0 {
		return p.pools[group].Commit(step.slotExtent * p.model.BlockBytes[group])
	}
	return nil
}

func (p *program) runStep(entry *plan.Entry, b *devices.Batch) error {
	step := encodeStep(reinterpret[int32](p.stepOnHost.Bytes), p.model, entry, b)
	if err := p.commitBlocks(entry, &step); err != nil {
		return err
	}
	variants := p.code.Variants[entry.Name]
	variant := variants[slices.IndexFunc(variants, func(v *codegen.Variant) bool { return v.Accepts(step.shape) })]
	key := graphKey{variant, step.shape, step.needsCandidates}

	err := p.stream.Upload(p.step, p.stepOnHost.Bytes[:4*step.wordCount])
	err = errors.Join(err, p.uploadNGramEmbeddings(variant, b, step.shape.Tokens))
	for name, buffer := range variant.Inputs {
		if rows := b.Inputs[name]; len(rows) > 0 {
			err = errors.Join(err, p.stream.Upload(p.arena.Add(buffer.Offset), reinterpret[byte](rows)))
		} else { // an absent media input
			err = errors.Join(err, p.stream.Clear(p.arena.Add(buffer.Offset), buffer.Size/variant.MaxTokens*step.shape.Tokens))
		}
	}
	if err == nil {
		err = p.enqueueStep(key)
	}
	clear(p.result.Outputs)
	for _, name := range b.Read {
		n := entry.Outputs[name]
		rowCount := step.shape.Tokens
		if n.Rows == abi.OutputRows {
			rowCount = step.shape.Outputs
		}
		p.outputs[name] = slices.Grow(p.outputs[name][:0], rowCount*n.Size())[:rowCount*n.Size()]
		p.result.Outputs[name] = p.outputs[name]
		if rowCount > 0 && err == nil {
			err = p.stream.Download(reinterpret[byte](p.outputs[name]), p.arena.Add(variant.Outputs[name].Offset))
		}
	}
	if err := errors.Join(err, p.stream.Synchronize(), p.profile.collect(p.stream, key)); err != nil {
		return err
	}
	return p.sampleRows(entry, variant, step.outputs, b.Sampling)
}

// enqueueStep queues a step's kernels. Small steps with the same padded shape share one CUDA graph.
func (p *program) enqueueStep(key graphKey) error {
	if key.shape.Tokens > maxGraphTokens {
		return p.launchKernels(key)
	}
	key.shape = padShape(key.shape, key.variant.MaxTokens)
	graph, captured := p.graphs[key]
	if !captured {
		if len(p.graphs) == maxGraphs {
			if err := p.destroyGraphs(); err != nil {
				return err
			}
		}
		var err error
		graph, err = p.stream.CaptureGraph(func() error { return p.launchKernels(key) })
		if err != nil {
			return err
		}
		p.graphs[key] = graph
	}
	return p.stream.LaunchGraph(graph)
}

// padShape rounds s up to a bucket, which bounds the number of graphs. The extra blocks exit at once.
func padShape(s codegen.Shape, maxTokens int) codegen.Shape {
	nextPowerOfTwo := func(n int) int { return 1 << bits.Len(uint(n-1)) }
	s.Tokens = min(plan.RoundUp(s.Tokens, 8), nextPowerOfTwo(s.Tokens), maxTokens)
	s.Sequences = min(nextPowerOfTwo(s.Sequences), s.Tokens)
	s.Pages = nextPowerOfTwo(s.Pages)
	if s.Outputs > 0 {
		s.Outputs = min(nextPowerOfTwo(s.Outputs), s.Tokens)
	}
	return s
}

func (p *program) destroyGraphs() (err error) {
	for _, graph := range p.graphs {
		err = errors.Join(err, p.gpu.DestroyGraph(graph))
	}
	clear(p.graphs)
	return err
}

func (k graphKey) launches() []*codegen.Launch {
	if k.samples {
		return append(slices.Clip(k.variant.Launches), k.variant.TopKCandidates)
	}
	return k.variant.Launches
}

func (p *program) launchKernels(key graphKey) error {
	for i, launch := range key.launches() {
		grid := launch.Grid(key.shape)
		if grid.X == 0 {
			continue
		}
		header := [1]codegen.ArgumentsHeader{{Step: uint64(p.step), Timestamp: uint64(p.profile.timestampAddress(i)), Splits: uint64(grid.Splits)}}
		p.argument = append(p.argument[:0], reinterpret[uint64](header[:])...)
		for _, arg := range launch.Args {
			p.argument = append(p.argument, uint64(p.resolveAddress(arg)))
		}
		p.argument = append(p.argument, 0) // Arguments in common.cuh has at least one pointer
		if err := p.stream.Launch(p.kernels[launch.Kernel], grid.X, grid.Y, p.argument); err != nil {
			return fmt.Errorf("launching kernel %q: %w", launch.Kernel.Label, err)
		}
	}
	return nil
}

func (p *program) resolveAddress(arg codegen.Arg) driver.Pointer {
	switch {
	case arg.Buffer != nil:
		return p.arena.Add(arg.Buffer.Offset)
	case arg.Constant != nil:
		return p.constants.Add(arg.Constant.Offset)
	case arg.State != nil:
		return p.pools[arg.State.Group].Start.Add(arg.State.Offset)
	}
	return p.candidateLists.Device
}

func (p *program) Copy(group int, to, from int32) error {
	if p.closed {
		return errClosed
	}
	if err := p.model.CheckIndices(group, to, from); err != nil {
		return err
	}
	p.copyNGramContexts(group, to, from)
	size := p.model.BlockBytes[group]
	if size == 0 || to == from {
		return nil
	}
	memory := p.pools[group]
	return p.gpu.WithContext(func() error {
		if err := memory.Commit(int(max(to, from)+1) * size); err != nil {
			return err
		}
		return p.stream.Copy(memory.Start.Add(int(to)*size), memory.Start.Add(int(from)*size), size)
	})
}

// reinterpret returns the same memory as elements of another type.
func reinterpret[To, From any](s []From) []To {
	var to To
	var from From
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}
