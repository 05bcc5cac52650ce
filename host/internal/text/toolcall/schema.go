package toolcall

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/grammar"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// maxSubschemas limits the subschemas and the properties that are read at one level of a schema,
// and so the memory for them. The rest are ignored until the call is validated.
const maxSubschemas = 1 << 14

// schema is a subschema of a tool's JSON Schema.
type schema struct {
	gjson.Result
	document      gjson.Result
	path          *schemaPath // nil for the root
	isAlternative bool        // it is a branch of anyOf or oneOf
}

// schemaPath is a JSON Pointer as a linked list, so that subschemas share their common prefix.
type schemaPath struct {
	parent *schemaPath
	keys   []string
}

func (p *schemaPath) getKeys() []string {
	if p == nil {
		return nil
	}
	return append(p.parent.getKeys(), p.keys...)
}

func parseSchema(tool Tool) schema {
	document := gjson.ParseBytes(tool.Parameters)
	return schema{Result: document, document: document}
}

func (s schema) newChild(value gjson.Result, keys ...string) schema {
	return schema{Result: value, document: s.document, path: &schemaPath{s.path, keys}}
}

// resolve returns the subschema at a path from the document's root.
func (s schema) resolve(keys []string) schema {
	value := s.document
	for _, key := range keys {
		value = value.Get(gjson.Escape(key))
	}
	return schema{document: s.document}.newChild(value, keys...)
}

// flatten returns s with the subschemas of its $ref, allOf, anyOf and oneOf, transitively. Of anyOf
// and oneOf it takes all branches, or only the first.
func (s schema) flatten(allAlternatives bool) []schema {
	all := []schema{s}
	visitedRefs := map[string]bool{}
	for i := 0; i < len(all); i++ {
		current := all[i]
		ref := current.Get("$ref").Str
		if keys, ok := grammar.RefPath(ref); ok && !visitedRefs[ref] && len(all) < maxSubschemas {
			visitedRefs[ref] = true
			all = append(all, s.resolve(keys))
		}
		for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
			index := 0
			for _, value := range current.Get(keyword).ForEach {
				if len(all) == maxSubschemas || index > 0 && !allAlternatives && keyword != "allOf" {
					break
				}
				branch := current.newChild(value, keyword, strconv.Itoa(index))
				branch.isAlternative = keyword != "allOf"
				all = append(all, branch)
				index++
			}
		}
	}
	return all
}

// getProperties returns the schema of each argument. If subschemas share a key, the first counts.
func (s schema) getProperties() map[string]schema {
	properties := map[string]schema{}
	for _, subschema := range s.flatten(true) {
		for key, value := range subschema.Get("properties").ForEach {
			if _, seen := properties[key.Str]; !seen && len(properties) < maxSubschemas {
				properties[key.Str] = subschema.newChild(value, "properties", key.Str)
			}
		}
	}
	return properties
}

// getArgumentKeys returns the keys of an object schema in order, and the set of required ones.
func (s schema) getArgumentKeys() (keys []string, required map[string]bool) {
	required = map[string]bool{}
	addKey := func(key string, isRequired bool) {
		if _, seen := required[key]; !seen {
			if len(keys) == maxSubschemas {
				return
			}
			keys = append(keys, key)
		}
		required[key] = required[key] || isRequired
	}
	for _, subschema := range s.flatten(false) {
		for key := range subschema.Get("properties").ForEach {
			addKey(key.Str, false)
		}
		for _, key := range subschema.Get("required").ForEach {
			addKey(key.Str, true)
		}
	}
	return keys, required
}

// getDeclaredKeys returns the set of keys that properties or required name.
func (s schema) getDeclaredKeys() map[string]bool {
	declared := map[string]bool{}
	keys, _ := s.getArgumentKeys()
	for _, key := range keys {
		declared[key] = true
	}
	for key := range s.getProperties() {
		declared[key] = true
	}
	return declared
}

func (s schema) getTypeNames() (names []string) {
	for _, subschema := range s.flatten(true) {
		for _, name := range subschema.Get("type").ForEach {
			if typesByName[name.Str] != 0 && !slices.Contains(names, name.Str) {
				names = append(names, name.Str)
			}
		}
	}
	return names
}

// getTypes returns the types that the schema allows, or 0 if it names none.
func (s schema) getTypes() (allowed typeSet) {
	for _, name := range s.getTypeNames() {
		allowed |= typesByName[name]
	}
	for value := range s.enumValues {
		allowed |= getJSONType(value.Raw)
	}
	return allowed
}

// enumValues iterates over the values of every const and enum in the flattened schema.
func (s schema) enumValues(yield func(gjson.Result) bool) {
	for _, subschema := range s.flatten(true) {
		if value := subschema.Get("const"); value.Exists() {
			if !yield(value) {
				return
			}
			continue
		}
		for _, value := range subschema.Get("enum").ForEach {
			if !yield(value) {
				return
			}
		}
	}
}

func (s schema) getEnumStrings() (texts []string) {
	for value := range s.enumValues {
		if value.Type == gjson.String {
			texts = append(texts, value.Str)
		}
	}
	return texts
}

// isFreeText reports whether any text is a valid value.
func (s schema) isFreeText() bool {
	for _, subschema := range s.flatten(true) {
		for _, keyword := range []string{"enum", "const", "pattern", "format", "minLength", "maxLength", "minimum", "maximum"} {
			if subschema.Get(keyword).Exists() {
				return false
			}
		}
	}
	allowed := s.getTypes()
	return allowed == 0 || allowed&^(typeNull|typeBoolean) == typeString
}

// getClosedEnum returns the values of a schema that allows only listed strings, and nil for any other.
func (s schema) getClosedEnum() []string {
	// An alternative without an enum, such as the str of Literal["a"] | str, allows other strings.
	isOpenAlternative := func(branch schema) bool { return branch.isAlternative && branch.getEnumStrings() == nil }
	if s.getTypes() != typeString || slices.ContainsFunc(s.flatten(true), isOpenAlternative) {
		return nil
	}
	return s.getEnumStrings()
}

// relax returns an object schema with only the names, types and string enums of the properties,
// and the list of required ones.
func (s schema) relax() json.RawMessage {
	const maxEnumBytes = 1 << 20 // each $ref to an enum copies it
	keys, required := s.getArgumentKeys()
	schemas := s.getProperties()
	var properties, requiredKeys []string
	enumBytes := 0
	for _, key := range keys {
		relaxed := map[string]any{}
		if names := schemas[key].getTypeNames(); len(names) > 0 {
			relaxed["type"] = names
		}
		if values := schemas[key].getClosedEnum(); values != nil && enumBytes < maxEnumBytes {
			encoded := plainjson.Marshal(values)
			relaxed["enum"] = encoded
			enumBytes += len(encoded)
		}
		properties = append(properties, plainjson.Quote(key)+":"+string(plainjson.Marshal(relaxed)))
		if required[key] {
			requiredKeys = append(requiredKeys, plainjson.Quote(key))
		}
	}
	return fmt.Appendf(nil, `{"type":"object","properties":{%s},"required":[%s]}`, strings.Join(properties, ","), strings.Join(requiredKeys, ","))
}
