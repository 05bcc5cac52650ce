package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
)

// scheduler implements continuous batching. Only wake and published are safe for concurrent use.
//
// The oldest running sequence is never preempted for another, and the pools hold any one sequence,
// so every request finishes.
type scheduler struct {
	runner       modelRunner
	kvCache      *kvCacheManager
	speculator   speculator
	encoderCache encoderCache
	log          zerolog.Logger
	now          func() time.Time

	maxSequences, maxBatchTokens int
	// isPrefillChunked is false for a model that reads a whole sequence in one step, such as an encoder.
	isPrefillChunked      bool
	hasBidirectionalSpans bool
	stopTokens            []int32

	queue   fairQueue
	running []*sequence // in order of admission
	// maxRunning is maxSequences, or less after the device ran out of memory.
	maxRunning int
	// isAdmissionBlocked is set when the next waiting sequence does not fit, until one arrives or leaves.
	isAdmissionBlocked bool
	// oomSequence ran alone when the device last ran out of memory.
	oomSequence *sequence

	prefillSecondsPerToken float64 // in the latest step with enough tokens to measure

	// wake has a signal after a submission, a cancellation or the completion of a mask or an encoding.
	wake chan struct{}
	// A step waits at least minMaskWait for the masks of its constrained sequences.
	minMaskWait time.Duration
	maskTimer   *time.Timer

	stats     Stats
	published statsSnapshot
	// finalOutputs are held back until published counts them.
	finalOutputs []finalOutput

	scheduleBuffer []scheduledSequence
	prefillBuffer  []*scheduledSequence
}

type finalOutput struct {
	sequence *sequence
	output   requestOutput
}

// newScheduler returns a scheduler that reads the time from now.
func newScheduler(options *Options, now func() time.Time) *scheduler {
	model := &options.Model
	sc := &scheduler{
		kvCache:          newKVCacheManager(model),
		log:              options.Log,
		now:              now,
		maxSequences:     model.Config.MaxSequences,
		maxRunning:       model.Config.MaxSequences,
		maxBatchTokens:   model.Config.GetMaxTokens(abi.EntryMain),
		isPrefillChunked: !model.Graph.Entry(abi.EntryMain).WholeSequence(),
		stopTokens:       options.StopTokens,
		wake:             make(chan struct{}, 1),
		minMaskWait:      100 * time.Microsecond,
		maskTimer:        time.NewTimer(0),
	}
	if !sc.isPrefillChunked || model.usesSegmentIDs() { // a prefix's KV cache depends on more than its tokens
		sc.kvCache.budget = CacheBudget{}
	}
	sc.hasBidirectionalSpans = hasBidirectionalSpans(model.Graph)
	sc.encoderCache = newEncoderCache(model, sc.wake, &sc.stats)
	sc.speculator = newSpeculator(options, sc.kvCache, now)
	sc.runner = newModelRunner(options, sc.kvCache, sc.speculator.drafter.isMTP())
	sc.publish()
	return sc
}

func (sc *scheduler) isIdle() bool { return len(sc.queue.groups) == 0 }

// enqueue adds the sequences of one call to the waiting queue.
func (sc *scheduler) enqueue(sequences []*sequence) {
	sc.queue.add(sequences)
	sc.isAdmissionBlocked = false
}

// step runs one iteration, and reports whether any sequence could run. An error is fatal to the
// engine: the device is lost or the weights have changed.
func (sc *scheduler) step() (progressed bool, err error) {
	defer sc.publish()
	sc.failConstraintErrors()
	err = sc.admit()
	if err == nil {
		plan := sc.schedule()
		progressed = len(plan.sequences) > 0
		if plan.prefillTokenCount > 0 {
			sc.publish() // a prefill step can be long, and Stats must show the sequences that it admitted
		}
		if progressed {
			err = sc.runSchedule(plan)
		}
	}
	if err != nil {
		return true, sc.recoverFromError(err)
	}
	if sc.isIdle() {
		sc.maxRunning = sc.maxSequences
	}
	// A sequence that scheduling preempted may be able to start at once.
	return progressed || len(sc.running) == 0 && !sc.isIdle(), nil
}

// runSchedule adds draft tokens to a schedule, runs it and applies the result.
func (sc *scheduler) runSchedule(plan schedule) error {
	defer sc.releaseSchedule(plan)
	if plan.prefillTokenCount == 0 {
		if err := sc.speculator.proposeDrafts(plan.sequences); err != nil {
			return err
		}
	}
	startTime := sc.now()
	result, err := sc.runner.execute(plan)
	if err != nil {
		return err
	}
	endTime := sc.now()
	latency := endTime.Sub(startTime)
	sc.recordLatency(plan, latency)
	sc.verifyOutputs(plan, result, latency)
	isCacheCorrupt := false
	for i := range plan.sequences {
		err := sc.commitOutput(&plan.sequences[i], result, endTime)
		isCacheCorrupt = isCacheCorrupt || errors.Is(err, ErrNonFinite)
	}
	return sc.updateAfterStep(plan, isCacheCorrupt)
}

// removeCanceled finishes the sequences whose consumers have left.
func (sc *scheduler) removeCanceled() {
	sc.isAdmissionBlocked = false
	sc.queue.removeCanceled()
	for _, s := range slices.Clone(sc.running) {
		if s.canceled.Load() {
			// A hit on a partly computed prompt requires the rest of that prompt as its suffix.
			unfinished := s.tokens[min(s.computedCount, s.usage.Prompt):s.usage.Prompt]
			sc.cacheFinalState(s, hitCondition{suffix: slices.Clone(unfinished)})
			sc.freeSequence(s, statusFinished)
		}
	}
}

// failConstraintErrors fails the running sequences whose constraint has returned an error.
func (sc *scheduler) failConstraintErrors() {
	for i := len(sc.running) - 1; i >= 0; i-- {
		if s := sc.running[i]; s.constraint != nil && !s.constraint.isBusy() && s.constraint.err != nil {
			sc.finishRequest(s, requestOutput{err: s.constraint.err})
		}
	}
}

// findPreemptionVictim returns the newest sequence of the request that runs the most, or nil if none runs.
func (sc *scheduler) findPreemptionVictim() (victim *sequence) {
	for _, s := range sc.running {
		if victim == nil || s.group.runningCount >= victim.group.runningCount {
			victim = s
		}
	}
	return victim
}

// preempt returns a running sequence to the front of the queue. Its blocks stay in the prefix cache
// until they are evicted.
func (sc *scheduler) preempt(s *sequence) {
	sc.cacheFinalState(s, hitCondition{owner: s.serial})
	sc.freeSequence(s, statusPreempted)
}

// cacheFinalState adds the blocks of a sequence that is about to be freed to the prefix cache.
func (sc *scheduler) cacheFinalState(s *sequence, condition hitCondition) {
	drafter := sc.speculator.drafter
	drafter.cacheFinalState(s, condition)
	if !sc.usesPrefixCache(s) {
		return
	}
	if err := drafter.completeMTPRows(s); err != nil {
		sc.log.Warn().Err(err).Msg("not caching a sequence: its MTP step failed")
		return
	}
	sc.kvCache.cacheFinalState(s.allocation, s.getCacheKey(), condition)
}

// freeSequence frees the blocks of a running sequence, and gives it statusPreempted or statusFinished.
func (sc *scheduler) freeSequence(s *sequence, status sequenceStatus) {
	sc.speculator.drafter.stop(s)
	sc.encoderCache.releaseImages(s.images)
	sc.kvCache.free(s.allocation)
	s.allocation = nil
	sc.running = slices.DeleteFunc(sc.running, func(other *sequence) bool { return other == s })
	sc.queue.setStatus(s, status)
	sc.isAdmissionBlocked = false
	if status == statusPreempted {
		sc.stats.Preemptions++
	}
}

// finishRequest frees a running sequence and queues its last output.
func (sc *scheduler) finishRequest(s *sequence, output requestOutput) {
	if output.err != nil {
		sc.stats.Failed++
	}
	output.Usage = s.usage
	sc.freeSequence(s, statusFinished)
	sc.finalOutputs = append(sc.finalOutputs, finalOutput{s, output})
}

// publish updates the stats snapshot and then delivers the final outputs, so that a client which
// has its response finds it counted.
func (sc *scheduler) publish() {
	sc.publishStats()
	for _, final := range sc.finalOutputs {
		final.sequence.output.appendOutput(final.output)
	}
	clear(sc.finalOutputs)
	sc.finalOutputs = sc.finalOutputs[:0]
}
