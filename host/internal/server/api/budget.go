package api

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"
)

// Limits on the memory that requests retain: bodies, decoded JSON, token ids and responses.
const (
	// MaxRequestMemory is the limit for one request, in bytes.
	MaxRequestMemory = 48 << 20
	// MaxTotalMemory is the limit for all requests together, in bytes.
	MaxTotalMemory = 64 << 20
	// A request that retains more than smallRequestBytes cannot use the last smallRequestHeadroom
	// bytes of MaxTotalMemory, so large requests do not cause 429s for ordinary ones.
	smallRequestBytes    = 1 << 20
	smallRequestHeadroom = 8 << 20
	// These are the ages at which a transfer can be evicted. An evicted upload gets a 429 and loses
	// nothing, but an evicted download loses its result.
	slowUploadAge   = time.Second
	slowDownloadAge = 15 * time.Second
)

// Template rendering and tokenization allocate many times a request's size, briefly. Requests of up
// to half of preprocessingBytes share that total in this phase. Larger ones run one at a time.
const (
	preprocessingBytes = 1 << 20
	// preprocessingGarbageFactor estimates the bytes that this phase allocates for each reserved byte.
	preprocessingGarbageFactor = 8
)

// maxGarbageBytes bounds the memory that large requests have released since the last garbage collection
// that the budget ran. The runtime alone would let garbage grow to the size of the live heap.
const maxGarbageBytes = 16 << 20

var (
	// ErrRequestMemory reports a request that exceeds MaxRequestMemory. Its status is 413.
	ErrRequestMemory = fmt.Errorf("the request needs more than %s of memory; split it into smaller requests", humanize.IBytes(MaxRequestMemory))
	// ErrTotalMemory reports that the requests in flight have reached MaxTotalMemory. Its status is 429.
	ErrTotalMemory = errors.New("the server's memory budget for requests is exhausted; retry later")
)

// MemoryBudget bounds the memory of the requests in flight. It is safe for concurrent use.
type MemoryBudget struct {
	// Separate semaphores keep small requests from queuing behind large ones.
	smallPreprocessing *semaphore.Weighted
	largePreprocessing *semaphore.Weighted

	mu        sync.Mutex
	usedBytes int64
	// imageBytes counts toward MaxTotalImageMemory instead of MaxTotalMemory.
	imageBytes int64
	// garbageBytes counts toward maxGarbageBytes.
	garbageBytes int64
	transfers    map[*Reservation]transfer
}

// transfer is an upload or a download in progress, whose duration the client controls.
type transfer struct {
	evictableAt time.Time
	abort       func()
}

// NewMemoryBudget returns a budget of MaxTotalMemory bytes.
func NewMemoryBudget() *MemoryBudget {
	return &MemoryBudget{
		smallPreprocessing: semaphore.NewWeighted(preprocessingBytes),
		largePreprocessing: semaphore.NewWeighted(1),
		transfers:          map[*Reservation]transfer{},
	}
}

// UsedBytes returns the sum of all reservations.
func (b *MemoryBudget) UsedBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usedBytes + b.imageBytes
}

// evictSlowTransfer aborts the slow transfer that retains the most memory, and reports whether there was one.
func (b *MemoryBudget) evictSlowTransfer(except *Reservation) bool {
	var victim *Reservation
	for candidate, transfer := range b.transfers {
		isSlow := candidate != except && time.Now().After(transfer.evictableAt)
		if isSlow && (victim == nil || candidate.bytes > victim.bytes) {
			victim = candidate
		}
	}
	if victim == nil || victim.bytes == 0 {
		return false
	}
	b.transfers[victim].abort()
	delete(b.transfers, victim)
	victim.releaseLocked(victim.bytes)
	victim.evicted = true
	return true
}

// Reservation is one request's part of a MemoryBudget.
type Reservation struct {
	budget *MemoryBudget
	// budget.mu guards bytes, imageBytes and evicted.
	bytes, imageBytes int64
	evicted           bool
	// releasePreprocessing is set between BeginPreprocessing and EndPreprocessing.
	releasePreprocessing func()
}

// NewReservation returns an empty reservation. The caller must call Release.
func (b *MemoryBudget) NewReservation() *Reservation { return &Reservation{budget: b} }

// Grow reserves byteCount more bytes, evicting slow transfers if necessary. It never waits for
// another request, but a large request may run the garbage collector.
func (r *Reservation) Grow(byteCount int) error {
	r.collectGarbage(byteCount)
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	total := r.bytes + int64(byteCount)
	if total > MaxRequestMemory {
		return ErrRequestMemory
	}
	limit := int64(MaxTotalMemory)
	if total > smallRequestBytes {
		limit -= smallRequestHeadroom
	}
	if r.evicted {
		return ErrTotalMemory
	}
	for b.usedBytes+int64(byteCount) > limit {
		if !b.evictSlowTransfer(r) {
			return ErrTotalMemory
		}
	}
	b.usedBytes += int64(byteCount)
	r.bytes = total
	return nil
}

// collectGarbage enforces maxGarbageBytes if r, with extraBytes more, is a large request.
func (r *Reservation) collectGarbage(extraBytes int) {
	b := r.budget
	b.mu.Lock()
	isDue := b.garbageBytes > maxGarbageBytes && r.bytes+int64(extraBytes) > preprocessingBytes/2
	if isDue {
		b.garbageBytes = 0
	}
	b.mu.Unlock()
	if isDue {
		runtime.GC()
	}
}

// Shrink returns up to byteCount bytes to the budget.
func (r *Reservation) Shrink(byteCount int) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.releaseLocked(min(int64(byteCount), r.bytes))
}

func (r *Reservation) releaseLocked(byteCount int64) {
	if r.bytes > smallRequestBytes {
		r.budget.garbageBytes += byteCount
	}
	r.budget.usedBytes -= byteCount
	r.bytes -= byteCount
}

// Release returns all of the reservation to the budget.
func (r *Reservation) Release() {
	r.EndPreprocessing()
	r.Shrink(MaxRequestMemory)
	r.ShrinkImages(MaxRequestImageMemory)
}

// RunTransfer calls run, which reads from or writes to the client. If it exceeds slowAge and another
// request needs the memory, abort is called to make it fail, and the error is ErrTotalMemory.
func (r *Reservation) RunTransfer(slowAge time.Duration, run func() error, abort func()) (err error) {
	b := r.budget
	b.mu.Lock()
	b.transfers[r] = transfer{evictableAt: time.Now().Add(slowAge), abort: abort}
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		_, isRegistered := b.transfers[r]
		delete(b.transfers, r)
		if !isRegistered { // evicted during run
			err = ErrTotalMemory
		}
	}()
	return run()
}

// BeginPreprocessing waits until the request may render and tokenize its input. The request must
// not wait for a model, the engine or the client before it calls EndPreprocessing.
func (r *Reservation) BeginPreprocessing(ctx context.Context) error {
	r.budget.mu.Lock()
	size := r.bytes
	r.budget.mu.Unlock()
	if size == 0 { // a request without a body
		return nil
	}
	capacity := r.budget.smallPreprocessing
	weight := size
	if size > preprocessingBytes/2 {
		capacity = r.budget.largePreprocessing
		weight = 1
	}
	if err := capacity.Acquire(ctx, weight); err != nil {
		return err
	}
	r.collectGarbage(0)
	r.releasePreprocessing = func() {
		if size > preprocessingBytes/2 {
			r.budget.mu.Lock()
			r.budget.garbageBytes += size * preprocessingGarbageFactor
			r.budget.mu.Unlock()
		}
		capacity.Release(weight)
	}
	return nil
}

// EndPreprocessing ends the phase that BeginPreprocessing began, if there is one.
func (r *Reservation) EndPreprocessing() {
	if r.releasePreprocessing != nil {
		r.releasePreprocessing()
		r.releasePreprocessing = nil
	}
}
