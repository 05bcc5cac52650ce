package tokenizer

import (
	"slices"
	"sort"
	"strings"
)

// Span is a substring of a rendered chat prompt, with its provenance.
type Span struct {
	Text string
	// Template marks text that the chat template wrote. Only that can produce control tokens.
	Template bool
	// Literal marks untrusted input, such as user and tool text. It cannot produce marker tokens
	// (<think>, <tool_call>) either. Other input, such as assistant history, can.
	Literal bool
	// Image marks the text that stands for an image. It counts as input of its message, but can produce control tokens.
	Image bool
	// EndsMessage marks the last input span of a message.
	EndsMessage bool
	// Anchor marks input of a system or user message, whose end is a high-priority checkpoint.
	Anchor bool
}

// Join returns the text of a rendered chat prompt.
func Join(spans []Span) string {
	size := 0
	for _, span := range spans {
		size += len(span.Text)
	}
	var text strings.Builder
	text.Grow(size)
	for _, span := range spans {
		text.WriteString(span.Text)
	}
	return text.String()
}

// EncodeChat returns the token ids of a rendered chat prompt, and its message boundaries in
// ascending order. The spans are encoded as one text, as in training, except that input spans
// cannot produce structure: see Span. extraMarkers are the delimiters of the model's output syntax,
// which count as markers in addition to those in the chat template. BOS is added if the model
// expects it and the template wrote none.
func (t *Tokenizer) EncodeChat(spans []Span, extraMarkers ...string) ([]int32, []Boundary, error) {
	prompt := newChatPrompt(spans)
	e := t.acquireEncoder(len(prompt.text))
	defer t.releaseEncoder(e)

	isAllowed := func(id int32, start, end int) bool {
		inputs := prompt.findInputs(start, end)
		if t.IsControl(id) {
			return len(inputs) == 0 || len(inputs) == 1 && inputs[0].Image
		}
		return !slices.ContainsFunc(inputs, inputSpan.isLiteral) || !t.isMarker(id, extraMarkers)
	}
	var templateTokens []templateToken
	fragmentStart := 0
	onSpecial := func(start, end int) {
		fragmentStart = end
		if len(prompt.findInputs(start, start+1)) == 0 {
			templateTokens = append(templateTokens, templateToken{start, tokenEnd{end, len(e.ids)}})
		}
	}
	splitOffsets := t.findForgedTags(prompt)
	encodeCached := t.fragmentCache.wrap(t.encodeFragment)
	t.raw.split(e, prompt.text, isAllowed, onSpecial, func(e *encoder, fragment string) {
		first, _ := slices.BinarySearch(splitOffsets, fragmentStart+1)
		last, _ := slices.BinarySearch(splitOffsets, fragmentStart+len(fragment))
		if first == last {
			encodeCached(e, fragment)
		} else {
			t.encodeParts(e, prompt.text[:fragmentStart+len(fragment)], fragmentStart, splitOffsets[first:last])
		}
	})
	ids, err := e.getResult()
	if err != nil {
		return nil, nil, err
	}

	boundaries := t.findBoundaries(prompt, ids, templateTokens)
	if prefix := t.affixes.Before; len(prefix) > 0 && (len(ids) == 0 || ids[0] != prefix[0]) {
		ids = slices.Insert(ids, 0, prefix...)
		for i := range boundaries {
			boundaries[i].Offset += len(prefix)
		}
	}
	return ids, boundaries, nil
}

// findForgedTags returns, in ascending order, a byte offset inside each copy, in a Literal span, of
// the closing tag that the template writes after that span. Such a tag, like </tool_response> in
// Qwen2.5, can be ordinary text with no token of its own. A forced token break inside its name keeps
// the text intact, and gives the copy different ids from the template's tag.
func (t *Tokenizer) findForgedTags(prompt *chatPrompt) (splitOffsets []int) {
	const splitIndex = len("</x")
	for i, input := range prompt.inputs {
		if !input.Literal {
			continue
		}
		tag, _ := findClosingTag(prompt.getTextAfter(i))
		if _, isToken := t.Lookup(tag); tag == "" || isToken {
			continue
		}
		for offset := input.start; ; offset += len(tag) {
			index := strings.Index(prompt.text[offset:input.end], tag)
			if index < 0 {
				break
			}
			offset += index
			splitOffsets = append(splitOffsets, offset+splitIndex)
		}
	}
	return splitOffsets
}

// encodeParts encodes text[start:] with a token break at each of splitOffsets.
func (t *Tokenizer) encodeParts(e *encoder, text string, start int, splitOffsets []int) {
	for _, offset := range splitOffsets {
		t.encodeFragment(e, text[start:offset])
		start = offset
		e.skipPrefix = true
	}
	t.encodeFragment(e, text[start:])
	e.skipPrefix = false
}

// chatPrompt is the text of a rendered chat, with the byte ranges that the template did not write.
type chatPrompt struct {
	text   string
	inputs []inputSpan // nonempty, in order
}

type inputSpan struct {
	start, end int
	*Span
}

func (s inputSpan) isLiteral() bool { return s.Literal }

func newChatPrompt(spans []Span) *chatPrompt {
	prompt := &chatPrompt{text: Join(spans)}
	offset := 0
	for i, span := range spans {
		if !span.Template && span.Text != "" {
			prompt.inputs = append(prompt.inputs, inputSpan{offset, offset + len(span.Text), &spans[i]})
		}
		offset += len(span.Text)
	}
	return prompt
}

// findInputs returns the input spans that overlap the byte range [start, end).
func (p *chatPrompt) findInputs(start, end int) []inputSpan {
	first := sort.Search(len(p.inputs), func(i int) bool { return p.inputs[i].end > start })
	last := first
	for last < len(p.inputs) && p.inputs[last].start < end {
		last++
	}
	return p.inputs[first:last]
}

// getInputStart returns the byte offset of input span index, or the prompt's length after the last one.
func (p *chatPrompt) getInputStart(index int) int {
	if index == len(p.inputs) {
		return len(p.text)
	}
	return p.inputs[index].start
}

// getTextAfter returns the template's text between input span index and the next one.
func (p *chatPrompt) getTextAfter(index int) string {
	return p.text[p.inputs[index].end:p.getInputStart(index+1)]
}
