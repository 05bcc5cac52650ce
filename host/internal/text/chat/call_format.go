package chat

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/jinja"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// formatCalls writes the calls of a turn as the model generates them. origin is that of their arguments.
func formatCalls(syntax abi.CallSyntax, calls []call, origin jinja.Origin) jinja.Text {
	var texts []jinja.Text
	for i, c := range calls {
		texts = append(texts, encloseText(syntax.Call, formatPattern(syntax.Header, c, i), formatCallBody(syntax, c, origin)))
	}
	if syntax.List {
		return encloseText(syntax.Group, encloseText(abi.Delimiters{Open: "[", Close: "]"}, joinText(","+syntax.BetweenCalls, texts)))
	}
	return encloseText(syntax.Group, joinText(syntax.BetweenCalls, texts))
}

// formatPattern fills in a pattern for the call c, which has an index.
func formatPattern(pattern string, c call, index int) jinja.Text {
	values := map[string]jinja.Text{abi.PlaceholderName: c.name, abi.PlaceholderID: c.id, abi.PlaceholderIndex: jinja.NewTemplateText(strconv.Itoa(index))}
	var parts []jinja.Text
	for element, isPlaceholder := range toolcall.SplitPattern(pattern) {
		if isPlaceholder {
			parts = append(parts, values[element])
		} else {
			parts = append(parts, jinja.NewTemplateText(element))
		}
	}
	return jinja.Concat(parts...)
}

// formatCallBody writes the part of a call between its header and Call.Close.
func formatCallBody(syntax abi.CallSyntax, c call, origin jinja.Origin) jinja.Text {
	asJSON := jinja.NewInputText(plainjson.Unescape(cmp.Or(c.arguments, "{}")), origin)
	end := jinja.NewTemplateText(syntax.End)
	switch {
	case syntax.ArgumentsKey != "":
		return jinja.Concat(jinja.NewTemplateText(`{"name": `), c.name.Derive(plainjson.Quote(c.name.Value)),
			jinja.NewTemplateText(", "+plainjson.Quote(syntax.ArgumentsKey)+": "), asJSON, jinja.NewTemplateText("}"))
	case syntax.Notation == abi.NotationJSON:
		return jinja.Concat(asJSON, end)
	case syntax.Notation == abi.NotationBareKeys:
		return jinja.Concat(formatBareValue(syntax.Quote, parseArguments(c.arguments), origin), end)
	}
	var fields []jinja.Text
	for key, value := range parseArguments(c.arguments).ForEach {
		if syntax.IsTagged() {
			fields = append(fields, jinja.Concat(encloseText(syntax.Key, jinja.NewInputText(key.Str, origin)), formatTaggedValue(syntax, value, origin)))
		} else {
			fields = append(fields, jinja.NewInputText(key.Str+"="+cmp.Or(pythonConstants[value.Type], plainjson.Unescape(value.Raw)), origin))
		}
	}
	switch {
	case !syntax.IsTagged():
		return jinja.Concat(joinText(", ", fields), end)
	case syntax.Header != "":
		return jinja.Concat(joinText(syntax.BetweenArguments, fields), end)
	}
	return jinja.Concat(encloseText(syntax.Name, c.name), joinText(syntax.BetweenArguments, fields), end)
}

var pythonConstants = map[gjson.Type]string{gjson.True: "True", gjson.False: "False", gjson.Null: "None"}

// parseArguments returns a call's arguments as an object. Any other text is wrapped, as in convertArguments.
func parseArguments(arguments string) gjson.Result {
	arguments = cmp.Or(strings.TrimSpace(arguments), "{}")
	if arguments[0] != '{' || !gjson.Valid(arguments) {
		arguments = `{"arguments": ` + plainjson.Quote(arguments) + "}"
	}
	return gjson.Parse(arguments)
}

// formatTaggedValue writes a string unquoted, and any other value as JSON.
func formatTaggedValue(syntax abi.CallSyntax, value gjson.Result, origin jinja.Origin) jinja.Text {
	text := value.Str
	if value.Type != gjson.String {
		text = plainjson.Unescape(value.Raw)
		syntax.Value.Open = cmp.Or(strings.ReplaceAll(syntax.JSONValueOpen, abi.PlaceholderType, getTypeName(value)), syntax.Value.Open)
	}
	input := jinja.NewInputText(text, origin)
	if strings.Contains(text, strings.TrimSpace(syntax.Value.Close)) {
		input = encloseText(syntax.Quote, input)
	}
	return encloseText(syntax.Value, input)
}

// getTypeName returns the JSON Schema type of a value.
func getTypeName(value gjson.Result) string {
	switch {
	case value.IsObject():
		return "object"
	case value.IsArray():
		return "array"
	case value.IsBool():
		return "boolean"
	}
	return strings.ToLower(value.Type.String())
}

// formatBareValue writes a value in abi.NotationBareKeys.
func formatBareValue(quote abi.Delimiters, value gjson.Result, origin jinja.Origin) jinja.Text {
	if value.Type == gjson.String {
		return encloseText(quote, jinja.NewInputText(value.Str, origin))
	}
	if value.Type != gjson.JSON {
		return jinja.NewInputText(value.Raw, origin)
	}
	var members []jinja.Text
	for key, member := range value.ForEach {
		text := formatBareValue(quote, member, origin)
		if value.IsObject() {
			text = jinja.Concat(jinja.NewInputText(key.Str+":", origin), text)
		}
		members = append(members, text)
	}
	return encloseText(abi.Delimiters{Open: value.Raw[:1], Close: value.Raw[len(value.Raw)-1:]}, joinText(",", members))
}

func encloseText(delimiters abi.Delimiters, parts ...jinja.Text) jinja.Text {
	return jinja.Concat(jinja.NewTemplateText(delimiters.Open), jinja.Concat(parts...), jinja.NewTemplateText(delimiters.Close))
}

func joinText(separator string, parts []jinja.Text) jinja.Text {
	return jinja.Join(jinja.NewTemplateText(separator), parts)
}
