package grammar

import (
	"slices"
	"unicode"
)

// utf8Forms gives, by the number of continuation bytes, the lowest lead byte and the valid code points.
var utf8Forms = [4]struct {
	lead  rune
	valid runeSet
}{
	{0x00, runeSet{{0, 0x7F}}},
	{0xC0, runeSet{{0x80, 0x7FF}}},
	{0xE0, runeSet{{0x800, 0xD7FF}, {0xE000, 0xFFFF}}},
	{0xF0, runeSet{{0x10000, unicode.MaxRune}}},
}

// addRuneSet returns the node that matches the UTF-8 encoding of any one member of set.
func (l *nodeList) addRuneSet(set runeSet) *node {
	var choices []*node
	for continuationCount, form := range utf8Forms {
		choices = append(choices, l.addEncodings(set.intersect(form.valid), 0, form.lead, continuationCount)...)
	}
	return l.addGroup(nodeChoice, choices...)
}

// addEncodings returns the alternatives that encode the members of set as one byte followed by
// continuationCount more. The byte value firstByte corresponds to the code points from base.
func (l *nodeList) addEncodings(set runeSet, base, firstByte rune, continuationCount int) (choices []*node) {
	shift := 6 * continuationCount
	for len(set) > 0 && l.memory.err == nil {
		low := (set[0].low - base) >> shift
		start := base + low<<shift
		high := (set[0].high+1-base)>>shift - 1 // the last byte whose code points are all in set
		suffix := l.addContinuationBytes(continuationCount)
		if set[0].low > start || high < low { // only some code points of this byte are in set
			high = low
			subset := set.intersect(runeSet{{start, start + 1<<shift - 1}})
			suffix = l.addGroup(nodeChoice, l.addEncodings(subset, start, 0x80, continuationCount-1)...)
		}
		choice := l.addByteRange(firstByte+low, firstByte+high)
		if continuationCount > 0 {
			choice = l.addGroup(nodeSequence, l.appendChild(l.appendChild(nil, choice), suffix)...)
		}
		choices = l.appendChild(choices, choice)
		set = set.intersect(runeSet{{base + (high+1)<<shift, unicode.MaxRune}})
	}
	return choices
}

func (l *nodeList) addContinuationBytes(count int) *node {
	if l.continuationBytes[count] == nil {
		l.continuationBytes[count] = l.addGroup(nodeSequence, slices.Repeat([]*node{l.addByteRange(0x80, 0xBF)}, count)...)
	}
	return l.continuationBytes[count]
}
