package abi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Types validates the entry and returns the type of each node.
func (e *Entry) Types() ([]Type, error) {
	types := make([]Type, 0, len(e.Nodes))
	for i := range e.Nodes {
		t, err := Infer(&e.Nodes[i], types)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.Nodes[i].describeLocation(i), err)
		}
		types = append(types, t)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Outputs)) {
		if i := e.Outputs[name]; i < 0 || i >= len(types) || types[i].Kind != Float {
			return nil, fmt.Errorf("output %q is node %d, which is not a node with a float value", name, i)
		}
	}
	return types, e.checkFoldingCost(types)
}

func (n *Node) describeLocation(index int) string {
	if n.At != "" {
		return fmt.Sprintf("%s (node %d)", strings.Map(replaceUnprintable, n.At), index)
	}
	return fmt.Sprintf("node %d", index)
}

func replaceUnprintable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}

// Validate checks everything about a graph that needs no model file. No kernel that follows the op
// table reads or writes out of bounds on a graph that passes this and CheckWeights.
func (g *Graph) Validate() error {
	switch {
	case g.ABI != Version:
		return fmt.Errorf("the graph is of ABI version %d; this host reads version %d", g.ABI, Version)
	case g.Entry(EntryMain) == nil:
		return fmt.Errorf("the graph has no entry %q", EntryMain)
	case g.Context < 1 || g.Context > MaxContext:
		return fmt.Errorf("context is %d, must be in [1, %d]", g.Context, MaxContext)
	}
	for i := range g.Entries {
		e := &g.Entries[i]
		if g.Entry(e.Name) != e {
			return fmt.Errorf("two entries are named %q", e.Name)
		}
		if err := e.validate(); err != nil {
			return fmt.Errorf("entry %q: %w", e.Name, err)
		}
	}
	return g.validateImageEncoder()
}

func (e *Entry) validate() error {
	if len(e.Nodes) > MaxNodes {
		return fmt.Errorf("%d nodes; the limit is %d", len(e.Nodes), MaxNodes)
	}
	types, err := e.Types()
	if err != nil {
		return err
	}
	if len(e.Outputs) == 0 {
		return errors.New("there are no outputs")
	}
	for _, name := range slices.Sorted(maps.Keys(e.Outputs)) {
		t := types[e.Outputs[name]]
		expected := t
		switch name {
		case OutputLogits:
			expected = Type{Rows: OutputRows, Shape: []int{cmp.Or(e.Vocabulary(), t.Last())}}
		case OutputHidden:
			expected = Type{Rows: TokenRows, Shape: []int{t.Last()}}
		case OutputEmbedding:
			expected = Type{Rows: OutputRows, Shape: []int{t.Last()}}
		case OutputScore:
			expected = Type{Rows: OutputRows, Shape: []int{1}}
		}
		if t.Rows == Static {
			return fmt.Errorf("output %q depends on no token", name)
		}
		if t.Rows != expected.Rows || !slices.Equal(t.Shape, expected.Shape) {
			return fmt.Errorf("output %q is %v, expected %v", name, t, expected)
		}
	}
	inputs := map[string]bool{}
	ropeStart := 0
	for i, n := range e.Nodes {
		if n.Op == OpRopeAxes && n.Start != 0 {
			ropeStart = cmp.Or(ropeStart, n.Start)
			if n.Start != ropeStart {
				return fmt.Errorf("%s: start is %d, must be 0 or %d, as in an earlier %s", n.describeLocation(i), n.Start, ropeStart, n.Op)
			}
		}
		if n.Op == OpInput {
			if inputs[n.Name] {
				return fmt.Errorf("%s: two inputs are named %q", n.describeLocation(i), n.Name)
			}
			inputs[n.Name] = true
		}
	}
	return nil
}
