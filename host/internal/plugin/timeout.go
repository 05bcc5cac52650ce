package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Time limits are in CPU time, so that a busy machine does not fail a valid plugin.
const (
	callTimeout    = 5 * time.Second
	compileTimeout = time.Minute
	// wallTimeFactor times a CPU time limit is the wall-clock timeout. It ends a plugin that is blocked, and
	// is the only limit on a platform that cannot read another process's CPU time.
	wallTimeFactor = 12
	pollInterval   = 50 * time.Millisecond
)

var errTimeLimit = errors.New("it ran past the time limit")

// withCallTimeout bounds one call: m.timeout of CPU time, plus a second for each 256 KiB of request.
func (m *Module) withCallTimeout(ctx context.Context, pid int, request []byte) (context.Context, context.CancelFunc) {
	limit := m.timeout + time.Duration(len(request)>>18)*time.Second
	return withProcessTimeout(ctx, pid, limit, wallTimeFactor*limit)
}

// withProcessTimeout returns a context that is canceled when process pid has used cpuLimit more CPU time, or
// after wallLimit. The host does the polling, since a child that runs compiled wasm cannot be preempted.
func withProcessTimeout(ctx context.Context, pid int, cpuLimit, wallLimit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancelTimer := context.WithTimeoutCause(ctx, wallLimit, fmt.Errorf("%w of %v: no response in %v", errTimeLimit, cpuLimit, wallLimit))
	start, err := readCPUTime(pid)
	if err != nil {
		return ctx, cancelTimer // unsupported, or the process has exited, which its call reports
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				if now, err := readCPUTime(pid); err == nil && now-start > cpuLimit {
					cancel(fmt.Errorf("%w of %v of CPU time", errTimeLimit, cpuLimit))
				}
			}
		}
	}()
	return ctx, func() {
		cancel(nil)
		cancelTimer()
	}
}

// causeOr returns the cause of ctx's cancellation if it is canceled, and otherwise err.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
