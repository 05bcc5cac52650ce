package plugin

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"
)

// A sleeping process stands for one that a busy machine does not schedule.
func TestWaitingDoesNotCountAsCPUTime(t *testing.T) {
	t.Parallel()
	sleeper := exec.CommandContext(t.Context(), "sleep", "1000")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sleeper.Wait() })
	ctx, cancel := withProcessTimeout(t.Context(), sleeper.Process.Pid, 200*time.Millisecond, time.Second)
	defer cancel()
	<-ctx.Done()
	expectError(t, context.Cause(ctx), "no response in 1s")
}

func TestCPUTimeLimitCancelsTheContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := withProcessTimeout(t.Context(), os.Getpid(), 20*time.Millisecond, time.Minute)
	defer cancel()
	for ctx.Err() == nil {
		computeChecksum(make([]byte, 1<<10))
	}
	expectError(t, context.Cause(ctx), "20ms of CPU time")
}
