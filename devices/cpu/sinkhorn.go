package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/scalar"
)

func init() { rowCompilers[abi.OpSinkhorn] = (*compiler).compileSinkhorn }

// compileSinkhorn uses scalar code, since a row of the matrix is shorter than a vector.
func (c *compiler) compileSinkhorn(n *plan.Node, y *value) rowOp {
	x := c.getValue(n.In[0])
	return func(w *worker, row int) {
		copy(w.row(y, row), w.row(x, row))
		scalar.NormalizeSinkhorn(w.floatRow(y, row), n.Last(), n.Attrs.Count, float32(n.Attrs.Epsilon))
	}
}
