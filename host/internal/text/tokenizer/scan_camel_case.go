package tokenizer

import "strings"

// newCamelCaseFinder matches the regexes of buildCamelCasePattern whose numbers have up to digits digits.
func newCamelCaseFinder(hasContractions bool, digits int) finder {
	return func(e *encoder, text string) int {
		t := getClassTable()
		for start := 0; start < len(text); {
			end := t.matchCamelCaseWord(text, start)
			if end == start {
				end = t.matchWord(text, start, letter, digits)
				// Here the line breaks after symbols are [\r\n/]*.
				if last := text[end-1]; (last == '\n' || last == '\r') && t.skipRun(text[:end], start, space, true) < end {
					end = len(text) - len(strings.TrimLeft(text[end:], "\r\n/"))
				}
			} else if hasContractions && end < len(text) {
				end = matchContraction(text, end, 'a'-'A')
			}
			if e.pushMatch(start, end) {
				return end
			}
			start = end
		}
		return len(text)
	}
}

// matchCamelCaseWord returns the end of the match of buildCamelCaseWords at start, without its suffix, or else start.
func (t *classTable) matchCamelCaseWord(text string, start int) int {
	first, size := t.classifyAt(text, start)
	body := start
	if first&(lineBreak|letter|number) == 0 {
		body += size
	}
	uppercaseEnd, caselessEnd := body, start
	if first&mark != 0 { // a mark is both a prefix and a caseless letter
		caselessEnd = body
	}
	for c, size := t.classifyAt(text, body); c&uppercase != 0; c, size = t.classifyAt(text, uppercaseEnd) {
		uppercaseEnd += size
		if c&lowercase != 0 {
			caselessEnd = uppercaseEnd
		}
	}
	switch end := t.skipRun(text, uppercaseEnd, lowercase, true); {
	case end > uppercaseEnd:
		return end
	case caselessEnd == start && uppercaseEnd > body:
		return uppercaseEnd
	}
	return caselessEnd // the regex backtracks to the last letter that can be lowercase
}
