package engine

import (
	"sync/atomic"
	"time"

	"github.com/archhost/archhost/devices"
)

// sequenceStatus is a sequence's stage in the scheduler.
type sequenceStatus uint8

const (
	statusWaiting   sequenceStatus = iota // queued, and never admitted
	statusRunning                         // has an allocation
	statusPreempted                       // queued again, and keeps its tokens
	statusFinished                        // completed, failed or canceled
)

// sequence is one prompt and its completion. Once it is submitted, the request's goroutine uses only
// output and canceled; the rest belongs to the scheduler's goroutine.
type sequence struct {
	sequenceParameters

	status sequenceStatus
	tokens []int32 // the prompt, then the completion so far
	group  *requestGroup
	sequenceUsage

	*allocation                // provides computedCount and slot; nil unless statusRunning
	resumePoints []resumePoint // those that prefill has not reached yet, in ascending order
	prefixSource prefixSource

	images []promptImage
	// runnableEnd is the length of tokens, or the start of the first image whose rows are missing.
	runnableEnd int

	constraint *constraintRunner // nil for an unconstrained sequence
	drafts     draftSources

	output   outputBuffer
	canceled atomic.Bool
}

// sequenceParameters is the immutable part of a sequence.
type sequenceParameters struct {
	Request
	serial    int64 // unique in the process, and positive
	maxLength int   // of tokens
	seed      uint64
	extraKeys []ExtraKey // as in cacheKey
	layout    devices.MediaLayout

	// outputName, unless empty, is the graph output to return at the prompt's end in place of generating.
	outputName string
	// queryLength is the position at which segment id 1, the second text of a pair, starts.
	queryLength int
}

// sequenceUsage is a sequence's Usage, with the timestamps from which its durations derive.
type sequenceUsage struct {
	usage          Usage
	admissionTime  time.Time
	firstTokenTime time.Time
}

func (s *sequence) getCacheKey() cacheKey { return cacheKey{s.tokens, s.extraKeys} }

// countUncomputed returns the number of tokens of a running sequence that have no KV cache yet.
func (s *sequence) countUncomputed() int { return len(s.tokens) - s.computedCount }

// countRunnable returns the number of uncomputed tokens that need not wait for the image encoder.
func (s *sequence) countRunnable() int { return max(0, s.runnableEnd-s.computedCount) }

// isDecoding reports whether a running sequence has only its latest generated token left to compute.
func (s *sequence) isDecoding() bool { return s.countUncomputed() == 1 && s.usage.Generated > 0 }

// updateProgress brings usage up to the end of a step.
func (u *sequenceUsage) updateProgress(computedCount int, now time.Time) {
	if !u.firstTokenTime.IsZero() {
		u.usage.DecodeTime = now.Sub(u.firstTokenTime)
		return
	}
	u.usage.Processed = max(u.usage.Processed, min(computedCount, u.usage.Prompt))
	u.usage.PromptTime = now.Sub(u.admissionTime)
	if u.usage.Generated > 0 {
		u.firstTokenTime = now
	}
}
