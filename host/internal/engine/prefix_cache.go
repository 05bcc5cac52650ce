package engine

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/archhost/archhost/devices"
)

// prefixCache is a radix tree of the token sequences whose cache blocks are retained for reuse.
//
// Full attention can resume from any prefix of its pages. A sliding window or a recurrent state
// cannot be truncated, so a model with either resumes only from a state checkpoint.
//
// A resume point is a leaf without tokens, below the node at whose end it is. It has its own pages and
// LRU position, so a sequence that only passes through that node does not change when it is evicted.
// Otherwise a client could store a guess, and see from its eviction whether another's prompt matches it.
//
// Invariants:
//   - A node lies within one page, and its pages hold the rows from that page's start to the node's end.
//   - Only a node's first position can have an extra key.
//   - A parent was used more recently than its children, so the least recently used node is a leaf.
//   - Unless supportsTruncation, every leaf is a resume point with a checkpoint.
type prefixCache struct {
	groups []*kvCacheGroup
	slots  *blockPool // nil for a model without recurrent state

	root            cacheNode
	lru             list.List // of *cacheNode, most recently used first
	checkpointNodes []*cacheNode
	clock           int // counts the checkpoints saved
}

// kvCacheGroup is the pool of pages for the attention layers that share one page table.
type kvCacheGroup struct {
	blockPool
	devices.CacheGroup
}

type cacheNode struct {
	parent       *cacheNode
	edge         edge // the key of this node in parent.children
	children     map[edge]*cacheNode
	tokens       []int32
	end          int          // the position after the last token
	pages        []int32      // by group; noBlock for a sliding-window group
	resumeLeaves []*cacheNode // the resume points at end
	lruElement   *list.Element

	// Only for a resume point.
	condition      hitCondition
	isHighPriority bool
	checkpoint     *checkpoint
}

// checkpoint is the state that cannot be truncated, as it was at a node's end.
type checkpoint struct {
	slot        int32
	windowPages [][]int32 // by group: the pages inside the sliding window
	lastUsed    int       // a value of prefixCache.clock
}

// countPages returns the number of pages that hold tokenCount positions.
func countPages(tokenCount int) int {
	return (tokenCount + devices.PageTokens - 1) / devices.PageTokens
}

// roundDownToPage returns the last page boundary at or before a position.
func roundDownToPage(position int) int { return position - position%devices.PageTokens }

// supportsTruncation reports whether a sequence can resume from a prefix without a checkpoint.
func (c *prefixCache) supportsTruncation() bool {
	return c.slots == nil && !slices.ContainsFunc(c.groups, func(g *kvCacheGroup) bool { return g.Window > 0 })
}

// match returns the length of the longest prefix of key in the tree, and the node in which it ends.
func (c *prefixCache) match(key cacheKey) (last *cacheNode, length int) {
	last = &c.root
	for length == last.end && length < len(key.tokens) {
		edge, tokens := key.getSegment(length)
		child := last.children[edge]
		if child == nil {
			break
		}
		last = child
		length += countCommonTokens(child.tokens, tokens)
	}
	return last, length
}

// findLongestHit returns the node from which a sequence may resume, or the root. Its last token is
// never part of the hit, since the step needs that token's outputs. matchLength is that of match.
func (c *prefixCache) findLongestHit(key cacheKey, serial int64) (hit *cacheNode, matchLength int) {
	n, matchLength := c.match(key)
	supportsTruncation := c.supportsTruncation()
	for ; n != &c.root; n = n.parent {
		if n.end > min(matchLength, len(key.tokens)-1) {
			continue
		}
		if supportsTruncation && n.end%devices.PageTokens == 0 {
			break
		}
		for _, leaf := range n.resumeLeaves {
			if leaf.condition.admits(key.tokens[n.end:], serial) {
				return leaf, matchLength
			}
		}
	}
	return n, matchLength
}

// insert records that the page tables hold the KV cache of key, and returns the node that ends with key.
func (c *prefixCache) insert(key cacheKey, tables []pageTable) *cacheNode {
	last, length := c.match(key)
	if length < last.end {
		last = c.split(last, length)
	}
	for last.end < len(key.tokens) {
		edge, tokens := key.getSegment(last.end)
		tokens = tokens[:min(len(tokens), devices.PageTokens-last.end%devices.PageTokens)]
		child := &cacheNode{
			edge:   edge,
			tokens: slices.Clone(tokens),
			end:    last.end + len(tokens),
			pages:  slices.Repeat([]int32{noBlock}, len(c.groups)),
		}
		child.lruElement = c.lru.PushBack(child)
		last.addChild(child)
		last = child
	}
	// Existing nodes move to the new pages too, so that only resume points retain the pages copied from.
	for i, group := range c.groups {
		for n := last; n != &c.root && group.Window == 0; n = n.parent {
			page := tables[i].pages[countPages(n.end)-1]
			group.incCacheRef(page)
			group.decCacheRef(n.pages[i])
			n.pages[i] = page
		}
	}
	c.touch(last)
	return last
}

// splitPath returns the node that ends at a position on the path to n, splitting one if necessary.
func (c *prefixCache) splitPath(n *cacheNode, position int) *cacheNode {
	for n.parent.end >= position {
		n = n.parent
	}
	if n.end > position {
		return c.split(n, position)
	}
	return n
}

// split inserts a parent above n that ends at a position inside n, and returns it.
func (c *prefixCache) split(n *cacheNode, position int) *cacheNode {
	headLength := position - n.parent.end
	head := &cacheNode{edge: n.edge, tokens: n.tokens[:headLength], end: position, pages: slices.Clone(n.pages)}
	head.lruElement = c.lru.InsertBefore(head, n.lruElement)
	for i, group := range c.groups {
		group.incCacheRef(head.pages[i])
	}
	n.tokens = n.tokens[headLength:]
	n.edge = edge{token: n.tokens[0]}
	n.parent.addChild(head)
	head.addChild(n)
	return head
}

func (n *cacheNode) addChild(child *cacheNode) {
	if n.children == nil {
		n.children = map[edge]*cacheNode{}
	}
	n.children[child.edge] = child
	child.parent = n
}

// touch marks the path to last as used, and with it two high-priority resume points: the first, which
// other conversations share, and the latest, to which a template rolls back after a run of tool calls.
func (c *prefixCache) touch(last *cacheNode) {
	var first, latest *cacheNode
	for n := last; n != &c.root; n = n.parent {
		for _, leaf := range n.resumeLeaves {
			if leaf.isHighPriority {
				first = leaf
				latest = cmp.Or(latest, leaf)
			}
		}
	}
	if first != nil {
		c.markUsed(first)
		c.markUsed(latest)
	}
	for n := last; n != &c.root; n = n.parent {
		c.markUsed(n)
	}
}

func (c *prefixCache) markUsed(n *cacheNode) {
	c.lru.MoveToFront(n.lruElement)
	if n.checkpoint != nil {
		n.checkpoint.lastUsed = c.clock
	}
}

// addResumeLeaf stores a resume point of a sequence at the end of n, unless one there subsumes it.
func (c *prefixCache) addResumeLeaf(n *cacheNode, point resumePoint, key cacheKey, tables []pageTable) {
	if n.end%devices.PageTokens == 0 {
		if c.supportsTruncation() {
			return
		}
		point.condition = hitCondition{}
	}
	index := slices.IndexFunc(n.resumeLeaves, func(leaf *cacheNode) bool {
		return leaf.condition.subsumes(point.condition, key.tokens[n.end:])
	})
	if index < 0 {
		index = len(n.resumeLeaves)
		n.resumeLeaves = append(n.resumeLeaves, c.newResumeLeaf(n, point, tables))
	}
	leaf := n.resumeLeaves[index]
	leaf.isHighPriority = leaf.isHighPriority || point.isHighPriority
	c.lru.MoveAfter(leaf.lruElement, n.lruElement)
	if leaf.checkpoint != nil {
		c.clock++
		leaf.checkpoint.lastUsed = c.clock
	}
}

// newResumeLeaf references the blocks that a sequence needs to resume at the end of parent, which
// insert has just moved to the pages of tables.
func (c *prefixCache) newResumeLeaf(parent *cacheNode, point resumePoint, tables []pageTable) *cacheNode {
	leaf := &cacheNode{parent: parent, end: parent.end, pages: slices.Clone(parent.pages), condition: point.condition}
	leaf.lruElement = c.lru.PushBack(leaf)
	for i, group := range c.groups {
		group.incCacheRef(leaf.pages[i])
	}
	if c.supportsTruncation() {
		return leaf
	}
	leaf.checkpoint = &checkpoint{slot: point.slot, windowPages: make([][]int32, len(c.groups))}
	c.slots.incCacheRef(point.slot)
	for i, group := range c.groups {
		if group.Window > 0 {
			pages := slices.Clone(tables[i].pages[group.FindFirstLivePage(leaf.end):countPages(leaf.end)])
			group.incCacheRef(pages...)
			leaf.checkpoint.windowPages[i] = pages
		}
	}
	c.checkpointNodes = append(c.checkpointNodes, leaf)
	return leaf
}

func (n *cacheNode) isLeaf() bool { return len(n.children)+len(n.resumeLeaves) == 0 }

// evictLeaf evicts the least recently used node.
func (c *prefixCache) evictLeaf() { c.evict(c.lru.Back().Value.(*cacheNode)) }

// evictCheckpoint evicts the oldest checkpoint. Those of high priority age more slowly.
func (c *prefixCache) evictCheckpoint() {
	const lowPriorityAgeFactor = 8
	computeAge := func(n *cacheNode) int {
		age := c.clock - n.checkpoint.lastUsed
		if n.isHighPriority {
			return age
		}
		return age * lowPriorityAgeFactor
	}
	c.evict(slices.MaxFunc(c.checkpointNodes, func(a, b *cacheNode) int { return computeAge(a) - computeAge(b) }))
}

// evict removes the leaf n, and then the ancestors that are unusable without its checkpoint.
func (c *prefixCache) evict(n *cacheNode) {
	if n.checkpoint != nil {
		c.slots.decCacheRef(n.checkpoint.slot)
		for i, group := range c.groups {
			group.decCacheRef(n.checkpoint.windowPages[i]...)
		}
		c.checkpointNodes = slices.DeleteFunc(c.checkpointNodes, func(other *cacheNode) bool { return other == n })
	}
	for ; n != &c.root && n.isLeaf(); n = n.parent {
		for i, group := range c.groups {
			group.decCacheRef(n.pages[i])
		}
		c.lru.Remove(n.lruElement)
		if len(n.tokens) > 0 {
			delete(n.parent.children, n.edge)
		} else {
			n.parent.resumeLeaves = slices.DeleteFunc(n.parent.resumeLeaves, func(leaf *cacheNode) bool { return leaf == n })
		}
		if c.supportsTruncation() {
			return
		}
	}
}

func (c *prefixCache) evictAll() {
	for c.lru.Len() > 0 {
		c.evictLeaf()
	}
}
