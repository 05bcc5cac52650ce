package split

import (
	"errors"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
)

type program struct {
	plan       *plan.Model // validates a batch before any stage modifies cache memory
	stages     map[string][]stage
	shards     []devices.Program // by device; nil for a device without stages
	footprints []devices.Footprint

	// The remaining fields are reused by every step.
	stageBatch    devices.Batch
	result        devices.Result
	buffers       [][]float32 // by transfer.bufferIndex
	sequences     []devices.Sequence
	adapterOneHot []float32
}

func newProgram(l *layout, footprints []devices.Footprint) *program {
	return &program{
		plan: l.plan, stages: l.stages, footprints: footprints,
		shards:     make([]devices.Program, len(l.shards)),
		buffers:    make([][]float32, l.bufferCount),
		stageBatch: devices.Batch{Inputs: map[string][]float32{}},
		result:     devices.Result{Outputs: map[string][]float32{}},
	}
}

func (p *program) Step(b *devices.Batch) (*devices.Result, error) {
	if _, err := p.plan.CheckBatch(b); err != nil {
		return nil, err
	}
	p.result.Choices = p.result.Choices[:0]
	p.stageBatch.Sequences = b.Sequences
	clear(p.stageBatch.Inputs)
	maps.Copy(p.stageBatch.Inputs, b.Inputs)
	if p.plan.AdapterCount > 0 {
		p.encodeAdapters(b)
	}
	stages := p.stages[b.Entry]
	for i := range stages {
		if err := p.runStage(&stages[i], b); err != nil {
			return nil, err
		}
	}
	return &p.result, nil
}

// encodeAdapters moves each sequence's adapter into plan.AdapterInput, since the shards are plain graphs.
func (p *program) encodeAdapters(b *devices.Batch) {
	rowSize := p.plan.AdapterCount + 1
	tokenCount, _ := b.CountRows()
	p.adapterOneHot = slices.Grow(p.adapterOneHot[:0], tokenCount*rowSize)[:tokenCount*rowSize]
	clear(p.adapterOneHot)
	p.sequences = append(p.sequences[:0], b.Sequences...)
	row := 0
	for i := range p.sequences {
		s := &p.sequences[i]
		for range s.Tokens {
			p.adapterOneHot[row*rowSize+s.Adapter] = 1
			row++
		}
		s.Adapter = 0
	}
	p.stageBatch.Sequences = p.sequences
	p.stageBatch.Inputs[plan.AdapterInput] = p.adapterOneHot
}

func (p *program) runStage(s *stage, b *devices.Batch) error {
	batch := p.prepareStageBatch(s, b)
	result, err := p.shards[s.Target].Step(batch)
	if err != nil {
		return err
	}
	// Copy everything, because the shard's next step overwrites its result.
	for _, t := range s.sends {
		p.buffers[t.bufferIndex] = append(p.buffers[t.bufferIndex][:0], result.Outputs[t.name]...)
	}
	for _, name := range batch.Read[len(s.sends):] {
		p.result.Outputs[name] = append(p.result.Outputs[name][:0], result.Outputs[name]...)
	}
	for _, choice := range result.Choices[:len(batch.Sampling)] {
		choice.Top = slices.Clone(choice.Top)
		p.result.Choices = append(p.result.Choices, choice)
	}
	for _, t := range s.receives {
		delete(batch.Inputs, t.name)
	}
	return nil
}

// prepareStageBatch returns the stage's batch. Its Read list has the stage's sends first.
func (p *program) prepareStageBatch(s *stage, b *devices.Batch) *devices.Batch {
	batch := &p.stageBatch
	batch.Entry = s.entryName
	batch.Read = batch.Read[:0]
	for _, t := range s.sends {
		batch.Read = append(batch.Read, t.name)
	}
	for _, name := range b.Read {
		if s.Outputs[name] != nil {
			batch.Read = append(batch.Read, name)
		}
	}
	batch.Sampling = nil
	if s.Outputs[abi.OutputLogits] != nil {
		batch.Sampling = b.Sampling
	}
	tokenCount, _ := b.CountRows()
	for _, t := range s.receives {
		if len(p.buffers[t.bufferIndex]) < tokenCount*t.rowSize {
			p.buffers[t.bufferIndex] = scatterOutputRows(p.buffers[t.bufferIndex], t.rowSize, b)
		}
		batch.Inputs[t.name] = p.buffers[t.bufferIndex]
	}
	return batch
}

// scatterOutputRows moves each output row to its token's row, in place. The other rows are undefined.
func scatterOutputRows(rows []float32, rowSize int, b *devices.Batch) []float32 {
	tokenEnd, outputEnd := b.CountRows()
	rows = slices.Grow(rows, (tokenEnd-outputEnd)*rowSize)[:tokenEnd*rowSize]
	for _, s := range slices.Backward(b.Sequences) {
		copy(rows[(tokenEnd-s.Outputs)*rowSize:], rows[(outputEnd-s.Outputs)*rowSize:outputEnd*rowSize])
		tokenEnd -= len(s.Tokens)
		outputEnd -= s.Outputs
	}
	return rows
}

func (p *program) Copy(group int, destination, source int32) error {
	if err := p.plan.CheckIndices(group, destination, source); err != nil {
		return err
	}
	for i, f := range p.footprints {
		if p.shards[i] == nil || f.BlockBytes[group] == 0 {
			continue
		}
		if err := p.shards[i].Copy(group, destination, source); err != nil {
			return err
		}
	}
	return nil
}

func (p *program) Close() (err error) {
	for _, shard := range p.shards {
		if shard != nil {
			err = errors.Join(err, shard.Close())
		}
	}
	return err
}
