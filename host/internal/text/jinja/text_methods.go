package jinja

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

var textMethods = map[string]func(Text, arguments) any{
	"strip":      func(t Text, a arguments) any { return t.trim(a.get(0, "chars", nil), true, true) },
	"lstrip":     func(t Text, a arguments) any { return t.trim(a.get(0, "chars", nil), true, false) },
	"rstrip":     func(t Text, a arguments) any { return t.trim(a.get(0, "chars", nil), false, true) },
	"startswith": func(t Text, a arguments) any { return hasAffix(t, a, strings.HasPrefix) },
	"endswith":   func(t Text, a arguments) any { return hasAffix(t, a, strings.HasSuffix) },
	"removeprefix": func(t Text, a arguments) any {
		prefix := asText(a.getRequired(0, "prefix")).Value
		return t.Slice(len(t.Value)-len(strings.TrimPrefix(maskLiterals(t, prefix), prefix)), len(t.Value))
	},
	"removesuffix": func(t Text, a arguments) any {
		suffix := asText(a.getRequired(0, "suffix")).Value
		return t.Slice(0, len(strings.TrimSuffix(maskLiterals(t, suffix), suffix)))
	},
	"split":  func(t Text, a arguments) any { return splitMethod(t, a, false) },
	"rsplit": func(t Text, a arguments) any { return splitMethod(t, a, true) },
	"splitlines": func(t Text, a arguments) any {
		return &List{Items: splitLines(t, isTruthy(a.get(0, "keepends", false)))}
	},
	"replace": func(t Text, a arguments) any {
		return replaceText(t, asText(a.getRequired(0, "old")), asText(a.getRequired(1, "new")), a.get(2, "count", nil))
	},
	"join":       func(t Text, a arguments) any { return Join(t, listElements(a.getRequired(0, "iterable"))) },
	"find":       func(t Text, a arguments) any { return findSubstring(t, a, strings.Index) },
	"rfind":      func(t Text, a arguments) any { return findSubstring(t, a, strings.LastIndex) },
	"count":      countMethod,
	"format":     formatBraces,
	"upper":      func(t Text, _ arguments) any { return toUpper(t) },
	"lower":      func(t Text, _ arguments) any { return toLower(t) },
	"capitalize": func(t Text, _ arguments) any { return capitalize(t) },
	"title":      func(t Text, _ arguments) any { return capitalizeEach(casedWord, t) },
	"isdigit":    newCharClassMethod(unicode.IsDigit),
	"isalpha":    newCharClassMethod(unicode.IsLetter),
	"isspace":    newCharClassMethod(isSpace),
}

func newCharClassMethod(class func(rune) bool) func(Text, arguments) any {
	return func(t Text, _ arguments) any { return t.Value != "" && strings.TrimFunc(t.Value, class) == "" }
}

// getSearchRange returns the substring of t that the start and end arguments select, and its byte offset.
func getSearchRange(t Text, a arguments) (part Text, offset int) {
	if len(a.positional) < 2 {
		return t, 0
	}
	start := a.positional[1]
	offset = len(t.Value) - len(getSlice(t, start, nil, nil).(Text).Value)
	return getSlice(t, start, a.get(2, "end", nil), nil).(Text), offset
}

func hasAffix(t Text, a arguments, has func(s, affix string) bool) bool {
	affixes := []any{a.getRequired(0, "affix")}
	if list, ok := affixes[0].(*List); ok {
		affixes = list.Items
	}
	part, _ := getSearchRange(t, a)
	return slices.ContainsFunc(affixes, func(affix any) bool {
		needle := asText(affix).Value
		return has(maskLiterals(part, needle), needle)
	})
}

func countMethod(t Text, a arguments) any {
	part, _ := getSearchRange(t, a)
	needle := asText(a.getRequired(0, "sub")).Value
	return int64(strings.Count(maskLiterals(part, needle), needle))
}

// findSubstring is str.find or str.rfind. It returns an index in characters, or -1.
func findSubstring(t Text, a arguments, index func(s, sub string) int) int64 {
	part, offset := getSearchRange(t, a)
	needle := asText(a.getRequired(0, "sub")).Value
	byteIndex := index(maskLiterals(part, needle), needle)
	if byteIndex < 0 {
		return -1
	}
	return int64(utf8.RuneCountInString(t.Value[:offset+byteIndex]))
}

func toUpper(t Text) Text { return t.mapSegments(cases.Upper(language.Und).String) }

func toLower(t Text) Text { return t.mapSegments(cases.Lower(language.Und).String) }

func capitalize(t Text) Text {
	first := findByteOffset(t.Value, 1)
	return Concat(t.Slice(0, first).mapSegments(cases.Title(language.Und).String), toLower(t.Slice(first, len(t.Value)))).withMarkupOf(t)
}

// str.title and the title filter define a word differently.
var (
	casedWord  = regexp.MustCompile(`[\p{Lu}\p{Ll}\p{Lt}]+`)
	spacedWord = regexp.MustCompile(`[^-\s({[<]+`)
)

func capitalizeEach(word *regexp.Regexp, t Text) Text { return replaceMatches(word, t, capitalize) }
