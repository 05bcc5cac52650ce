package grammar

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/archhost/archhost/host/internal/text/plainjson"
)

const quoteMark = `"\""`

func wrapInQuotes(characters string) string {
	return "(" + quoteMark + " " + characters + " " + quoteMark + ")"
}

// writeJSONCharacter returns the rule for any character of a JSON string. Escaped surrogates must be paired.
func (b *Builder) writeJSONCharacter() string {
	return b.defineOnce("character", "", func() string {
		const hex = "[0-9a-fA-F]"
		return plainRunes.String() + ` | "\\" (["\\/bfnrt] | "u" ([0-9a-cefA-CEF] ` + hex + `{3} | [dD] [0-7] ` + hex + `{2}` +
			` | [dD] [89abAB] ` + hex + `{2} "\\u" [dD] [c-fC-F] ` + hex + `{2}))`
	})
}

var shortEscapes = newSetOfRunes('"', '\\', '\n', '\r', '\t')

// writeJSONRunes returns the rule for one member of set, in its canonical JSON encoding.
func (b *Builder) writeJSONRunes(set runeSet) string {
	return b.defineOnce("character", set.String(), func() string {
		choices := []string{set.intersect(plainRunes).String()}
		escaped := set.intersect(shortEscapes)
		if set.intersect(plainRunes) == nil {
			escaped = set
		}
		for r := range escaped.all() {
			encoded := plainjson.Quote(string(r))
			choices = append(choices, Literal(encoded[1:len(encoded)-1]))
		}
		return Either(choices)
	})
}

func (w *schemaWriter) writeString(c conjunction) string {
	if w.notation.QuoteOpen == "" {
		return w.writeMatchingString(c, nil)
	}
	c.rawTerminator = w.notation.QuoteClose
	return w.encloseInQuote(w.writeMatchingString(c, nil))
}

// writeMatchingString returns the expression for strings that satisfy c and also match patterns.
func (w *schemaWriter) writeMatchingString(c conjunction, patterns []*pattern) string {
	for _, v := range c.collect("pattern") {
		patterns = append(patterns, w.compilePattern(v, v.Str))
	}
	for _, v := range c.collect("format") {
		if source, ok := formatPatterns[v.Str]; ok {
			patterns = append(patterns, w.compilePattern(v, "^(?:"+source+")$"))
		}
	}
	minCount, maxCount := c.getCountRange("Length")
	terminator := c.rawTerminator
	switch {
	case w.failed():
		return matchNothing
	case patterns == nil && terminator == "":
		return wrapInQuotes(repeatExpression(w.writeJSONCharacter(), minCount, maxCount))
	case patterns == nil:
		return w.writeCountedRawString(minCount, maxCount, terminator)
	}
	key := fmt.Appendf(nil, "%d %d %q", minCount, maxCount, terminator)
	for _, p := range patterns {
		key = fmt.Appendf(key, " %p", p)
	}
	return w.defineOnce("string", string(key), func() string {
		characters := w.writeProductNFA(patterns, minCount, maxCount, terminator)
		if terminator != "" {
			return characters
		}
		return wrapInQuotes(characters)
	})
}

// writeRawRunes returns the expression for one member of set, without escapes.
func (b *Builder) writeRawRunes(set runeSet) string {
	class := set.String()
	return b.defineOnce("raw-character", class, func() string { return class })
}

// writeCountedRawString returns the expression for raw text of minLength to maxLength characters that
// does not contain terminator. A counter on the parse stack holds the length, so it costs no rules.
func (b *Builder) writeCountedRawString(minLength, maxLength int, terminator string) string {
	if minLength > maxLength {
		return matchNothing
	}
	var writeState func(prefix string) string
	writeState = func(prefix string) string {
		return b.defineOnce("counted", fmt.Sprintf("%q %q", terminator, prefix), func() string {
			var edges []string
			splitByMarkers(anyRune, prefix, []string{terminator}, func(set runeSet, next string) {
				edges = append(edges, set.String()+" "+writeState(next))
			})
			return matchEmpty + " | ~" + Either(edges)
		})
	}
	return fmt.Sprintf("(%%%d,%d %s)", minLength, maxLength, writeState(""))
}

// writeStringExcept returns the expression for strings that equal none of names.
func (w *schemaWriter) writeStringExcept(names []string) string {
	rest := repeatExpression(w.writeJSONCharacter(), 0, unbounded)
	if len(names) == 0 {
		return wrapInQuotes(rest)
	}
	// The states form a trie of names. Inside it, each character has only its canonical encoding.
	type trieState struct {
		start    string
		diverged bool
	}
	return wrapInQuotes(writeNFA(w.Builder, trieState{}, func(current trieState, addEdge func(string, trieState)) bool {
		if current.diverged || w.addWork(len(names)/8) || !w.memory.charge(len(current.start)) {
			return true
		}
		var nextRunes []rune
		for _, name := range names {
			if tail, ok := strings.CutPrefix(name, current.start); ok && tail != "" {
				r, _ := utf8.DecodeRuneInString(tail)
				nextRunes = append(nextRunes, r)
			}
		}
		for r := range newSetOfRunes(nextRunes...).all() {
			addEdge(w.writeJSONRunes(newSetOfRunes(r)), trieState{start: current.start + string(r)})
		}
		addEdge(w.writeJSONRunes(newSetOfRunes(nextRunes...).complement())+" "+rest, trieState{diverged: true})
		return !slices.Contains(names, current.start)
	}))
}
