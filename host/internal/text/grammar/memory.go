package grammar

import (
	"crypto/sha256"
	"fmt"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Memory limits, in bytes. They cover the parsed schema, the generated GBNF, the nodes, and the
// lazily built states and token masks.
const (
	// maxTotalBytes limits all grammars of the process: compiling, in use and cached.
	maxTotalBytes = 64 << 20
	// maxAdmissionBytes is the part of the total that compiling and starting may fill. The rest is
	// for generations in progress, so that new requests are rejected before running ones fail.
	maxAdmissionBytes = 48 << 20
	// maxGrammarBytes limits one grammar, both while it compiles and while it runs.
	maxGrammarBytes = 32 << 20
	// stepReserveBytes stays reserved for each grammar in use. It covers most steps; larger ones draw on
	// the part of the total above maxAdmissionBytes.
	stepReserveBytes = 256 << 10
	// reserveChunkBytes is the granularity of reservations, which keeps the pool's lock off the hot path.
	reserveChunkBytes = 64 << 10
)

var errGrammarMemory = fmt.Errorf("%w: it needs more than %d MiB of memory", ErrTooComplex, maxGrammarBytes>>20)

// cacheKey is the hash of a grammar's GBNF, markers and vocabulary.
type cacheKey [sha256.Size]byte

// memoryPool is the memory budget and the cache of compiled grammars, shared by all models.
type memoryPool struct {
	cache *lru.Cache[cacheKey, *compiledGrammar]

	mu            sync.Mutex // never held during grammar work
	reservedBytes int
}

var sharedPool = newMemoryPool()

func newMemoryPool() *memoryPool {
	// Each entry reserves at least one chunk, so the byte limit applies before the entry limit.
	cache, err := lru.New[cacheKey, *compiledGrammar](maxTotalBytes/reserveChunkBytes + 1)
	if err != nil {
		panic(err)
	}
	return &memoryPool{cache: cache}
}

// tryReserve takes bytes from the pool if the total stays within limit.
func (p *memoryPool) tryReserve(bytes, limit int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reservedBytes+bytes > limit {
		return false
	}
	p.reservedBytes += bytes
	return true
}

func (p *memoryPool) release(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reservedBytes -= bytes
}

// reserve is tryReserve with reclamation, in LRU order: it evicts idle grammars, and then drops the
// cached states of grammars in use. It skips a locked grammar, so it never waits for a slow one.
func (p *memoryPool) reserve(bytes, limit int) bool {
	if p.tryReserve(bytes, limit) {
		return true
	}
	for _, includeActive := range []bool{false, true} {
		for _, compiled := range p.cache.Values() {
			compiled.tryReclaim(includeActive)
			if p.tryReserve(bytes, limit) {
				return true
			}
		}
	}
	return false
}

// memoryAccount tracks the bytes of one grammar. It is not safe for concurrent use.
type memoryAccount struct {
	pool          *memoryPool
	poolLimit     int // maxAdmissionBytes or maxTotalBytes
	usedBytes     int
	reservedBytes int
	// err is the first failed charge. The owner stops allocating when it is set.
	err error
}

func (p *memoryPool) newAccount() *memoryAccount {
	return &memoryAccount{pool: p, poolLimit: maxAdmissionBytes}
}

// charge records an allocation, and reports whether the account is still within its limits.
func (a *memoryAccount) charge(bytes int) bool {
	a.usedBytes += bytes
	return a.reserveExtra(0)
}

func (a *memoryAccount) release(bytes int) { a.usedBytes -= bytes }

// reserveExtra reserves bytes beyond those in use, for temporary allocations, until the next trim.
func (a *memoryAccount) reserveExtra(bytes int) bool {
	required := a.usedBytes + bytes
	switch {
	case a.err != nil || required <= a.reservedBytes:
	case required > maxGrammarBytes:
		a.err = errGrammarMemory
	case a.pool.reserve(roundUpToChunk(required)-a.reservedBytes, a.poolLimit):
		a.reservedBytes = roundUpToChunk(required)
	default:
		a.err = ErrMemoryExhausted
	}
	return a.err == nil
}

// trim returns to the pool what is reserved beyond the bytes in use plus extraBytes.
func (a *memoryAccount) trim(extraBytes int) {
	excess := max(0, a.reservedBytes-roundUpToChunk(a.usedBytes+extraBytes))
	a.reservedBytes -= excess
	a.pool.release(excess)
}

func (a *memoryAccount) close() {
	a.usedBytes = 0
	a.trim(0)
}

func roundUpToChunk(bytes int) int {
	return (bytes + reserveChunkBytes - 1) / reserveChunkBytes * reserveChunkBytes
}
