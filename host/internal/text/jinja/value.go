package jinja

import (
	"strconv"
	"unicode/utf8"
)

// undefined is a missing variable or attribute, and holds its name. It prints as an empty string, is false and
// iterates as empty; any other use is an error.
type undefined string

func (u undefined) fail() { fail("%q is undefined", string(u)) }

// bigInt is the decimal text of an integer outside the range of int64. It can only be printed.
type bigInt string

// List is Python's list, tuple or generator. It also represents ranges and dict views.
type List struct {
	Items       []any
	isTuple     bool
	isGenerator bool // a generator, which is true even when empty
}

func newTuple(items ...any) *List { return &List{Items: items, isTuple: true} }

// describeType returns the type of v for an error message. It never includes input text.
func describeType(v any) string {
	switch v := v.(type) {
	case undefined:
		return "the undefined " + strconv.Quote(string(v))
	case nil:
		return "none"
	case Text:
		return "a string"
	case bool:
		return "a boolean"
	case int64:
		return "an integer"
	case float64:
		return "a float"
	case bigInt:
		return "an integer outside int64"
	case *List:
		return "a list"
	case *Dict:
		return "a mapping"
	}
	return "an object"
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func as[T any](v any, expectedType string) T {
	typed, ok := v.(T)
	if !ok {
		fail("expected %s, found %s", expectedType, describeType(v))
	}
	return typed
}

func asText(v any) Text { return as[Text](v, "a string") }

func asInt(v any) int {
	if n, ok := getInteger(v); ok {
		return int(n)
	}
	return int(as[int64](v, "an integer"))
}

func isTruthy(v any) bool {
	switch v := v.(type) {
	case bool:
		return v
	case nil, undefined:
		return false
	case int64:
		return v != 0
	case float64:
		return v != 0
	case Text:
		return v.Value != ""
	case *List:
		return v.isGenerator || len(v.Items) > 0
	case *Dict:
		return len(v.keys) > 0
	}
	return true
}

func isIterable(v any) bool { return is[*List](v) || is[*Dict](v) || is[Text](v) || is[undefined](v) }

// listElements returns the items that a loop over v yields. The caller must not modify the slice.
func listElements(v any) []any {
	switch v := v.(type) {
	case undefined:
		return nil
	case *Dict:
		return v.keys
	case Text:
		var characters []any
		for start := 0; start < len(v.Value); {
			_, size := utf8.DecodeRuneInString(v.Value[start:])
			characters = append(characters, v.Slice(start, start+size))
			start = start + size
		}
		return characters
	}
	return as[*List](v, "an iterable").Items
}

func getLength(v any) int {
	if text, ok := v.(Text); ok {
		return utf8.RuneCountInString(text.Value)
	}
	return len(listElements(v))
}

func unpackValues(value any, count int) []any {
	items := listElements(value)
	if len(items) != count {
		fail("cannot unpack %d values into %d", len(items), count)
	}
	return items
}
