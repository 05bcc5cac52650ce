package sdk

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// Tensor is a value in the graph. Its axes are those of one token; the token axis is implied.
type Tensor struct {
	b    *builder
	node int
	axes []Dim
	// indexedAxis is the axis that a tensor of indices refers to.
	indexedAxis Dim
}

const poisoned = -1

// Axis returns axis i; negative numbers count from the end. A poisoned tensor has empty axes.
func (t Tensor) Axis(i int) Dim {
	if i < 0 {
		i += len(t.axes)
	}
	if i < 0 || i >= len(t.axes) {
		if t.b.checkTensors(t) {
			t.b.fail("%v has too few axes", t)
		}
		return Dim{}
	}
	return t.axes[i]
}

// Axes returns all axes.
func (t Tensor) Axes() []Dim { return slices.Clone(t.axes) }

// Last returns the last axis, along which linear layers, norms, Softmax and TopK operate.
func (t Tensor) Last() Dim { return t.Axis(-1) }

func (t Tensor) String() string { return formatAxes(t.axes) }

// findAxis returns the index of the axis.
func (t Tensor) findAxis(axis Dim) (int, bool) {
	if !t.b.checkTensors(t) || !t.b.checkAxes(axis) {
		return 0, false
	}
	i := slices.IndexFunc(t.axes, axis.equals)
	if i < 0 {
		t.b.fail("%v has no axis %v", t, axis)
	}
	return i, i >= 0
}

// checkAxesMatch reports whether axis of t equals otherAxis of u, and records a diagnostic if not.
func (t Tensor) checkAxesMatch(axis Dim, u Tensor, otherAxis Dim) bool {
	if !t.b.checkTensors(t, u) {
		return false
	}
	if !axis.equals(otherAxis) {
		t.b.fail("shape mismatch between %v and %v: %v is not %v", t, u, axis, otherAxis)
	}
	return axis.equals(otherAxis)
}

// withLast returns t's axes with the last one replaced.
func (t Tensor) withLast(last Dim) []Dim {
	return append(slices.Clone(t.axes[:max(0, len(t.axes)-1)]), last)
}

// As reshapes t, or renames its axes.
func (t Tensor) As(axes ...Dim) Tensor {
	if t.b.checkTensors(t) && slices.Equal(shapeOf(axes), shapeOf(t.axes)) {
		t.axes = axes
		return t
	}
	if t.b.checkTensors(t) && t.b.checkAxes(axes...) && abi.Size(shapeOf(axes)) != abi.Size(shapeOf(t.axes)) {
		return t.b.fail("%v cannot be viewed as %s", t, formatAxes(axes))
	}
	return t.addMovement(abi.OpReshape, abi.Attrs{Shape: shapeOf(axes)}, axes)
}

func (t Tensor) addMovement(op abi.Op, attrs abi.Attrs, axes []Dim) Tensor {
	y := t.b.add(op, attrs, axes, t)
	y.indexedAxis = t.indexedAxis
	return y
}

// Split reshapes one axis into several (unflatten), outermost first.
func (t Tensor) Split(axis Dim, parts ...Dim) Tensor {
	i, ok := t.findAxis(axis)
	if !ok {
		return t.b.poison()
	}
	return t.As(replaceAxis(t.axes, i, parts...)...)
}

// Flatten merges all axes into one.
func (t Tensor) Flatten() Tensor { return t.As(mergeAxes(t.axes)) }

// Slice returns the part of an axis that begins at start.
func (t Tensor) Slice(axis Dim, start int, part Dim) Tensor {
	i, ok := t.findAxis(axis)
	if !ok {
		return t.b.poison()
	}
	return t.addMovement(abi.OpSlice, abi.Attrs{Axis: i, Start: start, Count: part.Size}, replaceAxis(t.axes, i, part))
}

// At selects index i of an axis, and removes the axis.
func (t Tensor) At(axis Dim, i int) Tensor { return t.Slice(axis, i, unitAxis).Split(unitAxis) }

// Cut splits an axis into two consecutive parts.
func (t Tensor) Cut(axis, a, b Dim) (Tensor, Tensor) {
	parts := t.cut(axis, a, b)
	return parts[0], parts[1]
}

// Cut3 splits an axis into three consecutive parts.
func (t Tensor) Cut3(axis, a, b, c Dim) (Tensor, Tensor, Tensor) {
	parts := t.cut(axis, a, b, c)
	return parts[0], parts[1], parts[2]
}

func (t Tensor) cut(axis Dim, parts ...Dim) []Tensor {
	pieces := make([]Tensor, len(parts))
	start := 0
	for i, part := range parts {
		pieces[i] = t.Slice(axis, start, part)
		start += part.Size
	}
	if start != axis.Size && t.b.checkTensors(pieces...) {
		t.b.fail("the parts %s do not sum to %v", formatAxes(parts), axis)
	}
	return pieces
}

// Concat concatenates tensors along the given axis of the first.
func (t Tensor) Concat(axis Dim, others ...Tensor) Tensor {
	i, ok := t.findAxis(axis)
	if !ok {
		return t.b.poison()
	}
	for _, u := range others {
		axis = axis.Plus(u.Axis(i))
	}
	return t.b.add(abi.OpConcat, abi.Attrs{Axis: i}, replaceAxis(t.axes, i, axis), append([]Tensor{t}, others...)...)
}

// Swap transposes two axes.
func (t Tensor) Swap(a, b Dim) Tensor {
	i, foundA := t.findAxis(a)
	j, foundB := t.findAxis(b)
	if !foundA || !foundB {
		return t.b.poison()
	}
	axes := slices.Clone(t.axes)
	order := make([]int, len(t.axes))
	for k := range order {
		order[k] = k
	}
	axes[i], axes[j] = axes[j], axes[i]
	order[i], order[j] = order[j], order[i]
	return t.addMovement(abi.OpTranspose, abi.Attrs{Order: order}, axes)
}
