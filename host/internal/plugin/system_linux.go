package plugin

import (
	"time"

	"golang.org/x/sys/unix"
)

// adviseHugePages saves a guest thousands of page faults. The kernel may ignore the advice.
func adviseHugePages(region []byte) { _ = unix.Madvise(region, unix.MADV_HUGEPAGE) }

// readCPUTime returns the CPU time that a process has used, over all of its threads.
func readCPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // CPUCLOCK_SCHED; the clock id is that of clock_getcpuclockid(3)
	var cpuTime unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpuTime)
	return time.Duration(cpuTime.Nano()), err
}
