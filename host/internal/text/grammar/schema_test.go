package grammar

import (
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func tryCompileSchema(v *Vocabulary, schema string) (*Grammar, error) {
	return v.Compile(func(b *Builder) (string, error) { return b.Schema([]byte(schema)) })
}

func compileSchema(t testing.TB, v *Vocabulary, schema string) *Grammar {
	t.Helper()
	g, err := tryCompileSchema(v, schema)
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return g
}

func newValidator(schema string) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := compiler.AddResource("schema.json", document); err != nil {
		return nil, err
	}
	return compiler.Compile("schema.json")
}

// checkSampledOutputs checks random outputs with an independent validator.
func checkSampledOutputs(t *testing.T, g *Grammar, schema string, sampleCount int) {
	t.Helper()
	reference, err := newValidator(schema)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(5, 6))
	for range sampleCount {
		var text string
		for _, id := range sampleAllowedTokens(t, g, random, func(*Matcher) {}) {
			text += string(g.vocabulary.tokenizer.Piece(id))
		}
		output, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err == nil {
			err = reference.Validate(output)
		}
		if err != nil || !utf8.ValidString(text) {
			t.Fatalf("%s allows %q: %v", schema, text, err)
		}
	}
}

// Each schema comes with outputs that its grammar must accept.
var schemas = map[string][]string{
	`{"type": "object"}`: {`{}`, "{\n  \"a\": [1, -2.5e3, null, {\"\\u00e9\\ud83d\\ude00\": \"x\\n\"}]\n}"},
	`true`:               {`"a"`, `0`, `[]`},
	`{"type": "object", "properties": {"b": {"type": "boolean"}, "a\"/é": {"type": ["string", "null"]}, "c": false}, "required": ["a\"/é"], "additionalProperties": false}`: {
		`{"b":true,"a\"/é":null}`, `{"a\"/é": "x"}`,
	},
	`{"type": "object", "properties": {}}`: {`{}`},
	`{"properties": {"a": {"type": "integer"}, "ab": {"const": 1}, "": {"const": 2}}, "additionalProperties": {"type": "string"}, "required": ["z"]}`: {`{"a": 1, "z": "", "abc": "x"}`},
	`{"properties": {"a": {}, "b": {}, "c": {}}, "minProperties": 2, "maxProperties": 2}`:                                                             {`{"a": 1, "c": 2}`},
	`{"type": "object", "minProperties": 1, "maxProperties": 2, "propertyNames": {"pattern": "^k", "maxLength": 3}}`:                                  {`{"k": 1, "kab": 2}`},
	`{"type": "object", "propertyNames": {"enum": ["x", "y", 1]}, "additionalProperties": {"type": "null"}}`:                                          {`{"y": null}`},
	`{"type": "object", "patternProperties": {"^n_": {"type": "integer"}}, "additionalProperties": false}`:                                            {`{"n_a": 1}`},
	`{"properties": {"n_a": {}, "long": {}}, "patternProperties": {"^n_": {"type": "null"}}, "propertyNames": {"maxLength": 3}}`:                      {`{"n_a": null}`},
	`{"type": "array", "items": {"enum": ["a", 1.5, null, {"k": [1]}]}, "minItems": 2, "maxItems": 3}`:                                                {`["a", {"k": [1]}]`, `[null,null,1.5]`},
	`{"type": "array", "maxItems": 0}`:                                                                                                                                       {`[]`},
	`{"prefixItems": [{"type": "null"}, {"const": 2}, {"const": 3}], "minItems": 2}`:                                                                                         {`[null, 2]`, `[null, 2, 3]`},
	`{"prefixItems": [{"type": "null"}], "items": {"type": "boolean"}, "minItems": 3}`:                                                                                       {`[null, true, false, true]`},
	`{"prefixItems": [{"const": 1}, {"const": 2}, {"const": 3}], "maxItems": 2}`:                                                                                             {`[1, 2]`},
	`{"items": {"enum": [1, 1.0, 2, 3]}, "uniqueItems": true, "minItems": 2}`:                                                                                                {`[1, 3]`},
	`{"type": "string", "minLength": 2, "maxLength": 3}`:                                                                                                                     {`"你好"`, `"a\n\u0041"`},
	`{"type": "string", "maxLength": 65536}`:                                                                                                                                 {`"` + strings.Repeat("a", 3000) + `"`},
	`{"pattern": "^[A-Z]{2}-\\d+(\\.\\w)?$|^\"\\\\\\t\\x01$", "maxLength": 6}`:                                                                                               {`"AB-1.x"`, `"\"\\\t\u0001"`},
	`{"allOf": [{"pattern": "a.c"}, {"pattern": "^\\S+$", "minLength": 5}]}`:                                                                                                 {`"xxabc"`},
	`{"type": "string", "pattern": "^(?i)ab*$", "maxLength": 65536}`:                                                                                                         {`"ABb"`},
	`{"type": "string", "enum": ["a", "long", 1], "maxLength": 2}`:                                                                                                           {`"a"`},
	`{"type": "integer", "minimum": -9007199254740991, "maximum": 9223372036854775807}`:                                                                                      {`-9007199254740991`, `9223372036854775807`, `0`},
	`{"type": "number", "exclusiveMinimum": 0, "maximum": 1.7976931348623157e308}`:                                                                                           {`0.001`, `5`},
	`{"type": "number", "multipleOf": 0.25, "minimum": -1, "maximum": 2}`:                                                                                                    {`-0.75`, `1.5`, `2`},
	`{"anyOf": [{"not": {}}, {"type": "integer"}, {"type": "null"}], "minimum": 7}`:                                                                                          {`7`, `null`},
	`{"oneOf": [{"type": "string"}, {"enum": [1, 2]}, {"const": 3}, {"type": "array"}]}`:                                                                                     {`"a"`, `2`, `3`, `[]`},
	`{"oneOf": [{"type": "object", "properties": {"t": {"const": "a"}}, "required": ["t"]}, {"type": "object", "properties": {"t": {"const": "b"}}, "required": ["t"]}]}`:    {`{"t": "b"}`},
	`{"oneOf": [{"properties": {"x": {}}, "required": ["x"]}, {"properties": {"y": {}}, "required": ["y"]}]}`:                                                                {`{"y": 1}`},
	`{"allOf": [{"properties": {"a": {"type": "number"}}, "required": ["a"]}, {"properties": {"a": {"type": "integer", "maximum": 3}, "b": {}}}]}`:                           {`{"a": 3, "b": 1}`},
	`{"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["next"]}}}`:                               {`{"next": {"next": null}}`},
	`{"$schema": "http://json-schema.org/draft-04/schema#", "items": [{"type": "integer", "minimum": 1, "exclusiveMinimum": true, "maximum": 2}], "additionalItems": false}`: {`[2]`},
}

func TestSampledOutputsSatisfySchema(t *testing.T) {
	v := newTinyVocabulary(t)
	for schema, examples := range schemas {
		g := compileSchema(t, v, schema)
		checkLanguage(t, g, schema, examples, nil)
		checkSampledOutputs(t, g, schema, 150)
	}
}

// These are the shapes that pydantic, zod and OpenAPI documents give unions.
func TestOneOfIsNarrowedUntilItsBranchesDiffer(t *testing.T) {
	const pets = `"$defs": {
		"Cat": {"type": "object", "properties": {"kind": {"const": "cat", "default": "cat"}, "name": {"type": "string"}}},
		"Dog": {"type": "object", "properties": {"kind": {"const": "dog", "default": "dog"}, "name": {"type": "string"}}},
		"Fish": {"type": "object", "properties": {"kind": {"const": "fish", "default": "fish"}, "fins": {"type": "integer"}}, "required": ["fins"]},
		"Bird": {"type": "object", "properties": {"kind": {"const": "bird", "default": "bird"}, "wings": {"type": "integer"}}, "required": ["wings"]}}`
	const cat, dog, fish, bird = `{"$ref": "#/$defs/Cat"}`, `{"$ref": "#/$defs/Dog"}`, `{"$ref": "#/$defs/Fish"}`, `{"$ref": "#/$defs/Bird"}`
	v := newTinyVocabulary(t)
	for _, c := range []struct {
		keywords           string
		accepted, rejected []string
	}{
		{`"oneOf": [` + cat + `, ` + dog + `]`, []string{`{"kind": "cat"}`, `{"kind": "dog", "name": "x"}`}, []string{`{}`, `{"name": "x"}`}},
		{`"oneOf": [{"oneOf": [` + cat + `, ` + dog + `]}, ` + fish + `]`, []string{`{"kind": "dog"}`, `{"kind": "fish", "fins": 2}`}, []string{`{"fins": 2}`}},
		{`"oneOf": [` + fish + `, ` + bird + `]`, []string{`{"fins": 2}`}, nil},
		{`"oneOf": [` + fish + `, ` + bird + `], "discriminator": {"propertyName": "kind"}`, []string{`{"kind": "fish", "fins": 2}`}, []string{`{"fins": 2}`}},
		{`"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]`, []string{`{"a": 1}`, `{"b": 1}`}, []string{`{}`, `{"a": 1, "b": 1}`}},
		{`"oneOf": [{"required": ["a"]}, {"required": ["b"]}]`, []string{`{"a": 1, "c": 1}`}, []string{`{"a": 1, "b": 1}`}},
	} {
		schema := "{" + c.keywords + ", " + pets + "}"
		g := compileSchema(t, v, schema)
		checkLanguage(t, g, c.keywords, c.accepted, c.rejected)
		checkSampledOutputs(t, g, schema, 30)
	}
}

func TestEnumValuesAreComparedExactly(t *testing.T) {
	v := newTinyVocabulary(t)
	for schema, c := range map[string]struct{ accepted, rejected []string }{
		`{"enum": [9007199254740992, 9007199254740993]}`:                                    {accepted: []string{`9007199254740992`, `9007199254740993`}},
		`{"enum": [9007199254740992, 1], "allOf": [{"enum": [9007199254740993, 1.0]}]}`:     {[]string{`1`}, []string{`9007199254740992`}},
		`{"enum": [{"a": 0, "b": [1e2]}, 1], "allOf": [{"enum": [{"b": [100], "a": -0}]}]}`: {[]string{`{"a": 0, "b": [1e2]}`}, []string{`1`}},
		`{"enum": [1e-05, -1e-05], "minimum": 0}`:                                           {[]string{`1e-05`}, []string{`-1e-05`}},
	} {
		checkLanguage(t, compileSchema(t, v, schema), schema, c.accepted, c.rejected)
	}
}

// The validator reads patterns as Go does, so it cannot check these.
func TestPatternsFollowECMAScript(t *testing.T) {
	g := compileSchema(t, newTinyVocabulary(t), `{"pattern": "^\\u00e9\\S.\\u{1F600}?$"}`)
	checkLanguage(t, g, "pattern", []string{`"éab"`, `"éab😀"`}, []string{"\"é\u00a0b\"", `"éa\r"`})
}

func TestFormats(t *testing.T) {
	v := newTinyVocabulary(t)
	examples := map[string]string{
		"date": "2024-02-29 1996-02-29 2000-02-29", "time": "23:59:59.5+01:00", "date-time": "1999-12-31T00:00:00Z",
		"duration": "P1DT2H P1Y2M3DT4H5M6S P2W P1M", "ipv4": "10.0.0.255", "ipv6": "fe80::1", "uuid": "123e4567-e89b-12d3-a456-426614174000",
		"hostname": "www.163.com xn--bcher-kva.example ec2-1-2-3-4.us-west-2.compute.amazonaws.com", "email": "Jo.e+x@Example.org",
		"uri": "https://example.com/a/b?c=d#e http://127.0.0.1:11434 s3://b/%c3%a9 file:///tmp/x postgresql://u:p@h/db mailto:a@b.c urn:isbn:0",
	}
	for format := range formatPatterns {
		schema := `{"type": "string", "format": "` + format + `"}`
		g := compileSchema(t, v, schema)
		for example := range strings.SplitSeq(examples[format], " ") {
			checkLanguage(t, g, format, []string{`"` + example + `"`}, nil)
		}
		checkSampledOutputs(t, g, schema, 300)
	}
	checkLanguage(t, compileSchema(t, v, `{"format": "date"}`), "leap years", nil, []string{`"1900-02-29"`, `"2023-02-29"`})
	httpURL := compileSchema(t, v, `{"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083}`) // as pydantic writes it
	checkLanguage(t, httpURL, "a long URL", []string{`"https://example.com` + strings.Repeat("/a", 130) + `"`}, nil)
}

func TestNumberRangesAreExact(t *testing.T) {
	v := newTinyVocabulary(t)
	random := rand.New(rand.NewPCG(7, 8))
	pick := func() string {
		integer := []string{"0", "0", "1", "9", "10", "12", "99", "100", "120"}[random.IntN(9)]
		return []string{"", "-"}[random.IntN(2)] + integer + []string{"", "", ".0", ".5", ".05", ".50", ".55", ".501"}[random.IntN(8)]
	}
	exact := func(text string) *big.Rat {
		r, _ := new(big.Rat).SetString(text)
		return r
	}
	for range 150 {
		low := pick()
		high := pick()
		open := random.IntN(2)
		if order := exact(low).Cmp(exact(high)); order == 0 {
			open = 0
		} else if order > 0 {
			low, high = high, low
		}
		schema := fmt.Sprintf([]string{`{"minimum": %s, "maximum": %s}`, `{"exclusiveMinimum": %s, "exclusiveMaximum": %s}`}[open], low, high)
		g := compileSchema(t, v, schema)
		for i := range 60 {
			text := append([]string{low, high}, pick())[min(i, 2)]
			n := exact(text)
			expected := n.Cmp(exact(low)) >= open && exact(high).Cmp(n) >= open && (n.Sign() != 0 || text[0] != '-')
			if matchesText(t, g, text) != expected {
				t.Fatalf("%s on %s: expected %v", schema, text, expected)
			}
		}
	}
}

func TestUnenforceableSchemasAreRejected(t *testing.T) {
	v := newTinyVocabulary(t)
	branching := `{"allOf": [` + strings.Repeat(`{"anyOf": [{"minimum": 1}, {"maximum": 2}]}, `, 40) + `true]}`
	for schema, expected := range map[string]string{
		`{`: "not valid JSON",
		`3`: "at #: expected a schema",
		`{"properties": {"a/b": {"pattern": "("}}}`:                        "at #/properties/a~1b/pattern: the pattern cannot be enforced",
		`{"pattern": "^(?=a)"}`:                                            "at #/pattern",
		`{"pattern": "\\ba"}`:                                              "word boundary",
		`{"type": "text"}`:                                                 `"text" is not a type`,
		`{"minLength": -1}`:                                                "at #/minLength: -1 is not valid",
		`{"$ref": "other.json"}`:                                           "does not point into this schema",
		`{"not": {"type": "null"}}`:                                        "at #/not",
		`{"if": {}, "then": {}}`:                                           "at #/if",
		`{"uniqueItems": true}`:                                            "at #/uniqueItems",
		`{"multipleOf": 1009}`:                                             "at #/multipleOf",
		`{"oneOf": [{"type": "integer"}, {"type": "number"}]}`:             "might match both",
		`{"type": "integer", "minimum": 0.1, "maximum": 0.9}`:              "no text can satisfy",
		`{"properties": {"a": {"$ref": "#"}}, "required": ["a"]}`:          "no text can satisfy",
		strings.Repeat(`{"items":`, 300) + `{}` + strings.Repeat("}", 300): "nested",
		branching: "too complex",
		`{"enum": [` + strings.Repeat("0,", 1<<18) + `0]}`: "more than 32 MiB",
	} {
		if _, err := tryCompileSchema(v, schema); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.60s: got %v, expected %q", schema, err, expected)
		}
	}
}

func TestSubschemaResolvesAgainstItsRoot(t *testing.T) {
	g, err := newTinyVocabulary(t).Compile(func(b *Builder) (string, error) {
		subschema, schemaErr := b.Schema([]byte(`{"properties": {"p": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"const": 7}}}`), "properties", "p")
		object, objectErr := b.Object()
		return subschema + " " + object, errors.Join(schemaErr, objectErr)
	})
	if err != nil {
		t.Fatal(err)
	}
	checkLanguage(t, g, "part", []string{`7{"a": 1}`}, []string{"8{}", "7[]"})
}

func TestRawStringsHaveNoQuotesAndNoTerminator(t *testing.T) {
	v := newTinyVocabulary(t)
	long := strings.Repeat("a", 100)
	for schema, c := range map[string]struct{ accepted, rejected []string }{
		`{"type": "string", "maxLength": 8}`:                     {[]string{"", "\"a\"\n\\", "<b></b><"}, []string{"123456789", "</value>"}},
		`{"type": "string", "minLength": 2, "maxLength": 100}`:   {[]string{long, "</val>\n", "</", strings.Repeat("<", 100)}, []string{"a", strings.Repeat("</va", 25) + "l", long + "a", long + "<", "a</value>b"}},
		`{"pattern": "^[A-Z].+$"}`:                               {[]string{`A"b`}, []string{`"Ab"`, "A</value>"}},
		`{"enum": ["a b", 1]}`:                                   {[]string{"a b", "1"}, []string{`"a b"`}},
		`{"anyOf": [{"const": "a"}, {"items": {"const": "a"}}]}`: {[]string{"a", `["a"]`}, []string{"[a]"}},
	} {
		g, err := v.Compile(func(b *Builder) (string, error) { return b.ArgumentSchema([]byte(schema), "</value>") })
		if err != nil {
			t.Fatal(err)
		}
		checkLanguage(t, g, schema, c.accepted, c.rejected)
	}
}

func TestArgumentsMayComeInAnyOrder(t *testing.T) {
	const schema = `{"properties": {"a": {"const": 1}, "b": {"properties": {"x": {}, "y": {}}}, "c": false, "d": {"const": 2}}, "required": ["d"]}`
	g, err := newTinyVocabulary(t).Compile(func(b *Builder) (string, error) { return b.ArgumentSchema([]byte(schema), "") })
	if err != nil {
		t.Fatal(err)
	}
	checkLanguage(t, g, "any order", []string{`{"d": 2}`, `{"d": 2, "a": 1}`, `{"b": {"y": 0, "x": 0}, "d": 2, "a": 1}`, `{"b": {}, "d": 2}`},
		[]string{`{}`, `{"a": 1}`, `{"d": 2, "d": 2}`, `{"d": 2,}`, `{"d": 2 "a": 1}`, `{"c": 1, "d": 2}`})
	checkSampledOutputs(t, g, schema, 100)
}

// randomSchema combines random keywords.
func randomSchema(random *rand.Rand, depth int) string {
	keywords := []string{
		`"type": "object"`, `"type": "array"`, `"type": "integer"`, `"type": ["string", "number"]`, `"required": ["a"]`, `"required": ["b", "c"]`,
		`"enum": [1, 2.5, "a", "abc", [], [1], {"a": 1}, null]`, `"const": "a"`, `"minimum": 2`, `"exclusiveMaximum": 3`, `"multipleOf": 3`, `"minLength": 2`, `"maxLength": 2`,
		`"pattern": "^a"`, `"minItems": 1`, `"maxItems": 1`, `"uniqueItems": true`, `"minProperties": 1`, `"maxProperties": 1`, `"additionalProperties": false`,
		`"properties": {"a": @, "b": @}`, `"properties": {"c": @}`, `"additionalProperties": @`, `"patternProperties": {"^[ab]": @}`, `"propertyNames": @`,
		`"items": @`, `"prefixItems": [@, @]`, `"anyOf": [@, @]`, `"oneOf": [@, @]`, `"allOf": [@, @]`,
	}
	selected := map[string]bool{}
	var parts []string
	for range 1 + random.IntN(3) {
		keyword := keywords[random.IntN(len(keywords))]
		if name, _, _ := strings.Cut(keyword, ":"); !selected[name] && (depth > 0 || !strings.Contains(keyword, "@")) {
			selected[name] = true
			for strings.Contains(keyword, "@") {
				keyword = strings.Replace(keyword, "@", randomSchema(random, depth-1), 1)
			}
			parts = append(parts, keyword)
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func TestRandomSchemasAreEnforcedOrRejected(t *testing.T) {
	v := newTinyVocabulary(t)
	random := rand.New(rand.NewPCG(9, 9))
	compiledCount := 0
	const count = 600
	for range count {
		schema := randomSchema(random, 2)
		if g, err := tryCompileSchema(v, schema); err == nil {
			compiledCount++
			checkSampledOutputs(t, g, schema, 15)
		}
		if g, err := v.Compile(func(b *Builder) (string, error) { return b.ArgumentSchema([]byte(schema), "") }); err == nil {
			checkSampledOutputs(t, g, schema, 5)
		}
	}
	if compiledCount < count/2 {
		t.Errorf("only %d of %d schemas compile", compiledCount, count)
	}
}
