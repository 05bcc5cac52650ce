package plan

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// splitSlicedMatMuls gives each slice of a fused matmul (QKV, or gate and up)
// its own matmul over those rows of the weight, so that fused and separate weights get the same schedule.
func splitSlicedMatMuls(e *Entry) {
	for _, n := range e.Nodes {
		if n.Constant != nil || n.Op.Class() != abi.MatMul || n.Output || !isOnlySliced(n) {
			continue
		}
		for _, slice := range n.Users {
			slice.FirstRow = n.FirstRow + slice.Attrs.Start
			slice.Op = n.Op
			slice.Attrs = n.Attrs
			slice.In = slices.Clone(n.In)
		}
	}
}

// isOnlySliced reports whether n's users all slice its last axis, with lengths that sum to at most its own.
func isOnlySliced(n *Node) bool {
	slicedLength := 0
	for _, user := range n.Users {
		if user.Op != abi.OpSlice || !slices.Equal(user.In[0].Shape, n.Shape) || user.Attrs.Axis != len(n.Shape)-1 {
			return false
		}
		slicedLength += user.Attrs.Count
	}
	return slicedLength <= n.Last()
}

// rowSelection is an op that copies some token rows to the output rows.
type rowSelection struct {
	op   abi.Op
	mode abi.Mode
}

var (
	pick      = rowSelection{op: abi.OpPick}
	poolFirst = rowSelection{abi.OpPool, abi.First}
)

func (s rowSelection) matches(n *Node) bool { return n.Op == s.op && n.Attrs.Mode == s.mode }

// hoist moves the selection above every op whose other rows are unused. That skips most of the last
// layer during prefill, and in an encoder with CLS pooling.
func (s rowSelection) hoist(e *Entry) {
	isHoisted := make([]bool, len(e.Nodes))
	for _, n := range slices.Backward(e.Nodes) {
		if !n.isView() {
			isHoisted[n.ID] = n.Rows == abi.TokenRows && !n.Output && commutesWithSelection(n) &&
				!slices.ContainsFunc(n.Users, func(user *Node) bool { return !s.matches(user) && !isHoisted[user.ID] })
		}
	}
	keepsTokenRows := func(in *Node) bool { return in.Rows == abi.TokenRows && !isHoisted[in.ViewSource().ID] }
	for _, n := range e.Nodes {
		if isHoisted[n.ID] && slices.ContainsFunc(n.In, func(in *Node) bool { return in.Kind == abi.Index && keepsTokenRows(in) }) {
			return // a selection cannot take an index input
		}
	}

	var nodes []*Node
	selections := map[*Node]*Node{}
	selectRows := func(in *Node) *Node {
		source := in.ViewSource()
		if selections[source] == nil {
			selections[source] = &Node{Type: abi.Type{Rows: abi.OutputRows, Shape: source.Shape}, Op: s.op, Attrs: abi.Attrs{Mode: s.mode}, In: []*Node{source}}
			nodes = append(nodes, selections[source])
		}
		view := &Node{Type: abi.Type{Rows: abi.OutputRows, Shape: in.Shape}, Op: abi.OpReshape, In: []*Node{selections[source]}}
		nodes = append(nodes, view)
		return view
	}
	for _, n := range e.Nodes {
		switch {
		case s.matches(n) && n.In[0].Rows == abi.OutputRows:
			n.Op = abi.OpReshape
			n.Attrs = abi.Attrs{}
		case n.isView():
			n.Rows = n.In[0].Rows
		case isHoisted[n.ID]:
			for i, in := range n.In {
				if in.Rows == abi.TokenRows {
					n.In[i] = selectRows(in)
				}
			}
			n.Rows = abi.OutputRows
		}
		nodes = append(nodes, n)
	}
	e.Nodes = nodes
}

func commutesWithSelection(n *Node) bool {
	class := n.Op.Class()
	return class != abi.Source && class != abi.Sequence && !n.Op.Has(abi.ReadsPosition)
}
