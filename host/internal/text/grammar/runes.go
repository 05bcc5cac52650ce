package grammar

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"unicode"
)

type runeRange struct{ low, high rune }

// runeSet is a sorted list of disjoint, non-adjacent ranges.
type runeSet []runeRange

var anyRune = runeSet{{0, unicode.MaxRune}}

func newRuneSet(ranges ...runeRange) (set runeSet) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b runeRange) int { return cmp.Compare(a.low, b.low) }) {
		if last := len(set) - 1; last >= 0 && r.low <= set[last].high+1 {
			set[last].high = max(set[last].high, r.high)
		} else {
			set = append(set, r)
		}
	}
	return set
}

func newSetOfRunes(members ...rune) runeSet {
	ranges := make([]runeRange, len(members))
	for i, r := range members {
		ranges[i] = runeRange{r, r}
	}
	return newRuneSet(ranges...)
}

func (s runeSet) complement() (rest runeSet) {
	next := rune(0)
	for _, r := range s {
		if r.low > next {
			rest = append(rest, runeRange{next, r.low - 1})
		}
		next = r.high + 1
	}
	if next <= unicode.MaxRune {
		rest = append(rest, runeRange{next, unicode.MaxRune})
	}
	return rest
}

func (s runeSet) intersect(other runeSet) (intersection runeSet) {
	for len(s) > 0 && len(other) > 0 {
		if r := (runeRange{max(s[0].low, other[0].low), min(s[0].high, other[0].high)}); r.low <= r.high {
			intersection = append(intersection, r)
		}
		if s[0].high < other[0].high {
			s = s[1:]
		} else {
			other = other[1:]
		}
	}
	return intersection
}

func (s runeSet) subtract(other runeSet) runeSet { return s.intersect(other.complement()) }

func (s runeSet) contains(r rune) bool { return s.intersect(runeSet{{r, r}}) != nil }

func (s runeSet) all() iter.Seq[rune] {
	return func(yield func(rune) bool) {
		for _, span := range s {
			for r := span.low; r <= span.high; r++ {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// String returns the set as a GBNF character class.
func (s runeSet) String() string {
	class := []byte{'['}
	add := func(r rune) {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			class = append(class, byte(r))
		} else {
			class = fmt.Appendf(class, `\U%08X`, r)
		}
	}
	for _, r := range s {
		add(r.low)
		if r.high > r.low {
			class = append(class, '-')
			add(r.high)
		}
	}
	return string(class) + "]"
}
