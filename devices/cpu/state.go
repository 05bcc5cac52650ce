package cpu

import (
	"errors"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
)

// statePool holds KV cache pages or recurrent state slots, in chunks that are mapped on first use.
type statePool struct {
	itemBytes, itemsPerChunk int
	chunks                   [][]byte
}

func newStatePool(itemBytes, items int) statePool {
	const chunkBytes = 64 << 20
	itemsPerChunk := max(1, min(items, chunkBytes/max(1, itemBytes)))
	return statePool{itemBytes, itemsPerChunk, make([][]byte, (items+itemsPerChunk-1)/itemsPerChunk)}
}

// commit maps the chunks of the given items. plan must have validated the indices; NoSlot is skipped.
func (s *statePool) commit(from *mappings, indices ...int32) (err error) {
	for _, i := range indices {
		if i < 0 {
			continue
		}
		if chunk := &s.chunks[int(i)/s.itemsPerChunk]; *chunk == nil {
			*chunk, err = from.allocate(s.itemsPerChunk * s.itemBytes)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *statePool) getItem(i int32) []byte {
	return s.chunks[int(i)/s.itemsPerChunk][int(i)%s.itemsPerChunk*s.itemBytes:][:s.itemBytes]
}

func (p *program) commitState(e *plan.Entry, b *devices.Batch) (err error) {
	for i := range b.Sequences {
		s := &b.Sequences[i]
		for _, group := range e.PagedGroups {
			first, end := p.model.PageRange(s, group)
			err = errors.Join(err, p.pools[group].commit(&p.memory, s.PageTables[group][first:end]...))
		}
		if e.RecurrentGroup >= 0 {
			slots := &p.pools[e.RecurrentGroup]
			err = errors.Join(err, slots.commit(&p.memory, s.StateSlot), slots.commit(&p.memory, s.Checkpoints...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// getStateBytes returns a node's byte range of a page or slot.
func (p *program) getStateBytes(s *plan.State, index int32) []byte {
	return p.pools[s.Group].getItem(index)[s.Offset:][:s.Bytes]
}

func (p *program) Copy(group int, to, from int32) error {
	p.stepMutex.Lock()
	defer p.stepMutex.Unlock()
	if p.workers == nil {
		return errClosed
	}
	if err := p.model.CheckIndices(group, to, from); err != nil {
		return err
	}
	s := &p.pools[group]
	if err := s.commit(&p.memory, to, from); err != nil {
		return err
	}
	copy(s.getItem(to), s.getItem(from))
	return nil
}
