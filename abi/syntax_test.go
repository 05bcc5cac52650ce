package abi

import (
	"strings"
	"testing"
)

func TestInvalidSyntaxesAreRejected(t *testing.T) {
	withCall := func(c CallSyntax) Syntax {
		c.Call.Open = "<call>"
		return Syntax{Calls: []CallSyntax{c}}
	}
	for expected, syntax := range map[string]Syntax{
		"text needs a closing marker": {Text: []Delimiters{{Open: "<a>"}}},
		"message_open":                {MessageOpen: "<start>"},
		"must be marked bare":         {Calls: []CallSyntax{{Header: "{name}", Notation: NotationJSON}}},
		"must contain {name}":         withCall(CallSyntax{Header: "f", Notation: NotationJSON}),
		"more than 3 placeholders":    withCall(CallSyntax{Header: "{name}a{any}a{any}a{any}", Notation: NotationJSON}),
		`notation is "yaml"`:          withCall(CallSyntax{Header: "{name}", Notation: "yaml"}),
		"needs the marker end":        withCall(CallSyntax{Header: "{name}(", Notation: NotationPython}),
		"quote needs both markers":    withCall(CallSyntax{Header: "{name}", Notation: NotationBareKeys}),
		"both set":                    withCall(CallSyntax{ArgumentsKey: "arguments", Notation: NotationJSON}),
		"only if it is a list":        withCall(CallSyntax{Group: Delimiters{Open: "<calls>"}, Bare: true, ArgumentsKey: "arguments"}),
	} {
		if err := syntax.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got the error %v, expected one with %q", err, expected)
		}
	}
}
