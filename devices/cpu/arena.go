package cpu

import "github.com/archhost/archhost/devices/plan"

const alignment = 64

// arena is one allocation, in which values with disjoint lifetimes share memory.
type arena struct {
	bytes  int
	values []*value
}

// add assigns offsets to the values of one entry point.
func (a *arena) add(values []*value) {
	a.bytes = max(a.bytes, assignOffsets(values))
	a.values = append(a.values, values...)
}

func (a *arena) allocate(from *mappings) error {
	memory, err := from.allocate(a.bytes)
	if err != nil {
		return err
	}
	for _, v := range a.values {
		v.data = memory[v.Offset:][:v.Size]
	}
	return nil
}

// assignOffsets sets each value's Offset, and returns the total size in bytes.
func assignOffsets(values []*value) int {
	buffers := make([]*plan.Buffer, len(values))
	for i, v := range values {
		buffers[i] = &v.Buffer
	}
	return plan.AssignOffsets(buffers, alignment)
}
