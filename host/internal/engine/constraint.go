package engine

import (
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
)

// constraintRunner calls a sequence's Constraint on another goroutine than the scheduler's. While it
// is busy, the sequence is left out of the schedule.
type constraintRunner struct {
	constraint     Constraint
	vocabularySize int
	stopTokens     []int32
	isGreedy       bool
	log            *zerolog.Logger

	// isPending is set from prepare until a goroutine claims the work.
	isPending atomic.Bool
	// busy hands the three fields below to the runner's goroutine, and back.
	busy       atomic.Bool
	candidates []int32
	mask       []uint32 // for the next token
	err        error

	// verifiedCount is the number of candidates known to be allowed, or -1 after stopVerification.
	verifiedCount atomic.Int32
}

// isBusy reports whether the next mask is still being computed. A nil runner never is.
func (r *constraintRunner) isBusy() bool { return r != nil && r.busy.Load() }

// getMask returns the mask for the next token. The runner must not be busy.
func (r *constraintRunner) getMask() []uint32 {
	if r == nil {
		return nil
	}
	return r.mask
}

// prepare sets the tokens of one step, by which a maskBatch advances the constraint. The first was sampled
// under the mask. The others follow draft tokens, were sampled without one, and need verification.
func (r *constraintRunner) prepare(choices []devices.Choice) {
	r.candidates = r.candidates[:0]
	for _, choice := range choices {
		r.candidates = append(r.candidates, choice.Token)
	}
	r.verifiedCount.Store(1)
	r.busy.Store(true)
	r.isPending.Store(true)
}

// stopVerification returns the number of candidates that the sequence keeps, which is at least 1.
// The constraint accepts exactly those, even if the runner is still busy.
func (r *constraintRunner) stopVerification() int { return int(r.verifiedCount.Swap(-1)) }

// verifyCandidates does the prepared work, unless another goroutine has claimed it.
func (r *constraintRunner) verifyCandidates() {
	if !r.isPending.CompareAndSwap(true, false) {
		return
	}
	defer r.busy.Store(false)
	for i, token := range r.candidates {
		if i > 0 && (!r.matchesMaskedChoice(token) || !r.verifiedCount.CompareAndSwap(int32(i), int32(i+1))) {
			return
		}
		if slices.Contains(r.stopTokens, token) {
			continue
		}
		r.err = r.updateMask(token)
		if r.err != nil {
			return
		}
	}
}

// matchesMaskedChoice reports whether sampling under the mask would have given the same token as
// sampling without it did.
func (r *constraintRunner) matchesMaskedChoice(token int32) bool {
	return r.mask == nil || r.isGreedy && r.mask[token/32]>>(token%32)&1 != 0
}

// updateMask accepts tokens and computes the mask that follows them. A panic becomes an error.
func (r *constraintRunner) updateMask(tokens ...int32) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the constraint panicked: %v", cause)
			r.log.Error().Err(err).Bytes("stack", debug.Stack()).Send()
		}
	}()
	for _, token := range tokens {
		if err := r.constraint.Accept(token); err != nil {
			return err
		}
	}
	r.mask = r.constraint.Mask()
	if wordCount := (r.vocabularySize + 31) / 32; r.mask != nil && len(r.mask) < wordCount {
		return fmt.Errorf("the constraint's mask has %d words, expected at least %d", len(r.mask), wordCount)
	}
	return nil
}
