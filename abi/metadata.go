package abi

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
)

// Metadata holds a model's hyperparameters, by GGUF key. A value is a string, bool, int64 or float64, or a slice of one of those.
type Metadata map[string]any

// taggedValue is a value on the wire. JSON alone cannot tell 1 from 1.0, and GGUF readers do.
type taggedValue struct {
	String  *string    `json:"string,omitempty"`
	Bool    *bool      `json:"bool,omitempty"`
	Int     *int64     `json:"int,omitempty"`
	Float   *float64   `json:"float,omitempty"`
	Strings *[]string  `json:"strings,omitempty"`
	Bools   *[]bool    `json:"bools,omitempty"`
	Ints    *[]int64   `json:"ints,omitempty"`
	Floats  *[]float64 `json:"floats,omitempty"`
}

// MarshalJSON writes each value as an object with one field, named for its type.
func (m Metadata) MarshalJSON() ([]byte, error) {
	wire := make(map[string]taggedValue, len(m))
	for key, value := range m {
		var t taggedValue
		isSupported := setIfType(&t.String, value) || setIfType(&t.Bool, value) || setIfType(&t.Int, value) || setIfType(&t.Float, value) ||
			setIfSliceType(&t.Strings, value) || setIfSliceType(&t.Bools, value) || setIfSliceType(&t.Ints, value) || setIfSliceType(&t.Floats, value)
		if !isSupported {
			return nil, fmt.Errorf("key %q has a value of type %T", key, value)
		}
		if t.Float != nil && isNonFinite(*t.Float) || t.Floats != nil && slices.ContainsFunc(*t.Floats, isNonFinite) {
			return nil, fmt.Errorf("key %q is not a finite number", key)
		}
		wire[key] = t
	}
	return json.Marshal(wire)
}

func isNonFinite(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) }

// UnmarshalJSON reads what MarshalJSON writes.
func (m *Metadata) UnmarshalJSON(data []byte) error {
	var wire map[string]taggedValue
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	*m = make(Metadata, len(wire))
	for key, t := range wire {
		var value any
		if copyIfSet(&value, t.String)+copyIfSet(&value, t.Bool)+copyIfSet(&value, t.Int)+copyIfSet(&value, t.Float)+
			copyIfSet(&value, t.Strings)+copyIfSet(&value, t.Bools)+copyIfSet(&value, t.Ints)+copyIfSet(&value, t.Floats) != 1 {
			return fmt.Errorf("key %q needs exactly one typed value", key)
		}
		(*m)[key] = value
	}
	return nil
}

func setIfType[T any](field **T, value any) bool {
	v, ok := value.(T)
	if ok {
		*field = &v
	}
	return ok
}

// setIfSliceType never stores a nil slice, which JSON would write as null.
func setIfSliceType[T any](field **[]T, value any) bool {
	if list, ok := value.([]T); ok && list == nil {
		value = []T{}
	}
	return setIfType(field, value)
}

func copyIfSet[T any](value *any, field *T) int {
	if field == nil {
		return 0
	}
	*value = *field
	return 1
}
