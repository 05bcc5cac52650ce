package abi

import "fmt"

// Spec is one entry of the op table. The planner, the scheduler and the devices query its class,
// properties and state, and keep no op lists of their own.
type Spec struct {
	Op         Op
	Class      Class
	Properties Property
	State      StateKind
	// Inputs names the operands. Trailing names that end in "?" are optional, and a last one that ends in "..." is variadic.
	Inputs []string
	// Attrs lists the attributes that the op reads, by their JSON names.
	Attrs []string
	Modes []Mode
	// Shapes and Meaning are the op's row in docs/ops.md. T stands for either leading axis.
	Shapes, Meaning string
	Example         Example

	inferType func(c *typeChecker) Type
	stateSize func(inputs []Type, output Type) int // nil for a Stateless op
}

// Class groups ops by the kind of kernel that runs them.
type Class uint8

// The classes. Only Elementwise and Movement ops may have constant inputs alone; the host then
// constant-folds them at load.
const (
	Source      Class = iota // has no inputs
	MatMul                   // multiplies by a weight matrix
	Sequence                 // accesses state or the rows of other tokens
	RowWise                  // computes a row from the same row of its inputs
	Elementwise              // computes an element from the matching element of its inputs
	Movement                 // rearranges elements
)

// Property is a set of flags that constrain how an op is scheduled.
type Property uint8

// The properties.
const (
	// MixesTokens marks an op that combines the rows of several tokens of a sequence, so it needs
	// a kernel of its own and cannot be fused into a row-wise prologue.
	MixesTokens Property = 1 << iota
	// SelectsRows marks an op that maps token rows to output rows, so its input must be in memory.
	SelectsRows
	// NeedsWholeSequence marks an op that reads later tokens, which rules out chunked prefill.
	NeedsWholeSequence
	// ReadsPosition marks an op outside the Sequence class that reads its token's position.
	ReadsPosition
	// ReadsLargeTable marks an op that reads a few rows of its constant input, on the host. The input may have
	// MaxTableRows rows, and no device copies it.
	ReadsLargeTable
)

// StateKind is the kind of memory that an op keeps between steps.
type StateKind uint8

// The state kinds.
const (
	Stateless StateKind = iota
	// KVCache state has one row for each token, or for each block of tokens. It is paged, and rolls back by truncation.
	KVCache
	// Recurrent state has a fixed size for each sequence, and rolls back only to a checkpoint.
	Recurrent
)

// Example is a small valid use of an op, from which the conformance suite builds a test for every
// device. The op must be numerically stable when all float inputs are in (0, 0.5).
type Example struct {
	Attrs  Attrs
	Inputs []Type
}

// Signature describes what a released plugin can depend on: the op's name, input count, attributes and modes.
func (s *Spec) Signature() string { return fmt.Sprint(s.Op, " ", len(s.Inputs), " ", s.Attrs, s.Modes) }

// Specs returns the op table.
func Specs() []Spec { return specs }

var specByOp = func() map[Op]*Spec {
	byOp := make(map[Op]*Spec, len(specs))
	for i := range specs {
		byOp[specs[i].Op] = &specs[i]
	}
	return byOp
}()

// Class returns the class of an op in the table.
func (op Op) Class() Class { return specByOp[op].Class }

// Has reports whether op is in the table and has the property.
func (op Op) Has(property Property) bool {
	spec := specByOp[op]
	return spec != nil && spec.Properties&property != 0
}

// NeedsWholeSequence reports whether op, in the given mode, reads later tokens of its sequence.
func (op Op) NeedsWholeSequence(mode Mode) bool {
	return op.Has(NeedsWholeSequence) || mode == Bidirectional
}

// State returns the kind of state that an op in the table keeps.
func (op Op) State() StateKind { return specByOp[op].State }

// StateSize returns the number of state elements of a validated node with the given input and output
// types: per row for KVCache, per sequence for Recurrent, and 0 for Stateless.
func (op Op) StateSize(inputs []Type, output Type) int {
	if op.State() == Stateless {
		return 0
	}
	return specByOp[op].stateSize(inputs, output)
}

func newExample(attrs Attrs, inputs ...Type) Example { return Example{attrs, inputs} }

func tokenType(shape ...int) Type  { return Type{Rows: TokenRows, Shape: shape} }
func staticType(shape ...int) Type { return Type{Shape: shape} }
func cacheType(shape ...int) Type  { return Type{Kind: History, Rows: TokenRows, Shape: shape} }

// indexType is the type of count indices below limit for each token.
func indexType(limit, count int) Type {
	return Type{Kind: Index, Rows: TokenRows, Shape: []int{count}, Limit: limit}
}
