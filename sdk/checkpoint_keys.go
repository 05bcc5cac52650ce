package sdk

import (
	"maps"
	"slices"
	"strings"
)

// WithDefaults returns the checkpoint with default values for the config keys that it lacks.
func (c Checkpoint) WithDefaults(defaults Values) Checkpoint {
	c.Keys = c.withDefaults(defaults)
	return c
}

// WithAliases returns the checkpoint in which each of its own config keys also has the usual name that
// Checkpoint.Decoder reads, as in {"n_embd": "hidden_size"}.
func (c Checkpoint) WithAliases(aliases Names) Checkpoint {
	c.values = maps.Clone(c.values)
	for _, key := range slices.Sorted(maps.Keys(aliases)) {
		if c.HasKey(key) {
			c.values[aliases[key]] = c.values[key]
		}
	}
	return c
}

// CopyKeys sets GGUF keys to the integers, bools, strings or arrays of config keys:
//
//	"conv_kernel":           "ssm.conv_kernel"         // required
//	"n_groups|mamba_groups": "ssm.group_count"         // the first that is present
//	"q_lora_rank?":          "attention.q_lora_rank"   // left unset if absent
func (c Checkpoint) CopyKeys(names Names) {
	c.copyKeys(names, func(key string) any {
		return readKey(c.Keys, key, "a value", func(value any) (any, bool) { return value, true })
	})
}

// CopyFloats is CopyKeys for real numbers, which config.json may write as integers.
func (c Checkpoint) CopyFloats(names Names) {
	c.copyKeys(names, func(key string) any { return c.Float(key) })
}

func (c Checkpoint) copyKeys(names Names, read func(key string) any) {
	for _, source := range slices.Sorted(maps.Keys(names)) {
		alternatives, isOptional := strings.CutSuffix(source, "?")
		if key := c.FirstKey(strings.Split(alternatives, "|")...); !isOptional || c.HasKey(key) {
			c.Set(names[source], read(key))
		}
	}
}
