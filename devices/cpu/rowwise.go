package cpu

import (
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/scalar"
)

func init() {
	rowCompilers[abi.OpGather] = (*compiler).compileGather
	rowCompilers[abi.OpPick] = (*compiler).compilePick
	rowCompilers[abi.OpToIndex] = (*compiler).compileToIndex
	rowCompilers[abi.OpTake] = (*compiler).compileTake
	rowCompilers[abi.OpSum] = (*compiler).compileReduction
	rowCompilers[abi.OpMax] = (*compiler).compileReduction
	for op := range vectorOps {
		rowCompilers[op] = (*compiler).compileVectorOp
	}
}

func (c *compiler) compilePick(n *plan.Node, y *value) rowOp {
	x, p := c.getValue(n.In[0]), c.program
	return func(w *worker, row int) { copy(w.row(y, row), w.row(x, p.outputRowIndices[row])) }
}

func (c *compiler) compileToIndex(n *plan.Node, y *value) rowOp {
	x := c.getValue(n.In[0])
	return func(w *worker, row int) {
		indices := kernels.View[int32](w.row(y, row))
		for i, v := range w.floatRow(x, row) {
			indices[i] = scalar.ToIndex(float64(v), n.Limit)
		}
	}
}

// compileVectorOp applies one of vectorOps to each vector along the last axis.
func (c *compiler) compileVectorOp(n *plan.Node, y *value) rowOp {
	apply, epsilon := vectorOps[n.Op], n.Attrs.Epsilon
	x := c.getValue(n.In[0])
	inputLength, outputLength := n.In[0].Last(), n.Last()
	vectorCount := n.Size() / outputLength
	return func(w *worker, row int) {
		dst, src := w.floatRow(y, row), w.floatRow(x, row)
		for i := range vectorCount {
			apply(w, chunkAt(dst, i, outputLength), chunkAt(src, i, inputLength), epsilon)
		}
	}
}

// vectorOps holds the ops that map one vector x to one vector y. Only the norms use epsilon.
var vectorOps = map[abi.Op]func(w *worker, y, x []float32, epsilon float64){
	abi.OpRMSNorm: applyRMSNorm,
	abi.OpLayerNorm: func(w *worker, y, x []float32, epsilon float64) {
		w.Affine(y, x, 1, -w.Sum(x)/float32(len(x)))
		applyRMSNorm(w, y, y, epsilon)
	},
	abi.OpL2Norm: func(w *worker, y, x []float32, epsilon float64) {
		w.Scale(y, x, float32(1/max(math.Sqrt(float64(w.Dot(x, x))), epsilon)))
	},
	abi.OpSoftmax: func(w *worker, y, x []float32, _ float64) {
		maxValue, _ := w.MaxAndAbsMax(x)
		sum := w.ExpAndSum(y, x, maxValue, 1)
		w.Scale(y, y, float32(1/sum))
	},
	abi.OpTopK: func(_ *worker, y, x []float32, _ float64) { selectTopK(kernels.View[int32](y), x) },
	abi.OpIndicator: func(_ *worker, y, x []float32, _ float64) {
		clear(y)
		for _, i := range kernels.View[int32](x) {
			y[i] = 1
		}
	},
}

func applyRMSNorm(w *worker, y, x []float32, epsilon float64) {
	w.Scale(y, x, float32(1/math.Sqrt(float64(w.Dot(x, x))/float64(len(x))+epsilon)))
}

// selectTopK writes the indices of the largest elements of x in descending order, by insertion sort.
func selectTopK(topIndices []int32, x []float32) {
	sortKey := func(v float32) float32 {
		if v != v {
			return minusInf
		}
		return v
	}
	threshold := minusInf
	for i, v := range x {
		if i >= len(topIndices) && !(v > threshold) {
			continue
		}
		last := min(i, len(topIndices)-1)
		position := last
		for ; position > 0 && v > sortKey(x[topIndices[position-1]]); position-- {
			topIndices[position] = topIndices[position-1]
		}
		topIndices[position] = int32(i)
		threshold = sortKey(x[topIndices[last]])
	}
}

func (c *compiler) compileTake(n *plan.Node, y *value) rowOp {
	x := c.getValue(n.In[0])
	index := c.getValue(n.In[1])
	vectorLength := n.In[0].Last()
	count := n.Last()
	return func(w *worker, row int) {
		dst, src := w.floatRow(y, row), w.floatRow(x, row)
		for i, position := range w.indexRow(index, row) {
			dst[i] = src[i/count*vectorLength+int(position)]
		}
	}
}

func (c *compiler) compileGather(n *plan.Node, y *value) rowOp {
	format, vectorLength := n.In[0].Constant.Type, n.Last()
	table := c.getStored(n.In[0].Constant)
	index := c.getValue(n.In[1])
	return func(w *worker, row int) {
		for i, position := range w.indexRow(index, row) {
			w.Decode(format, chunkAt(w.floatRow(y, row), i, vectorLength), chunkAt(table.data, int(position), format.Bytes(vectorLength)))
		}
	}
}

func (c *compiler) compileReduction(n *plan.Node, y *value) rowOp {
	shape, f := n.In[0].Shape, kernels.Add
	if n.Op == abi.OpMax {
		f = kernels.Maximum
	}
	x := c.getValue(n.In[0])
	length := shape[n.Attrs.Axis]
	inner := abi.Size(shape[n.Attrs.Axis+1:])
	outer := n.Size() / inner
	return func(w *worker, row int) {
		for i := range outer {
			dst := chunkAt(w.floatRow(y, row), i, inner)
			src := chunkAt(w.floatRow(x, row), i, length*inner)
			switch {
			case inner > 1:
				copy(dst, src)
				for j := 1; j < length; j++ {
					w.Binary(f, dst, dst, src[j*inner:])
				}
			case f == kernels.Add:
				dst[0] = w.Sum(src)
			default:
				maxValue, absMax := w.MaxAndAbsMax(src)
				dst[0] = min(maxValue, absMax) // maxValue, or NaN if src has one
			}
		}
	}
}
