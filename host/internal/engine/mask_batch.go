package engine

import (
	"slices"
	"sync/atomic"
	"time"
)

// maskBatch computes the masks of one step. They usually take microseconds, less than waking a thread,
// so one goroutine computes them in order. Only after a timeout does each get its own.
type maskBatch struct {
	runners  []*constraintRunner
	timedOut atomic.Bool
}

// computeMasks runs prepared runners, and waits for them for at most timeout. A runner that finishes
// later signals sc.wake.
func (sc *scheduler) computeMasks(runners []*constraintRunner, timeout time.Duration) {
	batch := &maskBatch{runners: runners}
	go batch.run(sc.wake)
	sc.maskTimer.Reset(timeout)
	defer sc.maskTimer.Stop()
	for slices.ContainsFunc(runners, (*constraintRunner).isBusy) {
		select {
		case <-sc.wake:
		case <-sc.maskTimer.C:
			batch.timedOut.Store(true)
			for _, r := range runners {
				if r.isPending.Load() {
					go (&maskBatch{runners: []*constraintRunner{r}}).run(sc.wake)
				}
			}
			return
		}
	}
}

func (b *maskBatch) run(wake chan<- struct{}) {
	defer notify(wake)
	for _, r := range b.runners {
		if b.timedOut.Load() {
			return
		}
		r.verifyCandidates()
	}
}
