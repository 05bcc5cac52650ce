package jinja

import (
	"regexp"
	"slices"
	"strings"
)

var (
	spaceRun  = regexp.MustCompile(`[\s\v\x1C-\x1F\x85\pZ]+`)
	lineBreak = regexp.MustCompile(`\r\n|[\n\r\v\f\x1C-\x1E\x85\x{2028}\x{2029}]`)
)

// splitAtRanges returns the substrings between separators, which are [start, end) byte offsets.
func splitAtRanges(t Text, separators [][]int) []any {
	parts := make([]any, 0, len(separators)+1)
	offset := 0
	for _, position := range separators {
		parts = append(parts, t.Slice(offset, position[0]))
		offset = position[1]
	}
	return append(parts, t.Slice(offset, len(t.Value)))
}

// findOccurrences returns the non-overlapping byte ranges of sub in s. An empty sub matches at every character
// boundary.
func findOccurrences(s, sub string) (found [][]int) {
	if sub == "" {
		for i := range s + " " {
			found = append(found, []int{i, i})
		}
		return found
	}
	for position := 0; ; {
		skip := strings.Index(s[position:], sub)
		if skip < 0 {
			return found
		}
		position += skip + len(sub)
		found = append(found, []int{position - len(sub), position})
	}
}

// findOccurrencesFromRight searches backward, which differs where sub overlaps itself, as "\n\n" does in
// "\n\n\n". sub must not be empty.
func findOccurrencesFromRight(s, sub string) (found [][]int) {
	for position := strings.LastIndex(s, sub); position >= 0; position = strings.LastIndex(s[:position], sub) {
		found = append(found, []int{position, position + len(sub)})
	}
	slices.Reverse(found)
	return found
}

// limitSeparators returns the first or last count separators, or all if count is nil or negative.
func limitSeparators(separators [][]int, count any, last bool) [][]int {
	switch {
	case count == nil || asInt(count) < 0 || asInt(count) >= len(separators):
		return separators
	case last:
		return separators[len(separators)-asInt(count):]
	}
	return separators[:asInt(count)]
}

func splitMethod(t Text, a arguments, fromRight bool) *List {
	separator := a.get(0, "sep", nil)
	count := a.get(1, "maxsplit", nil)
	if separator == nil {
		t = t.trim(nil, !fromRight, fromRight)
		words := splitAtRanges(t, limitSeparators(spaceRun.FindAllStringIndex(t.Value, -1), count, fromRight))
		return &List{Items: slices.DeleteFunc(words, func(word any) bool { return !isTruthy(word) })}
	}
	needle := asText(separator).Value
	if needle == "" {
		fail("cannot split at an empty separator")
	}
	find := findOccurrences
	if fromRight {
		find = findOccurrencesFromRight
	}
	return &List{Items: splitAtRanges(t, limitSeparators(find(maskLiterals(t, needle), needle), count, fromRight))}
}

func replaceText(t, old, replacement Text, count any) Text {
	return Join(replacement, splitAtRanges(t, limitSeparators(findOccurrences(maskLiterals(t, old.Value), old.Value), count, false)))
}

// splitLines is Python's str.splitlines.
func splitLines(t Text, keepEnds bool) []any {
	breaks := lineBreak.FindAllStringIndex(t.Value, -1)
	if keepEnds {
		for _, position := range breaks {
			position[0] = position[1]
		}
	}
	parts := splitAtRanges(t, breaks)
	if last := len(parts) - 1; !isTruthy(parts[last]) {
		return parts[:last]
	}
	return parts
}
