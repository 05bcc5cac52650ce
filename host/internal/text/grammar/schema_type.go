package grammar

import (
	"math"
	"slices"

	"github.com/tidwall/gjson"
)

// typeSet is a set of JSON types, in which a number is an integer or a fraction.
type typeSet uint8

const (
	typeNull typeSet = 1 << iota
	typeBoolean
	typeInteger
	typeFraction
	typeString
	typeArray
	typeObject
	anyType = typeObject<<1 - 1
)

var typesByName = map[string]typeSet{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeInteger | typeFraction,
	"string": typeString, "array": typeArray, "object": typeObject,
}

func getType(v *jsonValue) typeSet {
	switch {
	case v.hasType(gjson.Null):
		return typeNull
	case v.IsBool():
		return typeBoolean
	case v.hasType(gjson.String):
		return typeString
	case v.IsArray():
		return typeArray
	case v.IsObject():
		return typeObject
	case v.Num == math.Trunc(v.Num):
		return typeInteger
	}
	return typeFraction
}

// getAllowedTypes returns the types that c allows.
func (w *schemaWriter) getAllowedTypes(c conjunction) typeSet {
	// The only supported "not" is one that rejects every value.
	if len(c.collect("not")) > 0 || slices.ContainsFunc(c.schemas, func(s *jsonValue) bool { return s.hasType(gjson.False) }) {
		return 0
	}
	types := anyType
	for _, keyword := range c.collect("type") {
		var named typeSet
		for _, name := range keyword.Array() {
			if typesByName[name.Str] == 0 {
				w.fail(keyword, "%.20s is not a type", name.Raw)
			}
			named |= typesByName[name.Str]
		}
		types &= named
	}
	return types
}

// getGeneratedTypes returns the allowed types or, if the schema names none, the type that its keywords imply.
func (w *schemaWriter) getGeneratedTypes(c conjunction) typeSet {
	switch types := w.getAllowedTypes(c); {
	case types != anyType:
		return types
	case c.collect("properties") != nil || c.collect("required") != nil:
		return typeObject
	case c.collect("items") != nil || c.collect("prefixItems") != nil:
		return typeArray
	case c.collect("pattern") != nil:
		return typeString
	}
	return anyType
}

// writeByType returns the expression for c, whose choices are all expanded. It ignores const and enum.
func (w *schemaWriter) writeByType(c conjunction) string {
	types := w.getGeneratedTypes(c)
	var choices []string
	addType := func(t typeSet, expression func(conjunction) string) {
		if types&t != 0 {
			choices = append(choices, expression(c))
		}
	}
	addType(typeObject, w.writeObject)
	addType(typeArray, w.writeArray)
	addType(typeString, w.writeString)
	addType(typeInteger, func(c conjunction) string { return w.writeNumber(c, types&typeFraction != 0) })
	addType(typeBoolean, func(conjunction) string { return w.writeConstants("true", "false") })
	addType(typeNull, func(conjunction) string { return w.writeConstants("null") })
	return Either(choices)
}
