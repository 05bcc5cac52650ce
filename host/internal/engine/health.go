package engine

import (
	"errors"
	"fmt"
	"time"
)

var errStepTimeout = errors.New("a step has not ended")

// startWatchdog records the start of a step. The timer is set only after an idle period, and
// checkStepTimeout sets it again, so a step costs no timer operation.
func (e *Engine) startWatchdog() {
	wasIdle := e.stepStartTime.Swap(int64(time.Since(e.startTime))+1) == 0
	if wasIdle && e.options.StepTimeout > 0 {
		e.watchdog.Reset(e.options.StepTimeout)
	}
}

func (e *Engine) stopWatchdog() { e.stepStartTime.Store(0) }

// checkStepTimeout fails the engine if the current step has run for StepTimeout.
func (e *Engine) checkStepTimeout() {
	stepStart := time.Duration(e.stepStartTime.Load())
	if stepStart == 0 {
		return
	}
	if remaining := stepStart + e.options.StepTimeout - time.Since(e.startTime); remaining > 0 {
		e.watchdog.Reset(remaining)
		return
	}
	e.fail(fmt.Errorf("%w after %v", errStepTimeout, e.options.StepTimeout))
}

// fail ends every request, and rejects later ones, with the first cause that it is given.
func (e *Engine) fail(cause error) {
	if !e.failure.CompareAndSwap(nil, &cause) {
		return
	}
	close(e.failed)
	if errors.Is(cause, ErrClosed) {
		return
	}
	e.options.Log.Error().Err(cause).Msg("the model has failed")
	if _, changed := errors.AsType[changedWeightsError](cause); !changed && e.options.OnFailure != nil {
		go e.options.OnFailure(cause) // it may call Close, which waits for the scheduler's goroutine
	}
}

// Health returns nil, or why the engine has stopped: a step timeout, a lost device, the error of
// Model.CheckWeights, or ErrClosed.
func (e *Engine) Health() error {
	if cause := e.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}
