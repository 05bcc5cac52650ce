package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd  tokenKind = iota
	tokenData           // text outside tags
	tokenName
	tokenString
	tokenNumber
	tokenSymbol // an operator or bracket, or one of {{ }} {% %}
)

type token struct {
	kind tokenKind
	text string
	line int
}

type lexer struct {
	remaining string
	line      int
	lineStart bool // the last tag ended with a line feed, or there was none
	tokens    []token
}

var (
	tagStart   = regexp.MustCompile(`\{[{%#]`)
	rawStart   = regexp.MustCompile(`^\s*raw\s*(-%\}\s*|%\})`)
	rawEnd     = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?%\})`)
	commentEnd = regexp.MustCompile(`[-+]?#\}`)
	tagEnds    = map[string]*regexp.Regexp{"}}": regexp.MustCompile(`^-?\}\}`), "%}": regexp.MustCompile(`^[-+]?%\}`)}
	// The groups are in the order of tokenKind, from tokenName.
	lexeme = regexp.MustCompile(`(?s)^(?:([\pL_][\pL\pN_]*)|('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|` +
		`(\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?)|(//|\*\*|[=!<>]=|[-+*/%~<>=.,:|()[\]{}]))`)
	lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

func (l *lexer) scan(source string) []token {
	l.remaining = strings.TrimSuffix(lineBreaks.Replace(source), "\n")
	l.lineStart = true
	for at := tagStart.FindStringIndex(l.remaining); at != nil; at = tagStart.FindStringIndex(l.remaining) {
		l.scanTag(at[0])
	}
	l.emit(tokenData, l.remaining)
	l.emit(tokenEnd, "")
	return l.tokens
}

func (l *lexer) emit(kind tokenKind, text string) {
	if text != "" || kind != tokenData {
		l.tokens = append(l.tokens, token{kind, text, l.line})
	}
}

func (l *lexer) consume(size int) string {
	taken := l.remaining[:size]
	l.remaining = l.remaining[size:]
	l.line = l.line + strings.Count(taken, "\n")
	if size > 0 {
		l.lineStart = taken[size-1] == '\n'
	}
	return taken
}

func (l *lexer) skipSpace() {
	l.consume(len(l.remaining) - len(strings.TrimLeftFunc(l.remaining, isSpace)))
}

// scanData emits the text before the tag at byte offset size, without the whitespace that the tag strips, and
// consumes the opening delimiter.
func (l *lexer) scanData(size int) (opening string) {
	text := l.remaining[:size]
	opening = l.remaining[size : size+2]
	size += 2
	lastLine := strings.LastIndexByte(text, '\n') + 1
	switch {
	case strings.HasPrefix(l.remaining[size:], "-"):
		text = strings.TrimRightFunc(text, isSpace)
		size = size + 1
	case strings.HasPrefix(l.remaining[size:], "+"):
		size++
	case opening != "{{" && (lastLine > 0 || l.lineStart) && strings.TrimLeftFunc(text[lastLine:], isSpace) == "":
		text = text[:lastLine] // lstrip_blocks
	}
	l.emit(tokenData, text)
	l.consume(size)
	return opening
}

// closeTag consumes the remaining size bytes of a tag, which end in closing, and the whitespace that it strips.
func (l *lexer) closeTag(size int, closing string) {
	l.consume(size)
	if closing[0] == '-' {
		l.skipSpace()
	} else if (closing == "%}" || closing == "#}") && strings.HasPrefix(l.remaining, "\n") {
		l.consume(1) // trim_blocks
	}
}

// scanTag scans the text before byte offset at, and the tag that starts there.
func (l *lexer) scanTag(at int) {
	switch opening := l.scanData(at); {
	case opening == "{{":
		l.scanCode("{{", "}}")
	case opening == "{#":
		end := commentEnd.FindStringIndex(l.remaining)
		if end == nil {
			fail("a comment is not closed")
		}
		l.closeTag(end[1], l.remaining[end[0]:end[1]])
	case rawStart.MatchString(l.remaining):
		l.consume(len(rawStart.FindString(l.remaining)))
		end := rawEnd.FindStringSubmatchIndex(l.remaining)
		if end == nil {
			fail("a raw block is not closed")
		}
		closing := l.remaining[end[4]:end[5]]
		l.scanData(end[0])
		l.closeTag(end[1]-end[3], closing)
	default:
		l.scanCode("{%", "%}")
	}
}

// scanCode scans the inside of a tag. Within a dict literal, }} does not close the tag.
func (l *lexer) scanCode(opening, closing string) {
	l.emit(tokenSymbol, opening)
	for braces := 0; ; {
		l.skipSpace()
		if end := tagEnds[closing].FindString(l.remaining); end != "" && braces == 0 {
			l.emit(tokenSymbol, closing)
			l.closeTag(len(end), end)
			return
		}
		groups := lexeme.FindStringSubmatch(l.remaining)
		if groups == nil {
			fail("expected %s, found %.10q", closing, l.remaining)
		}
		for i, text := range groups[1:] {
			if text != "" {
				l.emit(tokenName+tokenKind(i), text)
			}
		}
		switch l.consume(len(groups[0])) {
		case "{":
			braces++
		case "}":
			braces--
		}
	}
}

// strconv accepts only three-digit octal escapes.
var shortOctal = regexp.MustCompile(`^\\[0-7]{1,2}`)

// unquote decodes a string literal with Python's escapes. An unknown escape keeps its backslash.
func unquote(literal string) string {
	var text []byte
	for rest := literal[1 : len(literal)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, 0)
		switch {
		case rest[0] != '\\':
			text = append(text, rest[0])
			rest = rest[1:]
		case err == nil:
			text = utf8.AppendRune(text, r)
			rest = tail
		case rest[1] == '\n':
			rest = rest[2:]
		case rest[1] == '\'' || rest[1] == '"':
			text = append(text, rest[1])
			rest = rest[2:]
		case shortOctal.MatchString(rest):
			digits := shortOctal.FindString(rest)[1:]
			code, _ := strconv.ParseUint(digits, 8, 8) // two digits fit
			text = append(text, byte(code))
			rest = rest[1+len(digits):]
		default:
			text = append(text, '\\')
			rest = rest[1:]
		}
	}
	return string(text)
}
