package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// match is a byte range. An empty match only splits the text.
type match struct{ start, end int }

// finder pushes the matches of a pattern onto the encoder's stack, from left to right, and returns
// the number of bytes scanned. It may stop after a match once the stack is full, and is then called
// again with the remaining text. That keeps the stack small for a text of any length.
type finder func(e *encoder, text string) (scanned int)

const maxPendingMatches = 1 << 12

// pushMatch pushes a match, and reports whether the stack is full.
func (e *encoder) pushMatch(start, end int) (full bool) {
	e.matches = append(e.matches, match{start, end})
	return len(e.matches)%maxPendingMatches == 0
}

// findAll pushes all the matches in text.
func findAll(find finder, e *encoder, text string) {
	for offset := 0; offset < len(text); {
		base := len(e.matches)
		scanned := find(e, text[offset:])
		for i := base; i < len(e.matches); i++ {
			e.matches[i].start += offset
			e.matches[i].end += offset
		}
		offset += scanned
	}
}

// knownPatterns have hand-written matchers, which run in linear time and are ten times as fast as the regex
// engine.
var knownPatterns = map[string]finder{
	gpt2Pattern:               findGPT2,
	buildWordPattern(""):      newWordFinder(letter, 1),
	buildWordPattern("{1,3}"): newWordFinder(letter, 3),
	buildWordPattern("+"):     newWordFinder(letter, unbounded),
	markedPattern:             newWordFinder(letter|mark, 1),
	o200kPattern:              newCamelCaseFinder(true, 3),
	tekkenPattern:             newCamelCaseFinder(false, 1),
	`\s+$`:                    findTrailingSpace,
}

func (p pattern) newFinder() (finder, error) {
	switch {
	case p.String != "":
		return newLiteralFinder(p.String), nil
	case knownPatterns[p.Regex] != nil:
		return knownPatterns[p.Regex], nil
	}
	if find := newCharClassFinder(p.Regex); find != nil {
		return find, nil
	}
	return newBacktrackingFinder(p.Regex)
}

func newLiteralFinder(literal string) finder {
	return func(e *encoder, text string) int {
		for offset := 0; ; {
			skip := strings.Index(text[offset:], literal)
			if skip < 0 {
				return len(text)
			}
			offset += skip + len(literal)
			if e.pushMatch(offset-len(literal), offset) {
				return offset
			}
		}
	}
}

// incompatibleSyntax matches regex syntax that Go interprets differently from Oniguruma and PCRE.
var incompatibleSyntax = regexp.MustCompile(`\\[sSdDwW]|\[:|&&|\(`)

// newCharClassFinder matches a run of one character class, optionally after `\s?`. It returns nil for any other
// regex.
func newCharClassFinder(regex string) finder {
	body, afterSpace := strings.CutPrefix(regex, `\s?`)
	tree, err := syntax.Parse(body, syntax.Perl)
	if err != nil || incompatibleSyntax.MatchString(body) || tree.Flags&syntax.NonGreedy != 0 {
		return nil
	}
	maxLength := 1
	switch {
	case tree.Op == syntax.OpPlus:
		tree = tree.Sub[0]
		maxLength = unbounded
	case tree.Op == syntax.OpRepeat && tree.Min == 1 && tree.Max > 0:
		maxLength = tree.Max
		tree = tree.Sub[0]
	}
	ranges := tree.Rune // low, high, low, high, …
	if tree.Op == syntax.OpLiteral && len(ranges) == 1 && tree.Flags&syntax.FoldCase == 0 {
		ranges = []rune{ranges[0], ranges[0]}
	} else if tree.Op != syntax.OpCharClass {
		return nil
	}
	return newRunFinder(func(r rune) bool {
		i := sort.Search(len(ranges)/2, func(i int) bool { return ranges[2*i+1] >= r })
		return 2*i < len(ranges) && ranges[2*i] <= r
	}, maxLength, afterSpace)
}

// newBacktrackingFinder runs any regex with regexp2, until the encoder's timer expires.
func newBacktrackingFinder(regex string) (finder, error) {
	if strings.Contains(regex, "&&") {
		return nil, fmt.Errorf("the split pattern %.80q intersects character classes, which is not supported", regex)
	}
	re, err := regexp2.Compile(regex, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(1<<24))
	if err != nil {
		return nil, fmt.Errorf("the split pattern %.80q is not supported: %w", regex, err)
	}
	re.MatchTimeout = patternTimeout
	return func(e *encoder, text string) int {
		if e.err != nil {
			return len(text)
		}
		e.runes = slices.Grow(e.runes[:0], utf8.RuneCountInString(text))
		for _, r := range text {
			e.runes = append(e.runes, r)
		}
		runes := 0
		bytes := 0
		byteOffset := func(runeOffset int) int {
			for ; runes < runeOffset; runes++ {
				_, size := utf8.DecodeRuneInString(text[bytes:])
				bytes += size
			}
			return bytes
		}
		lastEnd := -1
		addMatch := func(m regexp2.MatchView) bool {
			// Oniguruma, the tokenizers library's engine, has no empty match where another ends.
			if start, length, _ := m.GroupRange(0); start+length > lastEnd {
				lastEnd = start + length
				e.matches = append(e.matches, match{byteOffset(start), byteOffset(lastEnd)})
			}
			e.err = e.timer.checkExpiry()
			return e.err == nil
		}
		// MatchTimeout counts wall time, so it only interrupts the search, which resumes while CPU time remains.
		for e.err = e.timer.checkExpiry(); e.err == nil; e.err = e.timer.checkExpiry() {
			if err := re.FindRunesMatches(e.runes, max(lastEnd, 0), addMatch); !errors.Is(err, regexp2.ErrMatchTimeout) {
				e.err = cmp.Or(e.err, err)
				break
			}
		}
		return len(text)
	}, nil
}
