package threadpool

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

func yieldThread() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// countPhysicalCores counts the physical cores in the process's affinity mask, up to the cgroup CPU quota.
func countPhysicalCores() int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return runtime.NumCPU()
	}
	cores := map[string]bool{}
	for id := range 8 * int(unsafe.Sizeof(allowed)) {
		if !allowed.IsSet(id) {
			continue
		}
		siblings, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", id))
		if err != nil {
			return runtime.NumCPU()
		}
		cores[string(siblings)] = true
	}
	return min(len(cores), readCPUQuota(os.DirFS("/sys/fs/cgroup")))
}

// readCPUQuota returns the cgroup CPU quota in whole cores. Go's default GOMAXPROCS rounds it up, and to at least 2.
func readCPUQuota(cgroup fs.FS) int {
	var limit string
	for _, name := range []string{"cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"} { // version 2, or version 1
		text, _ := fs.ReadFile(cgroup, name)
		limit += string(text)
	}
	var quota, period int
	if _, err := fmt.Sscan(limit, &quota, &period); err != nil || quota <= 0 || period <= 0 {
		return math.MaxInt
	}
	return max(1, quota/period)
}
