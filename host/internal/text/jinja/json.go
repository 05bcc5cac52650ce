package jinja

import (
	"encoding/json"

	"github.com/tidwall/gjson"
)

// FromJSON converts valid JSON to a template value. Every key and string gets origin.
func FromJSON(json string, origin Origin) any { return fromJSON(gjson.Parse(json), origin) }

func fromJSON(r gjson.Result, origin Origin) any {
	switch {
	case r.Type == gjson.Null:
		return nil
	case r.IsBool():
		return r.Bool()
	case r.Type == gjson.String:
		return NewInputText(r.Str, origin)
	case r.IsArray():
		list := new(List)
		for _, item := range r.ForEach {
			list.Items = append(list.Items, fromJSON(item, origin))
		}
		return list
	case r.IsObject():
		dict := new(Dict)
		for key, value := range r.ForEach {
			dict.Set(NewInputText(key.Str, origin), fromJSON(value, origin))
		}
		return dict
	}
	return parseNumber(r.Raw)
}

// parseJSON is the filter from_json, which transformers lacks and some templates use.
func parseJSON(v any, _ arguments) any {
	text := asText(v)
	if !json.Valid([]byte(text.Value)) {
		fail("from_json was given invalid JSON")
	}
	return FromJSON(text.Value, text.mergeOrigins())
}

// toJSON is transformers' tojson, which is Python's json.dumps.
func toJSON(v any, a arguments) any {
	p := printer{ascii: isTruthy(a.get(0, "ensure_ascii", false)), sorted: isTruthy(a.get(3, "sort_keys", false)), comma: ", ", colon: ": "}
	if indent := a.get(1, "indent", nil); indent != nil {
		p.multiline = true
		p.comma = ","
		p.indent = p.recordOrigin(convertIndent(indent))
	}
	if separators := a.get(2, "separators", nil); separators != nil {
		pair := unpackValues(separators, 2)
		p.comma = p.recordOrigin(asText(pair[0]))
		p.colon = p.recordOrigin(asText(pair[1]))
	}
	return p.print(v)
}
