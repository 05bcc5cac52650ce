package chat

import (
	"github.com/archhost/archhost/host/internal/text/jinja"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// inputRange is a byte range of a prompt that the template did not write. Span has its flags and no text.
type inputRange struct {
	Start, End int
	Span       tokenizer.Span
}

// Values of originInfo.unit other than a message index.
const (
	noUnit    = -1 // template variables and continueTag
	toolsUnit = -2 // tool definitions
)

// originInfo describes the input with one jinja.Origin ID.
type originInfo struct {
	// unit is what ends with the last range of this input: a message index, or toolsUnit.
	unit   int
	anchor bool
	// isReference marks a tool call's name or id, which templates repeat in the call's result.
	// Only its first occurrence belongs to the unit.
	isReference bool
	isImage     bool
}

// originTable is indexed by jinja.Origin.ID.
type originTable []originInfo

// The origins that every originTable starts with.
var (
	variablesOrigin = jinja.Origin{ID: 0}
	toolsOrigin     = jinja.Origin{ID: 1, Literal: true}
)

func newOriginTable() originTable {
	return originTable{{unit: noUnit}, {unit: toolsUnit, anchor: true}}
}

func (t *originTable) add(info originInfo, literal bool) jinja.Origin {
	*t = append(*t, info)
	return jinja.Origin{ID: len(*t) - 1, Literal: literal}
}

// describeRanges returns the input ranges of a rendered prompt. systemUnit is the index of a leading
// system message, or noUnit; openUnit is that of a message that the model continues, or noUnit.
func (t originTable) describeRanges(text jinja.Text, systemUnit, openUnit int) []inputRange {
	ranges := make([]inputRange, len(text.Inputs))
	lastRanges := map[int]int{} // by unit
	seen := make([]bool, len(t))
	for i, input := range text.Inputs {
		info := t[input.Origin.ID]
		ranges[i] = inputRange{input.Start, input.End, tokenizer.Span{Literal: input.Origin.Literal, Anchor: info.anchor, Image: info.isImage}}
		if !info.isReference || !seen[input.Origin.ID] {
			lastRanges[info.unit] = i
		}
		seen[input.Origin.ID] = true
	}
	// Most templates put the system message and the tools in one turn, which ends with the later one.
	isPreamble := func(unit int) bool { return unit == toolsUnit || unit == systemUnit && unit != noUnit }
	for unit, i := range lastRanges {
		continues := isPreamble(unit) && i+1 < len(ranges) && isPreamble(t[text.Inputs[i+1].Origin.ID].unit)
		ranges[i].Span.EndsMessage = unit != noUnit && unit != openUnit && !continues
	}
	return ranges
}

// splitSpans splits a prompt into the template's spans and the input spans.
func splitSpans(text string, ranges []inputRange) []tokenizer.Span {
	spans := make([]tokenizer.Span, 0, 2*len(ranges)+1)
	appendTemplateText := func(text string) {
		if text != "" {
			spans = append(spans, tokenizer.Span{Text: text, Template: true})
		}
	}
	offset := 0
	for _, input := range ranges {
		appendTemplateText(text[offset:input.Start])
		input.Span.Text = text[input.Start:input.End]
		spans = append(spans, input.Span)
		offset = input.End
	}
	appendTemplateText(text[offset:])
	return spans
}
