// Package modelpool decides which models are loaded: it loads them on demand and evicts the least
// recently used (LRU). Requests hold reference-counted leases on loaded models, and wait in one FIFO
// queue for the others.
package modelpool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/load"
)

// Options configures a Pool.
type Options struct {
	Models []Source
	// Open loads a Source's Ref; no text from a request reaches it. requireFullFit is
	// load.Options.RequireFullFit, and is true while other models are loaded.
	Open func(ctx context.Context, ref string, requireFullFit bool) (*load.Model, error)
	// CheckFitsAfterEviction calls the method of that name on reclaimable, for a Source's Ref.
	CheckFitsAfterEviction func(ctx context.Context, ref string, reclaimable *load.ReclaimableMemory) error
	// MaxLoaded is the maximum number of loaded models; with 0, only memory limits it.
	MaxLoaded int
	Log       zerolog.Logger
}

// Model is a handle to a loaded Source. Each handle that Acquire returns is one lease.
type Model struct {
	*load.Model
	Source    *Source
	Generator *generate.Generator

	entry      *entry
	generation int // entry.generation at the time of Acquire
}

// entry is the pool's record of a loaded model. Pool.mu guards its fields.
type entry struct {
	model      Model
	leaseCount int
	lastUsed   time.Time
	// fileChanged is set once the model's file is found modified. The entry is then only closed.
	fileChanged bool

	// draining marks the eviction candidate of a pending swap. The swap cannot proceed before the
	// earlierLeaseCount leases that preceded the mark are released, so until then the model still
	// accepts requests. generation increases with each mark, which identifies those leases.
	draining          bool
	earlierLeaseCount int
	generation        int
}

// isStale reports whether the model's file is known to have changed. It makes no system call.
func (e *entry) isStale() bool {
	return e.fileChanged || errors.Is(e.model.Engine.Health(), load.ErrFileChanged)
}

func (e *entry) acceptsRequests() bool {
	return !e.isStale() && (!e.draining || e.earlierLeaseCount > 0)
}

func (e *entry) newLease() *Model {
	e.leaseCount++
	lease := e.model
	lease.entry = e
	lease.generation = e.generation
	return &lease
}

// waiter is a request that is blocked in Acquire. lease or err is set before done is closed.
type waiter struct {
	ctx    context.Context
	source *Source
	done   chan struct{}
	lease  *Model
	err    error
}

// maxWaiters bounds the queue of requests that wait for a load or a swap.
const maxWaiters = 256

// Pool loads models on demand and evicts the least recently used. It is safe for concurrent use.
type Pool struct {
	ctx         context.Context // parent of every load, which can outlive the request that started it
	options     Options
	reclaimable load.ReclaimableMemory // used only by the loader goroutine

	mu           sync.Mutex
	stateChanged *sync.Cond // a lease was released, the queue changed or the loader exited
	entries      []*entry
	waiters      []*waiter // in order of arrival
	closed       bool

	loaderRunning bool
	loading       *Source // the source that the loader works on, or nil
	cancelLoad    context.CancelFunc
}

// New returns a pool with no model loaded. Canceling ctx aborts any load in progress.
func New(ctx context.Context, options Options) (*Pool, error) {
	if err := checkUniqueNames(options.Models); err != nil {
		return nil, err
	}
	p := &Pool{ctx: ctx, options: options}
	p.stateChanged = sync.NewCond(&p.mu)
	return p, nil
}

// Acquire returns a lease on source's model, which stays loaded until Release. It blocks while the
// model is loaded, swapped in, or reloaded because its file changed.
func (p *Pool) Acquire(ctx context.Context, source *Source) (*Model, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if p.closed {
		return nil, engine.ErrClosed
	}
	if e := p.findEntry(source); e != nil {
		e.fileChanged = e.fileChanged || e.model.CheckFiles() != nil
		if e.acceptsRequests() {
			return e.newLease(), nil
		}
	}
	if len(p.waiters) >= maxWaiters {
		return nil, engine.ErrQueueFull
	}
	return p.waitForLease(ctx, source)
}

// waitForLease queues a request and blocks until it is served or ctx ends. The caller holds p.mu,
// which is unlocked during the wait.
func (p *Pool) waitForLease(ctx context.Context, source *Source) (*Model, error) {
	w := &waiter{ctx: ctx, source: source, done: make(chan struct{})}
	p.waiters = append(p.waiters, w)
	if !p.loaderRunning {
		p.loaderRunning = true
		go p.runLoader()
	}
	p.dispatchWaiters()

	p.mu.Unlock()
	select {
	case <-w.done:
	case <-ctx.Done():
	}
	p.mu.Lock()

	p.dispatchWaiters() // completes w if ctx has ended
	return w.lease, w.err
}

// dispatchWaiters completes every waiter that is canceled or whose model accepts requests, and wakes
// the loader. A load without waiters continues, so that a retry finds the model loaded, but only while
// it delays no other request. The caller holds p.mu.
func (p *Pool) dispatchWaiters() {
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		switch e := p.findEntry(w.source); {
		case w.err != nil:
		case w.ctx.Err() != nil:
			w.err = w.ctx.Err()
		case p.closed:
			w.err = engine.ErrClosed
		case e != nil && e.acceptsRequests():
			w.lease = e.newLease()
		default:
			return false
		}
		close(w.done)
		return true
	})
	if p.loading != nil && p.countWaiters(p.loading) == 0 && (len(p.waiters) > 0 || p.closed) {
		p.cancelLoad()
	}
	p.stateChanged.Broadcast()
}

// Release ends a lease that Acquire returned.
func (p *Pool) Release(lease *Model) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := lease.entry
	e.leaseCount--
	if lease.generation < e.generation {
		e.earlierLeaseCount--
	}
	e.lastUsed = time.Now()
	p.stateChanged.Broadcast()
}

func (p *Pool) findEntry(source *Source) *entry {
	for _, e := range p.entries {
		if e.model.Source == source {
			return e
		}
	}
	return nil
}

// CountWaiting returns the number of requests that wait for source to be loaded or swapped in.
func (p *Pool) CountWaiting(source *Source) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.countWaiters(source)
}

func (p *Pool) countWaiters(source *Source) int {
	count := 0
	for _, w := range p.waiters {
		if w.source == source && w.ctx.Err() == nil {
			count++
		}
	}
	return count
}

// ListLoaded returns the loaded models, without those whose file has changed. It takes no lease,
// so any of them may be closed at any time.
func (p *Pool) ListLoaded() []*Model {
	p.mu.Lock()
	defer p.mu.Unlock()
	var models []*Model
	for _, e := range p.entries {
		if !e.isStale() {
			models = append(models, &e.model)
		}
	}
	return models
}

// Peek returns source's state, which is "loaded", "loading" or "unloaded", and its model if it is
// loaded. It takes no lease and does not affect the LRU order.
func (p *Pool) Peek(source *Source) (string, *Model) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.findEntry(source); e != nil && !e.isStale() {
		return "loaded", &e.model
	}
	if p.loading == source {
		return "loading", nil
	}
	return "unloaded", nil
}

// Preload loads the sources that have Preload set, until MaxLoaded is reached.
func (p *Pool) Preload() error {
	for i := range p.options.Models {
		source := &p.options.Models[i]
		if !source.Preload || p.isFull(p.countEntries()) {
			continue
		}
		lease, err := p.Acquire(p.ctx, source)
		if err != nil {
			return err
		}
		p.Release(lease)
	}
	return nil
}

func (p *Pool) countEntries() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.entries)
}

func (p *Pool) isFull(loadedCount int) bool {
	return p.options.MaxLoaded > 0 && loadedCount >= p.options.MaxLoaded
}

// Close fails the waiters with engine.ErrClosed, aborts any load, waits for every lease to be
// released and unloads every model.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.closed = true
	p.dispatchWaiters()
	for p.loaderRunning || slices.ContainsFunc(p.entries, func(e *entry) bool { return e.leaseCount > 0 }) {
		p.stateChanged.Wait()
	}
	entries := p.entries
	p.entries = nil
	p.mu.Unlock()

	var err error
	for _, e := range entries {
		err = errors.Join(err, p.unloadEntry(e))
	}
	return err
}
