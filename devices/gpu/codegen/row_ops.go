package codegen

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// These configure the templates of row_ops.cuh and the gathers of formats.cuh.
type (
	// rowShape is a row of Count vectors of Width elements.
	rowShape struct{ Count, Width int }
	// selectionConfig is for K indices into each of Count vectors of Width elements.
	selectionConfig struct{ Count, Width, K int }
	// reductionConfig reduces the middle axis of [Outer, Length, Inner].
	reductionConfig struct {
		Op                   cType
		Outer, Length, Inner int
	}
	ropeConfig struct {
		HeadDim, Pairs int
		NeoXStyle      bool // pair j is elements (j, j+Pairs), and not (2j, 2j+1)
	}
	sinkhornConfig struct{ Size, Steps int }
	gatherConfig   struct {
		Format       cType // as in weightLayout
		Count, Width int
		PaddedWidth  int // the row stride of an F32 table
	}
)

// declareOp declares the reader of an elementwise, row-wise or movement op. It returns the reader's
// name and the cost of one element, in loads.
func (r *rowWriter) declareOp(n *plan.Node) (reader string, cost int) {
	if n.Op == abi.OpGather {
		return r.declareGather(n), 1
	}
	w := r.w
	x := r.reader(n.In[0])
	shape := rowShape{Count: n.In[0].Size() / n.In[0].Last(), Width: n.In[0].Last()}
	for _, in := range n.In {
		cost += max(r.costs[in.ViewSource()], 1)
	}
	allocateStatistics := func() string { return r.allocateScratch("float", 4*max(shape.Count, w.warpCount())) }

	switch n.Op {
	case abi.OpPick:
		return x, cost
	case abi.OpRMSNorm, abi.OpL2Norm:
		offset, isOneVector := r.vectorOffsets[n]
		if isOneVector {
			shape.Count = 1
			x = w.declareVariable("[=](int i) { return %s(%s + i); }", x, offset)
		}
		reader = w.declareVariable("op_%s<%s>(%s, %s, %s)", n.Op, w.declareConfig(shape), allocateStatistics(), formatFloat(n.Attrs.Epsilon), x)
		if isOneVector {
			reader = w.declareVariable("[=](int i) { return %s(i - %s); }", reader, offset)
		}
		return reader, cost + 2
	case abi.OpLayerNorm:
		return w.declareVariable("op_layer_norm<%s>(%s, %s, %s, %s)",
			w.declareConfig(shape), allocateStatistics(), allocateStatistics(), formatFloat(n.Attrs.Epsilon), x), cost + 4
	case abi.OpSoftmax:
		return w.declareVariable("op_softmax<%s>(%s, %s, %s)", w.declareConfig(shape), allocateStatistics(), allocateStatistics(), x), cost + 6
	case abi.OpSum:
		return r.declareReduction(n, "Sum", x, cost)
	case abi.OpMax:
		return r.declareReduction(n, "Max", x, cost)
	case abi.OpTopK:
		config := selectionConfig{Count: shape.Count, Width: shape.Width, K: n.Last()}
		indices := r.allocateScratch("int", 4*n.Size())
		return w.declareVariable("op_top_k<%s>(%s, %s, %s)", w.declareConfig(config), indices, r.allocateScratch("u64", 8*w.warpCount()), x), 1
	case abi.OpSinkhorn:
		config := sinkhornConfig{Size: shape.Width, Steps: n.Attrs.Count}
		return w.declareVariable("op_sinkhorn<%s>(%s, %s, %s)", w.declareConfig(config), r.allocateScratch("float", 4*n.Size()), formatFloat(n.Attrs.Epsilon), x), 1
	case abi.OpTake:
		config := selectionConfig{Count: shape.Count, Width: shape.Width, K: n.Last()}
		return w.declareVariable("op_take<%s>(%s, %s)", w.declareConfig(config), x, r.reader(n.In[1])), cost
	case abi.OpIndicator:
		config := selectionConfig{Count: shape.Count, Width: n.Last(), K: shape.Width}
		return w.declareVariable("op_indicator<%s>(%s)", w.declareConfig(config), x), cost * config.K
	case abi.OpToIndex:
		return w.declareVariable("[=](int i) { return to_index(%s(i), %d); }", x, n.Limit), cost + 1
	case abi.OpRope, abi.OpRopeAxes:
		config := ropeConfig{HeadDim: shape.Width, Pairs: n.In[1].Size(), NeoXStyle: n.Attrs.Mode == abi.Halves}
		return w.declareVariable("op_rope<%s>(%s, %s, %s, %s)",
			w.declareConfig(config), r.formatRopeFrequencies(n), r.formatRopePosition(n), formatFloat(n.Attrs.Scale), x), 2*cost + 10
	case abi.OpSlice, abi.OpTranspose:
		return w.declareVariable("[=](int i) { return %s(%s); }", x, formatSourceIndex(n)), cost + 1
	case abi.OpConcat:
		return r.declareConcat(n), cost + 2
	}
	call := r.formatElementwise(n, func(in *plan.Node, index string) string { return fmt.Sprintf("%s(%s)", r.reader(in), index) })
	if len(n.In) == 1 {
		cost += 4 // a transcendental function
	}
	return w.declareVariable("[=](int i) { return %s; }", call), cost + 1
}

// countReadsPerElement estimates how often user evaluates each element of n.
func countReadsPerElement(n, user *plan.Node) int {
	switch user.Op {
	case abi.OpRMSNorm, abi.OpL2Norm, abi.OpRope, abi.OpRopeAxes:
		return 2
	case abi.OpLayerNorm, abi.OpSoftmax:
		return 3
	case abi.OpTopK:
		return 2 // at least, and by few threads
	case abi.OpTake, abi.OpSlice:
		return user.Size() / n.Size()
	}
	return max(1, user.Size()/n.Size())
}

var readRowOpsHeader = sync.OnceValue(func() string { return readHeader("row_ops") })

// formatElementwise returns the call of n's op at index i, with broadcasting. formatOperand returns an input's
// element at an index. An op that has no scalar function in row_ops.cuh is an error.
func (r *rowWriter) formatElementwise(n *plan.Node, formatOperand func(in *plan.Node, index string) string) string {
	if !strings.Contains(readRowOpsHeader(), fmt.Sprintf("float op_%s(", n.Op)) {
		r.w.setError(n.Unsupported())
		return ""
	}
	return fmt.Sprintf("op_%s(%s)", n.Op, formatList(n.In, func(in *plan.Node) string {
		shape := slices.Concat(slices.Repeat([]int{1}, len(n.Shape)-len(in.Shape)), in.Shape)
		return formatOperand(in, formatStridedIndex(n.Shape, func(axis int) int {
			if shape[axis] == 1 {
				return 0
			}
			return abi.Size(shape[axis+1:])
		}))
	}))
}

// formatSourceIndex returns the input index of element i of a slice or a transpose.
func formatSourceIndex(n *plan.Node) string {
	stride := func(axis int) int { return abi.Size(n.In[0].Shape[axis+1:]) }
	if n.Op == abi.OpTranspose {
		return formatStridedIndex(n.Shape, func(axis int) int { return stride(n.Attrs.Order[axis]) })
	}
	return fmt.Sprintf("%d + %s", n.Attrs.Start*stride(n.Attrs.Axis), formatStridedIndex(n.Shape, stride))
}

// formatStridedIndex returns the sum, over the axes of shape, of element i's coordinate times the axis's
// stride. Adjacent axes that are contiguous are merged.
func formatStridedIndex(shape []int, stride func(axis int) int) string {
	var terms []string
	inner := 1
	for axis := len(shape) - 1; axis >= 0; {
		step := stride(axis)
		length := shape[axis]
		for axis--; axis >= 0 && (shape[axis] == 1 || stride(axis) == step*length); axis-- {
			length *= shape[axis]
		}
		switch {
		case step == 0 || length == 1:
		case inner*length == abi.Size(shape):
			terms = append(terms, fmt.Sprintf("(u32)i / %d * %d", inner, step))
		default:
			terms = append(terms, fmt.Sprintf("(u32)i / %d %% %d * %d", inner, length, step))
		}
		inner *= length
	}
	if len(terms) == 0 {
		return "0"
	}
	return strings.Join(terms, " + ")
}

func (r *rowWriter) declareReduction(n *plan.Node, op cType, x string, inputCost int) (reader string, cost int) {
	const maxSerialLength = 16 // the longest axis that each reader reduces by itself
	inner := abi.Size(n.Shape[n.Attrs.Axis+1:])
	config := reductionConfig{Op: op, Outer: n.Size() / inner, Length: n.In[0].Shape[n.Attrs.Axis], Inner: inner}
	if config.Length <= maxSerialLength {
		return r.w.declareVariable("reduce_short_axis<%s>(%s)", r.w.declareConfig(config), x), config.Length * inputCost
	}
	scratch := r.allocateScratch("float", 4*max(n.Size(), r.w.warpCount()))
	return r.w.declareVariable("reduce_axis<%s>(%s, %s)", r.w.declareConfig(config), scratch, x), 1
}

func (r *rowWriter) declareConcat(n *plan.Node) string {
	var branches strings.Builder
	start := 0
	for i, in := range n.In {
		size := abi.Size(in.Shape[n.Attrs.Axis:])
		if i < len(n.In)-1 {
			fmt.Fprintf(&branches, "inner < %d ? ", start+size)
		}
		fmt.Fprintf(&branches, "%s(outer * %d + inner - %d) : ", r.reader(in), size, start)
		start += size
	}
	return r.w.declareVariable("[=](int i) { const int outer = (u32)i / %d, inner = (u32)i %% %[1]d; return %s; }",
		abi.Size(n.Shape[n.Attrs.Axis:]), strings.TrimSuffix(branches.String(), " : "))
}

func (r *rowWriter) declareGather(n *plan.Node) string {
	w := r.w
	format := n.In[0].Constant.Type
	config := gatherConfig{Format: cType(format.String()), Count: n.Size() / n.Last(), Width: n.Last()}
	table := w.weightAddress(n.In[0], 0, n.In[0].Shape[0])
	index := r.reader(n.In[1])
	out := r.allocateScratch("float", 4*n.Size())
	if format == quant.F32 {
		config.Format = "float"
		config.PaddedWidth = plan.RoundUp(config.Width, tileKF32)
		return w.declareVariable("gather_f32<%s>(%s, (const float*)%s, %s)", w.declareConfig(config), out, table, index)
	}
	return w.declareVariable("op_gather<%s>(%s, %s, %s)", w.declareConfig(config), out, table, index)
}

// formatRopeFrequencies returns a pointer to RoPE's frequencies: in shared memory if waitForInputs staged them.
func (r *rowWriter) formatRopeFrequencies(rope *plan.Node) string {
	if staged := r.stagedFrequencies[newRopeTableKey(rope)]; staged != "" {
		return staged
	}
	return "(const u64*)" + r.w.ropeFrequenciesAddress(rope)
}

func (r *rowWriter) formatRopePosition(rope *plan.Node) string {
	switch {
	case rope.Op == abi.OpRope:
		return r.token + ".position"
	case rope.Attrs.Start == 0:
		return "Coordinates(" + r.token + ".coordinates)"
	}
	return "Coordinates(" + r.token + ".earlier_coordinates)"
}
