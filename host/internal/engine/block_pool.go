package engine

import (
	"math/bits"

	"github.com/archhost/archhost/devices"
)

// noBlock stands for an absent page or slot.
const noBlock = devices.NoPage

// blockPool allocates the blocks of one cache group: KV cache pages or recurrent state slots.
// A block is free when its activeRefCount and cacheRefCount are both 0.
type blockPool struct {
	groupIndex     int      // in devices.Config.CacheGroups
	activeRefCount []int32  // by block: references from running sequences
	cacheRefCount  []int32  // by block: references from the prefix cache
	freeBits       []uint64 // one bit for each block
	firstFreeWord  int      // every word of freeBits before this index is 0
	usage          BlockUsage
}

func newBlockPool(groupIndex int, group devices.CacheGroup, blockBytes int64) blockPool {
	blockCount := group.BlockCount
	p := blockPool{
		groupIndex:     groupIndex,
		activeRefCount: make([]int32, blockCount),
		cacheRefCount:  make([]int32, blockCount),
		freeBits:       make([]uint64, (blockCount+63)/64),
		usage:          BlockUsage{Kind: group.Kind, Total: blockCount, Bytes: blockBytes},
	}
	for block := range blockCount {
		p.freeBits[block/64] |= 1 << (block % 64)
	}
	return p
}

// countAvailable returns the number of blocks that are free or evictable.
func (p *blockPool) countAvailable() int { return p.usage.Total - p.usage.Active }

// isFull reports whether no block is free.
func (p *blockPool) isFull() bool { return p.usage.Active+p.usage.Cached == p.usage.Total }

// allocate references the free block with the lowest index, since a device commits memory from
// index 0 up. The pool must not be full.
func (p *blockPool) allocate() int32 {
	for p.freeBits[p.firstFreeWord] == 0 {
		p.firstFreeWord++
	}
	block := int32(p.firstFreeWord*64 + bits.TrailingZeros64(p.freeBits[p.firstFreeWord]))
	p.incRef(block)
	return block
}

// The reference counting methods skip noBlock, so a nil pool accepts it.
func (p *blockPool) incRef(blocks ...int32)      { p.addRefs(blocks, 1, 0) }
func (p *blockPool) decRef(blocks ...int32)      { p.addRefs(blocks, -1, 0) }
func (p *blockPool) incCacheRef(blocks ...int32) { p.addRefs(blocks, 0, 1) }
func (p *blockPool) decCacheRef(blocks ...int32) { p.addRefs(blocks, 0, -1) }

func (p *blockPool) addRefs(blocks []int32, activeDelta, cacheDelta int32) {
	for _, block := range blocks {
		if block != noBlock {
			p.updateUsage(block, -1)
			p.activeRefCount[block] += activeDelta
			p.cacheRefCount[block] += cacheDelta
			p.updateUsage(block, 1)
		}
	}
}

// updateUsage adds a block to the active, cached or free set that its reference counts select. With
// a sign of -1 it removes the block from that set.
func (p *blockPool) updateUsage(block int32, sign int) {
	switch {
	case p.activeRefCount[block] > 0:
		p.usage.Active += sign
	case p.cacheRefCount[block] > 0:
		p.usage.Cached += sign
	default:
		p.freeBits[block/64] ^= 1 << (block % 64)
		p.firstFreeWord = min(p.firstFreeWord, int(block/64))
	}
}
