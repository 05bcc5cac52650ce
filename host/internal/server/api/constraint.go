package api

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/archhost/archhost/host/internal/generate"
)

// constraintFields are the constrained decoding parameters of GenerationFields.
type constraintFields struct {
	Grammar        string          `json:"grammar"`
	Schema         json.RawMessage `json:"json_schema"`
	ResponseFormat *OutputFormat   `json:"response_format"`

	GuidedJSON        json.RawMessage    `json:"guided_json"`
	GuidedChoice      []string           `json:"guided_choice"`
	GuidedGrammar     string             `json:"guided_grammar"`
	StructuredOutputs *structuredOutputs `json:"structured_outputs"`
}

// OutputFormat is each protocol's request for JSON output. Only chat completions nest the schema.
type OutputFormat struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
	Nested struct {
		Schema json.RawMessage `json:"schema"`
	} `json:"json_schema"`
}

// Apply sets target to the constraint, which is at field in the request. A nil receiver does nothing.
func (o *OutputFormat) Apply(field string, target *generate.Format) error {
	switch {
	case o == nil || o.Type == "text":
		return nil
	case target.Field != "":
		return NewFieldError(field, "cannot be used with %s", target.Field)
	case o.Type != "json_object" && o.Type != "json_schema":
		return NewFieldError(field, "type is %.40q, must be text, json_object or json_schema", o.Type)
	case IsPresent(o.Nested.Schema):
		*target = generate.Format{Field: field + ".json_schema.schema", Schema: o.Nested.Schema}
	case IsPresent(o.Schema):
		*target = generate.Format{Field: field, Schema: o.Schema}
	case o.Type == "json_schema":
		return NewFieldError(field, "has no schema")
	default:
		*target = generate.Format{Field: field, Object: true}
	}
	return nil
}

// structuredOutputs is vLLM's structured_outputs.
type structuredOutputs struct {
	JSON       json.RawMessage `json:"json"`
	JSONObject bool            `json:"json_object"`
	Choice     []string        `json:"choice"`
	Grammar    string          `json:"grammar"`

	Regex                *string `json:"regex" jsonschema:"-"`
	StructuralTag        *string `json:"structural_tag" jsonschema:"-"`
	WhitespacePattern    *string `json:"whitespace_pattern" jsonschema:"-"`
	DisableAnyWhitespace bool    `json:"disable_any_whitespace" jsonschema:"-"`
}

// applyConstraint sets target to the request's constraint, of which there may be at most one.
func (f *constraintFields) applyConstraint(target *generate.Format) error {
	structured := cmp.Or(f.StructuredOutputs, &structuredOutputs{})
	switch {
	case structured.Regex != nil:
		return NewUnsupportedError("structured_outputs.regex", "a regular expression")
	case structured.StructuralTag != nil:
		return NewUnsupportedError("structured_outputs.structural_tag", "a structural tag")
	case structured.WhitespacePattern != nil:
		return NewUnsupportedError("structured_outputs.whitespace_pattern", "a whitespace pattern")
	case structured.DisableAnyWhitespace:
		return NewUnsupportedError("structured_outputs.disable_any_whitespace", "disabling whitespace")
	case f.GuidedChoice != nil && len(f.GuidedChoice) == 0:
		return NewFieldError("guided_choice", "is empty, must have at least one string")
	case structured.Choice != nil && len(structured.Choice) == 0:
		return NewFieldError("structured_outputs.choice", "is empty, must have at least one string")
	}
	for _, format := range []generate.Format{
		{Field: "grammar", Grammar: f.Grammar},
		{Field: "json_schema", Schema: unquoteSchema(f.Schema)},
		{Field: "guided_json", Schema: unquoteSchema(f.GuidedJSON)},
		{Field: "guided_choice", Grammar: buildChoiceGrammar(f.GuidedChoice)},
		{Field: "guided_grammar", Grammar: f.GuidedGrammar},
		{Field: "structured_outputs.json", Schema: unquoteSchema(structured.JSON)},
		{Field: "structured_outputs.json_object", Object: structured.JSONObject},
		{Field: "structured_outputs.choice", Grammar: buildChoiceGrammar(structured.Choice)},
		{Field: "structured_outputs.grammar", Grammar: structured.Grammar},
	} {
		if format.Grammar == "" && format.Schema == nil && !format.Object {
			continue
		}
		if target.Field != "" {
			return NewFieldError(format.Field, "cannot be used with %s", target.Field)
		}
		*target = format
	}
	return f.ResponseFormat.Apply("response_format", target)
}

// unquoteSchema returns a schema that is given as JSON or as JSON in a string, or nil for an absent one.
func unquoteSchema(field json.RawMessage) json.RawMessage {
	if !IsPresent(field) {
		return nil
	}
	return json.RawMessage(UnquoteJSON(field))
}

var gbnfEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

// buildChoiceGrammar returns GBNF that matches exactly one of choices, or "" if there are none.
func buildChoiceGrammar(choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	literals := make([]string, len(choices))
	for i, choice := range choices {
		literals[i] = `"` + gbnfEscaper.Replace(choice) + `"`
	}
	return "root ::= " + strings.Join(literals, " | ")
}
