package cpu

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// rowOp computes one row of a value.
type rowOp func(w *worker, row int)

// rowJob runs a fused chain of elementwise and row-wise ops on each row, so that the intermediate values
// stay in cache and need no arena memory.
type rowJob struct {
	*program
	rows   abi.Rows
	ops    []rowOp
	locals []*value
}

func (s *rowJob) prepare() int { return s.program.rows[s.rows] }

func (s *rowJob) RunTasks(workerIndex, first, end int) {
	for row := first; row < end; row++ {
		for _, op := range s.ops {
			op(s.workers[workerIndex], row)
		}
	}
}

func (c *compiler) appendOp(rows abi.Rows, op rowOp) {
	c.rowJobs[rows].ops = append(c.rowJobs[rows].ops, op)
}

func (c *compiler) addRowOp(n *plan.Node) {
	var y *value
	if n.Kind != abi.History {
		y = c.allocateRowOutput(n)
	}
	c.appendOp(n.Rows, rowCompilers[n.Op](c, n, y))
}

// allocateRowOutput allocates a row op's result: in the worker's local memory if only its own rowJob reads
// it, and otherwise in the arena.
func (c *compiler) allocateRowOutput(n *plan.Node) *value {
	if c.schedule.IsLiveOut(n) || slices.ContainsFunc(n.Users, func(user *plan.Node) bool { return c.readsArena(user, n) }) {
		return c.allocateOutput(n)
	}
	s := c.rowJobs[n.Rows]
	y := &value{bytes: 4 * n.Size(), storage: inWorker, Buffer: plan.Buffer{Size: 4 * n.Size(), First: len(s.ops), Last: len(s.ops)}}
	c.values[n] = y
	s.locals = append(s.locals, y)
	return y
}

// readsArena reports whether user reads n from outside the rowJob that computes it.
func (c *compiler) readsArena(user, n *plan.Node) bool {
	if user.Op.Class() == abi.MatMul {
		return n.Kind == abi.Index || !c.quantizesInput(user)
	}
	return user.Op.Has(abi.MixesTokens) || user.Op.Has(abi.SelectsRows)
}
