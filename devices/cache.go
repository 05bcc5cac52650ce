package devices

import (
	"cmp"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
)

// PageTokens is the number of positions in one page of the paged KV cache.
const PageTokens = 64

// CountPageRows returns the number of rows in one page of a history. A block's row is in the page of its last token,
// at the index position % PageTokens / t.BlockTokens() for that token's position.
func CountPageRows(t abi.Type) int { return max(1, PageTokens/t.BlockTokens()) }

// CacheKind is the kind of cache memory that a stateful op needs.
type CacheKind uint8

// The cache kinds. The blocks of the first two are KV cache pages, and those of Recurrent are slots.
const (
	FullAttention CacheKind = iota // a page for every PageTokens positions of a sequence
	SlidingWindow                  // the same, but pages that have left the window are freed
	Recurrent                      // one slot for each sequence
)

// MaxPageTables is the number of paged cache kinds, and so the most page tables that one step reads.
const MaxPageTables = int(Recurrent)

// GetCacheKind returns the cache kind of an op with the given attributes, and false if it is stateless.
func GetCacheKind(op abi.Op, attrs abi.Attrs) (CacheKind, bool) {
	switch {
	case op.State() == abi.Recurrent:
		return Recurrent, true
	case attrs.Window > 0:
		return SlidingWindow, op.State() == abi.KVCache
	}
	return FullAttention, op.State() == abi.KVCache
}

// CacheGroup is the stateful nodes of one entry point that have the same cache kind. They share a pool
// of blocks and, for each sequence, a page table or slot: one block has a region for each of them.
// An entry point therefore adds nothing to the blocks of another.
type CacheGroup struct {
	Entry  string
	Kind   CacheKind
	Window int // the largest sliding window among the nodes, in tokens
	// BlockCount is the capacity of the pool. Memory is committed from index 0 up as steps use it, at
	// fixed addresses, so the caller should allocate low indices first.
	BlockCount int
}

// FindFirstLivePage returns the index of the first page that attention reads for a token at position.
func (g CacheGroup) FindFirstLivePage(position int) int {
	if g.Kind != SlidingWindow {
		return 0
	}
	return max(0, position-g.Window+1) / PageTokens
}

// SetCacheGroups sets c.CacheGroups to the groups of the entry points in c.Outputs, with pageCount
// pages or slotCount slots each.
func (c *Config) SetCacheGroups(graph *abi.Graph, pageCount, slotCount int) {
	c.CacheGroups = nil
	for _, entry := range graph.Entries {
		if _, isCompiled := c.Outputs[entry.Name]; !isCompiled {
			continue
		}
		windows := map[CacheKind]int{}
		for _, n := range entry.Nodes {
			if kind, isStateful := GetCacheKind(n.Op, n.Attrs); isStateful {
				windows[kind] = max(windows[kind], n.Window)
			}
		}
		for _, kind := range slices.Sorted(maps.Keys(windows)) {
			group := CacheGroup{Entry: entry.Name, Kind: kind, Window: windows[kind], BlockCount: pageCount}
			if kind == Recurrent {
				group.BlockCount = slotCount
			}
			c.CacheGroups = append(c.CacheGroups, group)
		}
	}
}

// FindCacheGroup returns the index in c.CacheGroups of an entry point's group of a kind, or -1.
func (c *Config) FindCacheGroup(entry string, kind CacheKind) int {
	owner := cmp.Or(c.Entries[entry].CacheOwner, entry)
	return slices.IndexFunc(c.CacheGroups, func(g CacheGroup) bool { return g.Entry == owner && g.Kind == kind })
}

// RepeatPageTable returns a Sequence.PageTables that has the same pages in every group.
func (c *Config) RepeatPageTable(pages ...int32) [][]int32 {
	return slices.Repeat([][]int32{pages}, len(c.CacheGroups))
}

// SumBlockBytes returns the size of one block of each group of a kind, together.
func (f *Footprint) SumBlockBytes(config *Config, kind CacheKind) (bytes int64) {
	for i, blockBytes := range f.BlockBytes {
		if config.CacheGroups[i].Kind == kind {
			bytes += blockBytes
		}
	}
	return bytes
}

// Add adds the footprint of another part of the same model, with the same cache groups, to f.
func (f *Footprint) Add(other Footprint) {
	f.Weights += other.Weights
	f.Mapped += other.Mapped
	f.Scratch += other.Scratch
	if len(f.BlockBytes) == 0 {
		f.BlockBytes = make([]int64, len(other.BlockBytes))
	}
	for i, bytes := range other.BlockBytes {
		f.BlockBytes[i] += bytes
	}
}
