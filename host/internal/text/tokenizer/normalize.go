package tokenizer

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

type normalizer = func(e *encoder, text string) string

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

// newNormalizer returns the function that applies the normalizers in order.
func newNormalizer(components []component, k *metadataReader) (normalizer, error) {
	steps := make([]normalizer, len(components))
	for i, c := range components {
		var err error
		steps[i], err = c.newNormalizer(k)
		if err != nil {
			return nil, err
		}
	}
	return func(e *encoder, text string) string {
		for _, step := range steps {
			if text != "" {
				text = step(e, text)
			}
		}
		return text
	}, nil
}

func (c component) newNormalizer(k *metadataReader) (normalizer, error) {
	var transform func(string) string
	switch c.Type {
	case "NFC", "NFD", "NFKC", "NFKD":
		transform = normalForms[c.Type].String
	case "Lowercase":
		transform = toLowercase
	case "StripAccents":
		transform = func(text string) string { return removeRunes(unicode.M, text) }
	case "Prepend":
		return c.prepend, nil
	case "Strip":
		return c.strip, nil
	case "BertNormalizer":
		transform = c.normalizeForBert
	case "Precompiled":
		m, err := readCharacterMap(getValue[[]int64](k, "precompiled_charsmap", nil))
		if err != nil {
			return nil, err
		}
		transform = m.apply
	case "Replace":
		if c.Pattern.String == "" {
			return c.newRegexReplacer()
		}
		transform = strings.NewReplacer(c.Pattern.String, c.Content).Replace
	default:
		return nil, fmt.Errorf("the normalizer %q is not supported", c.Type)
	}
	return func(_ *encoder, text string) string { return transform(text) }, nil
}

func (c component) newRegexReplacer() (normalizer, error) {
	find, err := c.Pattern.newFinder()
	return func(e *encoder, text string) string {
		base := len(e.matches)
		offset := 0
		findAll(find, e, text)
		e.bytes = e.bytes[:0]
		for _, m := range e.matches[base:] {
			e.bytes = append(append(e.bytes, text[offset:m.start]...), c.Content...)
			offset = m.end
		}
		e.matches = e.matches[:base]
		e.bytes = append(e.bytes, text[offset:]...)
		return string(e.bytes)
	}, err
}

func (c component) prepend(e *encoder, text string) string {
	if e.skipPrefix {
		e.skipPrefix = false
		return text
	}
	return c.Prepend + text
}

func (c component) strip(e *encoder, text string) string {
	if rest := strings.TrimLeftFunc(text, unicode.IsSpace); c.StripLeft && len(rest) < len(text) {
		text = rest
		e.atStart = false
	}
	if c.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}

// toLowercase follows Unicode's full case mapping, in which U+0130 becomes two characters.
func toLowercase(text string) string {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}

func removeRunes(set *unicode.RangeTable, text string) string {
	return strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf && unicode.Is(set, r) {
			return -1
		}
		return r
	}, text)
}

// ideographs are the CJK blocks whose characters BERT treats as words. The tokenizers library starts one at
// U+2B920 where Unicode has U+2B820, and models were trained that way.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

// stripsAccents returns BertNormalizer's strip_accents, which defaults to Lowercase.
func (c component) stripsAccents() bool { return *cmp.Or(c.StripAccents, &c.Lowercase) }

func (c component) normalizeForBert(text string) string {
	cleaned := make([]byte, 0, len(text))
	for _, r := range text {
		switch {
		case r >= ' ' && r <= '~':
			cleaned = append(cleaned, byte(r))
		case c.CleanText && (r == '\t' || r == '\n' || r == '\r' || unicode.Is(unicode.Z, r)):
			cleaned = append(cleaned, ' ')
		case c.CleanText && (r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co)): // dropped
		case c.HandleChineseChars && unicode.Is(ideographs, r):
			cleaned = append(utf8.AppendRune(append(cleaned, ' '), r), ' ')
		default:
			cleaned = utf8.AppendRune(cleaned, r)
		}
	}
	text = string(cleaned)
	if c.stripsAccents() {
		text = removeRunes(unicode.Mn, norm.NFD.String(text))
	}
	if c.Lowercase {
		text = toLowercase(text)
	}
	return text
}
