package sdk

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// Keys reads a model's metadata (hyperparameters). A key is required unless the call gives a default.
type Keys struct {
	b      *builder
	values abi.Metadata
	prefix string // the architecture prefix that the host removed from the keys, for error messages
}

// Fail records an error at the caller's source position, such as an unsupported feature.
func (k Keys) Fail(format string, args ...any) { k.b.fail(format, args...) }

// HasKey reports whether the key is present.
func (k Keys) HasKey(key string) bool { return k.values[key] != nil }

// IsEnabled reports whether the key is present and is not false, zero or empty.
func (k Keys) IsEnabled(key string) bool {
	switch k.values[key] {
	case nil, false, int64(0), 0.0, "":
		return false
	}
	return true
}

// IsArray reports whether the key holds an array of integers or bools.
func (k Keys) IsArray(key string) bool {
	switch k.values[key].(type) {
	case []bool, []int64:
		return true
	}
	return false
}

// Refuse rejects a model whose key enables an unsupported feature; see IsEnabled.
func (k Keys) Refuse(key, feature string) {
	if k.IsEnabled(key) {
		k.Fail("%s = %s requires %s, which this plugin lacks", k.qualifyKey(key), formatValue(k.values[key]), feature)
	}
}

// Dim reads a positive size and returns it as a named axis.
func (k Keys) Dim(name, key string) Dim {
	d := Dim{name, k.Int(key), k.qualifyKey(key)}
	if d.Size < 1 {
		k.Fail("%s is %d, expected at least 1", k.qualifyKey(key), d.Size)
	}
	return d
}

// DimOr is Dim with a default size.
func (k Keys) DimOr(name, key string, fallback Dim) Dim {
	if k.HasKey(key) {
		return k.Dim(name, key)
	}
	fallback.Name = name
	return fallback
}

// Int reads an integer in [0, abi.MaxAxis]. It also accepts a per-layer array whose elements are all equal.
func (k Keys) Int(key string) int {
	n := readKey(k, key, "an integer", func(value any) (int64, bool) {
		if list, ok := value.([]int64); ok && len(list) > 0 {
			return list[0], slices.Min(list) == slices.Max(list)
		}
		if x, ok := value.(float64); ok && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
			return int64(x), true
		}
		return castTo[int64](value)
	})
	if n < 0 || n > abi.MaxAxis {
		k.Fail("%s is %d, expected 0 to %d", k.qualifyKey(key), n, abi.MaxAxis)
		return 0
	}
	return int(n)
}

// FirstInt is Int for a key that holds either an integer or an array, whose first element it returns.
func (k Keys) FirstInt(key string) int {
	if list, _ := k.values[key].([]int64); len(list) > 0 {
		k.values = abi.Metadata{key: list[0]}
	}
	return k.Int(key)
}

// Float reads a finite number.
func (k Keys) Float(key string) float64 {
	return readKey(k, key, "a number", func(value any) (float64, bool) {
		if n, ok := value.(int64); ok {
			return float64(n), true
		}
		x, ok := value.(float64)
		return x, ok && math.Abs(x) <= math.MaxFloat32
	})
}

// Floats reads an array of numbers.
func (k Keys) Floats(key string) []float64 {
	return readKey(k, key, "an array of numbers", func(value any) ([]float64, bool) {
		if list, ok := value.([]int64); ok {
			return convertNumbers[float64](list), true
		}
		return castTo[[]float64](value)
	})
}

// Ints reads an array of integers.
func (k Keys) Ints(key string) []int {
	return convertNumbers[int](readKey(k, key, "an array of integers", castTo[[]int64]))
}

// Bool reads true or false.
func (k Keys) Bool(key string) bool { return readKey(k, key, "true or false", castTo[bool]) }

// IsText reports whether the key holds a string.
func (k Keys) IsText(key string) bool {
	_, isText := k.values[key].(string)
	return isText
}

// Text reads a string.
func (k Keys) Text(key string) string { return readKey(k, key, "a string", castTo[string]) }

// Texts reads an array of strings.
func (k Keys) Texts(key string) []string {
	return readKey(k, key, "an array of strings", castTo[[]string])
}

// IntOr is Int with a default.
func (k Keys) IntOr(key string, fallback int) int { return readOrDefault(k, key, k.Int, fallback) }

// FloatOr is Float with a default.
func (k Keys) FloatOr(key string, fallback float64) float64 {
	return readOrDefault(k, key, k.Float, fallback)
}

// BoolOr is Bool with a default.
func (k Keys) BoolOr(key string, fallback bool) bool { return readOrDefault(k, key, k.Bool, fallback) }

// TextOr is Text with a default.
func (k Keys) TextOr(key, fallback string) string { return readOrDefault(k, key, k.Text, fallback) }

// FirstKey returns the first of the alternative key names that is present, or else keys[0].
func (k Keys) FirstKey(keys ...string) string { return keys[max(0, slices.IndexFunc(keys, k.HasKey))] }

// withDefaults returns the keys with default values for the absent ones.
func (k Keys) withDefaults(defaults Values) Keys {
	values := abi.Metadata{}
	maps.Copy(values, k.values)
	for key, value := range defaults {
		if !k.HasKey(key) {
			values[key] = toMetadataValue(value)
		}
	}
	k.values = values
	return k
}

// With returns the keys with the given ones added or replaced. A nil value removes its key.
func (k Keys) With(overrides Values) Keys {
	values := abi.Metadata{}
	maps.Copy(values, k.values)
	for key, value := range overrides {
		values[key] = toMetadataValue(value)
	}
	k.values = values
	return k
}

func (k Keys) qualifyKey(key string) string {
	if k.prefix == "" {
		return key
	}
	return strings.TrimSuffix(k.prefix, ".") + "." + key
}

// formatValue formats a value for a one-line error message.
func formatValue(value any) string {
	const maxLength = 60
	text := fmt.Sprint(value)
	switch value.(type) {
	case string, []string:
		text = fmt.Sprintf("%q", value)
	}
	if runes := []rune(text); len(runes) > maxLength {
		return string(runes[:maxLength]) + "…"
	}
	return text
}

func readOrDefault[T any](k Keys, key string, get func(string) T, fallback T) T {
	if k.HasKey(key) {
		return get(key)
	}
	return fallback
}

func readKey[T any](k Keys, key, expected string, cast func(any) (T, bool)) (zero T) {
	if !k.HasKey(key) {
		k.Fail("the key %s is missing", k.qualifyKey(key))
		return zero
	}
	value, ok := cast(k.values[key])
	if !ok {
		k.Fail("%s is %s, expected %s", k.qualifyKey(key), formatValue(k.values[key]), expected)
		return zero
	}
	return value
}

func castTo[T any](value any) (T, bool) {
	t, ok := value.(T)
	return t, ok
}

func convertNumbers[To, From int | int64 | float64](list []From) []To {
	converted := make([]To, len(list))
	for i, v := range list {
		converted[i] = To(v)
	}
	return converted
}

// toMetadataValue converts a Go value to one of abi.Metadata's types, at GGUF's precision.
func toMetadataValue(value any) any {
	switch v := value.(type) {
	case int:
		return int64(v)
	case []int:
		return convertNumbers[int64](v)
	case float64:
		return round32(v)
	case Dim:
		return int64(v.Size)
	}
	return value
}
