package sampling

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
)

// Values holds a value for every parameter. The zero value is greedy decoding: in it, a TopP or RepeatPenalty of 0 is neutral.
type Values = Parameters[float32, int]

// Overrides holds the parameters that a request sets. A nil field keeps the model's default.
type Overrides = Parameters[*float32, *int]

const unbounded = math.MaxFloat32

// Parameter describes one numeric field of Parameters. An empty name means that the interface lacks the parameter.
type Parameter struct {
	// Name is the field of an HTTP request and of /props, and Sampler its entry in llama-server's list "samplers".
	Name, Sampler string
	// Default is llama-server's, for a model that has none. Neutral disables the sampler.
	Default, Neutral float64
	// Min and Max are inclusive.
	Min, Max float64
	// Truncates marks a sampler that removes tokens. The OpenAI and Anthropic APIs do not always apply its Default.
	Truncates bool
	// MetadataKey and ConfigKey hold a model's default, in GGUF metadata and in generation_config.json.
	MetadataKey, ConfigKey string
	// These describe the flag of host run, and its environment variable.
	Flag, FlagAlias, Variable, Help string
}

var fieldIndexByName = func() map[string]int {
	indices := map[string]int{}
	for field := range reflect.TypeFor[Values]().Fields() {
		indices[field.Tag.Get("json")] = field.Index[0]
	}
	return indices
}()

// FieldIndex returns the index of the parameter's field in Parameters. It panics for a row that has no field.
func (p *Parameter) FieldIndex() int {
	index, found := fieldIndexByName[p.Name]
	if !found {
		panic("sampling.Parameters has no field with the JSON name " + p.Name)
	}
	return index
}

// IsInteger reports whether the parameter's type is int rather than float32.
func (p *Parameter) IsInteger() bool { return p.getField(&Values{}).CanInt() }

// IsInRange reports whether value is in [Min, Max]. NaN is not.
func (p *Parameter) IsInRange(value float64) bool { return value >= p.Min && value <= p.Max }

// getField returns the parameter's field in a *Values or an *Overrides.
func (p *Parameter) getField(parameters any) reflect.Value {
	return reflect.ValueOf(parameters).Elem().Field(p.FieldIndex())
}

func (p *Parameter) setValue(v *Values, value float64) {
	field := p.getField(v)
	field.Set(reflect.ValueOf(value).Convert(field.Type()))
}

// ReadDefaults returns the defaults in a model's metadata, and llama-server's for the parameters that it omits.
// Without defaultTruncation, a truncating sampler is disabled unless the metadata sets it.
func ReadDefaults(metadata map[string]any, defaultTruncation bool) (v Values) {
	for _, p := range Table {
		p.setValue(&v, p.Default)
		if p.Truncates && !defaultTruncation {
			p.setValue(&v, p.Neutral)
		}
		if p.MetadataKey == "" {
			continue
		}
		switch value := metadata[p.MetadataKey].(type) {
		case float64:
			p.setValue(&v, value)
		case int64:
			p.setValue(&v, float64(value))
		}
	}
	return v
}

// HasOverride reports whether o sets a parameter of Table.
func HasOverride(o *Overrides) bool {
	return slices.ContainsFunc(Table, func(p Parameter) bool { return !p.getField(o).IsNil() })
}

// ApplyOverrides returns defaults with each parameter that o sets replaced.
func ApplyOverrides(defaults Values, o *Overrides) Values {
	v := defaults
	for _, p := range Table {
		if override := p.getField(o); !override.IsNil() {
			p.getField(&v).Set(override.Elem())
		}
	}
	if o.TopP != nil && *o.TopP == 0 {
		v.TopK = 1 // the smallest nucleus; in Values, a TopP of 0 is neutral
	}
	v.LogitBias = MergeLogitBiases(defaults.LogitBias, o.LogitBias)
	v.Seed = o.Seed
	return v
}

// MergeLogitBiases returns a request's biases with the model's, which take precedence. It modifies neither.
func MergeLogitBiases(model, request map[int32]float32) map[int32]float32 {
	if len(model) == 0 {
		return request
	}
	merged := map[int32]float32{}
	maps.Copy(merged, request)
	maps.Copy(merged, model)
	return merged
}

// These entries of the list "samplers" have no parameter.
const (
	// infillSampler, which editors send, keeps only tokens with a probability of at least 0.2 in
	// llama-server. Here it selects greedy decoding.
	infillSampler = "infill"
	// removedSampler is tail-free sampling, which llama-server has removed and ignores.
	removedSampler = "tfs_z"
)

// SelectSamplers implements llama-server's list "samplers": it disables each sampler that names omits.
// The order of the samplers is fixed, so a list in another order is an error.
func SelectSamplers(v *Values, names []string) error {
	var order []string
	for _, p := range Table {
		order = append(order, p.Sampler)
	}
	order = slices.Compact(order)
	remaining := order
	for _, name := range names {
		// An unsupported sampler has no effect, since the values that enable it are rejected.
		isUnsupported := slices.ContainsFunc(Unsupported, func(p Parameter) bool {
			return p.Sampler != "" && (name == p.Sampler || name == p.Name)
		})
		if index := slices.Index(remaining, name); index >= 0 {
			remaining = remaining[index+1:]
		} else if !isUnsupported && name != infillSampler && name != removedSampler {
			return fmt.Errorf("%.40q is not supported at its position; the list must be a subsequence of %v", name, order)
		}
	}
	for _, p := range Table {
		if !slices.Contains(names, p.Sampler) {
			p.setValue(v, p.Neutral)
		}
	}
	if slices.Contains(names, infillSampler) {
		v.Temperature = 0
	}
	return nil
}

// Validate returns an error that names the first parameter that is out of range.
func Validate(v *Values, vocabularySize int) error {
	for _, p := range Table {
		field := p.getField(v)
		if !p.IsInRange(field.Convert(reflect.TypeFor[float64]()).Float()) {
			return fmt.Errorf("%s is %v, must be in [%.3g, %.3g]", p.Name, field, p.Min, p.Max)
		}
	}
	for token, bias := range v.LogitBias {
		if token < 0 || int(token) >= vocabularySize {
			return fmt.Errorf("logit_bias has token %d, must be in [0, %d]", token, vocabularySize-1)
		}
		if !(bias <= math.MaxFloat32) {
			return fmt.Errorf("logit_bias of token %d is %v, must be finite or -Inf", token, bias)
		}
	}
	return nil
}
