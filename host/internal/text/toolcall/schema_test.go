package toolcall

import (
	"slices"
	"testing"
)

func TestGetClosedEnum(t *testing.T) {
	for parameters, expected := range map[string][]string{
		`{"type": "string", "enum": ["a", "b"]}`:                                              {"a", "b"},
		`{"anyOf": [{"const": "a"}, {"$ref": "#/$defs/b"}], "$defs": {"b": {"enum": ["b"]}}}`: {"a", "b"},
		`{"anyOf": [{"type": "string", "enum": ["a", "b"]}, {"type": "string"}]}`:             nil,
	} {
		if got := parseSchema(Tool{Parameters: []byte(parameters)}).getClosedEnum(); !slices.Equal(got, expected) {
			t.Errorf("%s: got %q, expected %q", parameters, got, expected)
		}
	}
}
