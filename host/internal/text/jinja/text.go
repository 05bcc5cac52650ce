package jinja

import (
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
)

// Text is a string with the provenance of its bytes.
type Text struct {
	Value string
	// Inputs are the byte ranges that came from outside the template, in ascending order.
	Inputs   []InputRange
	isMarkup bool // Jinja's Markup: a string added to it is HTML-escaped
}

// InputRange is a nonempty byte range of a Text that came from the input of the template.
type InputRange struct {
	Start, End int
	Origin     Origin
}

// Origin identifies a source of input.
type Origin struct {
	// ID is chosen by the caller.
	ID int
	// Literal marks untrusted text. A template that searches it for a tag, such as
	// <tool_response>, finds none.
	Literal bool
}

// NewTemplateText returns text that counts as written by the template.
func NewTemplateText(s string) Text { return Text{Value: s} }

// NewInputText returns text that came from origin.
func NewInputText(s string, origin Origin) Text {
	if s == "" {
		return Text{}
	}
	return Text{Value: s, Inputs: []InputRange{{0, len(s), origin}}}
}

// Slice returns the bytes [start, end).
func (t Text) Slice(start, end int) Text {
	if start == 0 && end == len(t.Value) {
		return t
	}
	part := Text{Value: t.Value[start:end], isMarkup: t.isMarkup}
	first := sort.Search(len(t.Inputs), func(i int) bool { return t.Inputs[i].End > start })
	for _, m := range t.Inputs[first:] {
		if m.Start >= end || start == end {
			break
		}
		part.Inputs = append(part.Inputs, InputRange{max(m.Start, start) - start, min(m.End, end) - start, m.Origin})
	}
	return part
}

// mapSegments applies transform to each template or input segment separately, which preserves provenance.
func (t Text) mapSegments(transform func(string) string) Text {
	var b builder
	offset := 0
	for _, m := range t.Inputs {
		b.writeString(transform(t.Value[offset:m.Start]))
		b.writeText(NewInputText(transform(t.Value[m.Start:m.End]), m.Origin))
		offset = m.End
	}
	b.writeString(transform(t.Value[offset:]))
	return b.build().withMarkupOf(t)
}

// withMarkupOf returns t as Markup if source is Markup.
func (t Text) withMarkupOf(source Text) Text {
	t.isMarkup = source.isMarkup
	return t
}

// Derive returns s, which was computed from all of t, as input if any part of t is input.
func (t Text) Derive(s string) Text {
	if len(t.Inputs) == 0 {
		return NewTemplateText(s)
	}
	return NewInputText(s, t.mergeOrigins())
}

// mergeOrigins returns the origin of the last input range, made Literal if any range is.
func (t Text) mergeOrigins() Origin {
	if len(t.Inputs) == 0 {
		return Origin{}
	}
	return Origin{ID: t.Inputs[len(t.Inputs)-1].Origin.ID, Literal: t.hasLiteral()}
}

func (t Text) hasLiteral() bool {
	return slices.ContainsFunc(t.Inputs, func(m InputRange) bool { return m.Origin.Literal })
}

// trim removes the characters in cutset, or whitespace if cutset is nil, from the selected ends.
func (t Text) trim(cutset any, left, right bool) Text {
	cut := isSpace
	if cutset != nil {
		set := asText(cutset).Value
		cut = func(r rune) bool { return strings.ContainsRune(set, r) }
	}
	start := 0
	end := len(t.Value)
	if right {
		end = len(strings.TrimRightFunc(t.Value, cut))
	}
	if left {
		start = end - len(strings.TrimLeftFunc(t.Value[:end], cut))
	}
	return t.Slice(start, end)
}

// isSpace is Python's str.isspace, which includes U+001C to U+001F.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

// builder concatenates Texts, and merges adjacent input ranges of the same origin.
type builder struct {
	bytes  strings.Builder
	inputs []InputRange
}

func (b *builder) writeString(s string) { b.bytes.WriteString(s) }

func (b *builder) writeText(t Text) {
	offset := b.bytes.Len()
	checkStringSize(offset + len(t.Value))
	b.bytes.WriteString(t.Value)
	for _, m := range t.Inputs {
		m.Start = m.Start + offset
		m.End = m.End + offset
		if last := len(b.inputs) - 1; last >= 0 && b.inputs[last].End == m.Start && b.inputs[last].Origin == m.Origin {
			b.inputs[last].End = m.End
		} else {
			b.inputs = append(b.inputs, m)
		}
	}
}

func (b *builder) build() Text { return Text{Value: b.bytes.String(), Inputs: b.inputs} }

// Concat concatenates parts and keeps their origins.
func Concat(parts ...Text) Text {
	var b builder
	size := 0
	for _, part := range parts {
		size += len(part.Value)
	}
	checkStringSize(size)
	b.bytes.Grow(size)
	for _, part := range parts {
		b.writeText(part)
	}
	return b.build()
}

// Join concatenates the string forms of items, with separator between them.
func Join[T any](separator Text, items []T) Text {
	if len(items) == 1 {
		text := toText(items[0])
		text.isMarkup = false
		return text
	}
	var b builder
	for i, item := range items {
		if i > 0 {
			b.writeText(separator)
		}
		b.writeText(toText(item))
	}
	return b.build()
}

// findByteOffset returns the byte offset after the first runeCount characters of s.
func findByteOffset(s string, runeCount int) int {
	for offset := range s {
		runeCount--
		if runeCount < 0 {
			return offset
		}
	}
	return len(s)
}

// replaceMatches applies transform to each match of pattern.
func replaceMatches(pattern *regexp.Regexp, t Text, transform func(Text) Text) Text {
	var b builder
	offset := 0
	for _, match := range pattern.FindAllStringIndex(t.Value, -1) {
		b.writeText(t.Slice(offset, match[0]))
		b.writeText(transform(t.Slice(match[0], match[1])))
		offset = match[1]
	}
	b.writeText(t.Slice(offset, len(t.Value)))
	return b.build()
}
