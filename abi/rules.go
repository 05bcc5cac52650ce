package abi

import (
	"fmt"
	"slices"
)

// typeChecker applies an op's shape rule to one node. A rule calls require, which records the first
// failure, and must not index a shape after the check that guards it has failed.
type typeChecker struct {
	*Node
	in  []Type
	err error
}

// require records the message unless ok, and reports whether every check so far has passed.
func (c *typeChecker) require(ok bool, format string, args ...any) bool {
	if !ok && c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
	return c.err == nil
}

// operandSpec constrains the type of an input.
type operandSpec struct {
	kind             Kind
	rows             []Rows
	minRank, maxRank int
}

func (o operandSpec) String() string {
	kind := [...]string{Float: "a float", Index: "an index", History: "a history", Selection: "a selection", blockHistory: "a history"}[o.kind]
	rows := "token or output rows"
	if len(o.rows) == 1 {
		rows = [...]string{Static: "no rows (static)", TokenRows: "token rows", OutputRows: "output rows"}[o.rows[0]]
	}
	return fmt.Sprintf("%s value with %s and rank in [%d, %d]", kind, rows, o.minRank, o.maxRank)
}

func (o operandSpec) matchesKind(t Type) bool {
	if t.Kind == History {
		return o.kind == blockHistory || o.kind == History && t.Stride == 0
	}
	return o.kind == t.Kind
}

var (
	anyRows   = []Rows{TokenRows, OutputRows}
	tokenRows = []Rows{TokenRows}
	noRows    = []Rows{Static}
)

func activationOperand(rank int) operandSpec { return operandSpec{Float, anyRows, rank, rank} }
func tokenOperand(rank int) operandSpec      { return operandSpec{Float, tokenRows, rank, rank} }
func constantOperand(rank int) operandSpec   { return operandSpec{Float, noRows, rank, rank} }

var (
	vectorOperand  = operandSpec{Float, anyRows, 1, MaxRank}
	indexOperand   = operandSpec{Index, anyRows, 1, MaxRank}
	kvCacheOperand = operandSpec{History, tokenRows, 2, 2}
)

// checkOperands checks the inputs that are present against their constraints.
func (c *typeChecker) checkOperands(operands ...operandSpec) bool {
	for i, t := range c.in {
		expected := operands[i]
		c.require(expected.matchesKind(t) && slices.Contains(expected.rows, t.Rows) &&
			len(t.Shape) >= expected.minRank && len(t.Shape) <= expected.maxRank, "input %d is %v, expected %v", i, t, expected)
	}
	return c.err == nil
}

func (c *typeChecker) checkAxis(t Type) bool {
	return c.require(c.Axis >= 0 && c.Axis < len(t.Shape), "axis is %d, must be in [0, %d)", c.Axis, len(t.Shape))
}

func (c *typeChecker) checkIndexRange(index Type, length int) bool {
	return c.require(index.Limit <= length, "indices reach %d in an axis of length %d", index.Limit-1, length)
}

func withAxis(t Type, axis, length int) Type {
	t.Shape = slices.Clone(t.Shape)
	t.Shape[axis] = length
	return t
}

func withLast(t Type, length int) Type { return withAxis(t, len(t.Shape)-1, length) }

func inferIndexSource(c *typeChecker) Type {
	c.require(c.Count >= 1 && c.Count <= MaxAxis, "count is %d, must be in [1, %d]", c.Count, MaxAxis)
	return Type{Kind: Index, Rows: TokenRows, Limit: c.Count}
}

func inferInput(c *typeChecker) Type {
	c.require(c.Name != "", "name is missing")
	return Type{Rows: TokenRows, Shape: c.Shape}
}

func inferWeight(c *typeChecker) Type {
	c.require(c.Name != "", "name is missing")
	return Type{Shape: c.Shape}
}

func inferConstant(c *typeChecker) Type {
	c.err = checkSize(c.Shape, MaxRowSize)
	if c.err == nil {
		c.require(len(c.Values) == Size(c.Shape), "%d values do not fill shape %v", len(c.Values), c.Shape)
	}
	return Type{Shape: c.Shape}
}

// inferProjection is common to the three matmuls: it maps x [..., K] and w [..., N, K] to [..., N].
func (c *typeChecker) inferProjection() Type {
	x, w := c.in[0], c.in[1]
	c.require(x.Last() == w.Last(), "the last axes differ: x has %d and w has %d", x.Last(), w.Last())
	return withLast(x, w.Shape[len(w.Shape)-2])
}

func inferMatMul(c *typeChecker) Type {
	if !c.checkOperands(vectorOperand, constantOperand(2)) {
		return Type{}
	}
	return c.inferProjection()
}

func inferMatMulHeads(c *typeChecker) Type {
	if !c.checkOperands(activationOperand(2), constantOperand(3)) {
		return Type{}
	}
	c.require(c.in[0].Shape[0] == c.in[1].Shape[0], "the head counts differ: x has %d and w has %d", c.in[0].Shape[0], c.in[1].Shape[0])
	return c.inferProjection()
}

func inferMatMulRouted(c *typeChecker) Type {
	if !c.checkOperands(operandSpec{Float, anyRows, 1, 2}, constantOperand(3), operandSpec{Index, anyRows, 1, 1}) {
		return Type{}
	}
	x, w, route := c.in[0], c.in[1], c.in[2]
	c.require(x.Rows == route.Rows, "x and route have different rows")
	c.require(len(x.Shape) == 1 || x.Shape[0] == route.Last(), "x needs one vector for each of the %d selected experts", route.Last())
	c.checkIndexRange(route, w.Shape[0])
	return Type{Rows: x.Rows, Shape: []int{route.Last(), c.inferProjection().Last()}}
}

func inferGather(c *typeChecker) Type {
	if !c.checkOperands(constantOperand(2), operandSpec{Index, anyRows, 0, MaxRank}) {
		return Type{}
	}
	table, index := c.in[0], c.in[1]
	c.checkIndexRange(index, table.Shape[0])
	return Type{Rows: index.Rows, Shape: slices.Concat(index.Shape, table.Shape[1:])}
}

func inferRope(c *typeChecker) Type {
	if c.checkOperands(operandSpec{Float, tokenRows, 1, MaxRank}, constantOperand(1)) {
		c.require(2*c.in[1].Last() <= c.in[0].Last(), "there are more frequencies (%d) than element pairs (%d)", c.in[1].Last(), c.in[0].Last()/2)
		c.require(c.Scale > 0, "scale is %g, must be positive", c.Scale)
	}
	return c.in[0]
}

func inferLastAxisOp(c *typeChecker) Type {
	c.checkOperands(vectorOperand)
	c.require(c.Epsilon >= 0, "epsilon is %g, must not be negative", c.Epsilon)
	return c.in[0]
}

func inferReduction(c *typeChecker) Type {
	if !c.checkOperands(vectorOperand) || !c.checkAxis(c.in[0]) {
		return Type{}
	}
	return withAxis(c.in[0], c.Axis, 1)
}

func inferTopK(c *typeChecker) Type {
	if !c.checkOperands(vectorOperand) {
		return Type{}
	}
	x := c.in[0]
	maxCount := min(x.Last(), MaxTopK)
	c.require(c.Count >= 1 && c.Count <= maxCount, "count is %d, must be in [1, %d]", c.Count, maxCount)
	return Type{Kind: Index, Rows: x.Rows, Shape: withLast(x, c.Count).Shape, Limit: x.Last()}
}

func inferTake(c *typeChecker) Type {
	if !c.checkOperands(vectorOperand, indexOperand) {
		return Type{}
	}
	x, index := c.in[0], c.in[1]
	y := withLast(x, index.Last())
	c.require(x.Rows == index.Rows && slices.Equal(y.Shape, index.Shape), "the leading axes of x and index differ")
	c.checkIndexRange(index, x.Last())
	return y
}

func inferIndicator(c *typeChecker) Type {
	if !c.checkOperands(indexOperand) {
		return Type{}
	}
	index := c.in[0]
	return Type{Rows: index.Rows, Shape: withLast(index, index.Limit).Shape}
}

// inferBroadcast follows NumPy: shapes align at their last axes, and a missing axis or one of length 1
// is repeated. A constant operand applies to every row.
func inferBroadcast(c *typeChecker) Type {
	var y Type
	for _, x := range c.in {
		c.require(x.Kind == Float, "an operand is %v, must be a float value", x)
		if x.Rows != Static {
			c.require(y.Rows == Static || y.Rows == x.Rows, "the operands mix token rows and output rows")
			y.Rows = x.Rows
		}
		if extra := len(x.Shape) - len(y.Shape); extra > 0 {
			y.Shape = slices.Concat(x.Shape[:extra], y.Shape)
		}
		tail := y.Shape[len(y.Shape)-len(x.Shape):]
		for i, n := range x.Shape {
			c.require(n == tail[i] || n == 1 || tail[i] == 1, "the shapes do not broadcast")
			tail[i] = max(n, tail[i])
		}
	}
	return y
}

// getMovedInput returns the first input of a movement op.
func (c *typeChecker) getMovedInput() Type {
	c.require(c.in[0].Kind != History, "only attention can read a history")
	c.require(c.in[0].Kind != Selection, "only attention can read a selection")
	return c.in[0]
}

func inferReshape(c *typeChecker) Type {
	y := c.getMovedInput()
	c.require(checkSize(c.Shape, MaxStaticSize) == nil && Size(c.Shape) == y.Size(), "shape is %v, must have %d elements", c.Shape, y.Size())
	y.Shape = c.Shape
	return y
}

func inferSlice(c *typeChecker) Type {
	x := c.getMovedInput()
	if !c.checkAxis(x) {
		return Type{}
	}
	c.require(c.Start >= 0 && c.Count >= 1 && c.Count <= x.Shape[c.Axis]-c.Start,
		"start %d and count %d do not fit axis %d of length %d", c.Start, c.Count, c.Axis, x.Shape[c.Axis])
	return withAxis(x, c.Axis, c.Count)
}

func inferConcat(c *typeChecker) Type {
	y := c.getMovedInput()
	if !c.checkAxis(y) {
		return Type{}
	}
	length := 0
	for _, x := range c.in {
		if !c.require(x.Kind == Float && x.Rows == y.Rows && len(x.Shape) == len(y.Shape) &&
			slices.Equal(x.Shape, withAxis(y, c.Axis, x.Shape[c.Axis]).Shape), "the inputs differ outside axis %d", c.Axis) {
			return Type{}
		}
		length += x.Shape[c.Axis]
	}
	return withAxis(y, c.Axis, length)
}

func inferTranspose(c *typeChecker) Type {
	x := c.getMovedInput()
	c.require(len(c.Order) == len(x.Shape), "order is %v, needs %d axes", c.Order, len(x.Shape))
	y := x
	y.Shape = make([]int, len(x.Shape))
	for axis, length := range x.Shape {
		outputAxis := slices.Index(c.Order, axis)
		if !c.require(outputAxis >= 0, "order %v lacks axis %d", c.Order, axis) {
			return Type{}
		}
		y.Shape[outputAxis] = length
	}
	return y
}
