package jinja

import (
	"regexp"
	"strconv"
)

var (
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)
	percentField = regexp.MustCompile(`%.`)
)

// formatBraces is str.format, for fields that are empty, positional or named.
func formatBraces(t Text, a arguments) any {
	next := 0
	return replaceMatches(braceField, t, func(field Text) Text {
		if field.Value == "{{" || field.Value == "}}" {
			return field.Slice(0, 1)
		}
		name := field.Value[1 : len(field.Value)-1]
		position, err := strconv.Atoi(name)
		if name == "" {
			position = next
			next++
		} else if err != nil || position < 0 {
			position = keywordOnly
		}
		type missing struct{}
		value := a.get(position, name, missing{})
		if is[missing](value) {
			fail("a format has a field that is not the position or the name of an argument")
		}
		return toText(value)
	})
}

// formatPercent is the % operator and the format filter.
func formatPercent(t Text, values []any) Text {
	return replaceMatches(percentField, t, func(field Text) Text {
		switch {
		case field.Value == "%%":
			return field.Slice(0, 1)
		case field.Value != "%s" && field.Value != "%d":
			fail("a format has a field other than %%s and %%d")
		case len(values) == 0:
			fail("a format has more fields than values")
		}
		value := values[0]
		values = values[1:]
		if field.Value == "%s" {
			return toText(value)
		}
		integerValue := toInt(value, nil)
		if integerValue == nil || is[Text](value) {
			fail("expected a number for %%d, found %s", describeType(value))
		}
		return toText(integerValue)
	})
}
