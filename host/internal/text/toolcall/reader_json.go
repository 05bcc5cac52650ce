package toolcall

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// argumentsKeys are the keys under which models put a call's arguments, whatever their template says.
var argumentsKeys = []string{"arguments", "parameters", "args", "input"}

// scalarBytes are the bytes of numbers, and of the constants of JSON and Python.
const scalarBytes = "+-.0123456789" + "EFNTaeflnorstu"

// readJSONCall reads {"name": ..., "arguments": {...}}.
func (r *callReader) readJSONCall() *Call {
	if r.bare && !r.peekBareJSONCall() {
		return nil
	}
	if !r.bare && r.peek("{{") { // as Qwen2.5's first template showed it
		r.acceptText("{")
	}
	text, ok := r.readJSONObject(2)
	if !ok {
		return nil
	}
	if !r.bare && !isBlank(r.syntax.Call.Close) {
		for r.peek("}") {
			r.acceptText("}")
		}
		if r.peek(",", `"`, "]") { // a surplus brace has closed the object early
			return nil
		}
	}
	return r.decodeJSONCall(gjson.Parse(text))
}

// peekBareJSONCall reports whether an object begins like a call, so that other JSON is not held back.
func (r *callReader) peekBareJSONCall() bool {
	before := r.rest
	defer func() { r.rest = before }()
	peekString := func(text string) bool { return r.peek(`"`+text+`"`, "'"+text+"'") }
	if !r.acceptText("{") {
		return false
	}
	if r.acceptText(`"name"`) || r.acceptText("'name'") {
		return r.acceptText(":") && slices.ContainsFunc(r.tools, func(t Tool) bool { return peekString(t.Name) })
	}
	return slices.ContainsFunc(slices.Concat(argumentsKeys, []string{"type", "function", r.syntax.ArgumentsKey}), peekString)
}

// readJSONObject consumes an object, and returns it as valid JSON. Beyond what repairJSON does, it
// adds closing braces that are missing at the end of a marked call, if they fit nowhere else.
// argumentsDepth is the nesting depth of the arguments, where 1 is the object itself.
func (r *callReader) readJSONObject(argumentsDepth int) (string, bool) {
	if !r.peek("{") {
		return "", false
	}
	start := strings.TrimLeft(r.rest, whitespace)
	var (
		objectDepth, arrayDepth int
		quote                   byte // of the open string, or 0
		// hasNestedComma means that a missing brace could also belong before a comma inside an argument.
		hasNestedComma bool
	)
	finish := func(length int) (string, bool) {
		r.rest = start[length:]
		text := start[:length]
		if objectDepth > 0 {
			if r.bare || hasNestedComma || arrayDepth > 0 {
				return "", false
			}
			text = trimSpace(text) + strings.Repeat("}", objectDepth)
		}
		text = repairJSON(text)
		return text, json.Valid([]byte(text))
	}
	for i := 0; i < len(start); i++ {
		switch b := start[i]; {
		case quote != 0 && b == '\\':
			i++
		case quote != 0:
			if b == quote {
				quote = 0
			}
		case b == '"' || b == '\'':
			quote = b
		case b == '{':
			objectDepth++
		case b == '}':
			objectDepth--
			if objectDepth == 0 {
				return finish(i + 1)
			}
		case b == ',':
			hasNestedComma = hasNestedComma || objectDepth > argumentsDepth
		case strings.IndexByte(whitespace+":"+scalarBytes, b) >= 0:
		default:
			r.rest = start[i:]
			if r.peek(r.syntax.Call.Close) {
				return finish(i)
			}
			switch b {
			case '[':
				arrayDepth++
			case ']':
				arrayDepth--
			default:
				return "", false
			}
		}
	}
	r.needsInput = true
	if quote == 0 && objectDepth == 1 && strings.HasSuffix(trimSpace(start), "}") {
		return finish(len(start))
	}
	return "", false
}

// decodeJSONCall interprets an object as a call, or returns nil.
func (r *callReader) decodeJSONCall(object gjson.Result) *Call {
	if function := object.Get("function"); function.IsObject() && !object.Get("name").Exists() {
		object = function // the form of OpenAI's API
	}
	tool, ok := r.findTool(object.Get("name").Str)
	if !ok {
		return nil
	}
	declaredKeys := parseSchema(tool).getDeclaredKeys()
	var candidates, inlined []string // objects of arguments, and arguments beside the name
	hasUnknownKey := false
	for key, value := range object.ForEach {
		switch {
		case key.Str == "name":
			ok = ok && value.Str == tool.Name
		case key.Str == "type" && value.Str == "function":
		case key.Str == r.syntax.ArgumentsKey || slices.Contains(argumentsKeys, key.Str) && !declaredKeys[key.Str]:
			candidates = append(candidates, decodeArguments(value))
		case declaredKeys[key.Str]:
			inlined = append(inlined, key.Raw+":"+value.Raw)
		case key.Str != "id":
			hasUnknownKey = true
		}
	}
	if r.bare && (len(candidates) == 0 || hasUnknownKey) {
		return nil // it may be data, or the tool's definition
	}
	if len(inlined) > 0 || len(candidates) == 0 {
		ok = ok && !hasUnknownKey
		candidates = append(candidates, "{"+strings.Join(inlined, ",")+"}")
	}
	if !ok || len(slices.Compact(candidates)) > 1 || getJSONType(candidates[0]) != typeObject {
		return nil
	}
	return &Call{Name: tool.Name, Arguments: candidates[0]}
}

// decodeArguments returns the JSON text of the arguments, which models sometimes encode as a string.
func decodeArguments(value gjson.Result) string {
	switch value.Type {
	case gjson.Null:
		return "{}"
	case gjson.String:
		return value.Str
	}
	return value.Raw
}
