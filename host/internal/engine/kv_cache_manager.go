package engine

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// kvCacheManager allocates the KV cache pages and recurrent state slots of one program, and retains
// them in the prefix cache after use. It manages the cache groups of the main and draft entry points.
//
// A page that two sequences reference is full and read-only. A partly filled page can be in the prefix
// cache while its sequence appends rows, so a sequence that resumes from it copies it first.
type kvCacheManager struct {
	prefixCache
	program    devices.Program
	budget     CacheBudget
	groupCount int // of devices.Config.CacheGroups
}

// allocation is the cache memory of one sequence.
type allocation struct {
	computedCount int         // tokens whose KV cache and recurrent state are stored
	tables        []pageTable // by group
	slot          int32       // the recurrent state, or noBlock
	batchTables   [][]int32   // the buffer for devices.Sequence.PageTables
	media         devices.MediaLayout
}

// pageTable maps position/devices.PageTokens to a page of one group.
type pageTable struct {
	pages     []int32
	firstLive int // the pages before this index have left the sliding window, and are noBlock
}

// resumePoint is a position at which a later prefix cache hit may end.
type resumePoint struct {
	position       int
	condition      hitCondition
	isHighPriority bool
	slot           int32 // the recurrent state at position; it must not be written again
}

func newKVCacheManager(model *Model) *kvCacheManager {
	m := &kvCacheManager{program: model.Program, budget: model.Cache}
	m.groupCount = len(model.Config.CacheGroups)
	for i, group := range model.Config.CacheGroups {
		if group.BlockCount == 0 || group.Entry != abi.EntryMain && group.Entry != abi.EntryDraft {
			continue
		}
		pool := newBlockPool(i, group, model.Footprint.BlockBytes[i])
		if group.Kind == devices.Recurrent {
			m.slots = &pool
		} else {
			m.groups = append(m.groups, &kvCacheGroup{pool, group})
		}
	}
	return m
}

// isCachingEnabled reports whether the budget lets the prefix cache retain anything.
func (m *kvCacheManager) isCachingEnabled() bool {
	if m.supportsTruncation() {
		return len(m.groups) > 0 && m.budget.Pages > 0
	}
	return m.budget.Checkpoints > 0
}

// allocateBlock allocates from a pool, calling evict until a block is free. It returns noBlock if
// running sequences reference every block.
func allocateBlock(pool *blockPool, evict func()) int32 {
	if pool.countAvailable() == 0 {
		return noBlock
	}
	for pool.isFull() {
		evict()
	}
	return pool.allocate()
}

func (m *kvCacheManager) allocateSlot() int32 { return allocateBlock(m.slots, m.evictCheckpoint) }

func (m *kvCacheManager) allocatePage(group *kvCacheGroup) int32 {
	if group.Window > 0 {
		return allocateBlock(&group.blockPool, m.evictCheckpoint)
	}
	return allocateBlock(&group.blockPool, m.evictLeaf)
}

// allocateSequence returns an allocation that resumes from hit, with the full-attention pages for
// length tokens. It returns nil unless reservedPages more remain available in each of those groups.
func (m *kvCacheManager) allocateSequence(hit *cacheNode, length, reservedPages int) (*allocation, error) {
	a := m.referenceHit(hit)
	ok, err := m.makeWritable(a, length, reservedPages)
	if !ok {
		m.free(a)
		return nil, err
	}
	return a, nil
}

// referenceHit returns an allocation that shares the cached blocks on the path to hit.
func (m *kvCacheManager) referenceHit(hit *cacheNode) *allocation {
	m.touch(hit)
	a := &allocation{
		computedCount: hit.end,
		tables:        make([]pageTable, len(m.groups)),
		slot:          noBlock,
		batchTables:   make([][]int32, m.groupCount),
	}
	if hit.checkpoint != nil {
		a.slot = hit.checkpoint.slot
		m.slots.incRef(a.slot)
	}
	for i, group := range m.groups {
		table := &a.tables[i]
		table.pages = slices.Repeat([]int32{noBlock}, countPages(hit.end))
		table.firstLive = group.FindFirstLivePage(hit.end)
		if hit.checkpoint != nil {
			copy(table.pages[table.firstLive:], hit.checkpoint.windowPages[i])
		}
		for n := hit; n != &m.root && group.Window == 0; n = n.parent {
			// Of the nodes within one page, only the deepest is sure to have all the rows.
			if index := countPages(n.end) - 1; table.pages[index] == noBlock {
				table.pages[index] = n.pages[i]
			}
		}
		group.incRef(table.pages...)
	}
	return a
}

// makeWritable copies the partly filled last pages and the recurrent state slot of a hit, and allocates
// the full-attention pages for length tokens. It reports whether they fit, besides reservedPages.
func (m *kvCacheManager) makeWritable(a *allocation, length, reservedPages int) (bool, error) {
	requiredPages := countPages(length) - a.computedCount/devices.PageTokens + reservedPages
	for _, group := range m.groups {
		if group.Window == 0 && group.countAvailable() < requiredPages {
			return false, nil
		}
	}
	for i, group := range m.groups {
		table := &a.tables[i]
		if a.computedCount%devices.PageTokens != 0 {
			if ok, err := m.copyOnWrite(&group.blockPool, &table.pages[len(table.pages)-1], m.allocatePage(group)); !ok {
				return false, err
			}
		}
		if group.Window == 0 && !m.extendTable(group, table, length) {
			return false, nil
		}
	}
	if m.slots == nil {
		return true, nil
	}
	return m.copyOnWrite(m.slots, &a.slot, m.allocateSlot())
}

// copyOnWrite replaces *block, which is shared or noBlock, by the newly allocated block private, with
// the same content. It reports false if private is noBlock or the copy fails.
func (m *kvCacheManager) copyOnWrite(pool *blockPool, block *int32, private int32) (bool, error) {
	if private == noBlock {
		return false, nil
	}
	shared := *block
	*block = private
	if shared == noBlock {
		return true, nil
	}
	defer pool.decRef(shared)
	err := m.program.Copy(pool.groupIndex, private, shared)
	return err == nil, err
}

// allocatePages extends every page table of a to length tokens, and reports whether that fit.
func (m *kvCacheManager) allocatePages(a *allocation, length int) bool {
	for i, group := range m.groups {
		if !m.extendTable(group, &a.tables[i], length) {
			return false
		}
	}
	return true
}

func (m *kvCacheManager) extendTable(group *kvCacheGroup, table *pageTable, length int) bool {
	for len(table.pages) < countPages(length) {
		page := m.allocatePage(group)
		if page == noBlock {
			return false
		}
		table.pages = append(table.pages, page)
	}
	return true
}

// freeOutsideWindow frees the sliding-window pages that no token from position on reads.
func (m *kvCacheManager) freeOutsideWindow(a *allocation, position int) {
	for i, group := range m.groups {
		table := &a.tables[i]
		for ; table.firstLive < group.FindFirstLivePage(position); table.firstLive++ {
			group.decRef(table.pages[table.firstLive])
			table.pages[table.firstLive] = noBlock
		}
	}
}

// appendToBatch adds a run of tokens that starts at position to a batch, and returns its element.
func (m *kvCacheManager) appendToBatch(batch *devices.Batch, a *allocation, tokens []int32, position int) *devices.Sequence {
	for i, group := range m.groups {
		a.batchTables[group.groupIndex] = a.tables[i].pages[:countPages(position+len(tokens))]
	}
	batch.Sequences = append(batch.Sequences, devices.Sequence{Tokens: tokens, Position: position, PageTables: a.batchTables, StateSlot: a.slot, Media: a.media})
	return &batch.Sequences[len(batch.Sequences)-1]
}

// cacheBlocks adds the computed tokens of key to the prefix cache, with resume points among them in
// ascending order. A model that needs checkpoints caches only up to the last point.
func (m *kvCacheManager) cacheBlocks(a *allocation, key cacheKey, points ...resumePoint) {
	length := a.computedCount
	if !m.supportsTruncation() {
		if len(points) == 0 {
			return
		}
		length = points[len(points)-1].position
	}
	if length == 0 {
		return
	}
	n := m.insert(key.truncate(length), a.tables)
	nodes := make([]*cacheNode, len(points))
	for i, point := range slices.Backward(points) {
		n = m.splitPath(n, point.position)
		nodes[i] = n
	}
	for i, point := range points {
		m.addResumeLeaf(nodes[i], point, key, a.tables)
	}
	for len(m.checkpointNodes) > m.budget.Checkpoints {
		m.evictCheckpoint()
	}
}

// cacheFinalState adds all the computed tokens of an allocation that is about to be freed.
func (m *kvCacheManager) cacheFinalState(a *allocation, key cacheKey, condition hitCondition) {
	m.cacheBlocks(a, key, resumePoint{position: a.computedCount, condition: condition, slot: a.slot})
}

// free releases the blocks of a, and evicts until the prefix cache is within its budget.
func (m *kvCacheManager) free(a *allocation) {
	m.slots.decRef(a.slot)
	for i, group := range m.groups {
		group.decRef(a.tables[i].pages...)
		for group.Window == 0 && group.usage.Cached > m.budget.Pages {
			m.evictLeaf()
		}
	}
}
