package tokenizer

import (
	"slices"
	"strings"
	"sync"
)

// fragmentCache caches the token ids of recent messages, since each turn of a chat resends the earlier ones. It
// approximates LRU with two generations: when newer is full, it replaces older.
type fragmentCache struct {
	mu           sync.Mutex
	newer, older map[string][]int32
	newerBytes   int // of newer
}

const (
	generationBytes = 8 << 20 // for each generation: a few conversations of 200,000 tokens
	minCachedBytes  = 64      // shorter text is as fast to encode as to look up
)

// wrap adds caching to the stage that encodes the text between two special tokens.
func (h *fragmentCache) wrap(next stage) stage {
	return func(e *encoder, text string) {
		// Only the first fragment's ids depend on its position.
		if e.atStart || len(text) < minCachedBytes || len(text) > generationBytes/8 {
			next(e, text)
			return
		}
		if ids, ok := h.find(text); ok {
			e.ids = append(e.ids, ids...)
			return
		}
		before := len(e.ids)
		next(e, text)
		if e.err == nil {
			h.store(text, e.ids[before:])
		}
	}
}

// find looks up text, and promotes it if it is only in the older generation.
func (h *fragmentCache) find(text string) ([]int32, bool) {
	h.mu.Lock()
	ids, inNewer := h.newer[text]
	old, inOlder := h.older[text]
	h.mu.Unlock()
	if !inNewer && inOlder {
		h.store(text, old)
		return old, true
	}
	return ids, inNewer
}

func (h *fragmentCache) store(text string, ids []int32) {
	const entryBytes = 64
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.newer == nil || h.newerBytes > generationBytes {
		h.newerBytes = 0
		h.older = h.newer
		h.newer = map[string][]int32{}
	}
	h.newer[strings.Clone(text)] = slices.Clone(ids)
	h.newerBytes += entryBytes + len(text) + 4*len(ids)
}
