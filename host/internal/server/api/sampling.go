package api

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/sampling"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// samplingFields are the sampling parameters of GenerationFields.
type samplingFields struct {
	sampling.Overrides
	RepetitionPenalty *float32        `json:"repetition_penalty"` // vLLM's name for repeat_penalty
	LogitBias         json.RawMessage `json:"logit_bias"`
	Seed              *Seed           `json:"seed"`
	DoSample          *bool           `json:"do_sample"`
	Samplers          []string        `json:"samplers"`
}

func init() {
	for _, p := range sampling.Unsupported {
		UnsupportedGenerationFields[p.Name] = func(value gjson.Result) bool { return value.Type == gjson.Number && p.IsInRange(value.Num) }
	}
}

// setsSampling reports whether the request has a parameter that changes the sampling distribution.
func (f *samplingFields) setsSampling() bool {
	return sampling.HasOverride(&f.Overrides) || f.RepetitionPenalty != nil || IsPresent(f.LogitBias)
}

// applySampling overrides the defaults in s with the request's parameters.
func (f *samplingFields) applySampling(s *sampling.Values, t *tokenizer.Tokenizer) error {
	f.RepeatPenalty = cmp.Or(f.RepeatPenalty, f.RepetitionPenalty)
	*s = sampling.ApplyOverrides(*s, &f.Overrides)
	if f.Samplers != nil {
		if err := sampling.SelectSamplers(s, f.Samplers); err != nil {
			return NewFieldError("samplers", "%w", err)
		}
	}
	if f.DoSample != nil && !*f.DoSample {
		s.Temperature = 0
	}
	if f.Seed != nil && *f.Seed != RandomSeed {
		s.Seed = new(uint64(*f.Seed))
	}
	if IsPresent(f.LogitBias) {
		biases, err := parseLogitBias(gjson.ParseBytes(f.LogitBias), t)
		if err != nil {
			return err
		}
		s.LogitBias = sampling.MergeLogitBiases(s.LogitBias, biases)
	}
	return nil
}

// parseLogitBias accepts {"token": bias} and [[token, bias]]. A token is an id or a text, and the bias false bans it.
func parseLogitBias(field gjson.Result, t *tokenizer.Tokenizer) (biases map[int32]float32, err error) {
	biases = map[int32]float32{}
	field.ForEach(func(key, value gjson.Result) bool {
		if field.IsArray() {
			key = value.Get("0")
			value = value.Get("1")
		}
		bias := float32(value.Num)
		if value.Type == gjson.False {
			bias = float32(math.Inf(-1))
		} else if value.Type != gjson.Number || !key.Exists() {
			err = NewFieldError("logit_bias", "must map tokens to numbers or false")
			return false
		}
		id, parseErr := strconv.ParseInt(key.String(), 10, 32)
		tokens := []int32{int32(id)}
		if key.Type == gjson.String && (parseErr != nil || field.IsArray()) {
			tokens, err = t.Encode(key.Str, tokenizer.Options{})
		} else {
			err = parseErr
		}
		if err != nil {
			err = NewFieldError("logit_bias", "%.40s is not a token: %w", key.Raw, err)
			return false
		}
		err = CheckTokens("logit_bias", t, tokens)
		for _, token := range tokens {
			biases[token] = bias
		}
		return err == nil
	})
	return biases, err
}
