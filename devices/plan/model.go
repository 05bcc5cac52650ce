// Package plan holds the intermediate representation (IR) that all devices compile, and its passes:
// constant folding, dead-node elimination, KV cache and recurrent state layout, partitioning across
// devices, operator fusion and buffer assignment. It also validates each batch against the result.
package plan

import (
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// Internal ops exist only in the IR. No plugin can use them, and Partition.Export expresses them in
// ABI ops, so a device needs no kernel for them.
const (
	// OpTransfer receives the value of Node.Origin from an earlier partition.
	OpTransfer abi.Op = "transfer"
	// OpAdapterIndex yields index[T, 1]: the devices.Sequence.Adapter of each row's sequence.
	OpAdapterIndex abi.Op = "adapter_index"
)

// Model is the IR of a graph for one configuration.
type Model struct {
	Config  devices.Config
	Entries []*Entry
	// BlockBytes is the size of one page or slot of each of Config.CacheGroups.
	BlockBytes []int
	// AdapterCount is the number of adapters from AddAdapters.
	AdapterCount int
}

// Entry is an entry point, reduced to the nodes that its configured outputs depend on.
type Entry struct {
	Name    string
	Nodes   []*Node // in topological order, constants included
	Outputs map[string]*Node

	// MaxTokens and MaxOutputs are the row limits of one step.
	MaxTokens, MaxOutputs int
	// The cache groups that the nodes use, as indices in Config.CacheGroups. RecurrentGroup is -1 if there is none.
	PagedGroups    []int
	RecurrentGroup int

	// ReadsMediaLayout is set if a node reads devices.Sequence.Media. RopeStart is the nonzero start of its rope_axes nodes, or 0.
	ReadsMediaLayout bool
	RopeStart        int

	isLowered bool // Lower has rewritten the nodes

	// The constraints that CheckBatch enforces. A limit of 0 is no limit.
	vocabularySize, maxPositions int
	needsWholeSequence           bool
	inputs                       []*Node
}

// Node is a typed op. Its inputs may be views (reshapes), which compute nothing: see ViewSource.
type Node struct {
	abi.Type
	ID    int // index in Entry.Nodes or Partition.Nodes
	Op    abi.Op
	Attrs abi.Attrs
	At    string // the plugin's source position
	In    []*Node

	Constant *Constant // the value of a constant node, which then has no inputs
	State    *State    // the cache memory of a stateful op
	// FirstRow is a matmul's row offset in each matrix of its weight. The matmul reads Last() rows.
	FirstRow int

	// Lower sets Users and Output on nodes that are not views. Both include uses through views.
	Users  []*Node
	Output bool

	// Origin is, for a node of a Partition, the entry's node that it computes or receives.
	Origin *Node
}

func (n *Node) isView() bool { return n.Op == abi.OpReshape && n.Constant == nil }

// ViewSource returns the node that owns n's elements: n itself, unless it is a reshape.
func (n *Node) ViewSource() *Node {
	for n.isView() {
		n = n.In[0]
	}
	return n
}

// Class returns the class of n's op. The internal ops are sources.
func (n *Node) Class() abi.Class {
	if n.Op == OpTransfer || n.Op == OpAdapterIndex {
		return abi.Source
	}
	return n.Op.Class()
}

// IsAnchor reports whether n needs a kernel of its own: a matmul, or an op that mixes tokens.
// All other ops are fused into the prologue or epilogue of an anchor.
func (n *Node) IsAnchor() bool { return n.Class() == abi.MatMul || n.Op.Has(abi.MixesTokens) }

// WeightName returns the name of the first model tensor that n's constant inputs derive from, or "".
func (n *Node) WeightName() string {
	for _, in := range n.In {
		if in.Constant != nil && in.Constant.firstWeightName != "" {
			return in.Constant.firstWeightName
		}
	}
	return ""
}

// Unsupported returns the error with which a device rejects a node that it has no kernel for.
func (n *Node) Unsupported() error { return &devices.UnsupportedOpError{Op: n.Op, Node: n.String()} }

func (n *Node) String() string {
	if n.At == "" {
		return fmt.Sprintf("%s %v", n.Op, n.Type)
	}
	return fmt.Sprintf("%s %v at %q", n.Op, n.Type, n.At)
}

// CheckOps returns the Unsupported error of the first node for which hasKernel is false. It skips
// constants and views, which need no kernel.
func (m *Model) CheckOps(hasKernel func(*Node) bool) error {
	for _, e := range m.Entries {
		for _, n := range e.Nodes {
			if n.Constant == nil && !n.isView() && !hasKernel(n) {
				return n.Unsupported()
			}
		}
	}
	return nil
}

// Entry returns the entry point with the given name, or nil.
func (m *Model) Entry(name string) *Entry {
	for _, e := range m.Entries {
		if e.Name == name {
			return e
		}
	}
	return nil
}

// MaxRows returns the maximum row count of a value with the given leading axis in one step.
func (e *Entry) MaxRows(rows abi.Rows) int {
	if rows == abi.OutputRows {
		return e.MaxOutputs
	}
	return e.MaxTokens
}
