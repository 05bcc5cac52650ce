package tokenizer

import (
	"math"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/rangetable"
)

// charClass is a bit set of the character properties that pre-tokenizer regexes test.
type charClass uint8

const (
	letter charClass = 1 << iota
	mark
	number
	space
	lineBreak
	punctuation // Unicode punctuation and ASCII symbols, as in BERT
	uppercase   // uppercaseLetters
	lowercase   // lowercaseLetters
)

const unbounded = math.MaxInt

type classTable [unicode.MaxRune + 1]charClass

var getClassTable = sync.OnceValue(func() *classTable {
	table := new(classTable)
	for c, set := range map[charClass]*unicode.RangeTable{
		letter | uppercase | lowercase: unicode.L, mark | uppercase | lowercase: unicode.M,
		number: unicode.N, space: unicode.White_Space, punctuation: unicode.P,
	} {
		rangetable.Visit(set, func(r rune) { table[r] |= c })
	}
	rangetable.Visit(unicode.Ll, func(r rune) { table[r] &^= uppercase })
	rangetable.Visit(rangetable.Merge(unicode.Lu, unicode.Lt), func(r rune) { table[r] &^= lowercase })
	for _, r := range "$+<=>^`|~" {
		table[r] |= punctuation
	}
	table['\r'] |= lineBreak
	table['\n'] |= lineBreak
	return table
})

// classifyAt returns the class and byte size of the character at offset i. At the end of text the size is 0.
func (t *classTable) classifyAt(text string, i int) (charClass, int) {
	if i >= len(text) {
		return 0, 0
	}
	r, size := utf8.DecodeRuneInString(text[i:])
	return t[r], size
}

// skipRun returns the end of the run from offset i whose characters have a property in set or, if !inside, have
// none.
func (t *classTable) skipRun(text string, i int, set charClass, inside bool) int {
	for i < len(text) {
		r := rune(text[i])
		size := 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRuneInString(text[i:])
		}
		if (t[r]&set != 0) != inside {
			break
		}
		i += size
	}
	return i
}

// findGPT2 matches gpt2Pattern.
func findGPT2(e *encoder, text string) int {
	t := getClassTable()
	for start := 0; start < len(text); {
		body := start
		if text[start] == ' ' {
			body++
		}
		c, size := t.classifyAt(text, body)
		end := matchContraction(text, start, 0)
		switch {
		case end > start:
		case c&(letter|number) != 0:
			end = t.skipRun(text, body, c&(letter|number), true)
		case c&space == 0 && size > 0:
			end = t.skipRun(text, body, space|letter|number, false)
		default:
			end = matchSpace(text, start, t.skipRun(text, start, space, true))
		}
		if e.pushMatch(start, end) {
			return end
		}
		start = end
	}
	return len(text)
}

// newWordFinder matches the regexes of buildWordPattern, and markedPattern.
func newWordFinder(letters charClass, digits int) finder {
	return func(e *encoder, text string) int {
		t := getClassTable()
		for start := 0; start < len(text); {
			end := matchContraction(text, start, 'a'-'A')
			if end == start {
				end = t.matchWord(text, start, letters, digits)
			}
			if e.pushMatch(start, end) {
				return end
			}
			start = end
		}
		return len(text)
	}
}

// matchWord returns the end of the match at start, trying the alternatives after the contractions in the regex's
// order.
func (t *classTable) matchWord(text string, start int, letters charClass, digits int) int {
	first, size := t.classifyAt(text, start)
	second, secondSize := t.classifyAt(text, start+size)
	end := start + size
	notSymbol := space | letters | number
	switch {
	case first&letters != 0 || second&letters != 0 && first&(lineBreak|number) == 0: // [^\r\n\p{L}\p{N}]?\p{L}+
		return t.skipRun(text, end, letters, true)
	case first&number != 0: // \p{N}{1,digits}
		for c, size := second, secondSize; digits > 1 && c&number != 0; c, size = t.classifyAt(text, end) {
			end = end + size
			digits = digits - 1
		}
		return end
	case first&space == 0 || text[start] == ' ' && second&notSymbol == 0 && secondSize > 0: // \x20?[^\s\p{L}\p{N}]+[\r\n]*
		return t.skipRun(text, t.skipRun(text, end, notSymbol, false), lineBreak, true)
	}
	end = t.skipRun(text, end, space, true)
	for i := end; i > start; i-- { // \s*[\r\n]+
		if text[i-1] == '\n' || text[i-1] == '\r' {
			return i
		}
	}
	return matchSpace(text, start, end)
}

// matchSpace matches `\s+(?!\S)|\s+` in the whitespace run [start, end). A run of several characters leaves its
// last one to the following word.
func matchSpace(text string, start, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && end-size > start {
		return end - size
	}
	return end
}

// matchContraction returns the end of 's, 't, 're, 've, 'm, 'll or 'd at offset i, or else i. caseBit is ORed
// into each letter: 0x20 ignores case.
func matchContraction(text string, i int, caseBit byte) int {
	if text[i] != '\'' || i+1 == len(text) {
		return i
	}
	switch a := text[i+1] | caseBit; {
	case a == 's' || a == 't' || a == 'm' || a == 'd':
		return i + 2
	case i+2 < len(text) && ((a == 'r' || a == 'v') && text[i+2]|caseBit == 'e' || a == 'l' && text[i+2]|caseBit == 'l'):
		return i + 3
	case caseBit != 0 && strings.HasPrefix(text[i:], "'ſ"): // the long s folds to s
		return i + len("'ſ")
	}
	return i
}

// findTrailingSpace matches `\s+$`, where a line ends at a line feed or with the text.
func findTrailingSpace(e *encoder, text string) int {
	t := getClassTable()
	for end := 0; end < len(text); {
		start := t.skipRun(text, end, space, false)
		end = t.skipRun(text, start, space, true)
		last := end
		if end < len(text) {
			last = start + strings.LastIndexByte(text[start:end], '\n')
		}
		if last > start && e.pushMatch(start, last) {
			return last
		}
	}
	return len(text)
}

// newClassFinder matches runs of up to maxLength characters that have a property in set.
func newClassFinder(set charClass, maxLength int) finder {
	t := getClassTable()
	return newRunFinder(func(r rune) bool { return t[r]&set != 0 }, maxLength, false)
}

// newRunFinder matches runs of up to maxLength characters that satisfy isMember. If afterSpace, a match includes
// one preceding whitespace character.
func newRunFinder(isMember func(rune) bool, maxLength int, afterSpace bool) finder {
	var ascii [utf8.RuneSelf]bool
	for r := range ascii {
		ascii[r] = isMember(rune(r))
	}
	runEnd := func(text string, start int) int {
		count := 0
		for i, r := range text[start:] {
			count++
			if count > maxLength || r < utf8.RuneSelf && !ascii[r] || r >= utf8.RuneSelf && !isMember(r) {
				return start + i
			}
		}
		return len(text)
	}
	t := getClassTable()
	return func(e *encoder, text string) int {
		for start := 0; start < len(text); {
			if b := text[start]; b < utf8.RuneSelf && !ascii[b] && (!afterSpace || t[b]&space == 0) {
				start++ // the common case, without decoding
				continue
			}
			c, size := t.classifyAt(text, start)
			end := start + size
			if afterSpace && c&space != 0 {
				end = runEnd(text, end)
			}
			if end == start+size { // no run follows a space here
				end = runEnd(text, start)
			}
			if end > start && e.pushMatch(start, end) {
				return end
			}
			start = max(end, start+size)
		}
		return len(text)
	}
}
