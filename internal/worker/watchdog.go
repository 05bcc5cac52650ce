package worker

import (
	"fmt"
	"os"
	"time"
)

const (
	// timeoutExitCode is the exit code of a child that exceeded its CPU time limit.
	timeoutExitCode = 124
	// minPollInterval bounds how often the watchdog reads the CPU clock.
	minPollInterval = 100 * time.Millisecond // each poll itself uses CPU time
	// wallTimeFactor times the CPU time limit is the wall-clock timeout of a call. It ends a child
	// that is blocked or stopped, and so uses no CPU time.
	wallTimeFactor = 100
)

// startWatchdog makes this child process exit once it has used limit more CPU time, unless stop is
// called first. A zero limit disables it.
func startWatchdog(limit time.Duration) (stop func()) {
	if limit == 0 {
		return func() {}
	}
	start := mustReadCPUTime()
	stopped := make(chan struct{})
	go func() {
		ticker := time.NewTicker(max(limit/20, minPollInterval))
		defer ticker.Stop()
		for mustReadCPUTime()-start <= limit {
			select {
			case <-ticker.C:
			case <-stopped:
				return
			}
		}
		os.Exit(timeoutExitCode)
	}()
	return func() { stopped <- struct{}{} } // unbuffered, so no response is sent once the exit has begun
}

func mustReadCPUTime() time.Duration {
	cpuTime, err := readCPUTime()
	if err != nil {
		panic(fmt.Errorf("reading the process's CPU time: %w", err))
	}
	return cpuTime
}
