package npu

import (
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// lowerRope takes its cosines and sines from the host, because F16 is too coarse for the angles.
func (l *lowering) lowerRope(n *plan.Node) string {
	headDim, pairCount := n.Last(), n.In[1].Last()
	headCount := n.Size() / headDim
	var inverseFrequencies []float64
	cosSin := l.addRowInput([]int{2, pairCount}, func(d *dispatch, row int, x []float32) {
		if inverseFrequencies == nil { // evaluated on first use, because Estimate must read no weights
			inverseFrequencies = n.In[1].Constant.Float64s()
		}
		for j, frequency := range inverseFrequencies {
			sin, cos := math.Sincos(float64(d.positions[d.firstRow+row]) * frequency)
			x[j] = float32(n.Attrs.Scale * cos)
			x[pairCount+j] = float32(n.Attrs.Scale * sin)
		}
	})
	x := l.reshape(l.getValue(n.In[0]), l.rowCount, headCount, headDim)
	cos := l.slice(cosSin, 1, 0, 1)
	sin := l.slice(cosSin, 1, 1, 2)
	rotary := l.slice(x, 2, 0, 2*pairCount)
	pairAxis, halfLength := 2, pairCount // NeoX style
	if n.Attrs.Mode == abi.Adjacent {
		cos = l.reshape(cos, l.rowCount, 1, pairCount, 1)
		sin = l.reshape(sin, l.rowCount, 1, pairCount, 1)
		rotary = l.reshape(rotary, l.rowCount, headCount, pairCount, 2)
		pairAxis = 3
		halfLength = 1
	}
	a := l.slice(rotary, pairAxis, 0, halfLength)
	b := l.slice(rotary, pairAxis, halfLength, 2*halfLength)
	y := l.concat(pairAxis, l.Op("Sub", l.Op("Mul", a, cos), l.Op("Mul", b, sin)), l.Op("Add", l.Op("Mul", a, sin), l.Op("Mul", b, cos)))
	if 2*pairCount < headDim {
		y = l.concat(2, l.reshape(y, l.rowCount, headCount, 2*pairCount), l.slice(x, 2, 2*pairCount, headDim))
	}
	return l.reshape(y, l.getShape(n)...)
}

// lowerKVCache declares the graph input [KV heads, kvLength, headDim]. The host has already appended the new rows.
func (l *lowering) lowerKVCache(n *plan.Node) string {
	s := l.states[n.State]
	return l.addInputAt(s.stagingOffset, []int{s.headCount, l.kvLength, s.headDim}, s.stageKV)
}

// maskedScore is the additive attention mask of a position that a query must not attend to. It is finite in F16.
const maskedScore = -30000

func (l *lowering) lowerAttention(n *plan.Node) string {
	keys, values := n.In[1], n.In[2]
	headCount, kvHeadCount := n.Shape[0], keys.Shape[0]
	groupByKVHead := func(x string, lastAxis int) string {
		return l.reshape(x, kvHeadCount, headCount/kvHeadCount*l.rowCount, lastAxis)
	}

	q := l.transpose(l.Op("Mul", l.getValue(n.In[0]), l.Scalar(n.Attrs.Scale)), 1, 0, 2)
	scores := l.Op("MatMul", groupByKVHead(q, keys.Last()), l.transpose(l.getValue(keys), 0, 2, 1))
	scores = l.reshape(scores, headCount, l.rowCount, l.kvLength)
	if softCap := n.Attrs.SoftCap; softCap != 0 {
		scores = l.Op("Mul", l.Op("Tanh", l.Op("Div", scores, l.Scalar(softCap))), l.Scalar(softCap))
	}
	scores = l.Op("Add", scores, l.addRowInput([]int{l.kvLength}, writeCausalMask))
	var probabilities string
	if len(n.In) > 3 {
		sinks := l.Op("Expand", l.reshape(l.getValue(n.In[3]), headCount, 1, 1), l.List(headCount, l.rowCount, 1))
		probabilities = l.slice(l.Op("Softmax", l.concat(2, scores, sinks)), 2, 0, l.kvLength)
	} else {
		probabilities = l.Op("Softmax", scores)
	}
	y := l.Op("MatMul", groupByKVHead(probabilities, l.kvLength), l.getValue(values))
	y = l.reshape(y, headCount, l.rowCount, values.Last())
	return l.transpose(l.slice(y, 2, 0, n.Attrs.Count), 1, 0, 2)
}

func writeCausalMask(d *dispatch, row int, mask []float32) {
	position := d.positions[d.firstRow+row]
	for j := range mask {
		mask[j] = maskedScore
	}
	clear(mask[d.windowStart(position)-d.kvStart() : position+1-d.kvStart()])
}
