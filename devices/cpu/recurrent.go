package cpu

import (
	"sync"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	anchorCompilers[abi.OpConv] = (*compiler).compileConv
	anchorCompilers[abi.OpDeltaRule] = (*compiler).compileRecurrence
	anchorCompilers[abi.OpLinearRecurrence] = (*compiler).compileRecurrence
}

// newRecurrentJob returns a job that scans each sequence's tokens in order. Each task owns floatsPerTask elements
// of the recurrent state, calls update on them for every token, and saves the requested checkpoints.
func (c *compiler) newRecurrentJob(n *plan.Node, floatsPerTask int, update func(w *worker, state []float32, row, task int)) job {
	p := c.program
	getState := func(slot int32, task int) []float32 {
		tail := kernels.View[float32](p.getStateBytes(n.State, slot))[task*floatsPerTask:]
		return tail[:min(floatsPerTask, len(tail))]
	}
	return &perSequenceJob{p, ceilDiv(n.State.Bytes/4, floatsPerTask), func(w *worker, s *devices.Sequence, firstRow, task int) {
		state := getState(s.StateSlot, task)
		if s.Position == 0 {
			clear(state)
		}
		for i := range s.Tokens {
			update(w, state, firstRow+i, task)
			if i < len(s.Checkpoints) && s.Checkpoints[i] != devices.NoSlot {
				copy(getState(s.Checkpoints[i], task), state)
			}
		}
	}}
}

// compileConv keeps the previous inputs of each channel block as [kernelSize − 1][channelBlock], oldest first.
func (c *compiler) compileConv(n *plan.Node) job {
	const channelBlock = 512
	x := c.getValue(n.In[0])
	y := c.allocateOutput(n)
	channelMajor := c.getValue(n.In[1])
	channels := n.Last()
	kernelSize := n.In[1].Last()
	getTapMajor := sync.OnceValue(func() []float32 {
		transposed := make([]float32, kernelSize*channels)
		for i, weight := range kernels.View[float32](channelMajor.data) {
			transposed[i%kernelSize*channels+i/kernelSize] = weight
		}
		return transposed
	})
	return c.newRecurrentJob(n, channelBlock*(kernelSize-1), func(w *worker, previousInputs []float32, row, task int) {
		width := len(previousInputs) / (kernelSize - 1)
		weights := getTapMajor()[task*channelBlock:]
		dst := w.floatRow(y, row)[task*channelBlock:][:width]
		src := w.floatRow(x, row)[task*channelBlock:][:width]
		w.Binary(kernels.Mul, dst, src, weights[(kernelSize-1)*channels:])
		for t := range kernelSize - 1 {
			w.AddProducts(dst, chunkAt(previousInputs, t, width), weights[t*channels:])
		}
		keptCount := copy(previousInputs, previousInputs[width:])
		copy(previousInputs[keptCount:], src)
	})
}

// compileRecurrence makes each block of a head's rows a task, so that its state stays in the L1 cache from token to token.
func (c *compiler) compileRecurrence(n *plan.Node) job {
	shape := plan.NewRecurrence(n)
	q := c.getValue(n.In[0])
	k := c.getValue(n.In[1])
	v := c.getValue(n.In[2])
	decay := c.getValue(n.In[3])
	var beta *value
	if len(n.In) > 4 {
		beta = c.getValue(n.In[4])
	}
	y := c.allocateOutput(n)
	taskRows := shape.ValueDim
	if blockRows := c.kernels.RecurrenceBlockRows(); taskRows%blockRows == 0 {
		taskRows = blockRows
	}
	tasksPerHead := shape.ValueDim / taskRows
	headDecaySize := n.In[3].Size() / shape.ValueHeads
	return c.newRecurrentJob(n, taskRows*shape.KeyDim, func(w *worker, state []float32, row, task int) {
		head := task / tasksPerHead
		keyHead := shape.GetKeyHead(head)
		in := kernels.RecurrenceInputs{
			Q:     chunkAt(w.floatRow(q, row), keyHead, shape.KeyDim),
			K:     chunkAt(w.floatRow(k, row), keyHead, shape.KeyDim),
			V:     chunkAt(w.floatRow(v, row), task, taskRows),
			Decay: chunkAt(w.floatRow(decay, row), head, headDecaySize),
			Beta:  1, IsDelta: shape.IsDelta,
		}
		if shape.DecayRank == plan.DecayByElement {
			in.Decay = chunkAt(in.Decay, task%tasksPerHead, len(state))
		}
		if beta != nil {
			in.Beta = w.floatRow(beta, row)[head]
		}
		w.UpdateRecurrence(state, chunkAt(w.floatRow(y, row), task, taskRows), &in)
	})
}
