package tokenizer

import (
	"errors"
	"runtime"
	"time"
)

// errPatternTimeout means that a pre-tokenizer regex backtracked past its timeout.
var errPatternTimeout = errors.New("the pre-tokenizer regex timed out on this text")

// cpuTimer is a timeout in CPU time of one goroutine, so load on the machine does not count against it.
type cpuTimer struct {
	timeout time.Duration
	// expiry is the thread's CPU time at which the timer expires; 0 if it is not running.
	expiry time.Duration
	// earliestExpiry saves system calls: a thread's CPU time advances no faster than wall time.
	earliestExpiry time.Time
}

// checkExpiry returns errPatternTimeout once the timer has expired. The first call starts the timer,
// and locks the goroutine to its thread until stop.
func (t *cpuTimer) checkExpiry() error {
	if time.Until(t.earliestExpiry) > 0 {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	now, err := readThreadCPUTime()
	if err != nil {
		return err
	}
	if t.expiry == 0 {
		runtime.LockOSThread() // calls nest
		t.expiry = now + t.timeout
	}
	if now >= t.expiry {
		return errPatternTimeout
	}
	t.earliestExpiry = time.Now().Add(t.expiry - now)
	return nil
}

func (t *cpuTimer) stop() {
	if t.expiry != 0 {
		runtime.UnlockOSThread()
	}
	*t = cpuTimer{}
}
