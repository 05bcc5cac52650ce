package plan

import "slices"

// Buffer is a request for Size bytes of scratch memory that are live from stage First through stage Last.
type Buffer struct {
	Size        int
	First, Last int
	Offset      int // set by AssignOffsets
}

// AssignOffsets places the buffers in one arena by first fit, so that no two with overlapping lifetimes
// overlap in memory. It returns the arena's size in bytes.
func AssignOffsets(buffers []*Buffer, alignment int) int {
	byStart := slices.Clone(buffers)
	slices.SortStableFunc(byStart, func(a, b *Buffer) int { return a.First - b.First })
	var live []*Buffer // sorted by offset
	size := 0
	for _, b := range byStart {
		live = slices.DeleteFunc(live, func(old *Buffer) bool { return old.Last < b.First })
		insertIndex := 0
		b.Offset = 0
		for ; insertIndex < len(live) && live[insertIndex].Offset < b.Offset+b.Size; insertIndex++ {
			b.Offset = RoundUp(live[insertIndex].Offset+live[insertIndex].Size, alignment)
		}
		live = slices.Insert(live, insertIndex, b)
		size = max(size, b.Offset+b.Size)
	}
	return RoundUp(size, alignment)
}

// RoundUp returns the smallest multiple of unit that is at least n.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
