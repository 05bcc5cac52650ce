package grammar

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// Notation says how values differ from JSON. The zero value is JSON.
type Notation struct {
	// QuoteOpen and QuoteClose, if set, enclose each string, which then has no escapes. Keys that
	// are identifiers then have no quotes.
	QuoteOpen, QuoteClose string
	// PythonConstants also allows True, False and None.
	PythonConstants bool
}

const identifier = `[A-Za-z_$] [A-Za-z0-9_$.-]*`

var identifierPattern = regexp.MustCompile("^" + strings.ReplaceAll(identifier, " ", "") + "$")

func (w *schemaWriter) encloseInQuote(characters string) string {
	return "(" + Literal(w.notation.QuoteOpen) + " " + characters + " " + Literal(w.notation.QuoteClose) + ")"
}

// writeConstants returns the expression for any of some of JSON's constants.
func (w *schemaWriter) writeConstants(constants ...string) string {
	pythonNames := map[string]string{"true": "True", "false": "False", "null": "None"}
	var choices []string
	for _, constant := range constants {
		choices = append(choices, Literal(constant))
		if w.notation.PythonConstants {
			choices = append(choices, Literal(pythonNames[constant]))
		}
	}
	return Either(choices)
}

// writeLiteral returns the expression for one value. An array or an object is always JSON.
func (w *schemaWriter) writeLiteral(v *jsonValue) string {
	if w.notation.QuoteOpen != "" && v.hasType(gjson.String) && !strings.Contains(v.Str, w.notation.QuoteClose) {
		return w.encloseInQuote(Literal(v.Str))
	}
	return Literal(v.formatJSON())
}

func (w *schemaWriter) writeKey(name string) string {
	if w.notation.QuoteOpen != "" && identifierPattern.MatchString(name) {
		return Literal(name)
	}
	return Literal(plainjson.Quote(name))
}

// writeKeyExcept returns the expression for keys that equal none of names.
func (w *schemaWriter) writeKeyExcept(names []string) string {
	if w.notation.QuoteOpen != "" && len(names) == 0 {
		return Either([]string{identifier, w.writeStringExcept(nil)})
	}
	return w.writeStringExcept(names)
}
