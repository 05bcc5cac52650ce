package abi

import (
	"strconv"
	"strings"
)

// Kind is the element type of a value.
type Kind uint8

// The kinds of value.
const (
	Float   Kind = iota
	Index        // integers in [0, Type.Limit)
	History      // the KV cache of one layer; only Sequence ops read it
	// Selection is, for each token, the ascending indices of Type.CountSelected blocks that it sees. The other elements
	// of its row are undefined.
	Selection

	blockHistory // in an operandSpec only: a History of any stride
)

// Rows is the symbolic leading axis of a value, whose length is known only at run time.
type Rows uint8

// The leading axes.
const (
	Static     Rows = iota // no leading axis: a constant, that is a weight, a literal or a value folded from those
	TokenRows              // one row for each token of the step
	OutputRows             // one row for each token whose outputs are requested
)

// Type is the inferred type of a node's value.
type Type struct {
	Kind  Kind
	Rows  Rows
	Shape []int // of one row
	Limit int   // Index: the exclusive upper bound. History: the sliding window, or 0 for none.
	// Stride is the token count of a block, for a History from store_blocks or a Selection among its rows. Otherwise it is 0.
	Stride int
}

// BlockTokens returns the number of tokens for each row of a History, or in each block of a Selection.
func (t Type) BlockTokens() int { return max(1, t.Stride) }

// CountSelected returns the number of blocks that a Selection has for the token at position.
func (t Type) CountSelected(position int) int { return min(t.Last(), (position+1)/t.BlockTokens()) }

// Size returns the number of elements in one row.
func (t Type) Size() int { return Size(t.Shape) }

// Last returns the length of the last axis; a scalar has length 1.
func (t Type) Last() int {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[len(t.Shape)-1]
}

func (t Type) String() string {
	axes := [][]string{Static: nil, TokenRows: {"tokens"}, OutputRows: {"outputs"}}[t.Rows]
	for _, n := range t.Shape {
		axes = append(axes, strconv.Itoa(n))
	}
	prefix := [...]string{Float: "", Index: "index", History: "history", Selection: "selection"}[t.Kind]
	text := prefix + "[" + strings.Join(axes, ", ") + "]"
	if t.Stride > 0 {
		text += "/" + strconv.Itoa(t.Stride)
	}
	return text
}

// Size returns the element count of a validated shape.
func Size(shape []int) int {
	size := 1
	for _, n := range shape {
		size *= n
	}
	return size
}
