package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	sourceFillers[abi.OpInput] = (*program).fillInput
	sourceFillers[abi.OpTokens] = (*program).fillTokens
	sourceFillers[abi.OpPositions] = (*program).fillPositions
}

// source is a value that each step fills from its batch.
type source struct {
	node  *plan.Node
	value *value
	fill  func(p *program, n *plan.Node, y *value)
}

func (p *program) fillInput(n *plan.Node, y *value) {
	rows := kernels.View[float32](y.data)[:len(p.tokens)*n.Size()]
	clear(rows[copy(rows, p.batch.Inputs[n.Attrs.Name]):]) // a media input may be absent
}

func (p *program) fillTokens(_ *plan.Node, y *value) {
	tokenIDs := kernels.View[int32](y.data)
	for i, startRow := range p.sequenceStartRows {
		copy(tokenIDs[startRow:], p.batch.Sequences[i].Tokens)
	}
}

func (p *program) fillPositions(_ *plan.Node, y *value) {
	positions := kernels.View[int32](y.data)
	for row, t := range p.tokens {
		positions[row] = int32(t.position)
	}
}
