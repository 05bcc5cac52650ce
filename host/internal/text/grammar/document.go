package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// jsonValue is a JSON tree node that preserves key order and has a parent pointer. nil is an absent
// value, which has no children.
type jsonValue struct {
	gjson.Result
	id            int // from 1, and unique in the document
	parent        *jsonValue
	key           string // or its index in an array
	children      []*jsonValue
	byKey         map[string]*jsonValue // an index of children, once there are more than maxUnindexedChildren
	canonicalText string                // the result of formatCanonical, cached by getCanonicalText
}

const maxUnindexedChildren = 8

// Heap bytes of a parsed schema.
const (
	// documentBytesPerTextByte covers the text, its unescaped strings, and one GBNF literal of them.
	documentBytesPerTextByte = 6
	documentBytesPerValue    = 208
	// exponentNumberBytes covers the copies of a number such as 1e308, which formatCanonical writes in full.
	exponentNumberBytes = 1024
)

func parseDocument(text string, memory *memoryAccount) (*jsonValue, error) {
	if !memory.charge(documentBytesPerTextByte * len(text)) {
		return nil, memory.err
	}
	if !json.Valid([]byte(text)) {
		return nil, errors.New("the schema is not valid JSON")
	}
	var count int
	var read func(v *jsonValue, depth int) error
	read = func(v *jsonValue, depth int) error {
		count++
		v.id = count
		if v.Type == gjson.Number && strings.ContainsAny(v.Raw, "eE") {
			memory.charge(exponentNumberBytes)
		}
		switch {
		case !memory.charge(documentBytesPerValue):
			return memory.err
		case depth > maxNesting:
			return fmt.Errorf("the schema is nested more than %d deep", maxNesting)
		case v.Type != gjson.JSON:
			return nil
		}
		for key, member := range v.ForEach {
			child := &jsonValue{Result: member, parent: v, key: key.String()}
			if err := read(child, depth+1); err != nil {
				return err
			}
			v.addChild(child)
		}
		return nil
	}
	root := &jsonValue{Result: gjson.Parse(text)}
	return root, read(root, 0)
}

func (v *jsonValue) addChild(child *jsonValue) {
	if duplicate := v.get(child.key); duplicate != nil {
		*duplicate = *child // the last duplicate key wins
		return
	}
	v.children = append(v.children, child)
	if len(v.children) <= maxUnindexedChildren {
		return
	}
	if v.byKey == nil {
		v.byKey = map[string]*jsonValue{}
	}
	for _, unindexed := range v.children[len(v.byKey):] {
		v.byKey[unindexed.key] = unindexed
	}
}

func (v *jsonValue) get(key string) *jsonValue {
	if v != nil && v.byKey != nil {
		return v.byKey[key]
	}
	for _, child := range v.getChildren() {
		if child.key == key {
			return child
		}
	}
	return nil
}

// findPath returns the descendant at a path of keys, or nil.
func (v *jsonValue) findPath(path []string) *jsonValue {
	for _, key := range path {
		v = v.get(key)
	}
	return v
}

func (v *jsonValue) getItem(index int) *jsonValue { return v.get(strconv.Itoa(index)) }

func (v *jsonValue) getChildren() []*jsonValue {
	if v == nil {
		return nil
	}
	return v.children
}

func (v *jsonValue) hasType(t gjson.Type) bool { return v != nil && v.Type == t }

var (
	pointerEscapes   = strings.NewReplacer("~", "~0", "/", "~1")
	pointerUnescapes = strings.NewReplacer("~1", "/", "~0", "~")
)

// RefPath returns the keys that a $ref names, if it is a JSON Pointer into its own schema.
func RefPath(ref string) (path []string, ok bool) {
	pointer, err := url.PathUnescape(ref)
	parts := strings.Split(pointer, "/")
	for _, part := range parts[1:] {
		path = append(path, pointerUnescapes.Replace(part))
	}
	return path, err == nil && parts[0] == "#"
}

// getPointer returns the value's JSON Pointer.
func (v *jsonValue) getPointer() string {
	if v.parent == nil {
		return "#"
	}
	return v.parent.getPointer() + "/" + pointerEscapes.Replace(v.key)
}

// formatJSON returns the value as one line of JSON, as a model would write it.
func (v *jsonValue) formatJSON() string {
	switch v.Type {
	case gjson.String:
		return plainjson.Quote(v.Str)
	case gjson.JSON:
		return v.wrapInBrackets(v.formatMembers((*jsonValue).formatJSON))
	}
	return v.Raw
}

// formatCanonical returns JSON that is identical for values that JSON Schema defines as equal.
func (v *jsonValue) formatCanonical() string {
	switch {
	case v.Type == gjson.JSON:
		parts := v.formatMembers((*jsonValue).formatCanonical)
		if v.IsObject() {
			slices.Sort(parts)
		}
		return v.wrapInBrackets(parts)
	case v.Type != gjson.Number || v.isIntegerLiteral() && v.Num != 0:
		return v.formatJSON()
	case v.Num == 0:
		return "0" // also for -0
	default:
		return strconv.FormatFloat(v.Num, 'f', -1, 64)
	}
}

// isIntegerLiteral reports whether a number has no fraction or exponent. Its digits may exceed float64 precision.
func (v *jsonValue) isIntegerLiteral() bool { return !strings.ContainsAny(v.Raw, ".eE") }

func (v *jsonValue) formatMembers(format func(*jsonValue) string) []string {
	parts := make([]string, len(v.children))
	for i, child := range v.children {
		parts[i] = format(child)
		if v.IsObject() {
			parts[i] = plainjson.Quote(child.key) + ": " + parts[i]
		}
	}
	return parts
}

func (v *jsonValue) wrapInBrackets(members []string) string {
	if v.IsObject() {
		return "{" + strings.Join(members, ", ") + "}"
	}
	return "[" + strings.Join(members, ", ") + "]"
}
