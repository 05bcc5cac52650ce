package tokenizer

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/archhost/archhost/abi"
)

// commonMarkers delimit reasoning and tool use in most models and in the generic tool prompt, even
// where the chat template does not contain them.
const commonMarkers = "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>"

// classifyMarkers sets typeMarker on each added token that a chat template in meta uses as structure.
func (v *vocabulary) classifyMarkers(meta abi.Metadata) {
	candidates := newTrie(0)
	for id, text := range v.tokens {
		if v.types[id] == typeUserDefined && hasMarkerShape(text) {
			candidates.insert(text, int32(id))
		}
	}
	sources := []string{commonMarkers}
	for key, value := range meta {
		if source, ok := value.(string); ok && strings.HasPrefix(key, "tokenizer.chat_template") {
			sources = append(sources, source)
		}
	}
	for _, source := range sources {
		for start := range len(source) {
			candidates.visitPrefixes(source[start:], func(_ int, id int32) { v.types[id] = typeMarker })
		}
	}
}

// isMarker reports whether an added token is structure in the chat template or in extraMarkers.
func (v *vocabulary) isMarker(id int32, extraMarkers []string) bool {
	text := v.tokens[id]
	return v.types[id] == typeMarker ||
		hasMarkerShape(text) && slices.ContainsFunc(extraMarkers, func(marker string) bool { return strings.Contains(marker, text) })
}

// hasMarkerShape reports whether a token has both a letter and punctuation. That excludes added
// tokens that are whitespace runs, operators or words, which any template may contain by chance.
func hasMarkerShape(text string) bool {
	isPunctuation := func(r rune) bool { return (unicode.IsPunct(r) || unicode.IsSymbol(r)) && string(r) != metaspace }
	return strings.ContainsFunc(text, unicode.IsLetter) && strings.ContainsFunc(text, isPunctuation)
}

var closingTagPattern = regexp.MustCompile(`^\s*(</[A-Za-z][^<>\s]+>|\[/[A-Z_]{2,}\])`)

// findClosingTag returns the tag of the form </name> or [/NAME] that text starts with, after
// whitespace, and the byte offset of its end. It returns "" and 0 if there is none.
func findClosingTag(text string) (tag string, end int) {
	if !strings.Contains(text, "/") { // the fast path for the spans of tool definitions
		return "", 0
	}
	match := closingTagPattern.FindString(text)
	return strings.TrimSpace(match), len(match)
}
