package abi

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// ErrUnknownOp marks a graph that uses an op that was added after this host was built.
var ErrUnknownOp = errors.New("this host has no op")

// Infer applies a node's shape rule, given the types of the nodes before it.
func Infer(n *Node, earlierTypes []Type) (Type, error) {
	spec, known := specByOp[n.Op]
	if !known {
		return Type{}, fmt.Errorf("%w %q; the plugin needs a newer host", ErrUnknownOp, n.Op)
	}
	if err := spec.checkSignature(n); err != nil {
		return Type{}, fmt.Errorf("%s: %w", n.Op, err)
	}
	c := typeChecker{Node: n, in: make([]Type, len(n.Inputs))}
	for i, input := range n.Inputs {
		if input < 0 || input >= len(earlierTypes) {
			return Type{}, fmt.Errorf("%s: input %d is node %d, which is not an earlier one", n.Op, i, input)
		}
		c.in[i] = earlierTypes[input]
		if shape := c.in[i].Shape; len(shape) > 0 && shape[0] > MaxAxis && spec.Class != Movement && !n.Op.Has(ReadsLargeTable) {
			return Type{}, fmt.Errorf("%s: input %d has an axis of length %d, must be at most %d", n.Op, i, shape[0], MaxAxis)
		}
	}
	t := spec.inferType(&c)
	if c.err == nil {
		limit := MaxRowSize
		if t.Rows == Static {
			limit = MaxStaticSize
		}
		c.err = checkSize(t.Shape, limit)
	}
	if c.err != nil {
		return Type{}, fmt.Errorf("%s of %v: %w", n.Op, c.in, c.err)
	}
	return t, nil
}

// checkSignature checks the input count and the attributes, neither of which depends on types.
func (s *Spec) checkSignature(n *Node) error {
	minInputs, maxInputs := len(s.Inputs), len(s.Inputs)
	for minInputs > 0 && strings.HasSuffix(s.Inputs[minInputs-1], "?") {
		minInputs--
	}
	if maxInputs > 0 && strings.HasSuffix(s.Inputs[maxInputs-1], "...") {
		maxInputs = MaxInputs
	}
	if len(n.Inputs) < minInputs || len(n.Inputs) > maxInputs {
		return fmt.Errorf("has %d inputs, expected %v", len(n.Inputs), s.Inputs)
	}
	for _, attr := range [...]struct {
		name string
		set  bool
	}{
		{"name", n.Name != ""}, {"mode", n.Mode != ""}, {"shape", len(n.Shape) > 0}, {"order", len(n.Order) > 0},
		{"values", len(n.Values) > 0}, {"axis", n.Axis != 0}, {"start", n.Start != 0}, {"count", n.Count != 0},
		{"window", n.Window != 0}, {"epsilon", n.Epsilon != 0}, {"scale", n.Scale != 0}, {"soft_cap", n.SoftCap != 0},
		{"stride", n.Stride != 0}, {"multipliers", len(n.Multipliers) > 0}, {"moduli", len(n.Moduli) > 0}, {"separator", n.Separator != 0},
		{"axes", len(n.Axes) > 0},
	} {
		if attr.set && !slices.Contains(s.Attrs, attr.name) {
			return fmt.Errorf("has no attribute %s", attr.name)
		}
	}
	if s.Modes != nil && !slices.Contains(s.Modes, n.Mode) {
		return fmt.Errorf("mode must be one of %v, not %q", s.Modes, n.Mode)
	}
	if slices.ContainsFunc(n.Values, isOutsideFloat32) ||
		isOutsideFloat32(n.Epsilon) || isOutsideFloat32(n.Scale) || isOutsideFloat32(n.SoftCap) {
		return errors.New("has a number that is not a finite float32")
	}
	return nil
}

func isOutsideFloat32(x float64) bool { return !(math.Abs(x) <= math.MaxFloat32) }
