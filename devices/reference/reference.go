// Package reference is the test oracle for the other devices: slow, simple and in float64. It runs the
// graph node by node as the plugin wrote it. It uses the planner only for constant folding and batch
// validation, so it also checks fusion and memory layout.
package reference

import (
	"context"
	"errors"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/sampling"
)

const elementBytes = 8

type device struct{}

// New returns the reference device.
func New() devices.Device { return device{} }

func (device) Info() devices.Info {
	return devices.Info{Name: "reference", Description: "float64 in plain Go, for checking other devices", BatchTokens: 256}
}

func (device) Close() error { return nil }

// Estimate counts cache memory as float64, whatever format it is rounded to.
func (device) Estimate(model devices.Model, config devices.Config) (devices.Footprint, error) {
	var f devices.Footprint
	p, err := newProgram(model, config)
	if err != nil {
		return f, err
	}
	f.BlockBytes = make([]int64, len(config.CacheGroups))
	for _, e := range p.entries {
		var liveBytes int64
		freedBytes := make([]int64, len(e.Nodes)+1) // after each node
		for i, t := range e.types {
			switch s := e.folded[i]; {
			case e.lastUse[i] == 0:
			case s != nil:
				f.Weights += int64(s.Bytes())
				if !s.Derived {
					f.Mapped += int64(s.Bytes())
				}
			default:
				if group, size := p.locateState(e, i); size > 0 {
					f.BlockBytes[group] += int64(size) * elementBytes
				}
				bytes := int64(p.planned.Entry(e.Name).MaxRows(t.Rows)) * int64(t.Size()) * elementBytes
				freedBytes[e.lastUse[i]] += bytes
				f.Scratch = max(f.Scratch, liveBytes+bytes)
				liveBytes += bytes - freedBytes[i]
			}
		}
	}
	return f, nil
}

func (device) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	p, err := newProgram(model, config)
	if err != nil {
		return nil, err
	}
	for _, e := range p.entries {
		for i, s := range e.folded {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			if s != nil && e.lastUse[i] != 0 {
				e.constants[i] = constant{s.Type, s.Data(), s.NewScaler()}
			}
		}
	}
	return p, nil
}

type program struct {
	config  devices.Config
	planned *plan.Model
	entries map[string]*entry
	pools   []pool // by cache group; nil once closed
	sampler sampling.Sampler
}

// entry is an entry point with tables that are indexed by node.
type entry struct {
	*abi.Entry
	types     []abi.Type
	folded    []*plan.Constant
	constants []constant
	// lastUse is the last node that reads a value: len(Nodes) for an output, and 0 if none does.
	lastUse []int
}

func newProgram(model devices.Model, config devices.Config) (*program, error) {
	planned, err := plan.Build(model, config)
	if err != nil {
		return nil, err
	}
	hasKernel := func(n *plan.Node) bool { return n.Op.Class() != abi.Sequence || sequenceOps[n.Op] != nil }
	if err := planned.CheckOps(hasKernel); err != nil {
		return nil, err
	}
	p := &program{config: config, planned: planned, entries: map[string]*entry{}, pools: []pool{}}
	for range config.CacheGroups {
		p.pools = append(p.pools, pool{})
	}
	for name, outputs := range config.Outputs {
		e := &entry{Entry: model.Graph.Entry(name)}
		e.types, err = e.Types()
		if err != nil {
			return nil, err
		}
		e.folded, err = plan.FoldConstants(e.Entry, e.types, model.Weights)
		if err != nil {
			return nil, err
		}
		e.constants = make([]constant, len(e.Nodes))
		e.computeLastUses(outputs)
		p.entries[name] = e
	}
	return p, nil
}

func (e *entry) computeLastUses(outputs []string) {
	e.lastUse = make([]int, len(e.Nodes))
	for _, name := range outputs {
		e.lastUse[e.Outputs[name]] = len(e.Nodes)
	}
	for i, n := range slices.Backward(e.Nodes) {
		if e.lastUse[i] != 0 && e.folded[i] == nil {
			for _, input := range n.Inputs {
				e.lastUse[input] = max(e.lastUse[input], i)
			}
		}
	}
}

var errClosed = errors.New("the program is closed")

func (p *program) Step(batch *devices.Batch) (*devices.Result, error) {
	if p.pools == nil {
		return nil, errClosed
	}
	if _, err := p.planned.CheckBatch(batch); err != nil {
		return nil, err
	}
	s := newStep(p, batch)
	err := devices.CatchMemoryFault(func() error {
		s.run()
		return s.fault
	})
	if err != nil {
		return nil, err
	}
	result := &devices.Result{Outputs: map[string][]float32{}}
	for _, name := range batch.Read {
		result.Outputs[name] = convertSlice[float32](s.values[s.Outputs[name]])
	}
	for row := range batch.Sampling {
		logits := convertSlice[float32](s.row(s.Outputs[abi.OutputLogits], row))
		result.Choices = append(result.Choices, p.sampler.Sample(logits, &batch.Sampling[row]))
	}
	return result, nil
}

func (p *program) Copy(group int, destination, source int32) error {
	if p.pools == nil {
		return errClosed
	}
	if err := p.planned.CheckIndices(group, destination, source); err != nil {
		return err
	}
	p.pools[group].copy(destination, source)
	return nil
}

func (p *program) Close() error {
	p.entries = nil
	p.pools = nil
	return nil
}
