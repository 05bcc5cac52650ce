package modelpool_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/worker"
)

func TestMain(m *testing.M) {
	worker.Main()
	os.Exit(m.Run())
}

// poolFixture is a pool of three tiny models, named a, b and c.
type poolFixture struct {
	*modelpool.Pool
	t *testing.T
	// beforeOpen, unless nil, runs at the start of each load, and its error fails that load.
	beforeOpen func(ctx context.Context, name string) error

	mu     sync.Mutex
	opened []string
}

func newPoolFixture(t *testing.T, maxLoaded int) *poolFixture {
	registry, err := plugin.Open(plugin.Options{})
	requireNoError(t, err)
	llama, err := registry.Find(t.Context(), "llama", "")
	requireNoError(t, err)
	f := &poolFixture{t: t}
	options := modelpool.Options{
		MaxLoaded:              maxLoaded,
		CheckFitsAfterEviction: func(context.Context, string, *load.ReclaimableMemory) error { return nil },
		Open: func(ctx context.Context, ref string, _ bool) (*load.Model, error) {
			if f.beforeOpen != nil {
				if err := f.beforeOpen(ctx, load.GetModelName(ref)); err != nil {
					return nil, err
				}
			}
			f.mu.Lock()
			f.opened = append(f.opened, load.GetModelName(ref))
			f.mu.Unlock()
			return load.Open(ctx, load.Options{Ref: ref, Plugins: registry, DeviceOptions: load.DeviceOptions{Device: "cpu", Threads: 1}})
		},
	}
	for _, name := range []string{"a", "b", "c"} {
		path := filepath.Join(t.TempDir(), name+".gguf")
		requireNoError(t, author.WriteTinyModel(t.Context(), llama, path))
		options.Models = append(options.Models, modelpool.Source{Name: name, Ref: path})
	}
	f.Pool, err = modelpool.New(t.Context(), options)
	requireNoError(t, err)
	t.Cleanup(func() {
		if !t.Failed() { // a failed test may leave leases, for which Close would wait
			requireNoError(t, f.Close())
		}
	})
	return f
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *poolFixture) getSource(name string) *modelpool.Source {
	source, err := f.Find(name)
	requireNoError(f.t, err)
	return source
}

// waitTimeout bounds waits that take milliseconds unless the pool is deadlocked.
const waitTimeout = time.Minute

func (f *poolFixture) acquireLease(name string) *modelpool.Model {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), waitTimeout)
	defer cancel()
	lease, err := f.Acquire(ctx, f.getSource(name))
	requireNoError(f.t, err)
	return lease
}

// queueRequest starts an Acquire and returns once it is queued. The returned function waits for its result.
func (f *poolFixture) queueRequest(ctx context.Context, name string) func() (*modelpool.Model, error) {
	f.t.Helper()
	source := f.getSource(name)
	expectedCount := f.CountWaiting(source) + 1
	getResult := sync.OnceValues(func() (*modelpool.Model, error) {
		ctx, cancel := context.WithTimeout(ctx, waitTimeout)
		defer cancel()
		return f.Acquire(ctx, source)
	})
	go getResult() //nolint:errcheck // the caller reads the result
	f.waitUntil("the request for "+name+" is queued", func() bool { return f.CountWaiting(source) == expectedCount })
	return getResult
}

func (f *poolFixture) finishRequest(getResult func() (*modelpool.Model, error)) {
	f.t.Helper()
	lease, err := getResult()
	requireNoError(f.t, err)
	f.Release(lease)
}

func (f *poolFixture) waitUntil(description string, condition func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("timed out waiting until %s", description)
		}
	}
}

func (f *poolFixture) waitForDrain(name string) {
	f.t.Helper()
	f.waitUntil(name+" is draining", func() bool { return f.IsDraining(f.getSource(name)) })
}

func (f *poolFixture) checkLoadOrder(expected ...string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.opened, expected) {
		f.t.Errorf("loaded %v, expected %v", f.opened, expected)
	}
}

func TestCanceledRequestStartsNoSwap(t *testing.T) {
	f := newPoolFixture(t, 1)
	f.Release(f.acquireLease("a"))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.Acquire(ctx, f.getSource("b")); !errors.Is(err, context.Canceled) {
		t.Fatalf("Acquire returned %v, expected context.Canceled", err)
	}
	f.Release(f.acquireLease("a"))
	f.checkLoadOrder("a")
}

func TestCancellationEndsPendingSwap(t *testing.T) {
	f := newPoolFixture(t, 1)
	earlier := f.acquireLease("a")
	ctx, cancel := context.WithCancel(t.Context())
	requestB := f.queueRequest(ctx, "b")
	f.waitForDrain("a")
	longStream := f.acquireLease("a")
	f.Release(earlier)
	blocked := f.queueRequest(t.Context(), "a")

	cancel()
	if _, err := requestB(); !errors.Is(err, context.Canceled) {
		t.Fatalf("Acquire returned %v, expected context.Canceled", err)
	}
	f.finishRequest(blocked)
	f.Release(longStream)
	f.Release(f.acquireLease("a"))
	f.checkLoadOrder("a")
}

func TestSwapNeitherBlocksNorStarves(t *testing.T) {
	f := newPoolFixture(t, 1)
	longStream := f.acquireLease("a")
	requestB := f.queueRequest(t.Context(), "b")
	f.waitForDrain("a")
	f.Release(f.acquireLease("a")) // served while the swap waits for longStream
	overlapping := f.acquireLease("a")
	if state, _ := f.Peek(f.getSource("a")); state != "loaded" || len(f.ListLoaded()) != 1 {
		t.Errorf("the draining model is %s, expected loaded and listed", state)
	}

	f.Release(longStream)
	requestA := f.queueRequest(t.Context(), "a") // would extend the wait, so it queues behind b
	requestC := f.queueRequest(t.Context(), "c")
	f.Release(overlapping)
	f.finishRequest(requestB)
	f.finishRequest(requestA)
	f.finishRequest(requestC)
	f.checkLoadOrder("a", "b", "a", "c")
}

func TestFirstIdleModelIsEvicted(t *testing.T) {
	f := newPoolFixture(t, 2)
	leaseA := f.acquireLease("a")
	leaseB := f.acquireLease("b")
	requestC := f.queueRequest(t.Context(), "c")
	f.waitForDrain("a")
	f.Release(leaseB)
	f.finishRequest(requestC)
	f.Release(leaseA)
	f.Release(f.acquireLease("a"))
	f.checkLoadOrder("a", "b", "c")
}

func TestAbandonedLoadYieldsToOtherRequests(t *testing.T) {
	f := newPoolFixture(t, 1)
	loadContexts := make(chan context.Context, 1)
	f.beforeOpen = func(ctx context.Context, name string) error {
		if name == "b" {
			loadContexts <- ctx
			<-ctx.Done()
		}
		return ctx.Err()
	}
	ctx, cancel := context.WithCancel(t.Context())
	requestB := f.queueRequest(ctx, "b")
	loadContext := <-loadContexts
	cancel()
	if _, err := requestB(); !errors.Is(err, context.Canceled) || loadContext.Err() != nil {
		t.Errorf("Acquire returned %v and the load's context %v, expected only the request to be canceled", err, loadContext.Err())
	}
	f.Release(f.acquireLease("a"))
	f.checkLoadOrder("a")
}

func TestPanicFailsOnlyItsLoad(t *testing.T) {
	f := newPoolFixture(t, 0)
	f.beforeOpen = func(_ context.Context, name string) error {
		if name == "b" {
			panic("injected")
		}
		return nil
	}
	if _, err := f.Acquire(t.Context(), f.getSource("b")); err == nil || !strings.Contains(err.Error(), "injected") {
		t.Errorf("Acquire returned %v, expected the panic as an error", err)
	}
	f.Release(f.acquireLease("a"))
}

func TestChangedFileIsReloadedAfterItsLeasesEnd(t *testing.T) {
	f := newPoolFixture(t, 0)
	f.Release(f.acquireLease("b"))
	stale := f.acquireLease("a")
	requireNoError(t, os.Chtimes(stale.Source.Ref, time.Time{}, time.Now().Add(time.Hour)))
	requestA := f.queueRequest(t.Context(), "a")
	if loaded := f.ListLoaded(); len(loaded) != 1 || loaded[0].Source.Name != "b" {
		t.Errorf("%d models are listed, expected only b", len(loaded))
	}
	f.Release(f.acquireLease("b"))
	f.Release(stale)
	f.finishRequest(requestA)
	f.checkLoadOrder("b", "a", "a")
}

func TestCloseFailsWaiters(t *testing.T) {
	f := newPoolFixture(t, 1)
	lease := f.acquireLease("a")
	requestB := f.queueRequest(t.Context(), "b")
	closed := make(chan error, 1)
	go func() { closed <- f.Close() }()
	if _, err := requestB(); !errors.Is(err, engine.ErrClosed) {
		t.Errorf("Acquire returned %v, expected engine.ErrClosed", err)
	}
	requireNoError(t, lease.Engine.Health())
	f.Release(lease)
	requireNoError(t, <-closed)
	f.checkLoadOrder("a")
}
