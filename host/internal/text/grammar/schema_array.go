package grammar

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"
)

// getTupleSchemas returns prefixItems and items, or their older equivalents items and additionalItems.
func getTupleSchemas(s *jsonValue) (first, rest *jsonValue) {
	if items := s.get("items"); items != nil && items.IsArray() {
		return items, s.get("additionalItems")
	}
	return s.get("prefixItems"), s.get("items")
}

// getItemSchemas returns the schemas that the item at an index must satisfy.
func (w *schemaWriter) getItemSchemas(c conjunction, index int) (schemas conjunction) {
	for _, s := range c.schemas {
		first, rest := getTupleSchemas(s)
		schemas = w.conjoin(schemas, cmp.Or(first.getItem(index), rest))
	}
	return schemas
}

func (w *schemaWriter) writeArray(c conjunction) string {
	minCount, maxCount := c.getCountRange("Items")
	tupleLength := 0
	hasRest := false
	for _, s := range c.schemas {
		first, rest := getTupleSchemas(s)
		tupleLength = max(tupleLength, len(first.getChildren()))
		hasRest = hasRest || rest != nil
	}
	if tupleLength > 0 && !hasRest {
		maxCount = min(maxCount, max(minCount, tupleLength)) // without a schema for further items, only the tuple is generated
	}
	if minCount > maxCount {
		return matchNothing
	}
	var items string // one or more
	unique := slices.DeleteFunc(c.collect("uniqueItems"), func(v *jsonValue) bool { return v.hasType(gjson.False) })
	if len(unique) > 0 && maxCount > 1 {
		schemas := w.getItemSchemas(c, 0)
		enumValues, ok := w.getEnumValues(schemas)
		if !ok || tupleLength > 0 || schemas.choices != nil {
			return w.fail(unique[0], "this keyword can be enforced only for items from an enum")
		}
		items = w.writeSubset(w.filterValidValues(schemas, enumValues), minCount, maxCount)
	} else {
		items = w.writeItems(c, max(tupleLength, 1), minCount, maxCount)
	}
	return `"[" ` + w.writeWhitespace() + " " + repeatExpression(items+" "+w.writeWhitespace(), min(minCount, 1), min(maxCount, 1)) + ` "]"`
}

// writeItems returns the expression for one or more items. Those from index uniformFrom on have the
// same schemas. The rules are built from the last item to the first.
func (w *schemaWriter) writeItems(c conjunction, uniformFrom, minCount, maxCount int) string {
	rest := repeatExpression(w.writeComma()+w.writeRule(w.getItemSchemas(c, uniformFrom)), max(minCount-uniformFrom, 0), subtractFromLimit(max(maxCount, uniformFrom), uniformFrom))
	for i := uniformFrom - 1; i > 0; i-- {
		from := w.writeComma() + w.writeRule(w.getItemSchemas(c, i)) + " " + rest
		switch {
		case i >= maxCount:
			from = matchEmpty
		case i >= minCount:
			from = repeatExpression(from, 0, 1)
		}
		rest = w.define(w.newName("items"), from)
	}
	return w.writeRule(w.getItemSchemas(c, 0)) + " " + rest
}

// writeSubset returns the expression for a non-empty subsequence of values.
func (w *schemaWriter) writeSubset(values []*jsonValue, minCount, maxCount int) string {
	type subsetState struct{ next, count int }
	countLimit := max(minCount, 1) // without a maximum, all greater counts are equivalent
	if maxCount < len(values) {
		countLimit = maxCount
	}
	return writeNFA(w.Builder, subsetState{}, func(current subsetState, addEdge func(string, subsetState)) bool {
		if current.next < len(values) && current.count < maxCount {
			item := w.writeLiteral(values[current.next])
			if current.count > 0 {
				item = w.writeComma() + item
			}
			addEdge(item, subsetState{current.next + 1, min(current.count+1, countLimit)})
			addEdge(matchEmpty, subsetState{current.next + 1, current.count})
		}
		return current.count >= max(minCount, 1)
	})
}
