package engine

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
)

// Options configures an engine.
type Options struct {
	Model Model
	// Draft, unless nil, is a draft model with the same vocabulary and MaxSequences. It replaces
	// the model's MTP head.
	Draft *Model
	// MaxDraft is the most draft tokens for one sequence in a step; 0 disables speculative decoding.
	MaxDraft int
	// StopTokens are the tokens that end a completion.
	StopTokens []int32
	// MaxQueue is the number of calls that may wait beyond those that a full batch holds.
	MaxQueue int
	// StepTimeout is how long a step may take before the engine fails; 0 means no limit.
	StepTimeout time.Duration
	// OnFailure, unless nil, is called once if a step times out or the device is lost.
	OnFailure func(error)
	Log       zerolog.Logger
}

// Info describes the limits and the tasks of a loaded model.
type Info struct {
	Context    int // tokens in one sequence
	Vocabulary int // tokens
	Parallel   int // sequences in one step

	Generates, Embeds, Scores bool
}

// Engine serves requests on one model. Its methods are safe for concurrent use.
type Engine struct {
	options   Options
	info      Info
	scheduler *scheduler

	// mu guards the fields below it. It is never held during a step.
	mu          sync.Mutex
	newRequests [][]*sequence // submitted, and not yet passed to the scheduler
	callCount   int           // calls accepted that have not returned
	// Totals for Stats.
	acceptedCount, rejectedCount, canceledCount int64

	hasCancellations atomic.Bool

	failure atomic.Pointer[error] // set before failed is closed
	failed  chan struct{}         // closed when no request can progress any more
	stopped chan struct{}         // closed when the scheduler's goroutine has returned

	startTime     time.Time
	stepStartTime atomic.Int64 // nanoseconds since startTime, plus 1; 0 while no step runs
	watchdog      *time.Timer
}

// New starts an engine. The caller closes the programs, after Close has succeeded.
func New(options Options) *Engine {
	e := newEngine(options, time.Now)
	e.watchdog = time.AfterFunc(math.MaxInt64, e.checkStepTimeout)
	go e.runScheduler()
	return e
}

func newEngine(options Options, now func() time.Time) *Engine {
	model := &options.Model
	return &Engine{
		options: options,
		info: Info{
			Context:    model.Config.Context,
			Parallel:   model.Config.MaxSequences,
			Vocabulary: model.getVocabularySize(),
			Generates:  model.hasOutput(abi.EntryMain, abi.OutputLogits) && !model.Graph.Entry(abi.EntryMain).WholeSequence(),
			Embeds:     model.hasOutput(abi.EntryMain, abi.OutputEmbedding),
			Scores:     model.hasOutput(abi.EntryMain, abi.OutputScore),
		},
		scheduler: newScheduler(&options, now),
		failed:    make(chan struct{}),
		stopped:   make(chan struct{}),
		startTime: time.Now(),
	}
}

// runScheduler is the scheduler's goroutine.
func (e *Engine) runScheduler() {
	defer close(e.stopped)
	defer e.scheduler.encoderCache.close()
	defer e.stopWatchdog()
	for e.Health() == nil {
		e.startWatchdog()
		// Read first: a canceled sequence that is still in newRequests must not be missed.
		hasCancellations := e.hasCancellations.Swap(false)
		e.enqueueNewRequests()
		if hasCancellations {
			e.scheduler.removeCanceled()
		}
		progressed, err := e.scheduler.step()
		if err != nil {
			e.fail(err)
			return
		}
		if !progressed {
			e.stopWatchdog()
			select {
			case <-e.scheduler.wake:
			case <-e.failed:
			}
		}
	}
}

func (e *Engine) enqueueNewRequests() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.newRequests) == 0 {
		return
	}
	for _, sequences := range e.newRequests {
		e.scheduler.enqueue(sequences)
	}
	e.newRequests = nil
	e.scheduler.publishStats()
}

// Close fails all requests with ErrClosed, and waits for the current step. If that times out, it
// returns an error and the programs are still in use.
func (e *Engine) Close() error {
	e.fail(ErrClosed)
	if errors.Is(e.Health(), errStepTimeout) {
		return e.Health()
	}
	var timeout <-chan time.Time
	if e.options.StepTimeout > 0 {
		timeout = time.After(e.options.StepTimeout)
	}
	select {
	case <-e.stopped:
		e.watchdog.Stop()
		return nil
	case <-timeout:
		return errStepTimeout
	}
}

// Info returns the model's limits and tasks.
func (e *Engine) Info() Info { return e.info }

// Stats returns the state as of the latest step boundary. It never waits for a step.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := e.scheduler.published.load()
	for _, sequences := range e.newRequests {
		stats.Queued += len(sequences)
	}
	stats.Requests = e.acceptedCount
	stats.Rejected = e.rejectedCount
	stats.Canceled = e.canceledCount
	return stats
}
