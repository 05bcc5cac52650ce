package threadpool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// counter is a monotonic counter that goroutines can wait on.
type counter struct {
	value        atomic.Int64
	sleeperCount atomic.Int32
	changed      sync.Cond
	_            [128]byte
}

const (
	// spinDuration covers the gap between two jobs of a step. After it, a waiter yields in each iteration,
	// because the worker that it waits for may need its core.
	spinDuration = 20 * time.Microsecond
	// sleepTimeout covers the gap between two steps. After it, a waiter blocks.
	sleepTimeout = time.Millisecond
)

func (c *counter) add(n int64) {
	c.value.Add(n)
	if c.sleeperCount.Load() > 0 {
		c.changed.L.Lock()
		c.changed.Broadcast()
		c.changed.L.Unlock()
	}
}

// waitUntil returns the value once it is at least target. With yieldProc, a spinning waiter yields to other
// goroutines as well as to other threads.
func (c *counter) waitUntil(target int64, yieldProc bool) int64 {
	for start, waited := time.Now(), time.Duration(0); waited < sleepTimeout; waited = time.Since(start) {
		for range 256 {
			if value := c.value.Load(); value >= target {
				return value
			}
		}
		if waited > spinDuration {
			if yieldProc {
				runtime.Gosched()
			}
			yieldThread()
		}
	}
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.sleeperCount.Add(1)
	defer c.sleeperCount.Add(-1)
	for c.value.Load() < target {
		c.changed.Wait()
	}
	return c.value.Load()
}
