//go:build unix

package worker

import (
	"syscall"
	"time"
)

// readCPUTime returns the user plus system CPU time of this process, over all threads.
func readCPUTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
