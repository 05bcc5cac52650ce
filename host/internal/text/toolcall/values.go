package toolcall

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// typeSet is a set of JSON types.
type typeSet uint8

const (
	typeString typeSet = 1 << iota
	typeNumber
	typeBoolean
	typeNull
	typeArray
	typeObject
)

var typesByName = map[string]typeSet{
	"string": typeString, "number": typeNumber, "integer": typeNumber, "boolean": typeBoolean,
	"null": typeNull, "array": typeArray, "object": typeObject,
}

// getJSONType returns the type of a JSON text, or 0 if it is not JSON.
func getJSONType(text string) typeSet {
	if !json.Valid([]byte(text)) {
		return 0
	}
	switch trimSpace(text)[0] {
	case '"':
		return typeString
	case 't', 'f':
		return typeBoolean
	case 'n':
		return typeNull
	case '[':
		return typeArray
	case '{':
		return typeObject
	}
	return typeNumber
}

// encodeArguments returns raw arguments as a JSON object, with the types that the schema gives them.
func encodeArguments(root schema, arguments []rawArgument) string {
	properties := root.getProperties()
	fields := make([]string, len(arguments))
	for i, argument := range arguments {
		fields[i] = plainjson.Quote(argument.key) + ":" + encodeValue(argument, properties[argument.key])
	}
	return "{" + strings.Join(fields, ",") + "}"
}

// encodeValue returns a value as JSON. An untyped one stays as it is if it is JSON of an allowed type
// other than string, and is else quoted.
func encodeValue(argument rawArgument, property schema) string {
	raw := argument.value
	if argument.kind == jsonValue {
		if text := repairJSON(trimSpace(raw)); getJSONType(text) != 0 {
			return text
		}
	}
	allowed := property.getTypes()
	if argument.kind == stringValue || allowed == typeString || slices.Contains(property.getEnumStrings(), raw) {
		return plainjson.Quote(raw)
	}
	text := repairJSON(trimSpace(raw))
	actual := getJSONType(text)
	if actual == 0 || actual == typeString || allowed&typeString != 0 && allowed&actual == 0 {
		return plainjson.Quote(raw)
	}
	return text
}

var (
	repairableToken  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\b(?:True|False|None)\b|,\s*[\]}]`)
	controlCharacter = regexp.MustCompile(`[\x00-\x1F]`)
)

// repairJSON rewrites Python literals, which templates print and models imitate, trailing commas,
// and unescaped control characters in strings. Valid JSON is returned unchanged.
func repairJSON(text string) string {
	if json.Valid([]byte(text)) {
		return text
	}
	return repairableToken.ReplaceAllStringFunc(text, func(token string) string {
		switch token[0] {
		case 'T', 'F':
			return strings.ToLower(token)
		case 'N':
			return "null"
		case ',':
			return token[1:]
		case '"':
			return controlCharacter.ReplaceAllStringFunc(token, func(c string) string { return fmt.Sprintf(`\u%04x`, c[0]) })
		}
		var value strings.Builder
		for rest := token[1 : len(token)-1]; rest != ""; {
			char, _, tail, err := strconv.UnquoteChar(rest, '\'')
			if err != nil {
				return token
			}
			value.WriteRune(char)
			rest = tail
		}
		return plainjson.Quote(value.String())
	})
}
