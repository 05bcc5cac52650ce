package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// The dispatch tables. The file that implements an op registers it in its init function, in the one
// table that the op's properties select: see hasKernel.
var (
	// sourceFillers write a source op's rows from the current batch.
	sourceFillers = map[abi.Op]func(p *program, n *plan.Node, y *value){}
	// anchorCompilers compile a matmul, or an op that mixes tokens, to a job. They allocate its result.
	anchorCompilers = map[abi.Op]func(c *compiler, n *plan.Node) job{}
	// rowCompilers compile any other op to a function of one row. y is its result, or nil for a KV cache write.
	rowCompilers = map[abi.Op]func(c *compiler, n *plan.Node, y *value) rowOp{}
)

// hasKernel reports whether n's op is in the table in which the compiler looks it up.
func hasKernel(n *plan.Node) bool {
	switch {
	case n.Class() == abi.Source:
		return sourceFillers[n.Op] != nil
	case n.IsAnchor():
		return anchorCompilers[n.Op] != nil
	}
	return rowCompilers[n.Op] != nil
}
