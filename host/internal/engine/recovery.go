package engine

import (
	"errors"
	"fmt"

	"github.com/archhost/archhost/devices"
)

// recoverFromError handles an error from the device. It returns nil if the engine can continue.
func (sc *scheduler) recoverFromError(cause error) error {
	if err := sc.runner.checkWeights(); err != nil {
		return err
	}
	if errors.Is(cause, devices.ErrOutOfMemory) {
		sc.recoverFromOOM(cause)
		return nil
	}
	// The cache of the running sequences is now undefined.
	sc.log.Error().Err(cause).Msg("a step failed")
	for len(sc.running) > 0 {
		sc.finishRequest(sc.running[0], requestOutput{err: cause})
	}
	sc.resetPrefixCache()
	if err := sc.runner.probeDevice(); err != nil {
		return fmt.Errorf("the device is lost: %w; a test step then failed: %w", cause, err)
	}
	return nil
}

// recoverFromOOM handles a device that cannot commit memory which was free at load. It preempts all
// running sequences, resets the prefix cache so that they restart on the lowest blocks, and halves
// maxRunning. A sequence fails only if it runs out of memory twice while running alone.
func (sc *scheduler) recoverFromOOM(cause error) {
	sc.log.Warn().Err(cause).Int("running", len(sc.running)).Msg("reducing the number of running sequences")
	sc.maxRunning = max(1, len(sc.running)/2)
	previous := sc.oomSequence
	sc.oomSequence = nil
	if len(sc.running) == 1 {
		if s := sc.running[0]; s == previous {
			sc.finishRequest(s, requestOutput{err: cause})
		} else {
			sc.oomSequence = s
		}
	}
	for len(sc.running) > 0 {
		sc.freeSequence(sc.running[len(sc.running)-1], statusPreempted)
	}
	sc.resetPrefixCache()
}

func (sc *scheduler) resetPrefixCache() {
	sc.kvCache.evictAll()
	sc.speculator.drafter.resetPrefixCache()
}
