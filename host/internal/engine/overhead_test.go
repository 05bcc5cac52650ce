package engine

import (
	"sync"
	"testing"
	"time"

	"github.com/archhost/archhost/devices"
)

// noopProgram is a program that computes nothing, and spins for a while so that consumers block as
// they do with a real device. It sums the time between its steps.
type noopProgram struct {
	devices.Program
	spin    time.Duration
	result  devices.Result
	state   prefixHash
	ended   time.Time
	between time.Duration
}

func (p *noopProgram) Step(b *devices.Batch) (*devices.Result, error) {
	began := time.Now()
	if b.Sequences[0].Position > 0 {
		p.between += began.Sub(p.ended)
	}
	p.result.Choices = p.result.Choices[:0]
	for range b.Sampling {
		p.state = (p.state + prefixHash(b.Sequences[0].Position)*2).extend(1)
		p.result.Choices = append(p.result.Choices, devices.Choice{Token: int32(p.state >> 3 % vocabularySize)})
	}
	for p.ended = time.Now(); p.ended.Sub(began) < p.spin; {
		p.ended = time.Now()
	}
	return &p.result, nil
}

func TestDecodingAllocatesNothing(t *testing.T) {
	f, model := newFakeProgram(t, shapes["hybrid"], largeConfig, 300)
	model.Program = &noopProgram{Program: f}
	b := newSchedulerFixture(f, Options{Model: model, MaxDraft: 7})
	for i := range 4 {
		b.addRequest(Request{Prompt: makeTokens(i, 10), IgnoreEOS: true, Sampling: Sampling{RepeatPenalty: 1.1, PenaltyWindow: 64}})
	}
	if n := testing.AllocsPerRun(1000, b.runStep); n > 0 {
		t.Errorf("a step allocates %v times", n)
	}
}

func BenchmarkBetweenSteps(b *testing.B) {
	for name, streams := range map[string]int{"1 stream": 1, "32 streams": 32} {
		b.Run(name, func(b *testing.B) {
			f, model := newFakeProgram(b, shapes["full"], devices.Config{Context: 1 << 16, MaxSequences: streams, MaxTokens: 512}, streams<<10)
			program := &noopProgram{Program: f, spin: 200 * time.Microsecond}
			model.Program = program
			e := startEngine(b, Options{Model: model, MaxDraft: 15, StepTimeout: time.Minute})
			var requests sync.WaitGroup
			for i := range streams {
				requests.Go(func() {
					r := Request{Prompt: makeTokens(i, 10), MaxTokens: b.N, IgnoreEOS: true, Sampling: DefaultSampling()}
					if _, _, err := collectEvents(e.Generate(b.Context(), r)); err != nil {
						b.Error(err)
					}
				})
			}
			requests.Wait()
			b.ReportMetric(float64(program.between.Nanoseconds())/float64(e.Stats().Steps), "ns/op")
		})
	}
}
