package npu

import (
	"context"
	"errors"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/sampling"
	"github.com/archhost/archhost/internal/diskcache"
)

// program runs the NPU's entry points. The host owns the KV cache and the recurrent state, so both
// survive a restart of the runtime process.
type program struct {
	plan          *plan.Model
	entries       map[string]*entry
	npuPartitions []*partition // of all entry points
	states        map[*plan.State]*state
	footprint     devices.Footprint

	runtime          *ort.Runtime
	cacheDirectories []*diskcache.Directory // open until Close, since a restarted runtime reads them again
	// ports is memory shared with the runtime process: the staged rows of each KV cache, followed by
	// the inputs and outputs of the running graph.
	ports     *ort.Arena
	portBytes int
	pools     []pool // by cache group
	arenas    []*ort.Arena

	buffers     [][]float32 // the activations that pass between partitions
	bufferSizes []int       // in elements
	positions   []int       // of each token row
	sampler     sampling.Sampler
	result      devices.Result
}

// newProgram partitions a model and computes its memory layout. It reads no weights and allocates no large buffer.
func newProgram(model devices.Model, config devices.Config, format weightFormat) (*program, error) {
	planned, err := plan.Build(model, config)
	if err != nil {
		return nil, err
	}
	if err := planned.CheckOps(isSupported); err != nil {
		return nil, err
	}
	p := &program{plan: planned, entries: map[string]*entry{}, states: map[*plan.State]*state{}, footprint: planned.Footprint()}
	p.result.Outputs = map[string][]float32{}
	p.pools = make([]pool, len(config.CacheGroups))
	for _, source := range planned.Entries {
		e, err := partitionEntry(source)
		if err != nil {
			return nil, err
		}
		p.entries[source.Name] = e
		p.addStates(source)
		for _, part := range e.partitions {
			p.sizeBuffers(source, part)
			if !part.kind.runsOnHost() {
				p.npuPartitions = append(p.npuPartitions, part)
			}
		}
	}
	stagingBytes := p.portBytes
	for _, part := range p.npuPartitions {
		part.portOffset = stagingBytes
		p.measurePartition(part, format)
	}
	p.footprint.Scratch += int64(p.portBytes)
	for _, size := range p.bufferSizes {
		p.footprint.Scratch += int64(4 * size)
	}
	return p, nil
}

// addStates binds each stateful node to its pool, and reserves a staging area for each KV cache.
func (p *program) addStates(e *plan.Entry) {
	for _, n := range e.Nodes {
		if n.State == nil {
			continue
		}
		s := &state{State: n.State, pool: &p.pools[n.State.Group]}
		p.states[n.State] = s
		if n.Op.State() == abi.KVCache {
			s.headCount = n.Shape[0]
			s.headDim = n.Last()
			s.stagingOffset = p.portBytes
			p.portBytes += 4 * n.Size() * slices.Max(chooseKVLengths(n.Attrs.Window, p.plan.Config.Context))
		}
	}
}

func (p *program) sizeBuffers(e *plan.Entry, part *partition) {
	for _, n := range part.results {
		index := part.bufferIndices[n.ID]
		for len(p.bufferSizes) <= index {
			p.bufferSizes = append(p.bufferSizes, 0)
		}
		p.bufferSizes[index] = max(p.bufferSizes[index], n.Size()*max(e.MaxRows(n.Rows), verifyRowCount))
	}
}

// measurePartition chooses the partition's KV lengths, and adds its largest graph to the footprint.
func (p *program) measurePartition(part *partition, format weightFormat) {
	part.kvLengths = []int{0}
	if part.kind == attentionKind {
		keyCache := part.computed[0]
		part.window = keyCache.Attrs.Window
		part.kvLengths = chooseKVLengths(part.window, p.plan.Config.Context)
	}
	l := p.lowerPartition(part, format, chunkRowCount, slices.Max(part.kvLengths))
	p.portBytes = max(p.portBytes, l.portEnd)
	p.footprint.Weights += int64(len(graphRowCounts) * l.weightBytes) // each compiled graph has its own copy
	for _, n := range part.computed {
		p.footprint.Scratch += int64(4 * chunkRowCount * n.Size())
	}
}

// allocateMemory allocates the buffers and pools. The kernel commits their pages on first use.
func (p *program) allocateMemory() (err error) {
	for _, size := range p.bufferSizes {
		p.buffers = append(p.buffers, make([]float32, size))
	}
	for group, itemBytes := range p.plan.BlockBytes {
		itemCount := max(p.plan.Config.CacheGroups[group].BlockCount, verifyPageCount)
		arena, err := ort.NewArena(itemCount * itemBytes)
		if err != nil {
			return err
		}
		p.arenas = append(p.arenas, arena)
		p.pools[group] = pool{data: arena.Bytes, itemBytes: itemBytes, versions: make([]int, itemCount)}
	}
	p.ports, err = ort.NewArena(p.portBytes)
	if err != nil {
		return err
	}
	p.arenas = append(p.arenas, p.ports)
	return nil
}

func (p *program) Step(b *devices.Batch) (*devices.Result, error) {
	if _, err := p.plan.CheckBatch(b); err != nil {
		return nil, err
	}
	e := p.entries[b.Entry]
	p.setPositions(b)
	for _, part := range e.partitions {
		if part.kind.runsOnHost() {
			p.runOnHost(part, b)
		} else if err := p.runOnNPU(context.Background(), part, b); err != nil {
			return nil, err
		}
	}
	tokenCount, outputCount := b.CountRows()
	rowCounts := [...]int{abi.TokenRows: tokenCount, abi.OutputRows: outputCount}
	for _, name := range b.Read {
		n := e.planned.Outputs[name]
		p.result.Outputs[name] = p.buffers[e.outputs[name]][:rowCounts[n.Rows]*n.Size()]
	}
	p.result.Choices = p.result.Choices[:0]
	for row := range b.Sampling {
		vocabularySize := e.planned.Outputs[abi.OutputLogits].Size()
		logits := p.buffers[e.outputs[abi.OutputLogits]][row*vocabularySize:][:vocabularySize]
		choice := p.sampler.Sample(logits, &b.Sampling[row])
		choice.Top = slices.Clone(choice.Top)
		p.result.Choices = append(p.result.Choices, choice)
	}
	return &p.result, nil
}

func (p *program) setPositions(b *devices.Batch) {
	p.positions = p.positions[:0]
	for _, s := range b.Sequences {
		for t := range s.Tokens {
			p.positions = append(p.positions, s.Position+t)
		}
	}
}

// getBuffer returns the host buffer of a node that the partition receives or produces.
func (p *program) getBuffer(part *partition, n *plan.Node) []float32 {
	return p.buffers[part.bufferIndices[n.ID]]
}

// runOnHost copies the batch's inputs, or gathers the output rows.
func (p *program) runOnHost(part *partition, b *devices.Batch) {
	for _, n := range part.computed {
		destination := p.getBuffer(part, n)
		if part.kind == inputKind {
			if copy(destination, b.Inputs[n.Attrs.Name]) == 0 { // an absent media input
				tokenCount, _ := b.CountRows()
				clear(destination[:tokenCount*n.Size()])
			}
			continue
		}
		source, rowSize := p.getBuffer(part, n.In[0]), n.Size()
		endRow := 0
		for _, s := range b.Sequences {
			endRow += len(s.Tokens)
			copied := copy(destination, source[(endRow-s.Outputs)*rowSize:endRow*rowSize])
			destination = destination[copied:]
		}
	}
}

func (p *program) Copy(group int, destination, source int32) error {
	if err := p.plan.CheckIndices(group, destination, source); err != nil {
		return err
	}
	pool := &p.pools[group]
	copy(pool.getItem(destination), pool.getItem(source))
	pool.markModified(destination)
	return nil
}

func (p *program) Close() (err error) {
	if p.runtime != nil {
		p.runtime.Close()
	}
	for _, directory := range p.cacheDirectories {
		directory.Close()
	}
	p.cacheDirectories = nil
	for _, arena := range p.arenas {
		err = errors.Join(err, arena.Close())
	}
	p.arenas = nil
	return err
}
