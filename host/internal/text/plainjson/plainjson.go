// Package plainjson writes JSON for prompts, without HTML escaping of <, > and &.
package plainjson

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
)

// Marshal encodes value, and panics if its type is not encodable.
func Marshal(value any) json.RawMessage {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(b.Bytes())
}

// Quote returns text as a JSON string.
func Quote(text string) string { return string(Marshal(text)) }

var stringPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// Unescape rewrites the strings in JSON text without unnecessary \u escapes, as in °C for \u00b0C.
// Key order and whitespace are unchanged, and so is any string that is not valid JSON.
func Unescape(text string) string {
	if !strings.Contains(text, `\u`) {
		return text
	}
	return stringPattern.ReplaceAllStringFunc(text, func(quoted string) string {
		var value string
		if json.Unmarshal([]byte(quoted), &value) != nil {
			return quoted
		}
		return Quote(value)
	})
}
