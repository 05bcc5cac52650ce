package npu

import (
	"context"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/devices/plan"
)

// graphRowCounts lists the static row counts that each partition is compiled for: decode and prefill.
var graphRowCounts = [2]int{1, chunkRowCount}

const (
	chunkRowCount = 64
	// maxUnbatchedRows is the largest row count that runs one row at a time instead of as a padded chunk.
	maxUnbatchedRows = 3
)

// dispatch is one run of a graph, on the rows [firstRow, firstRow+rowCount) of a step.
type dispatch struct {
	*program
	*partition
	sequence           *devices.Sequence // that all the rows belong to, in a stateful partition
	firstRow, rowCount int
}

// getRows returns the dispatch's rows of a node that the partition receives or produces.
func (d *dispatch) getRows(n *plan.Node) []float32 {
	return d.getBuffer(d.partition, n)[d.firstRow*n.Size():][:d.rowCount*n.Size()]
}

// windowStart returns the first position that a query at the given position attends to.
func (d *dispatch) windowStart(position int) int {
	if d.window == 0 {
		return 0
	}
	return max(0, position-d.window+1)
}

// kvStart returns the first staged KV position, which is at a page boundary.
func (d *dispatch) kvStart() int {
	return d.windowStart(d.positions[d.firstRow]) / devices.PageTokens * devices.PageTokens
}

// kvEnd returns the position after the last staged one.
func (d *dispatch) kvEnd() int { return d.positions[d.firstRow] + d.rowCount }

// runOnNPU computes a partition's results from the values that it receives.
func (p *program) runOnNPU(ctx context.Context, part *partition, b *devices.Batch) error {
	d := &dispatch{program: p, partition: part}
	tokenCount, outputCount := b.CountRows()
	if part.kind == matMulKind {
		return d.runRows(ctx, tokenCount)
	}
	if part.kind == outputKind {
		return d.runRows(ctx, outputCount)
	}
	runSequence := d.runRecurrence
	if part.kind == attentionKind {
		runSequence = d.runAttention
	}
	for i := range b.Sequences {
		d.sequence = &b.Sequences[i]
		if err := runSequence(ctx); err != nil {
			return err
		}
	}
	return nil
}

// runAttention writes the sequence's rows to the KV cache, and then attends.
func (d *dispatch) runAttention(ctx context.Context) error {
	d.rowCount = len(d.sequence.Tokens)
	for _, n := range d.computed {
		if n.State != nil {
			d.states[n.State].writeKV(d.sequence, d.getRows(n.In[0]))
		}
	}
	return d.runRows(ctx, len(d.sequence.Tokens))
}

// runRecurrence ends a dispatch at each checkpoint of the sequence, to save the recurrent state there.
func (d *dispatch) runRecurrence(ctx context.Context) error {
	finishedRows := 0
	for t, slot := range d.sequence.Checkpoints {
		if slot == devices.NoSlot {
			continue
		}
		if err := d.runRows(ctx, t+1-finishedRows); err != nil {
			return err
		}
		finishedRows = t + 1
		for _, n := range d.computed {
			if s := d.states[n.State]; s != nil {
				copy(s.getBytes(slot), s.getBytes(d.sequence.StateSlot))
			}
		}
	}
	return d.runRows(ctx, len(d.sequence.Tokens)-finishedRows)
}

// runRows computes the next remainingRows rows, in as many dispatches as they need.
func (d *dispatch) runRows(ctx context.Context, remainingRows int) error {
	viewPort := func(port ort.Port) []float32 { return viewFloats(d.ports.Bytes[port.Offset:])[:abi.Size(port.Shape)] }
	for remainingRows > 0 {
		rowBucket, kvBucket := 0, 0
		if remainingRows > maxUnbatchedRows {
			rowBucket = 1
		}
		d.rowCount = min(graphRowCounts[rowBucket], remainingRows)
		if d.kind == attentionKind {
			kvBucket, _ = slices.BinarySearch(d.kvLengths, d.kvEnd()-d.kvStart())
		}
		g := d.graphs[kvBucket][rowBucket]
		for i, write := range g.inputWriters {
			write(d, viewPort(g.Inputs[i]))
		}
		if err := d.runtime.Run(ctx, &g.Graph); err != nil {
			return err
		}
		for i, read := range g.outputReaders {
			read(d, viewPort(g.Outputs[i]))
		}
		d.firstRow += d.rowCount
		remainingRows -= d.rowCount
	}
	return nil
}
