package tokenizer

import (
	"container/heap"
	"slices"
)

// mergeQueue is a priority queue of symbol positions, ordered by rank and then by position. A merge nearly
// always creates pairs of higher rank, so one bucket for each rank keeps the time linear in the text. The heap
// holds only the buckets' ranks, and the few pairs whose rank is at most that of the current bucket.
type mergeQueue struct {
	rank    uint32
	current []int32
	buckets map[uint32]*[]int32
	heap    keyHeap // rank<<32 | position; the position wholeBucket represents all of buckets[rank]
}

const wholeBucket = 1<<32 - 1

func makeQueueKey(rank, position uint32) uint64 { return uint64(rank)<<32 | uint64(position) }

func (q *mergeQueue) push(rank uint32, position int32) {
	switch {
	case rank == noRank:
	case rank <= q.rank && q.current != nil:
		heap.Push(&q.heap, makeQueueKey(rank, uint32(position)))
	default:
		list := q.buckets[rank]
		if list == nil {
			list = new([]int32)
			q.buckets[rank] = list
			heap.Push(&q.heap, makeQueueKey(rank, wholeBucket))
		}
		*list = append(*list, position)
	}
}

func (q *mergeQueue) pop() (rank uint32, position int32, ok bool) {
	for {
		if len(q.current) > 0 && (len(q.heap) == 0 || makeQueueKey(q.rank, uint32(q.current[0])) < q.heap[0]) {
			position = q.current[0]
			q.current = q.current[1:]
			return q.rank, position, true
		}
		if len(q.heap) == 0 {
			return 0, 0, false
		}
		key := heap.Pop(&q.heap).(uint64)
		rank = uint32(key >> 32)
		if uint32(key) != wholeBucket {
			return rank, int32(key), true
		}
		q.rank = rank
		q.current = *q.buckets[rank]
		delete(q.buckets, rank)
		slices.Sort(q.current)
	}
}

type keyHeap []uint64

func (h keyHeap) Len() int           { return len(h) }
func (h keyHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h keyHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *keyHeap) Push(key any)      { *h = append(*h, key.(uint64)) }

func (h *keyHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
