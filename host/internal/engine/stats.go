package engine

import (
	"slices"
	"sync"
	"time"

	"github.com/archhost/archhost/devices"
)

// Stats is a snapshot of the engine's state, with totals since it started.
type Stats struct {
	Queued  int // sequences that are waiting or preempted
	Running []RunningSequence

	// CacheGroups has the cache groups that the engine uses.
	CacheGroups []BlockUsage

	Requests, Failed, Canceled, Rejected, Preemptions, Steps int64

	PromptTokens    int64 // prefilled on the device
	CachedTokens    int64 // taken from the prefix cache
	CacheHits       int64 // sequences that took any
	GeneratedTokens int64
	EncodedImages   int64 // passed to the image encoder

	DraftedTokens, AcceptedTokens int64

	// A step's latency is divided between prefill and decode in proportion to their tokens.
	PromptTime, DecodeTime time.Duration
}

// RunningSequence describes a running sequence.
type RunningSequence struct {
	ID    string
	Usage Usage
}

// BlockUsage counts the pages or slots of one cache group. Those neither active nor cached are free.
type BlockUsage struct {
	Kind   devices.CacheKind
	Total  int
	Active int   // referenced by a running sequence
	Cached int   // referenced only by the prefix cache, and evictable
	Bytes  int64 // of one block
}

// CountActiveBlocks returns the number of blocks that running sequences reference, in all cache groups.
func (s Stats) CountActiveBlocks() (count int) {
	for _, usage := range s.CacheGroups {
		count += usage.Active
	}
	return count
}

// statsSnapshot lets other goroutines read the scheduler's stats without waiting for a step.
type statsSnapshot struct {
	mu    sync.Mutex
	stats Stats
}

func (s *statsSnapshot) load() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Running = slices.Clone(stats.Running)
	stats.CacheGroups = slices.Clone(stats.CacheGroups)
	return stats
}

// publishStats updates sc.published, reusing its buffers.
func (sc *scheduler) publishStats() {
	sc.published.mu.Lock()
	defer sc.published.mu.Unlock()
	stats := sc.stats
	stats.Queued = sc.queue.waitingCount
	stats.Running = sc.published.stats.Running[:0]
	for _, s := range sc.running {
		stats.Running = append(stats.Running, RunningSequence{ID: s.ID, Usage: s.usage})
	}
	stats.CacheGroups = sc.published.stats.CacheGroups[:0]
	for _, group := range sc.kvCache.groups {
		stats.CacheGroups = append(stats.CacheGroups, group.usage)
	}
	if slots := sc.kvCache.slots; slots != nil {
		stats.CacheGroups = append(stats.CacheGroups, slots.usage)
	}
	sc.published.stats = stats
}
