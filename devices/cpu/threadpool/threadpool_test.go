package threadpool

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

type jobFunc func(workerIndex, first, end int)

func (f jobFunc) RunTasks(workerIndex, first, end int) { f(workerIndex, first, end) }

func runJob(t *testing.T, pool *Pool, job Job, taskCount int) {
	if err := pool.Run(job, taskCount); err != nil {
		t.Fatal(err)
	}
}

func TestEveryTaskRunsOnce(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, config := range []struct{ size, procs int }{{1, 1}, {2, 3}, {2, 2}, {5, 1}, {5, 6}, {64, 2}, {64, 65}} {
		size := config.size
		setGOMAXPROCS(t, config.procs)
		pool := New(size)
		busy := make([]atomic.Bool, size)
		for round := range 300 {
			runCounts := make([]int, r.IntN(200))
			runJob(t, pool, jobFunc(func(workerIndex, first, end int) {
				if busy[workerIndex].Swap(true) {
					t.Errorf("worker %d runs twice at once", workerIndex)
				}
				for task := first; task < end; task++ {
					runCounts[task]++
				}
				runtime.Gosched()
				busy[workerIndex].Store(false)
			}), len(runCounts))
			if i := slices.IndexFunc(runCounts, func(n int) bool { return n != 1 }); i >= 0 {
				t.Fatalf("size %d, round %d: task %d ran %d times", size, round, i, runCounts[i])
			}
		}
		pool.Close()
		if actual := runtime.GOMAXPROCS(0); actual != config.procs {
			t.Fatalf("size %d: GOMAXPROCS is %d, expected it to stay %d", size, actual, config.procs)
		}
	}
}

// waitUntil polls condition until it is true or a timeout expires.
func waitUntil(t *testing.T, description string, condition func() bool) {
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Error("timed out waiting for", description)
			return
		}
	}
}

func TestIdleWorkersSleepAndWake(t *testing.T) {
	const size = 4
	pool := New(size)
	defer pool.Close()
	for range 2 {
		waitUntil(t, "sleep", func() bool { return pool.submittedJobs.sleeperCount.Load() == size-1 })
		var arrived atomic.Int32
		runJob(t, pool, jobFunc(func(_, _, _ int) {
			arrived.Add(1)
			waitUntil(t, "a task for every worker", func() bool { return arrived.Load() == size })
		}), size)
	}
}

func TestWorkersStealFromAStalledWorker(t *testing.T) {
	const tasks = 100
	pool := New(2)
	defer pool.Close()
	var completed atomic.Int64
	runJob(t, pool, jobFunc(func(_, first, end int) {
		if first == 0 {
			waitUntil(t, "the end of the other tasks", func() bool { return completed.Load() == int64(tasks-end) })
		}
		completed.Add(int64(end - first))
	}), tasks)
}

func setGOMAXPROCS(t *testing.T, procs int) {
	previous := runtime.GOMAXPROCS(procs)
	t.Cleanup(func() { runtime.GOMAXPROCS(previous) })
}

// With one P, a goroutine that is runnable before a job must usually run before that job ends. The runtime's
// own preemption, every 10 ms, would almost never schedule it there.
func TestOtherGoroutinesRunBetweenJobs(t *testing.T) {
	const roundCount = 100
	setGOMAXPROCS(t, 1)
	for _, size := range []int{1, 4} {
		pool := New(size)
		scheduledCount := 0
		for range roundCount {
			pool.lastYields[0] = time.Now().Add(-yieldInterval)
			var hasRun atomic.Bool
			go hasRun.Store(true)
			runJob(t, pool, jobFunc(func(_, _, _ int) {}), size)
			if hasRun.Load() {
				scheduledCount++
			}
		}
		pool.Close()
		if scheduledCount < roundCount/2 {
			t.Errorf("size %d: the goroutine ran in %d of %d rounds, expected at least half", size, scheduledCount, roundCount)
		}
	}
}

func TestDefaultSizeFollowsGOMAXPROCS(t *testing.T) {
	setGOMAXPROCS(t, 1)
	if size := DefaultSize(); size != 1 {
		t.Errorf("DefaultSize() = %d with a GOMAXPROCS of 1, expected 1", size)
	}
	setGOMAXPROCS(t, runtime.NumCPU()+1)
	if size := DefaultSize(); size < 1 || size > runtime.NumCPU() {
		t.Errorf("DefaultSize() = %d, expected a value in [1, %d]", size, runtime.NumCPU())
	}
}
