package grammar

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// conjunction is a set of schemas that must all hold, with $ref and allOf expanded. It is passed by
// value, so its slices are clipped before an append.
type conjunction struct {
	schemas          []*jsonValue
	choices          []*jsonValue // their anyOf and oneOf lists that have not been expanded
	selectedBranches []*jsonValue // the selected branches of oneOf, whose siblings must not match
	// present and absent are optional properties that are always or never generated; see makeBranchesDisjoint.
	present, absent []string
	// rawTerminator, if set, makes a string value raw text that does not contain it; see ArgumentSchema.
	rawTerminator string
}

// unsupportedKeywords cannot be enforced by a grammar. Keywords that JSON Schema does not define are ignored.
var unsupportedKeywords = []string{
	"if", "contains", "dependencies", "dependentRequired", "dependentSchemas",
	"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef",
}

// validFirstBytes gives the type of each supported keyword, as the bytes with which its JSON may begin.
var validFirstBytes = map[string]string{
	"$ref": `"`, "pattern": `"`, "format": `"`, "type": `"[`, "uniqueItems": "tf", "properties": "{", "patternProperties": "{",
	"allOf": "[", "anyOf": "[", "oneOf": "[", "enum": "[", "prefixItems": "[", "required": "[tf",
	"minimum": signedFirstBytes, "maximum": signedFirstBytes, "exclusiveMinimum": signedFirstBytes + "tf", "exclusiveMaximum": signedFirstBytes + "tf", "multipleOf": unsignedFirstBytes,
	"minLength": unsignedFirstBytes, "maxLength": unsignedFirstBytes, "minItems": unsignedFirstBytes, "maxItems": unsignedFirstBytes, "minProperties": unsignedFirstBytes, "maxProperties": unsignedFirstBytes,
}

const (
	unsignedFirstBytes = "0123456789"
	signedFirstBytes   = "-" + unsignedFirstBytes
)

// conjoin adds schemas to a copy of c. A nil schema is the schema true.
func (w *schemaWriter) conjoin(c conjunction, schemas ...*jsonValue) conjunction {
	for _, s := range schemas {
		if s == nil || s.hasType(gjson.True) || w.addWork(1+len(c.schemas)+len(s.children)) || slices.Contains(c.schemas, s) {
			continue
		}
		if !s.IsObject() && !s.hasType(gjson.False) {
			w.fail(s, "expected a schema, found %.20s", s.Raw)
		}
		c.schemas = append(slices.Clip(c.schemas), s)
		for _, keyword := range s.children {
			switch firstBytes, checked := validFirstBytes[keyword.key]; {
			case slices.Contains(unsupportedKeywords, keyword.key) || keyword.key == "not" && !acceptsAll(keyword):
				w.fail(keyword, "this keyword cannot be enforced")
			case checked && !strings.Contains(firstBytes, keyword.Raw[:1]):
				w.fail(keyword, "%.20s is not valid here", keyword.Raw)
			case keyword.key == "$ref":
				c = w.conjoin(c, w.resolveRef(keyword))
			case keyword.key == "allOf":
				c = w.conjoin(c, keyword.children...)
			case keyword.key == "anyOf" || keyword.key == "oneOf":
				c.choices = append(slices.Clip(c.choices), keyword)
			}
		}
	}
	return c
}

func acceptsAll(s *jsonValue) bool {
	return s.hasType(gjson.True) || s.IsObject() && len(s.children) == 0
}

func (w *schemaWriter) resolveRef(ref *jsonValue) *jsonValue {
	path, ok := RefPath(ref.Str)
	if target := w.root.findPath(path); ok && target != nil {
		return target
	}
	w.fail(ref, "%.80q does not point into this schema", ref.Str)
	return nil
}

// collect returns a keyword's values in the schemas that have it.
func (c conjunction) collect(keyword string) (found []*jsonValue) {
	for _, s := range c.schemas {
		if v := s.get(keyword); v != nil {
			found = append(found, v)
		}
	}
	return found
}

// getCountRange returns the strictest bounds of the keywords "min"+suffix and "max"+suffix.
func (c conjunction) getCountRange(suffix string) (minCount, maxCount int) {
	maxCount = unbounded
	for _, v := range c.collect("min" + suffix) {
		minCount = max(minCount, int(min(v.Num, unbounded-1)))
	}
	for _, v := range c.collect("max" + suffix) {
		maxCount = min(maxCount, int(min(v.Num, unbounded)))
	}
	return minCount, maxCount
}
