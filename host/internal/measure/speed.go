// Package measure measures a compiled program's throughput and perplexity by llama.cpp's methods, without an engine.
package measure

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
)

// Case is one row of a benchmark. Each stream is a sequence with Depth tokens in its KV cache before prefill or decode.
type Case struct {
	Prompt  int `json:"n_prompt"`
	Decode  int `json:"n_gen"`
	Depth   int `json:"n_depth"`
	Streams int `json:"streams"`
}

// getDecodeStart returns the position of the first decode step: Depth for one stream, as in llama-bench,
// and the end of the prompt for several, as in llama-batched-bench.
func (c Case) getDecodeStart() int {
	if c.Streams > 1 {
		return c.Depth + c.Prompt
	}
	return c.Depth
}

// Context returns the context length that each stream needs.
func (c Case) Context() int { return max(c.Depth+c.Prompt, c.getDecodeStart()+c.Decode) }

// Speed is the mean and standard deviation of the throughput, in tokens/s over all streams.
type Speed struct {
	Prefill       float64 `json:"prefill_tps"`
	PrefillStddev float64 `json:"prefill_stddev"`
	Decode        float64 `json:"decode_tps"`
	DecodeStddev  float64 `json:"decode_stddev"`
}

// MeasureSpeed runs a case on random tokens. Logits are computed for a prompt's last token and for each
// decode step, and sampled greedily; the result is not fed back. There is no speculative decoding.
func MeasureSpeed(ctx context.Context, p *load.Program, c Case, repetitions int) (speed Speed, err error) {
	sequences, err := p.AllocateSequences(c.Streams, c.Context())
	if err != nil {
		return speed, err
	}
	r := runner{
		ctx: ctx, program: p, sequences: sequences, tokens: make([]int32, p.Config.MaxTokens),
		random: rand.New(rand.NewPCG(1, 2)), vocabularySize: p.Graph.Entry(abi.EntryMain).Vocabulary(),
	}
	r.prefill(0, c.Depth)
	if c.Prompt > 0 {
		r.prefill(c.Depth, min(c.Prompt, p.Config.MaxTokens)) // warm-up
		speed.Prefill, speed.PrefillStddev = measureThroughput(repetitions, c.Streams*c.Prompt, func() { r.prefill(c.Depth, c.Prompt) })
	}
	if c.Decode > 0 {
		r.decode(c.getDecodeStart(), 1)
		speed.Decode, speed.DecodeStddev = measureThroughput(repetitions, c.Streams*c.Decode, func() { r.decode(c.getDecodeStart(), c.Decode) })
	}
	return speed, r.err
}

func measureThroughput(repetitions, tokens int, run func()) (mean, stddev float64) {
	var rates runningStats
	for range repetitions {
		startTime := time.Now()
		run()
		rates.add(float64(tokens) / time.Since(startTime).Seconds())
	}
	return rates.mean, rates.getStddev()
}

// runningStats accumulates a mean and variance (Welford 1962).
type runningStats struct{ count, mean, sumOfSquares float64 }

func (m *runningStats) add(x float64) {
	m.count++
	delta := x - m.mean
	m.mean += delta / m.count
	m.sumOfSquares += delta * (x - m.mean)
}

func (m *runningStats) getStddev() float64 { return math.Sqrt(m.sumOfSquares / max(1, m.count-1)) }

// runner feeds random tokens to its sequences. After an error, it runs no further steps.
type runner struct {
	ctx            context.Context
	program        *load.Program
	sequences      []devices.Sequence
	random         *rand.Rand
	vocabularySize int
	err            error

	batch      devices.Batch
	tokens     []int32
	tokenCount int // of tokens, in the current batch
}

// prefill appends count tokens at position to each sequence, in batches that are as full as possible.
func (r *runner) prefill(position, count int) {
	for _, sequence := range r.sequences {
		for done := 0; done < count; {
			size := min(count-done, len(r.tokens)-r.tokenCount)
			r.appendChunk(sequence, position+done, size, done+size == count)
			done += size
			if r.tokenCount == len(r.tokens) {
				r.flushBatch()
			}
		}
	}
	r.flushBatch()
}

func (r *runner) decode(position, count int) {
	for i := range count {
		r.prefill(position+i, 1)
	}
}

func (r *runner) appendChunk(sequence devices.Sequence, position, count int, needsLogits bool) {
	sequence.Tokens = r.tokens[r.tokenCount : r.tokenCount+count]
	sequence.Position = position
	for i := range sequence.Tokens {
		sequence.Tokens[i] = r.random.Int32N(int32(r.vocabularySize))
	}
	if needsLogits {
		sequence.Outputs = 1
		r.batch.Sampling = append(r.batch.Sampling, devices.Sampling{})
	}
	r.batch.Sequences = append(r.batch.Sequences, sequence)
	r.tokenCount += count
}

func (r *runner) flushBatch() {
	if r.err == nil && r.tokenCount > 0 {
		_, r.err = runStep(r.ctx, r.program, &r.batch)
	}
	r.batch.Sequences = r.batch.Sequences[:0]
	r.batch.Sampling = r.batch.Sampling[:0]
	r.tokenCount = 0
}

// runStep runs one batch. It fails if the logits are not finite or the model file has changed.
func runStep(ctx context.Context, p *load.Program, b *devices.Batch) ([]devices.Choice, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.Entry = abi.EntryMain
	result, err := p.Program.Step(b)
	if err := cmp.Or(p.CheckFile(), err); err != nil {
		return nil, err
	}
	for _, choice := range result.Choices {
		if choice.Token < 0 {
			return nil, engine.ErrNonFinite
		}
	}
	return result.Choices, nil
}
