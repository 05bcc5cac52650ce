package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/sampling"
)

var (
	largeConfig = devices.Config{Context: 4096, MaxSequences: 4, MaxTokens: 256}
	shapes      = map[string]modelShape{
		"full":      {Full: true},
		"hybrid":    {Full: true, Recurrent: true},
		"recurrent": {Recurrent: true},
		"windowed":  {Full: true, Window: 100},
	}
)

// generateReference returns the expected completion of s, computed one token at a time without a cache.
func generateReference(computeLogits logitsFunc, s *sequence) (completion []int32) {
	builder := newSamplingBuilder(vocabularySize)
	var sampler sampling.Sampler
	logits := make([]float32, vocabularySize)
	tokens := slices.Clone(s.Prompt)
	hash := hashTokens(tokens)
	var constraint evenTokenConstraint
	for len(tokens) < s.maxLength {
		computeLogits(hash, tokens[len(tokens)-1], logits)
		settings := builder.buildRow(&s.sequenceParameters, tokens)
		if s.Constraint != nil {
			settings.Mask = constraint.Mask()
		}
		token := sampler.Sample(logits, &settings).Token
		tokens = append(tokens, token)
		hash = hash.extend(token)
		if token != stopToken {
			constraint.acceptedCount++
		} else if !s.IgnoreEOS {
			break
		}
	}
	return tokens[len(s.Prompt):]
}

// evenTokenConstraint allows only even tokens at 6 of every 16 positions of a completion.
type evenTokenConstraint struct {
	acceptedCount int
	onAccept      func(acceptedCount int) // may be nil
}

func (c *evenTokenConstraint) Mask() []uint32 {
	if c.acceptedCount%16 < 10 {
		return nil
	}
	return []uint32{0x55555555, 0x5555}
}

func (c *evenTokenConstraint) Accept(int32) error {
	c.acceptedCount++
	if c.onAccept != nil {
		c.onAccept(c.acceptedCount)
	}
	return nil
}

// schedulerFixture drives a scheduler one step at a time, on a fakeProgram's clock.
type schedulerFixture struct {
	*scheduler
	validator *Engine // creates sequences, and never runs
}

func newSchedulerFixture(f *fakeProgram, o Options) schedulerFixture {
	o.StopTokens = []int32{stopToken}
	e := newEngine(o, func() time.Time { return *f.now })
	e.scheduler.minMaskWait = time.Hour // no mask is ever late, so runs are repeatable
	return schedulerFixture{e.scheduler, e}
}

func (b schedulerFixture) addRequest(r Request) *sequence {
	if r.Sampling.Seed == nil {
		r.Sampling.Seed = new(uint64(1))
	}
	s, err := b.validator.newGeneration(r)
	assertf(err == nil, "%v", err)
	b.enqueue([]*sequence{s})
	return s
}

func (b schedulerFixture) runStep() {
	progressed, err := b.step()
	if err != nil || !progressed && !b.isIdle() {
		assertf(false, "a step made no progress; its error is %v", err)
	}
}

func (b schedulerFixture) runUntilIdle() {
	for stepCount := 0; !b.isIdle(); stepCount++ {
		assertf(stepCount < 100_000, "the requests never finish")
		b.runStep()
	}
}

// runAndVerify runs one request, and compares its completion with generateReference.
func (b schedulerFixture) runAndVerify(t *testing.T, computeLogits logitsFunc, r Request) *sequence {
	t.Helper()
	s := b.addRequest(r)
	b.runUntilIdle()
	output, expected := s.output.unread, generateReference(computeLogits, s)
	if !slices.Equal(output.Tokens, expected) || output.err != nil {
		t.Fatalf("got %v with error %v, expected %v", output.Tokens, output.err, expected)
	}
	return s
}

// makeTokens returns count pseudorandom tokens, none of which is a stop token.
func makeTokens(seed, count int) []int32 {
	tokens := make([]int32, count)
	hash := hashTokens([]int32{int32(seed % 251), int32(seed / 251)})
	for i := range tokens {
		hash = (hash + prefixHash(2*i)).extend(int32(seed % 251))
		tokens[i] = int32(hash >> 3 % (vocabularySize - 1))
	}
	return tokens
}
