package jinja

import (
	"regexp"
	"strings"
)

var tagPattern = regexp.MustCompile(`<[^<>\s]+>|\[/?[A-Z_]+\]`)

// maskLiterals returns the string in which to search t for needle. If needle contains a tag, such as
// <tool_response>, the Literal ranges of t are overwritten so that they cannot match. Byte offsets
// are unchanged.
func maskLiterals(t Text, needle string) string {
	if !t.hasLiteral() || !strings.Contains(t.Value, needle) || !tagPattern.MatchString(needle) {
		return t.Value
	}
	masked := []byte(t.Value)
	for _, m := range t.Inputs {
		if m.Origin.Literal {
			clear(masked[m.Start:m.End])
		}
	}
	return string(masked)
}
