package cli

import (
	"cmp"
	"runtime"
	"sync"

	"github.com/archhost/archhost/devices/cpu"
)

// getDefaultThreads is evaluated once, before reserveThreads raises GOMAXPROCS, on which it depends.
var getDefaultThreads = sync.OnceValue(cpu.DefaultThreads)

// reserveThreads returns the thread count for a value of --threads, and raises GOMAXPROCS so that a CPU
// thread pool of that size runs at full speed. It must be called before the CPU device is opened.
func reserveThreads(requested int) int {
	threads := cmp.Or(max(0, requested), getDefaultThreads())
	if procs := cpu.RecommendedGOMAXPROCS(threads); runtime.GOMAXPROCS(0) < procs {
		runtime.GOMAXPROCS(procs)
	}
	return threads
}
