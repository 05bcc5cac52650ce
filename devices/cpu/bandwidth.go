package cpu

import (
	"slices"
	"time"

	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/cpu/threadpool"
)

// MeasureReadBandwidth returns the best read bandwidth of four passes over the regions, in bytes/s, or 0 after a
// memory fault. For weights that exceed the caches, it is the roofline of decode throughput.
func MeasureReadBandwidth(regions [][]byte, threads int) float64 {
	var chunks readJob
	bytes := 0
	for _, region := range regions {
		chunks = slices.AppendSeq(chunks, slices.Chunk(region, 1<<20))
		bytes = bytes + len(region)
	}
	pool := threadpool.New(threads)
	defer pool.Close()
	best := 0.0
	for range 4 {
		start := time.Now()
		if pool.Run(chunks, len(chunks)) != nil {
			return 0
		}
		best = max(best, float64(bytes)/time.Since(start).Seconds())
	}
	return best
}

type readJob [][]byte

func (s readJob) RunTasks(_, first, end int) {
	for _, chunk := range s[first:end] {
		kernels.Available()[0].ReadCacheLines(chunk)
	}
}
