// Package sampling declares each sampling parameter once. The HTTP fields and their OpenAPI schema, /props, the flags
// of host run, the Go API, the defaults in model files and validation are all derived from this file.
package sampling

import (
	"math"

	"github.com/archhost/archhost/devices"
)

// Parameters has a field for each row of Table, which its JSON name identifies. It is instantiated as Values and as Overrides.
type Parameters[Float, Int any] struct {
	Temperature Float `json:"temperature"` // 0 is greedy decoding
	TopK        Int   `json:"top_k"`       // 0 keeps all
	TopP        Float `json:"top_p"`       // 1 keeps all
	MinP        Float `json:"min_p"`       // 0 keeps all
	TopNSigma   Float `json:"top_n_sigma"` // 0 or less keeps all

	// The penalties cover the last PenaltyWindow tokens, or all if it is negative.
	// RepeatPenalty counts the prompt's tokens too; the other two count only generated tokens.
	RepeatPenalty    Float `json:"repeat_penalty"`
	PresencePenalty  Float `json:"presence_penalty"`
	FrequencyPenalty Float `json:"frequency_penalty"`
	PenaltyWindow    Int   `json:"repeat_last_n"`

	// LogitBias is added to the logits, by token id; −∞ bans a token. It and Seed have no row in Table.
	LogitBias map[int32]float32 `json:"-"`
	// Seed, unless nil, makes sampling reproducible.
	Seed *uint64 `json:"-"`
}

// Table has the numeric parameters, in the order in which their samplers apply.
var Table = []Parameter{
	{
		Name: "repeat_penalty", Sampler: "penalties", Default: 1, Neutral: 1, Max: unbounded,
		MetadataKey: "general.sampling.penalty_repeat", ConfigKey: "repetition_penalty",
		Flag: "repeat-penalty", Variable: "LLAMA_ARG_REPEAT_PENALTY", Help: "Repetition penalty over the last 64 tokens.",
	},
	{Name: "presence_penalty", Sampler: "penalties", Min: -100, Max: 100},
	{Name: "frequency_penalty", Sampler: "penalties", Min: -100, Max: 100},
	{Name: "repeat_last_n", Sampler: "penalties", Default: 64, Min: -unbounded, Max: unbounded, MetadataKey: "general.sampling.penalty_last_n"},
	{
		Name: "top_n_sigma", Sampler: "top_n_sigma", Min: -unbounded, Max: unbounded, Truncates: true,
		Flag: "top-nsigma", FlagAlias: "top-n-sigma", Help: "Top-n-sigma sampling: keep tokens within X standard deviations of the top logit.",
	},
	{
		Name: "top_k", Sampler: "top_k", Default: 40, Min: -unbounded, Max: unbounded, Truncates: true,
		MetadataKey: "general.sampling.top_k", ConfigKey: "top_k",
		Flag: "top-k", Variable: "LLAMA_ARG_TOP_K", Help: "Top-k sampling: keep the N most probable tokens.",
	},
	{
		Name: "top_p", Sampler: "top_p", Default: 0.95, Neutral: 1, Max: 1, Truncates: true,
		MetadataKey: "general.sampling.top_p", ConfigKey: "top_p",
		Flag: "top-p", Variable: "LLAMA_ARG_TOP_P", Help: "Nucleus sampling: keep the fewest tokens whose total probability reaches X.",
	},
	{
		Name: "min_p", Sampler: "min_p", Default: 0.05, Max: 1, Truncates: true,
		MetadataKey: "general.sampling.min_p", ConfigKey: "min_p",
		Flag: "min-p", Variable: "LLAMA_ARG_MIN_P", Help: "Min-p sampling: keep tokens with at least X times the top probability.",
	},
	{
		Name: "temperature", Sampler: "temperature", Default: 0.8, Neutral: 1, Max: unbounded,
		MetadataKey: "general.sampling.temp", ConfigKey: "temperature",
		Flag: "temp", FlagAlias: "temperature", Variable: "LLAMA_ARG_TEMPERATURE",
		Help: "Temperature; 0 is greedy decoding. The defaults are the model's own, or else llama-server's.",
	},
}

// Unsupported has llama-server's samplers that are not implemented. [Min, Max] holds the values that disable each one,
// and any other value is rejected by name. To implement one, move its row to Table.
var Unsupported = []Parameter{
	{Name: "adaptive_target", Sampler: "adaptive_p", Min: -unbounded, Max: -math.SmallestNonzeroFloat64},
	{Name: "dry_multiplier", Sampler: "dry"},
	{Name: "dynatemp_range", Min: -unbounded},
	{Name: "mirostat", MetadataKey: "general.sampling.mirostat"},
	{Name: "typical_p", Sampler: "typ_p", Neutral: 1, Min: 1, Max: unbounded, ConfigKey: "typical_p"},
	{Name: "xtc_probability", Sampler: "xtc", Min: -unbounded, MetadataKey: "general.sampling.xtc_probability"},
}

// NewDeviceSampling returns the parameters that a device applies itself. The engine adds the penalties and
// LogitBias as adjustments. It is called for each token, and does not allocate.
func NewDeviceSampling(v *Values, vocabularySize int) devices.Sampling {
	return devices.Sampling{
		TopNSigma:   v.TopNSigma,
		TopK:        min(max(v.TopK, 0), vocabularySize), // clients disable top-k with -1
		TopP:        v.TopP,
		MinP:        v.MinP,
		Temperature: v.Temperature,
	}
}
