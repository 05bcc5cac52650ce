// Package worker runs code that may hang, abort or allocate without bound in a child process.
//
// A package registers a service at init. The host then re-executes its own binary, and Main
// turns that process into the service. Children have CPU time and memory limits, are restarted
// after a crash, and exit with the host.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Errors of the child process itself. An error that the service returned matches none of them.
var (
	ErrTimeout = errors.New("timed out")
	ErrMemory  = errors.New("ran out of memory")
	ErrDied    = errors.New("died")
	ErrClosed  = errors.New("is closed")
)

// Limits bound a worker. A zero Timeout or Memory means no limit.
type Limits struct {
	// Timeout is the CPU time that one call may use, so load on the machine does not count against it.
	Timeout time.Duration
	// TimeoutPerMiB is added to Timeout for each MiB of the request.
	TimeoutPerMiB time.Duration
	// Memory is the number of bytes that each child may allocate.
	Memory int64
	// Children is the maximum number of concurrent calls, each in its own process. Zero means one.
	Children int
}

// Worker calls one service. It is safe for concurrent use, and starts children only as calls need them.
type Worker struct {
	name      string
	limits    Limits
	semaphore chan struct{}   // one element for each call in progress
	lifetime  context.Context // canceled by Close
	cancel    context.CancelCauseFunc

	mu   sync.Mutex
	idle []*process // a stack: the most recently used is last
}

// New returns a worker for a registered service.
func New(name string, limits Limits) *Worker {
	w := &Worker{name: name, limits: limits, semaphore: make(chan struct{}, max(limits.Children, 1))}
	w.lifetime, w.cancel = context.WithCancelCause(context.Background())
	return w
}

// Call sends one request and waits for the response. Canceling ctx kills the child that serves the request.
func (w *Worker) Call(ctx context.Context, request []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.lifetime, func() { cancel(ErrClosed) })()

	response, err := w.call(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("the %s worker %w", w.name, err)
	}
	if response.failed {
		return nil, errors.New(string(response.body))
	}
	return response.body, nil
}

func (w *Worker) call(ctx context.Context, request []byte) (frame, error) {
	select {
	case w.semaphore <- struct{}{}:
		defer func() { <-w.semaphore }()
	case <-ctx.Done():
		return frame{}, describeCancellation(ctx)
	}
	p, err := w.acquireProcess(ctx)
	if err != nil {
		return frame{}, err
	}
	cpuLimit := w.limits.Timeout + w.limits.TimeoutPerMiB*time.Duration(len(request)>>20)
	response, err := p.roundTrip(ctx, frame{cpuLimit: cpuLimit, body: request}, wallTimeFactor*cpuLimit, readFrame)
	if err == nil {
		w.releaseProcess(p)
	}
	return response, err
}

// acquireProcess returns a running child, starting one if none is idle.
func (w *Worker) acquireProcess(ctx context.Context) (*process, error) {
	for p := w.popIdle(); p != nil; p = w.popIdle() {
		if p.isRunning() {
			return p, nil
		}
		p.kill()
	}
	if w.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	return startProcess(ctx, w.name, w.limits)
}

func (w *Worker) popIdle() (p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := len(w.idle) - 1; last >= 0 {
		p = w.idle[last]
		w.idle = w.idle[:last]
	}
	return p
}

func (w *Worker) releaseProcess(p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lifetime.Err() != nil {
		p.kill()
		return
	}
	w.idle = append(w.idle, p)
}

// Close kills the children. Calls in progress, and later ones, fail with ErrClosed.
func (w *Worker) Close() {
	w.cancel(ErrClosed)
	for p := w.popIdle(); p != nil; p = w.popIdle() {
		p.kill()
	}
}

// describeCancellation returns the error for a canceled ctx, phrased to follow "the NAME worker".
func describeCancellation(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ErrClosed) || errors.Is(cause, ErrTimeout) {
		return cause
	}
	return fmt.Errorf("was interrupted: %w", cmp.Or(ctx.Err(), cause))
}
