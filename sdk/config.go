package sdk

import (
	"bytes"
	"encoding/json"

	"github.com/archhost/archhost/abi"
)

// flattenConfig parses config.json into dotted keys. It drops what abi.Metadata cannot represent: nulls, and empty
// or mixed-type arrays.
func flattenConfig(config []byte) (abi.Metadata, error) {
	var root map[string]any
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	if err := decoder.Decode(&root); err != nil {
		return nil, err
	}
	flat := abi.Metadata{}
	var walk func(prefix string, object map[string]any)
	walk = func(prefix string, object map[string]any) {
		for key, value := range object {
			value = decodeInfinity(value)
			if inner, nested := value.(map[string]any); nested {
				walk(prefix+key+".", inner)
			} else if converted := convertConfigValue(value); converted != nil {
				flat[prefix+key] = converted
			}
		}
	}
	walk("", root)
	return flat, nil
}

// decodeInfinity replaces transformers' encoding of an infinity with the largest float32, as the host does for Python's.
func decodeInfinity(value any) any {
	const maxFloat32 = "3.4028234663852886e38"
	switch object, _ := value.(map[string]any); object["__float__"] {
	case "Infinity":
		return json.Number(maxFloat32)
	case "-Infinity":
		return json.Number("-" + maxFloat32)
	}
	return value
}

func convertConfigValue(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		x, _ := v.Float64() // out of range gives an infinity, which Keys.Float rejects
		return x
	case []any:
		for i, element := range v {
			v[i] = decodeInfinity(element)
		}
		for _, list := range []any{
			castList(v, castTo[string]), castList(v, castTo[bool]), castList(v, newNumberCast(json.Number.Int64)), castList(v, newNumberCast(json.Number.Float64)),
		} {
			if list != nil && len(v) > 0 {
				return list
			}
		}
		return nil
	}
	return value
}

func newNumberCast[T any](parse func(json.Number) (T, error)) func(any) (T, bool) {
	return func(value any) (T, bool) {
		n, _ := value.(json.Number)
		t, err := parse(n)
		return t, err == nil
	}
}

// castList returns a []T if every element casts, and else nil.
func castList[T any](values []any, cast func(any) (T, bool)) any {
	list := make([]T, len(values))
	for i, value := range values {
		var ok bool
		list[i], ok = cast(value)
		if !ok {
			return nil
		}
	}
	return list
}
