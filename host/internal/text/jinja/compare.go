package jinja

import (
	"cmp"
	"slices"
	"strings"
)

var comparisons = map[string]func(a, b any) bool{
	"==": isEqual,
	"!=": func(a, b any) bool { return !isEqual(a, b) },
	"<":  func(a, b any) bool { return compareValues(a, b) < 0 },
	"<=": func(a, b any) bool { return compareValues(a, b) <= 0 },
	">":  func(a, b any) bool { return compareValues(a, b) > 0 },
	">=": func(a, b any) bool { return compareValues(a, b) >= 0 },
	"in": func(a, b any) bool { return containsItem(b, a) },
}

func isEqual(a, b any) bool {
	switch a := a.(type) {
	case Text:
		b, ok := b.(Text)
		return ok && a.Value == b.Value
	case undefined:
		return is[undefined](b)
	case *List:
		b, ok := b.(*List)
		return ok && a.isTuple == b.isTuple && slices.EqualFunc(a.Items, b.Items, isEqual)
	case *Dict:
		b, ok := b.(*Dict)
		if !ok || len(a.keys) != len(b.keys) {
			return false
		}
		for i, key := range a.keys {
			if j := b.find(key); j < 0 || !isEqual(a.values[i], b.values[j]) {
				return false
			}
		}
		return true
	case function:
		return false // Go functions are not comparable
	case bool, int64, float64:
		_, ok := getNumber(b)
		return ok && compareValues(a, b) == 0
	}
	return a == b
}

func compareValues(a, b any) int {
	if is[int64](a) && is[int64](b) {
		return cmp.Compare(a.(int64), b.(int64))
	}
	x, okX := getNumber(a)
	y, okY := getNumber(b)
	switch {
	case okX && okY:
		return cmp.Compare(x, y)
	case is[Text](a) && is[Text](b):
		return strings.Compare(a.(Text).Value, b.(Text).Value)
	case !is[*List](a) || !is[*List](b):
		fail("cannot order %s and %s", describeType(a), describeType(b))
	}
	return slices.CompareFunc(a.(*List).Items, b.(*List).Items, compareItems)
}

// compareItems orders list elements and sort keys, where equal values need not be orderable.
func compareItems(a, b any) int {
	if isEqual(a, b) {
		return 0
	}
	return compareValues(a, b)
}

func containsItem(container, item any) bool {
	switch c := container.(type) {
	case Text:
		needle := asText(item).Value
		return strings.Contains(maskLiterals(c, needle), needle)
	case *Dict:
		return c.find(item) >= 0
	}
	return slices.ContainsFunc(listElements(container), func(e any) bool { return isEqual(e, item) })
}
