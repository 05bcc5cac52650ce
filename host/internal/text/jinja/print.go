package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// toText is Python's str.
func toText(v any) Text {
	switch v := v.(type) {
	case Text:
		return v
	case undefined:
		return Text{}
	}
	p := printer{python: true, comma: ", ", colon: ": "}
	return p.print(v)
}

// convertIndent converts an indent argument, which is a string or a number of spaces.
func convertIndent(v any) Text {
	if text, ok := v.(Text); ok {
		return text
	}
	return repeatText(NewTemplateText(" "), asInt(v))
}

// printer writes nested values as JSON, or as Python's repr.
type printer struct {
	python, ascii, sorted, multiline bool
	comma, colon, indent             string

	out      []byte
	hasInput bool   // any input in the value makes the whole output input
	origin   Origin // of the last input string, Literal if any is
}

const maxNesting = 1000

func (p *printer) print(v any) Text {
	p.writeValue(v, 0)
	if p.hasInput {
		return NewInputText(string(p.out), p.origin)
	}
	return NewTemplateText(string(p.out))
}

// writeLiteral writes the JSON or the Python form of a literal.
func (p *printer) writeLiteral(json, python string) {
	if p.python {
		json = python
	}
	p.out = append(p.out, json...)
}

func (p *printer) writeValue(v any, depth int) {
	if depth > maxNesting {
		fail("cannot print a value nested more than %d levels deep", maxNesting)
	}
	checkStringSize(len(p.out))
	switch v := v.(type) {
	case nil:
		p.writeLiteral("null", "None")
	case bool:
		if v {
			p.writeLiteral("true", "True")
		} else {
			p.writeLiteral("false", "False")
		}
	case int64:
		p.out = strconv.AppendInt(p.out, v, 10)
	case bigInt:
		p.out = append(p.out, v...)
	case float64:
		text := formatFloat(v)
		p.writeLiteral(jsonFloats.Replace(text), text)
	case Text:
		p.writeString(v)
	case *List:
		p.writeList(v, depth)
	case *Dict:
		p.writeDict(v, depth)
	default:
		if !p.python {
			fail("cannot write %s as JSON", describeType(v))
		}
		if is[undefined](v) {
			p.out = append(p.out, "Undefined"...)
		} else {
			p.out = append(p.out, "<object>"...)
		}
	}
}

var jsonFloats = strings.NewReplacer("inf", "Infinity", "nan", "NaN")

// formatFloat is Python's repr.
func formatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsInf(f, 0) || math.IsNaN(f):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	case size >= 1e16 || size < 1e-4 && size != 0:
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

func (p *printer) writeList(l *List, depth int) {
	opening := "["
	closing := "]"
	if p.python && l.isTuple {
		opening = "("
		closing = ")"
		if len(l.Items) == 1 {
			closing = ",)"
		}
	}
	p.writeMembers(opening, closing, len(l.Items), depth, func(i int) { p.writeValue(l.Items[i], depth+1) })
}

func (p *printer) writeDict(d *Dict, depth int) {
	keys := d.keys
	if p.sorted {
		keys = slices.SortedFunc(slices.Values(keys), compareValues)
	}
	p.writeMembers("{", "}", len(keys), depth, func(i int) {
		key := keys[i]
		if p.sorted {
			i = d.find(key)
		}
		if !p.python && !is[Text](key) {
			key = new(printer).print(key) // JSON keys must be strings
		}
		p.writeValue(key, depth+1)
		p.out = append(p.out, p.colon...)
		p.writeValue(d.values[i], depth+1)
	})
}

func (p *printer) writeMembers(opening, closing string, count, depth int, member func(int)) {
	newline := func(depth int) {
		if p.multiline && count > 0 {
			p.out = append(p.out, '\n')
			for range depth {
				p.out = append(p.out, p.indent...)
			}
		}
	}
	p.out = append(p.out, opening...)
	for i := range count {
		if i > 0 {
			p.out = append(p.out, p.comma...)
		}
		newline(depth + 1)
		member(i)
	}
	newline(depth)
	p.out = append(p.out, closing...)
}

// recordOrigin records the provenance of t, which will be printed, and returns its string.
func (p *printer) recordOrigin(t Text) string {
	if len(t.Inputs) > 0 {
		origin := t.mergeOrigins()
		origin.Literal = origin.Literal || p.origin.Literal
		p.origin = origin
		p.hasInput = true
	}
	return t.Value
}

func (p *printer) writeString(t Text) {
	s := p.recordOrigin(t)
	p.out = slices.Grow(p.out, len(s)+2)
	quote := '"'
	if p.python && (!strings.Contains(s, "'") || strings.Contains(s, `"`)) {
		quote = '\''
	}
	p.out = append(p.out, byte(quote))
	for _, r := range s {
		switch {
		case r == quote || r == '\\':
			p.out = append(p.out, '\\', byte(r))
		case r >= ' ' && r <= '~':
			p.out = append(p.out, byte(r))
		default:
			p.out = append(p.out, p.escapeRune(r)...)
		}
	}
	p.out = append(p.out, byte(quote))
}

// escapeRune returns the representation of a character outside printable ASCII.
func (p *printer) escapeRune(r rune) string {
	switch {
	case r == '\n':
		return `\n`
	case r == '\r':
		return `\r`
	case r == '\t':
		return `\t`
	case r == '\b' && !p.python:
		return `\b`
	case r == '\f' && !p.python:
		return `\f`
	case p.python && unicode.IsPrint(r) || !p.python && !p.ascii && r >= ' ':
		return string(r)
	case p.python && r <= 0xFF:
		return fmt.Sprintf(`\x%02x`, r)
	case r <= 0xFFFF:
		return fmt.Sprintf(`\u%04x`, r)
	case p.python:
		return fmt.Sprintf(`\U%08x`, r)
	}
	high, low := utf16.EncodeRune(r)
	return fmt.Sprintf(`\u%04x\u%04x`, high, low)
}
