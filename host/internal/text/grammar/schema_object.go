package grammar

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// objectShape says which properties are generated: the named ones in schema order, then additional
// ones only if the schema explicitly allows them or names none.
type objectShape struct {
	names            []string
	required         map[string]bool // has an entry for every name
	allowsAdditional bool
}

func (w *schemaWriter) getObjectShape(c conjunction) objectShape {
	shape := objectShape{required: map[string]bool{}}
	addName := func(name string, required bool) {
		if _, seen := shape.required[name]; !seen {
			shape.names = append(shape.names, name)
		}
		shape.required[name] = shape.required[name] || required
	}
	for _, properties := range c.collect("properties") {
		for _, property := range properties.children {
			addName(property.key, false)
		}
	}
	for _, list := range c.collect("required") {
		for _, name := range list.children {
			addName(name.Str, true)
		}
	}
	for _, name := range c.present {
		addName(name, true)
	}
	for _, name := range c.absent {
		addName(name, false) // named, so that it cannot be generated as an additional property
	}
	w.addWork(len(shape.names))
	shape.allowsAdditional = c.collect("properties") == nil || c.collect("patternProperties") != nil ||
		slices.ContainsFunc(c.collect("additionalProperties"), func(v *jsonValue) bool { return !v.hasType(gjson.False) })
	return shape
}

var falseSchema = &jsonValue{Result: gjson.Parse("false")}

// getPropertySchemas returns the schemas that the value of a name must satisfy.
func (w *schemaWriter) getPropertySchemas(c conjunction, name string) (schemas conjunction) {
	if slices.Contains(c.absent, name) {
		return w.conjoin(schemas, falseSchema)
	}
	for _, s := range c.schemas {
		found := []*jsonValue{s.get("properties").get(name)}
		for _, patternSchema := range s.get("patternProperties").getChildren() {
			if pattern := w.compilePattern(patternSchema, patternSchema.key); pattern != nil && pattern.regexp().MatchString(name) {
				found = append(found, patternSchema)
			}
		}
		if len(found) == 1 && found[0] == nil {
			found[0] = s.get("additionalProperties")
		}
		schemas = w.conjoin(schemas, found...)
	}
	return schemas
}

func (w *schemaWriter) writeObject(c conjunction) string {
	shape := w.getObjectShape(c)
	space := w.writeWhitespace()
	minCount, maxCount := c.getCountRange("Properties")
	keys := make([]string, len(shape.names))
	shapeBytes := 0 // live while nested objects are written
	for i, name := range shape.names {
		keys[i] = plainjson.Quote(name)
		shapeBytes += mapEntryBytes + len(keys[i])
	}
	w.memory.charge(shapeBytes)
	defer w.memory.release(shapeBytes)
	var keyIsValid []bool
	if names := c.collect("propertyNames"); names != nil && shape.names != nil {
		keyIsValid = w.matchTexts(func(temporary *schemaWriter) string {
			return temporary.writeRule(temporary.conjoin(conjunction{}, names...))
		}, keys)
	}
	writePair := func(key string, schemas conjunction) string {
		return w.define(w.newName("pair"), key+` ":" `+space+" "+w.writeRule(schemas))
	}
	pairs := make([]string, len(shape.names))
	for i, name := range shape.names {
		if w.failed() {
			return matchNothing
		}
		pairs[i] = matchNothing
		if keyIsValid == nil || keyIsValid[i] {
			pairs[i] = writePair(w.writeKey(name), w.getPropertySchemas(c, name))
		}
	}
	additional := matchNothing
	if shape.allowsAdditional {
		additional = writePair(w.writeAdditionalProperty(c, shape.names))
	}
	// Additional keys may repeat, so only the first counts toward minProperties.
	if minCount > len(pairs)+1 && shape.allowsAdditional {
		return w.fail(c.collect("minProperties")[0], "this keyword cannot be enforced beyond the named properties")
	}
	if w.anyOrder && !shape.allowsAdditional && minCount == 0 && maxCount == unbounded && len(pairs) > 1 && len(pairs) <= MaxPermutationItems {
		required := make([]bool, len(pairs))
		for i, name := range shape.names {
			required[i] = shape.required[name]
		}
		return `"{" ` + space + " " + Permutation(w.writeComma(), pairs, required) + " " + space + ` "}"`
	}
	return `"{" ` + space + " " + w.writeMembers(shape, pairs, additional, minCount, maxCount)
}

// writeMembers returns the expression for an object after its opening brace: minCount to maxCount
// members, first from pairs, which is parallel to shape.names, and then from additional.
func (w *schemaWriter) writeMembers(shape objectShape, pairs []string, additional string, minCount, maxCount int) string {
	type memberState struct{ next, count int }
	countLimit := max(minCount, 1) // without a maximum, all greater counts are equivalent
	if maxCount != unbounded {
		countLimit = max(countLimit, maxCount)
	}
	space := w.writeWhitespace()
	comma := w.writeComma()
	return writeNFA(w.Builder, memberState{}, func(current memberState, addEdge func(string, memberState)) bool {
		separator := ""
		end := memberState{next: -1}
		if current.count > 0 {
			separator = comma
		}
		switch {
		case current == end:
			return true
		case current.next < len(pairs):
			if current.count < maxCount {
				addEdge(separator+pairs[current.next], memberState{current.next + 1, min(current.count+1, countLimit)})
			}
			if !shape.required[shape.names[current.next]] {
				addEdge(matchEmpty, memberState{current.next + 1, current.count})
			}
			return false
		case current.count >= minCount && current.count == 0:
			addEdge(`"}"`, end)
		case current.count >= minCount:
			addEdge(space+` "}"`, end)
		}
		if current.count+1 >= minCount && current.count < maxCount {
			addEdge(separator+additional+" "+repeatExpression(comma+additional, 0, subtractFromLimit(maxCount, current.count+1))+" "+space+` "}"`, end)
		}
		return false
	})
}

// writeAdditionalProperty returns the keys and the values of properties that the schema does not name.
func (w *schemaWriter) writeAdditionalProperty(c conjunction, names []string) (key string, values conjunction) {
	var patterns []*pattern
	for _, s := range c.schemas {
		switch patternSchema := s.get("patternProperties").getChildren(); len(patternSchema) {
		case 0:
			values = w.conjoin(values, s.get("additionalProperties"))
		case 1:
			patterns = append(patterns, w.compilePattern(patternSchema[0], patternSchema[0].key))
			values = w.conjoin(values, patternSchema[0])
		default:
			return w.fail(patternSchema[1], "only one pattern for properties can be enforced"), values
		}
	}
	keys := w.conjoin(conjunction{}, c.collect("propertyNames")...)
	enumValues, hasEnum := w.getEnumValues(keys)
	switch {
	case patterns == nil && keys.schemas == nil:
		return w.writeKeyExcept(names), values
	case names != nil || w.getAllowedTypes(keys)&typeString == 0:
		return matchNothing, values // such a key could duplicate a named one
	case keys.choices != nil || hasEnum && patterns != nil:
		return w.fail(keys.schemas[0], "these property names cannot be enforced"), values
	case hasEnum:
		return w.writeLiterals(slices.DeleteFunc(w.filterValidValues(keys, enumValues), func(v *jsonValue) bool { return !v.hasType(gjson.String) }), false), values
	}
	return w.writeMatchingString(keys, patterns), values
}
