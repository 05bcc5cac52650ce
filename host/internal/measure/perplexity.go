package measure

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
)

// PerplexityResult is a perplexity with its standard error.
type PerplexityResult struct {
	Perplexity    float64 `json:"perplexity"`
	StandardError float64 `json:"error"`
	Chunks        int     `json:"chunks"`
	Tokens        int     `json:"tokens"` // that were scored
}

// MeasurePerplexity splits tokens into chunks of the program's context length and scores the second half
// of each, as llama-perplexity does. start, which is the BOS token or empty, overwrites the beginning of
// each chunk. progress receives the running result after every chunk.
func MeasurePerplexity(ctx context.Context, p *load.Program, tokens, start []int32, progress func(PerplexityResult)) (result PerplexityResult, err error) {
	size := p.Config.Context
	if len(tokens) < size {
		return result, fmt.Errorf("the text has %d tokens, fewer than one context of %d", len(tokens), size)
	}
	sequences, err := p.AllocateSequences(1, size)
	if err != nil {
		return result, err
	}
	var negativeLogLikelihood runningStats
	for ; len(tokens) >= size; tokens = tokens[size:] {
		chunk := slices.Concat(start, tokens[len(start):size])
		if err := scoreChunk(ctx, p, sequences[0], chunk, &negativeLogLikelihood); err != nil {
			return result, err
		}
		result.Perplexity = math.Exp(negativeLogLikelihood.mean)
		result.Chunks++
		result.Tokens = int(negativeLogLikelihood.count)
		result.StandardError = result.Perplexity * negativeLogLikelihood.getStddev() / math.Sqrt(negativeLogLikelihood.count)
		progress(result)
	}
	return result, nil
}

// scoreChunk adds −log p of each token after the middle one. With a sampling mask that allows only the
// target token, the device returns that token's unmasked log probability, so no logits are copied.
func scoreChunk(ctx context.Context, p *load.Program, sequence devices.Sequence, chunk []int32, negativeLogLikelihood *runningStats) error {
	first := len(chunk) / 2 // positions in [first, last) produce logits
	last := len(chunk) - 1
	maskWordCount := (p.Graph.Entry(abi.EntryMain).Vocabulary() + 31) / 32
	for from := 0; from < last; {
		to := min(last, from+p.Config.MaxTokens, max(from, first)+p.Config.MaxOutputs)
		sequence.Tokens = chunk[from:to]
		sequence.Position = from
		sequence.Outputs = max(0, to-max(from, first))
		batch := devices.Batch{Sequences: []devices.Sequence{sequence}}
		for _, next := range chunk[to+1-sequence.Outputs : to+1] {
			mask := make([]uint32, maskWordCount)
			mask[next/32] = 1 << (next % 32)
			batch.Sampling = append(batch.Sampling, devices.Sampling{Mask: mask, Logprobs: true})
		}
		choices, err := runStep(ctx, p, &batch)
		if err != nil {
			return err
		}
		for _, choice := range choices {
			negativeLogLikelihood.add(-float64(choice.Logprob))
		}
		from = to
	}
	return nil
}
