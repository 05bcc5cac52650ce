package cpu

import (
	"errors"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

type program struct {
	*device
	model   *plan.Model
	entries map[*plan.Entry]*entry
	workers []*worker // by worker index; nil after Close
	memory  mappings
	pools   []statePool // by cache group

	// The state of the current step.
	batch             *devices.Batch
	rows              [abi.OutputRows + 1]int
	tokens            []tokenInfo // by token row
	sequenceStartRows []int       // each sequence's first token row
	outputRowIndices  []int       // each output row's token row
	sampler           samplingJob
	result            devices.Result
}

// tokenInfo is a token row's sequence index and position.
type tokenInfo struct {
	sequence, position int
}

type entry struct {
	sources []source
	jobs    []job
	outputs map[string]*value
}

var errClosed = errors.New("the program is closed")

func (p *program) Step(b *devices.Batch) (*devices.Result, error) {
	p.stepMutex.Lock()
	defer p.stepMutex.Unlock()
	if p.workers == nil {
		return nil, errClosed
	}
	planned, err := p.model.CheckBatch(b)
	if err != nil {
		return nil, err
	}
	if err := p.commitState(planned, b); err != nil {
		return nil, err
	}
	e := p.entries[planned]
	p.indexRows(b)
	for _, s := range e.sources {
		s.fill(p, s.node, s.value)
	}
	for _, s := range e.jobs {
		if err := p.threadPool.Run(s, s.prepare()); err != nil {
			return nil, err
		}
		if b.CheckCanceled != nil {
			p.yieldThreadPool()
			if err := b.CheckCanceled(); err != nil {
				return nil, err
			}
		}
	}

	clear(p.result.Outputs)
	for _, name := range b.Read {
		v := e.outputs[name]
		p.result.Outputs[name] = kernels.View[float32](v.data[:p.rows[planned.Outputs[name].Rows]*v.bytes])
	}
	p.result.Choices = p.result.Choices[:len(b.Sampling)]
	p.sampler = samplingJob{p, e.outputs[abi.OutputLogits]}
	if err := p.threadPool.Run(&p.sampler, len(b.Sampling)); err != nil {
		return nil, err
	}
	return &p.result, nil
}

func (p *program) indexRows(b *devices.Batch) {
	p.batch = b
	p.tokens = p.tokens[:0]
	p.sequenceStartRows = p.sequenceStartRows[:0]
	p.outputRowIndices = p.outputRowIndices[:0]
	for i := range b.Sequences {
		s := &b.Sequences[i]
		p.sequenceStartRows = append(p.sequenceStartRows, len(p.tokens))
		for j := range s.Tokens {
			if j >= len(s.Tokens)-s.Outputs {
				p.outputRowIndices = append(p.outputRowIndices, len(p.tokens))
			}
			p.tokens = append(p.tokens, tokenInfo{i, s.Position + j})
		}
	}
	p.rows[abi.TokenRows] = len(p.tokens)
	p.rows[abi.OutputRows] = len(p.outputRowIndices)
}

// samplingJob samples a token for each output row.
type samplingJob struct {
	*program
	logits *value
}

func (s *samplingJob) RunTasks(workerIndex, first, end int) {
	w := s.workers[workerIndex]
	for row := first; row < end; row++ {
		s.result.Choices[row] = w.sampler.Sample(w.floatRow(s.logits, row), &s.batch.Sampling[row])
	}
}

func (p *program) Close() error {
	p.stepMutex.Lock()
	defer p.stepMutex.Unlock()
	p.workers = nil
	return p.memory.release()
}
