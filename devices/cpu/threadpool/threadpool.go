// Package threadpool is a fork-join thread pool with work stealing. Its dispatch latency is low enough
// for hundreds of jobs per token.
package threadpool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/archhost/archhost/devices"
)

// Job is a set of independent, numbered tasks.
type Job interface {
	// RunTasks runs the tasks [first, end). Concurrent calls have different worker indices.
	RunTasks(workerIndex, first, end int)
}

// Pool consists of the calling goroutine, which is worker 0, and Size−1 goroutines. It is not safe for concurrent use.
//
// Each worker starts on its own shard of consecutive tasks, which keeps its memory reads sequential, and
// then steals from the other shards. A job ends when its tasks are complete, with no barrier across the
// workers, so a descheduled worker delays only the tasks that it has claimed.
type Pool struct {
	shards         []taskRange
	job            Job // read only by a worker that has claimed one of its tasks
	submittedJobs  counter
	completedTasks counter
	closed         atomic.Bool
	fault          atomic.Pointer[error] // the first memory fault of the current job
	workerGroup    sync.WaitGroup
	// occupiesAllProcs reports that GOMAXPROCS leaves no scheduler slot (P) for other goroutines. The
	// workers then yield theirs regularly, rather than holding them until the runtime preempts them.
	occupiesAllProcs bool
	lastYields       []time.Time // by worker index
}

// taskRange holds a shard's next task in its low 32 bits, and its end in the high 32 bits.
type taskRange struct {
	atomic.Uint64
	_ [120]byte // padding against false sharing
}

// yieldInterval is the minimum time between a worker's yields at the start of a job. It keeps contention on
// the Go scheduler's lock negligible.
const yieldInterval = 500 * time.Microsecond

// New starts a pool of size workers. It works under any GOMAXPROCS and does not change it; it is fastest
// if GOMAXPROCS is at least RecommendedGOMAXPROCS(size) at the time of the call.
func New(size int) *Pool {
	p := &Pool{
		shards:           make([]taskRange, size),
		occupiesAllProcs: runtime.GOMAXPROCS(0) < RecommendedGOMAXPROCS(size),
		lastYields:       make([]time.Time, size),
	}
	p.submittedJobs.changed.L = new(sync.Mutex)
	p.completedTasks.changed.L = new(sync.Mutex)
	for workerIndex := 1; workerIndex < size; workerIndex++ {
		p.workerGroup.Go(func() { p.runWorker(workerIndex) })
	}
	return p
}

func (p *Pool) runWorker(workerIndex int) {
	jobCount := int64(0)
	for !p.closed.Load() {
		jobCount = p.submittedJobs.waitUntil(jobCount+1, p.occupiesAllProcs)
		p.yieldToGoroutines(workerIndex)
		p.processShards(workerIndex)
	}
}

// yieldToGoroutines lets other goroutines use a worker's P. The worker must have no claimed task, so that
// the other workers can finish the job meanwhile.
func (p *Pool) yieldToGoroutines(workerIndex int) {
	if p.occupiesAllProcs && time.Since(p.lastYields[workerIndex]) >= yieldInterval {
		runtime.Gosched()
		p.lastYields[workerIndex] = time.Now()
	}
}

// Size returns the number of workers.
func (p *Pool) Size() int { return len(p.shards) }

// Run runs the tasks [0, count) and returns when all are complete. It returns a devices.ErrMemoryFault
// from any of them.
func (p *Pool) Run(job Job, count int) error {
	if count == 0 {
		return nil
	}
	p.yieldToGoroutines(0)
	if count == 1 || len(p.shards) == 1 {
		return runGuarded(job, 0, 0, count)
	}
	p.job = job
	target := p.completedTasks.value.Load() + int64(count)
	shardStart := func(workerIndex int) uint64 { return uint64((count*workerIndex + len(p.shards) - 1) / len(p.shards)) }
	for workerIndex := range p.shards {
		p.shards[workerIndex].Store(shardStart(workerIndex+1)<<32 | shardStart(workerIndex))
	}
	p.submittedJobs.add(1)
	p.processShards(0)
	p.completedTasks.waitUntil(target, p.occupiesAllProcs)
	p.job = nil
	if p.fault.Load() != nil {
		return *p.fault.Swap(nil)
	}
	return nil
}

func runGuarded(job Job, workerIndex, first, end int) error {
	return devices.CatchMemoryFault(func() error {
		job.RunTasks(workerIndex, first, end)
		return nil
	})
}

func (p *Pool) processShards(workerIndex int) {
	for i := range p.shards {
		shard := &p.shards[(workerIndex+i)%len(p.shards)]
		completed := int64(0)
		for state := shard.Load(); uint32(state) < uint32(state>>32); state = shard.Load() {
			// Guided scheduling: claim a quarter of the remainder, for few claims and a balanced finish.
			first := int(uint32(state))
			count := (int(state>>32) - first + 3) / 4
			if shard.CompareAndSwap(state, state+uint64(count)) {
				if err := runGuarded(p.job, workerIndex, first, first+count); err != nil {
					p.fault.CompareAndSwap(nil, new(err))
				}
				completed += int64(count)
			}
		}
		if completed > 0 {
			p.completedTasks.add(completed)
		}
	}
}

// Close stops the goroutines. Afterwards, Run runs every task on its caller.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.submittedJobs.add(1)
	p.workerGroup.Wait()
}

// RecommendedGOMAXPROCS returns a P for each of size workers, and one for all other goroutines.
func RecommendedGOMAXPROCS(size int) int { return size + 1 }

// DefaultSize returns the number of physical cores that this process may use, up to the current GOMAXPROCS.
func DefaultSize() int { return min(runtime.GOMAXPROCS(0), countPhysicalCores()) }
