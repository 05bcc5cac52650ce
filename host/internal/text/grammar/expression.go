package grammar

import (
	"fmt"
	"strings"
)

// matchNothing is the expression that matches no text, and matchEmpty the one that matches only "".
const (
	matchNothing = "[]"
	matchEmpty   = `""`
)

// Literal returns the expression that matches one text.
func Literal(text string) string {
	var quoted strings.Builder
	quoted.WriteByte('"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case r < ' ':
			fmt.Fprintf(&quoted, `\x%02X`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return quoted.String() + `"`
}

// Either returns the expression that matches any of the choices.
func Either(choices []string) string {
	if len(choices) == 0 {
		return matchNothing
	}
	return "(" + strings.Join(choices, " | ") + ")"
}

// MaxPermutationItems is the limit on the items of Permutation, which are tracked in an int32.
const MaxPermutationItems = 31

// Permutation returns the expression for items in any order, each at most once, with separator
// between them. required is parallel to items. No item may match the empty text.
func Permutation(separator string, items []string, required []bool) string {
	requiredMask := 0
	var operands strings.Builder
	for i, item := range items {
		fmt.Fprintf(&operands, " (%s)", item)
		if required[i] {
			requiredMask |= 1 << i
		}
	}
	return fmt.Sprintf("@%d (%s)%s;", requiredMask, separator, &operands)
}

// repeatExpression returns expression{minCount,maxCount}. maxCount may be unbounded.
func repeatExpression(expression string, minCount, maxCount int) string {
	switch {
	case minCount > maxCount:
		return matchNothing
	case maxCount == unbounded:
		return fmt.Sprintf("(%s){%d,}", expression, minCount)
	}
	return fmt.Sprintf("(%s){%d,%d}", expression, minCount, maxCount)
}

// subtractFromLimit returns maxCount-used, or unbounded if maxCount is.
func subtractFromLimit(maxCount, used int) int {
	if maxCount == unbounded {
		return maxCount
	}
	return maxCount - used
}
