package engine

import (
	"math/rand/v2"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/sampling"
)

// Sampling holds the sampling parameters of a request. The zero value is greedy decoding.
type Sampling = sampling.Values

// DefaultSampling returns llama-server's defaults, for a model that has none of its own.
func DefaultSampling() Sampling { return sampling.ReadDefaults(nil, true) }

func validateSampling(s *Sampling, vocabularySize int) error {
	if err := sampling.Validate(s, vocabularySize); err != nil {
		return newInvalidError("%v", err)
	}
	return nil
}

// samplingBuilder builds the sampling parameters of a step's output rows, in buffers that it reuses.
type samplingBuilder struct {
	adjustments  []devices.Adjustment // of all rows
	inCompletion []bool               // by adjustment: the presence penalty is applied
	indexByToken []int32              // 1 + the token's index in adjustments while its row is built, else 0
}

func newSamplingBuilder(vocabularySize int) samplingBuilder {
	return samplingBuilder{indexByToken: make([]int32, vocabularySize)}
}

func (b *samplingBuilder) reset() {
	b.adjustments = b.adjustments[:0]
	b.inCompletion = b.inCompletion[:0]
}

// buildRow returns the parameters for sampling the token that follows tokens.
//
// The random number depends only on the seed and the position. A row therefore gives the same token
// whether or not those before it were drafts, and speculative decoding cannot change the distribution.
func (b *samplingBuilder) buildRow(s *sequenceParameters, tokens []int32) devices.Sampling {
	settings := &s.Sampling
	var source rand.PCG
	source.Seed(s.seed, uint64(len(tokens)))
	row := sampling.NewDeviceSampling(settings, len(b.indexByToken))
	row.Adjust = b.buildAdjustments(settings, tokens, len(s.Prompt))
	row.Draw = float32(source.Uint64()>>40) / (1 << 24)
	row.Logprobs = s.Logprobs
	row.TopLogprobs = s.TopLogprobs
	return row
}

// buildAdjustments returns the logit biases and penalties of one row, at most one for each token.
func (b *samplingBuilder) buildAdjustments(settings *Sampling, tokens []int32, promptLength int) []devices.Adjustment {
	firstIndex := len(b.adjustments)
	for token, bias := range settings.LogitBias {
		index := b.findOrAdd(token)
		b.adjustments[index].Bias = bias
	}
	windowStart := 0
	if settings.PenaltyWindow >= 0 {
		windowStart = max(0, len(tokens)-settings.PenaltyWindow)
	}
	if settings.RepeatPenalty != 0 && settings.RepeatPenalty != 1 {
		for _, token := range tokens[windowStart:] {
			index := b.findOrAdd(token)
			b.adjustments[index].Penalty = settings.RepeatPenalty
		}
	}
	if settings.PresencePenalty != 0 || settings.FrequencyPenalty != 0 {
		for _, token := range tokens[max(windowStart, promptLength):] {
			index := b.findOrAdd(token)
			if !b.inCompletion[index] {
				b.inCompletion[index] = true
				b.adjustments[index].Bias -= settings.PresencePenalty
			}
			b.adjustments[index].Bias -= settings.FrequencyPenalty
		}
	}
	for _, adjustment := range b.adjustments[firstIndex:] {
		b.indexByToken[adjustment.Token] = 0
	}
	return b.adjustments[firstIndex:]
}

// findOrAdd returns the index in adjustments of a token of the current row.
func (b *samplingBuilder) findOrAdd(token int32) int32 {
	if b.indexByToken[token] == 0 {
		b.adjustments = append(b.adjustments, devices.Adjustment{Token: token, Penalty: 1})
		b.inCompletion = append(b.inCompletion, false)
		b.indexByToken[token] = int32(len(b.adjustments))
	}
	return b.indexByToken[token] - 1
}
