package jinja

import (
	"html"
	"slices"
	"strings"
)

// applyOperator applies a binary operator other than ~ and the comparisons.
func applyOperator(operator string, a, b any) any {
	x, okX := getNumber(a)
	y, okY := getNumber(b)
	switch {
	case okX && okY && !is[float64](a) && !is[float64](b) && operator != "/":
		return applyIntegerOperator(operator, int64(asInt(a)), int64(asInt(b)))
	case okX && okY:
		return applyFloatOperator(operator, x, y)
	case operator == "+" && is[Text](a) && is[Text](b):
		return addTexts(a.(Text), b.(Text))
	case operator == "+" && is[*List](a) && is[*List](b):
		return concatLists(a.(*List), b.(*List))
	case operator == "*" && okX && !okY:
		return applyOperator("*", b, a)
	case operator == "*" && is[Text](a):
		return repeatText(a.(Text), asInt(b))
	case operator == "*" && is[*List](a):
		return repeatList(a.(*List), asInt(b))
	case operator == "%" && is[Text](a):
		if values, ok := b.(*List); ok && values.isTuple {
			return formatPercent(a.(Text), values.Items)
		}
		return formatPercent(a.(Text), []any{b})
	}
	return fail("cannot apply %s to %s and %s", operator, describeType(a), describeType(b))
}

// addTexts concatenates a and b. If either is Markup, it HTML-escapes the other.
func addTexts(a, b Text) Text {
	if !a.isMarkup && !b.isMarkup {
		return Concat(a, b)
	}
	return markAsMarkup(Concat(escapeHTML(a), escapeHTML(b)))
}

func markAsMarkup(t Text) Text {
	t.isMarkup = true
	return t
}

func escapeHTML(t Text) Text {
	if t.isMarkup {
		return t
	}
	return markAsMarkup(t.mapSegments(html.EscapeString))
}

// clampRepeatCount returns count limited to a range in which size*count cannot overflow.
func clampRepeatCount(count int) int { return min(max(count, 0), maxStringBytes+1) }

func repeatText(t Text, count int) Text {
	count = clampRepeatCount(count)
	checkStringSize(len(t.Value) * count)
	return t.Derive(strings.Repeat(t.Value, count))
}

func repeatList(list *List, count int) *List {
	count = clampRepeatCount(count)
	checkListSize(len(list.Items) * count)
	return &List{Items: slices.Repeat(list.Items, count), isTuple: list.isTuple}
}

func concatLists(a, b *List) *List {
	checkListSize(len(a.Items) + len(b.Items))
	return &List{Items: slices.Concat(a.Items, b.Items), isTuple: a.isTuple}
}
