//go:build unix

package tokenizer

import (
	"time"

	"golang.org/x/sys/unix"
)

// readThreadCPUTime returns the user plus system CPU time of the calling thread.
func readThreadCPUTime() (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano()), err
}
