package worker

import (
	"time"

	"golang.org/x/sys/windows"
)

// readCPUTime returns the user plus kernel CPU time of this process, over all threads.
func readCPUTime() (time.Duration, error) {
	var creation, exit, kernel, user windows.Filetime
	err := windows.GetProcessTimes(windows.CurrentProcess(), &creation, &exit, &kernel, &user)
	return convertFiletime(kernel) + convertFiletime(user), err
}

// convertFiletime converts an interval in units of 100 ns.
func convertFiletime(interval windows.Filetime) time.Duration {
	return 100 * (time.Duration(interval.HighDateTime)<<32 | time.Duration(interval.LowDateTime))
}
