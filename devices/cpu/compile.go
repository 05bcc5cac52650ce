package cpu

import (
	"context"
	"errors"
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

// compiler builds a program in two passes. planProgram selects kernels and assigns buffers without reading
// weights, which is all that Estimate needs. load then loads the weights and allocates memory.
type compiler struct {
	*program
	weights
	// All entry points share the two arenas. Sources have their own, because an input may alias a result
	// of the previous step.
	sources, results       arena
	localBytes, tempFloats int // of each worker

	// The state of the entry point and stage that are being planned.
	planned         *plan.Entry
	schedule        *plan.Schedule
	values          map[*plan.Node]*value
	ropeTables      map[ropeTableKey]*value
	unassigned      []*value // values without an offset, for the next arena.add
	stageIndex      int
	rowJobs         [abi.OutputRows + 1]*rowJob
	quantizedInputs map[inputKey]*value
}

func (d *device) planProgram(model devices.Model, config devices.Config) (*compiler, error) {
	lowered, err := plan.Lower(model, config)
	if err != nil {
		return nil, err
	}
	if err := lowered.CheckOps(hasKernel); err != nil {
		return nil, err
	}
	c := &compiler{program: &program{device: d, model: lowered, entries: map[*plan.Entry]*entry{}}, weights: weights{}}
	for _, e := range lowered.Entries {
		c.entries[e] = c.planEntry(e)
	}
	return c, nil
}

func (c *compiler) planEntry(planned *plan.Entry) *entry {
	c.planned = planned
	c.schedule = plan.NewSchedule(planned, plan.FusionOptions{})
	c.values = map[*plan.Node]*value{}
	c.ropeTables = map[ropeTableKey]*value{}
	c.unassigned = nil
	e := &entry{outputs: map[string]*value{}}
	for _, n := range planned.Nodes {
		if n.Constant == nil && n.Class() == abi.Source {
			e.sources = append(e.sources, source{n, c.allocateOutput(n), sourceFillers[n.Op]})
		}
	}
	c.sources.add(c.unassigned)
	c.unassigned = nil
	for i, stage := range c.schedule.Stages {
		c.stageIndex = i
		e.jobs = append(e.jobs, c.planStage(stage)...)
	}
	for name, n := range planned.Outputs {
		e.outputs[name] = c.getValue(n)
	}
	c.results.add(c.unassigned)
	return e
}

func (c *compiler) planStage(stage *plan.Stage) (jobs []job) {
	c.quantizedInputs = map[inputKey]*value{}
	for _, rows := range []abi.Rows{abi.TokenRows, abi.OutputRows} {
		c.rowJobs[rows] = &rowJob{program: c.program, rows: rows}
	}
	for _, n := range stage.Prologue {
		c.addRowOp(n)
	}
	anchors := &jobGroup{}
	for _, group := range stage.Groups {
		for _, n := range group.Anchors {
			anchors.jobs = append(anchors.jobs, anchorCompilers[n.Op](c, n))
		}
	}
	for _, s := range c.rowJobs[abi.TokenRows:] {
		if len(s.ops) > 0 {
			c.localBytes = max(c.localBytes, assignOffsets(s.locals))
			jobs = append(jobs, s)
		}
	}
	anchors.ends = make([]int, len(anchors.jobs))
	return append(jobs, anchors)
}

// allocateOutput allocates a node's result in the arena, for the node's lifetime.
func (c *compiler) allocateOutput(n *plan.Node) *value {
	v := c.allocateTemporary(c.planned.MaxRows(n.Rows), 4*n.Size())
	v.First, v.Last = c.schedule.Lifetime(n)
	c.values[n] = v
	return v
}

// allocateTemporary allocates rows × bytes in the arena, for the current stage.
func (c *compiler) allocateTemporary(rows, bytes int) *value {
	v := &value{bytes: bytes, Buffer: plan.Buffer{Size: rows * bytes, First: c.stageIndex, Last: c.stageIndex}}
	c.unassigned = append(c.unassigned, v)
	return v
}

// getValue returns an operand's value. It extends the lifetime of a worker-local one to the op being compiled.
func (c *compiler) getValue(n *plan.Node) *value {
	n = n.ViewSource()
	if n.Constant != nil {
		return c.getF32(n.Constant)
	}
	v := c.values[n]
	if v.storage == inWorker {
		v.Last = len(c.rowJobs[n.Rows].ops)
	}
	return v
}

// reserveTemp grows worker.temp to at least the given number of floats.
func (c *compiler) reserveTemp(floats int) { c.tempFloats = max(c.tempFloats, floats) }

func (c *compiler) getWorkerBytes() int {
	return int(unsafe.Sizeof(kernels.Scratch{})) + c.localBytes + 4*c.tempFloats
}

func (c *compiler) getFootprint() devices.Footprint {
	f := c.model.Footprint()
	f.Weights, f.Mapped = c.countWeightBytes()
	f.Scratch = int64(c.sources.bytes + c.results.bytes + c.threadPool.Size()*c.getWorkerBytes())
	return f
}

func (c *compiler) load(ctx context.Context) error {
	if err := c.weights.load(ctx, &c.memory); err != nil {
		return err
	}
	if err := errors.Join(c.sources.allocate(&c.memory), c.results.allocate(&c.memory)); err != nil {
		return err
	}
	for range c.threadPool.Size() {
		memory, err := c.memory.allocate(c.localBytes + 4*c.tempFloats)
		if err != nil {
			return err
		}
		c.workers = append(c.workers, &worker{
			Set: c.kernels, scratch: new(kernels.Scratch),
			local: memory[:c.localBytes], temp: kernels.View[float32](memory[c.localBytes:]),
		})
	}
	for i, group := range c.model.Config.CacheGroups {
		c.pools = append(c.pools, newStatePool(c.model.BlockBytes[i], group.BlockCount))
	}
	config := &c.model.Config
	c.tokens = make([]tokenInfo, 0, config.MaxTokens)
	c.sequenceStartRows = make([]int, 0, config.MaxSequences)
	c.outputRowIndices = make([]int, 0, config.MaxOutputs)
	c.result = devices.Result{Outputs: map[string][]float32{}, Choices: make([]devices.Choice, 0, config.MaxOutputs)}
	return nil
}
