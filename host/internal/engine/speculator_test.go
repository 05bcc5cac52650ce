package engine

import (
	"testing"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// Latencies come from the fake program's clock, so the results are the same on any machine.
func TestSpeculationIsUsedOnlyWhenFaster(t *testing.T) {
	for _, c := range []struct {
		name                 string
		shape                modelShape
		computeLogits, draft logitsFunc
		perRow               float64 // the latency of one more row, as a fraction of a one-row step's
		streams              int
		minSpeedup           float64 // over no speculation
	}{
		{"lookup, copying", shapes["hybrid"], computeCyclicLogits, nil, 0.13, 1, 4},
		{"lookup, copying, expensive rows", shapes["full"], computeCyclicLogits, nil, 0.4, 1, 2},
		{"lookup, often right", shapes["full"], computeRepetitiveLogits, nil, 0.13, 1, 1.5},
		{"lookup, never right", shapes["full"], computeRandomLogits, nil, 0.13, 1, 0.99},
		{"lookup, rows cost as much as steps", shapes["full"], computeRepetitiveLogits, nil, 1, 1, 0.97},
		{"lookup, a full batch", shapes["full"], computeRepetitiveLogits, nil, 0.5, 4, 0.97},
		{"MTP", modelShape{Full: true, Recurrent: true, MTP: true}, computeRandomLogits, nil, 0.13, 1, 1.5},
		{"MTP, never right", modelShape{Full: true, MTP: true, InaccurateMTP: true}, computeRandomLogits, nil, 0.13, 1, 0.97},
		{"draft model", shapes["full"], computeRandomLogits, computeRandomLogits, 0.13, 1, 3},
		{"draft model, never right", shapes["full"], computeRandomLogits, computeMismatchedLogits, 0.13, 1, 0.97},
	} {
		t.Run(c.name, func(t *testing.T) {
			decodeTime := func(maxDraft int) time.Duration {
				cost := func(scale float64) func(*devices.Batch) time.Duration {
					return func(b *devices.Batch) time.Duration {
						rows, _ := b.CountRows()
						latency := scale * (1 + c.perRow*float64(rows-1)) * float64(time.Millisecond)
						if b.Entry == abi.EntryDraft {
							latency /= 40
						}
						return time.Duration(latency)
					}
				}
				f, model := newFakeProgram(t, c.shape, largeConfig, 100)
				f.computeLogits, f.stepLatency = c.computeLogits, cost(1)
				o := Options{Model: model, MaxDraft: maxDraft}
				if c.draft != nil {
					small, draft := newFakeProgram(t, shapes["hybrid"], largeConfig, 100)
					small.computeLogits, small.stepLatency, small.now, o.Draft = c.draft, cost(0.05), f.now, &draft
				}
				b := newSchedulerFixture(f, o)
				for i := 1; i < c.streams; i++ {
					b.addRequest(Request{Prompt: makeTokens(i, 30), MaxTokens: 800, IgnoreEOS: true})
				}
				return b.runAndVerify(t, c.computeLogits, Request{Prompt: makeTokens(7, 30), MaxTokens: 800, IgnoreEOS: true}).usage.DecodeTime
			}
			speed := decodeTime(0).Seconds() / decodeTime(15).Seconds()
			t.Logf("%.3f times as fast", speed)
			if speed < c.minSpeedup || c.minSpeedup < 1 && speed > 1.02 {
				t.Errorf("expected at least %v, and no gain where drafts should be useless", c.minSpeedup)
			}
		})
	}
}
