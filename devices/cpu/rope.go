package cpu

import (
	"fmt"
	"math"
	"sync"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/scalar"
)

func init() {
	rowCompilers[abi.OpRope] = (*compiler).compileRope
	rowCompilers[abi.OpRopeAxes] = (*compiler).compileRope
}

// ropeTableKey identifies a table of sines and cosines that several rope nodes can share.
type ropeTableKey struct {
	frequencies *plan.Constant
	mode        abi.Mode
	scale       float64
	axes        string // formatted
	start       int
}

// getRopeTable returns [tokens][2][rotaryDim]: each element's cosine, then the signed sine that multiplies its pair.
func (c *compiler) getRopeTable(n *plan.Node) *value {
	key := ropeTableKey{n.In[1].Constant, n.Attrs.Mode, n.Attrs.Scale, fmt.Sprint(n.Attrs.Axes), n.Attrs.Start}
	if table := c.ropeTables[key]; table != nil {
		table.Last = c.stageIndex
		return table
	}
	p, pairCount := c.program, n.In[1].Last()
	table := c.allocateTemporary(c.planned.MaxTokens, 4*4*pairCount)
	c.ropeTables[key] = table
	frequencies := sync.OnceValue(key.frequencies.Float64s) // an estimate must read no weights
	c.appendOp(abi.TokenRows, func(w *worker, row int) {
		cosines := chunkAt(w.floatRow(table, row), 0, 2*pairCount)
		sines := chunkAt(w.floatRow(table, row), 1, 2*pairCount)
		token := p.tokens[row]
		position := scalar.Position{int32(token.position)}
		if n.Op == abi.OpRopeAxes {
			position = p.batch.Sequences[token.sequence].Media.GetCoordinates(token.position + key.start)
		}
		for j, frequency := range frequencies() {
			a, b := 2*j, 2*j+1
			if key.mode == abi.Halves {
				a = j
				b = j + pairCount
			}
			sin, cos := math.Sincos(scalar.GetPairPosition(position, n.Attrs.Axes, j) * frequency)
			cosines[a] = float32(key.scale * cos)
			sines[b] = float32(key.scale * sin)
			cosines[b] = cosines[a]
			sines[a] = -sines[b]
		}
	})
	return table
}

func (c *compiler) compileRope(n *plan.Node, y *value) rowOp {
	table := c.getRopeTable(n)
	x := c.getValue(n.In[0])
	headDim := n.Last()
	rotaryDim := 2 * n.In[1].Last()
	isInterleaved := n.Attrs.Mode == abi.Adjacent
	headCount := n.Size() / headDim
	return func(w *worker, row int) {
		cosines := w.floatRow(table, row)[:rotaryDim]
		sines := w.floatRow(table, row)[rotaryDim:]
		for head := range headCount {
			dst := chunkAt(w.floatRow(y, row), head, headDim)
			src := chunkAt(w.floatRow(x, row), head, headDim)
			copy(dst[rotaryDim:], src[rotaryDim:])
			if isInterleaved {
				w.RotatePairs(dst[:rotaryDim], src, cosines, sines)
			} else {
				w.RotateHalves(dst[:rotaryDim], src, cosines, sines)
			}
		}
	}
}
