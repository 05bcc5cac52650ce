package grammar

import (
	"slices"

	"github.com/tidwall/gjson"
)

// getEnumValues returns the intersection of all const and enum keywords, and whether there is any.
func (w *schemaWriter) getEnumValues(c conjunction) (values []*jsonValue, ok bool) {
	var lists [][]*jsonValue
	for _, constant := range c.collect("const") {
		lists = append(lists, []*jsonValue{constant})
	}
	for _, enum := range c.collect("enum") {
		lists = append(lists, enum.children)
	}
	if len(lists) == 0 {
		return nil, false
	}
	values = lists[0]
	for _, list := range lists {
		if !w.addWork(len(list)) {
			values = w.intersectValues(values, list)
		}
	}
	return values, true
}

// intersectValues returns the values of a that are also in b, without duplicates.
func (w *schemaWriter) intersectValues(a, b []*jsonValue) (intersection []*jsonValue) {
	remaining := map[string]bool{}
	for _, v := range b {
		remaining[w.getCanonicalText(v)] = true
	}
	for _, v := range a {
		if key := w.getCanonicalText(v); remaining[key] {
			intersection = append(intersection, v)
			remaining[key] = false
		}
	}
	return intersection
}

// getCanonicalText returns v.formatCanonical(), which it caches.
func (w *schemaWriter) getCanonicalText(v *jsonValue) string {
	if v.canonicalText == "" && !w.failed() {
		v.canonicalText = v.formatCanonical()
		w.memory.charge(len(v.canonicalText))
	}
	return v.canonicalText
}

// filterValidValues returns the enum values that also satisfy the other keywords.
func (w *schemaWriter) filterValidValues(c conjunction, enumValues []*jsonValue) []*jsonValue {
	types := w.getAllowedTypes(c)
	enumValues = slices.DeleteFunc(slices.Clone(enumValues), func(v *jsonValue) bool { return getType(v)&types == 0 })
	if !slices.ContainsFunc(c.schemas, func(s *jsonValue) bool { return slices.ContainsFunc(s.children, canRestrictEnum) }) {
		return enumValues
	}
	// The grammar accepts one key order and, with bounds, no exponent, so both forms are tried.
	var texts []string
	for _, v := range enumValues {
		texts = append(texts, v.formatJSON(), w.getCanonicalText(v))
	}
	c.rawTerminator = ""
	matches := w.matchTexts(func(temporary *schemaWriter) string { return temporary.writeByType(c) }, texts)
	var valid []*jsonValue
	for i, v := range enumValues {
		if matches[2*i] || matches[2*i+1] {
			valid = append(valid, v)
		}
	}
	return valid
}

// canRestrictEnum reports whether a keyword may reject an enum value of an allowed type.
func canRestrictEnum(keyword *jsonValue) bool {
	switch keyword.key {
	case "type", "enum", "$ref", "allOf", "anyOf", "oneOf", "format":
		return false
	case "items", "additionalProperties", "propertyNames":
		return true
	}
	return validFirstBytes[keyword.key] != ""
}

// writeLiterals returns the expression for any one of values. rawStrings omits a string's quotes and escapes.
func (w *schemaWriter) writeLiterals(values []*jsonValue, rawStrings bool) string {
	choices := make([]string, len(values))
	for i, v := range values {
		if rawStrings && v.hasType(gjson.String) {
			choices[i] = Literal(v.Str)
		} else {
			choices[i] = w.writeLiteral(v)
		}
	}
	return Either(choices)
}
