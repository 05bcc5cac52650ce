package modelpool

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/load"
)

// errNoWaiters ends a swap whose requests were all canceled. No request receives it.
var errNoWaiters = errors.New("no request waits for the model")

// runLoader is the loader goroutine, of which at most one runs. It loads the model of the oldest
// waiter until the queue is empty. All waiters for a model get their leases before the next load can
// evict it, so no model starves.
func (p *Pool) runLoader() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.dispatchWaiters(); len(p.waiters) > 0; p.dispatchWaiters() {
		source := p.waiters[0].source
		ctx, cancel := context.WithCancel(p.ctx)
		p.loading = source
		p.cancelLoad = cancel

		p.mu.Unlock()
		loaded, err := p.loadSource(ctx, source)
		p.mu.Lock()

		abandoned := errors.Is(err, errNoWaiters) || ctx.Err() != nil && p.ctx.Err() == nil
		cancel()
		p.loading = nil
		switch {
		case err == nil:
			p.entries = append(p.entries, loaded)
		case !abandoned: // otherwise the next iteration retries for any waiter that arrived since
			p.failWaiters(source, err)
		}
	}
	p.loaderRunning = false
}

// failWaiters sets the error with which dispatchWaiters completes source's waiters.
func (p *Pool) failWaiters(source *Source, err error) {
	if p.countWaiters(source) == 0 {
		p.options.Log.Warn().Err(err).Str("model", source.Name).Msg("a load failed after its requests were canceled")
	}
	for _, w := range p.waiters {
		if w.source == source {
			w.err = err
		}
	}
}

// loadSource opens source's model, evicting others as needed. The caller does not hold p.mu.
func (p *Pool) loadSource(ctx context.Context, source *Source) (loaded *entry, err error) {
	defer func() { // no HTTP handler is above this goroutine to recover a panic
		if cause := recover(); cause != nil {
			p.options.Log.Error().Str("model", source.Name).Bytes("stack", debug.Stack()).Msg("panic while loading")
			err = fmt.Errorf("panic while loading model %q: %v", source.Name, cause)
		}
	}()
	model, err := p.openWithEviction(ctx, source)
	if err != nil {
		return nil, err
	}
	generator, err := generate.New(model)
	if err != nil {
		return nil, errors.Join(err, model.Close())
	}
	p.reclaimable.Add(model)
	return &entry{model: Model{Model: model, Source: source, Generator: generator}}, nil
}

// openWithEviction evicts models until source's model opens. It evicts none for a model that would
// fail to load even with all of them gone.
func (p *Pool) openWithEviction(ctx context.Context, source *Source) (*load.Model, error) {
	if err := p.evictStale(source); err != nil {
		return nil, err
	}
	for attempt := 0; ; attempt++ {
		if loadedCount := p.countEntries(); !p.isFull(loadedCount) {
			model, err := p.options.Open(ctx, source.Ref, loadedCount > 0)
			if loadedCount == 0 || !errors.Is(err, devices.ErrOutOfMemory) {
				return model, err
			}
		}
		if attempt == 0 {
			if err := p.options.CheckFitsAfterEviction(ctx, source.Ref, &p.reclaimable); err != nil {
				return nil, err
			}
		}
		if err := p.evictOne(source, func(*entry) bool { return true }); err != nil {
			return nil, err
		}
	}
}

// evictStale unloads the earlier instance of source's model, which exists only if its file changed.
func (p *Pool) evictStale(source *Source) error {
	p.mu.Lock()
	stale := p.findEntry(source)
	p.mu.Unlock()
	if stale == nil {
		return nil
	}
	p.options.Log.Warn().Str("model", source.Name).Msg("the model file changed; reloading")
	return p.evictOne(source, func(e *entry) bool { return e == stale })
}

// evictOne unloads one of the entries that isCandidate selects, on behalf of source's waiters.
func (p *Pool) evictOne(source *Source, isCandidate func(*entry) bool) error {
	victim, err := p.removeVictim(source, isCandidate)
	if err != nil {
		return err
	}
	return p.unloadEntry(victim)
}

// removeVictim removes and returns the first candidate that has no leases. If all have leases, it
// drains the least recently used one. It returns errNoWaiters, and the drained model resumes, as soon
// as no request waits for source.
func (p *Pool) removeVictim(source *Source, isCandidate func(*entry) bool) (*entry, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	candidates := slices.DeleteFunc(slices.Clone(p.entries), func(e *entry) bool { return !isCandidate(e) })
	oldest := slices.MinFunc(candidates, compareEvictionOrder)
	oldest.draining = true
	oldest.earlierLeaseCount = oldest.leaseCount
	oldest.generation++
	defer func() {
		oldest.draining = false
		p.dispatchWaiters()
	}()
	for p.countWaiters(source) > 0 {
		if victim := slices.MinFunc(candidates, compareEvictionOrder); victim.leaseCount == 0 {
			p.entries = slices.DeleteFunc(p.entries, func(e *entry) bool { return e == victim })
			return victim, nil
		}
		p.stateChanged.Wait()
	}
	return nil, errNoWaiters
}

// compareEvictionOrder sorts idle models before busy ones, then stale before usable, then by last use.
func compareEvictionOrder(a, b *entry) int {
	if order := min(a.leaseCount, 1) - min(b.leaseCount, 1); order != 0 {
		return order
	}
	switch {
	case a.isStale() == b.isStale():
		return a.lastUsed.Compare(b.lastUsed)
	case a.isStale():
		return -1
	default:
		return 1
	}
}

// unloadEntry closes a model that has no leases and is no longer in p.entries.
func (p *Pool) unloadEntry(e *entry) error {
	p.options.Log.Info().Str("model", e.model.Source.Name).Msg("unloading")
	p.reclaimable.Remove(e.model.Model)
	return e.model.Close()
}
