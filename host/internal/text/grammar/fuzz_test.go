package grammar

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func FuzzSchema(f *testing.F) {
	for _, schema := range slices.Sorted(maps.Keys(schemas)) {
		for _, text := range schemas[schema] {
			f.Add(schema, text)
		}
	}
	v := newTinyVocabulary(f)
	f.Fuzz(func(t *testing.T, schema, text string) {
		g, err := tryCompileSchema(v, schema)
		if err != nil || !matchesText(t, g, text) {
			return
		}
		output, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if reference, invalid := newValidator(schema); err == nil && invalid == nil {
			err = reference.Validate(output)
		}
		if err != nil {
			t.Errorf("%s allows %q: %v", schema, text, err)
		}
	})
}
