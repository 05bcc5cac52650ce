package jinja

var tests = map[string]func(any) bool{
	"defined":   func(v any) bool { return !is[undefined](v) },
	"undefined": is[undefined],
	"none":      func(v any) bool { return v == nil },
	"true":      func(v any) bool { return v == true },
	"false":     func(v any) bool { return v == false },
	"boolean":   is[bool],
	"integer":   func(v any) bool { return is[int64](v) || is[bigInt](v) },
	"float":     is[float64],
	"number":    func(v any) bool { return is[int64](v) || is[bigInt](v) || is[float64](v) || is[bool](v) },
	"string":    is[Text],
	"mapping":   is[*Dict],
	"iterable":  isIterable,
	"sequence":  func(v any) bool { return isIterable(v) && (!is[*List](v) || !v.(*List).isGenerator) },
	"callable":  is[function],
	"even":      func(v any) bool { return hasRemainder(v, int64(2), 0) },
	"odd":       func(v any) bool { return hasRemainder(v, int64(2), 1) },
}

var comparisonNames = map[string]string{
	"eq": "==", "equalto": "==", "ne": "!=", "lt": "<", "lessthan": "<", "le": "<=", "gt": ">", "greaterthan": ">", "ge": ">=",
}

func applyTest(name string, v any, a arguments) bool {
	if test := tests[name]; test != nil {
		return test(v)
	}
	other := a.getRequired(0, "other")
	switch {
	case name == "divisibleby":
		return hasRemainder(v, other, 0)
	case name == "sameas":
		return isIdentical(v, other)
	case comparisons[name] != nil:
		return comparisons[name](v, other)
	case comparisonNames[name] == "":
		fail("the test %q is unknown", name)
	}
	return comparisons[comparisonNames[name]](v, other)
}

func hasRemainder(v, divisor any, remainder int64) bool {
	return isEqual(applyOperator("%", v, divisor), remainder)
}

// isIdentical is Python's "is". Equal scalars of the same type count as one object.
func isIdentical(a, b any) bool {
	if is[*List](a) || is[*Dict](a) {
		return a == b
	}
	return is[bool](a) == is[bool](b) && is[float64](a) == is[float64](b) && isEqual(a, b)
}
