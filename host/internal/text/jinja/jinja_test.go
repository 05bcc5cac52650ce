package jinja

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

type languageCase struct{ Source, Text, Error string }

// The expected results in testdata/language.json are Jinja2's, from tools/jinja_oracle.py.
func loadLanguageCases(t testing.TB) (cases []languageCase) {
	data, err := os.ReadFile("testdata/language.json")
	if err == nil {
		err = json.Unmarshal(data, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	return cases
}

func renderSource(source string, variables map[string]any) (Text, error) {
	template, err := Compile(source)
	if err != nil {
		return Text{}, err
	}
	return template.Render(variables)
}

func TestLanguageMatchesJinja2(t *testing.T) {
	for _, c := range loadLanguageCases(t) {
		if got, err := renderSource(c.Source, nil); got.Value != c.Text || (err != nil) != (c.Error != "") {
			t.Errorf("%q:\n     got %q, %v\nexpected %q, %s", c.Source, got.Value, err, c.Text, c.Error)
		}
	}
}

func TestEveryOperationPreservesOrigins(t *testing.T) {
	variables := map[string]any{"u": NewInputText(" x,y ", Origin{ID: 1}), "j": FromJSON(`{"k": ["v", 12345678901234567890, 1.0]}`, Origin{ID: 2})}
	for source, expected := range map[string]string{ // input text is in «»
		`a{{ u }}{{ u }}b`:                                                       "a« x,y  x,y »b",
		`{{ ('[' + u ~ ']')[1:-2] | trim }}`:                                     "«x,y»",
		`{{ ('a' + u + 'b').split(',') | join('-') }}`:                           "a« x»-«y »b",
		`{{ ('a' + u).replace(',', 'b') | upper }}`:                              "A« X»B«Y »",
		`{{ 'a-b' | replace('-', u) | title }}`:                                  "A« X,y »B",
		`{{ ('a' + u)[::-1] }}{% for c in u[1:3] %}{{ c }}.{% endfor %}`:         "« y,x »a«x».«,».",
		`{{ '<{}>'.format(u) }}{{ '%s!' % u }}{{ u * 2 }}`:                       "<« x,y »>« x,y »!« x,y  x,y »",
		`{{ j | tojson }}.{{ j }}.{{ ['own'] | tojson }}`:                        `«{"k": ["v", 12345678901234567890, 1.0]}».«{'k': ['v', 12345678901234567890, 1.0]}».["own"]`,
		`{% for k, v in j | dictsort %}{{ k }}={{ v[0] }}{% endfor %}`:           "«k»=«v»",
		`{% macro m(a) %}({{ a }}){% endmacro %}{{ m(u) | indent(1, 1) }}`:       " (« x,y »)",
		`{% set s %}<{{ u | e }}>{% endset %}{{ s.lstrip('< ') }}`:               "«x,y »>",
		`{{ [1, 2] | tojson(separators=(u, ':')) }}{{ [1] | tojson(indent=u) }}`: "«[1 x,y 2][\n x,y 1\n]»",
		`{{ (j | tojson | from_json).k[0] }}`:                                    "«v»",
	} {
		text, err := renderSource(source, variables)
		var got strings.Builder
		offset := 0
		for _, m := range text.Inputs {
			got.WriteString(text.Value[offset:m.Start] + "«" + text.Value[m.Start:m.End] + "»")
			offset = m.End
		}
		got.WriteString(text.Value[offset:])
		if err != nil || got.String() != expected {
			t.Errorf("%s:\n     got %s, %v\nexpected %s", source, &got, err, expected)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for source, expected := range map[string]string{
		"\n\n{{ a.b }}":       `line 3: "a" is undefined`,
		"{% break %}":         "line 1: break or continue is outside a loop",
		"{{ 2 ** 64 }}":       "line 1: the result of ** overflows int64",
		"\n{% if %}":          `line 2: expected a value, found "%}"`,
		"{% for a in b %}\n.": "line 2: the template ends before endfor",
	} {
		if _, err := renderSource(source, nil); err == nil || err.Error() != expected {
			t.Errorf("%q: got %v, expected %s", source, err, expected)
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, c := range loadLanguageCases(f) {
		f.Add(c.Source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if template, err := Compile(source); (template == nil) == (err == nil) {
			t.Errorf("got %v and %v", template, err)
		}
	})
}
