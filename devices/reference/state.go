package reference

import (
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// nodeKey identifies a stateful node.
type nodeKey struct {
	entry string
	node  int
}

// pool holds, for each page or slot in use, the state of every node that has accessed it.
type pool map[int32]map[nodeKey][]float64

// getState returns a node's elements of a page or slot. They start as NaN, which exposes reads of
// uninitialized memory.
func (p pool) getState(index int32, key nodeKey, size int) []float64 {
	if p[index] == nil {
		p[index] = map[nodeKey][]float64{}
	}
	if p[index][key] == nil {
		p[index][key] = slices.Repeat([]float64{math.NaN()}, size)
	}
	return p[index][key]
}

func (p pool) copy(destination, source int32) {
	copies := make(map[nodeKey][]float64, len(p[source]))
	for key, state := range p[source] {
		copies[key] = slices.Clone(state)
	}
	p[destination] = copies
}

// locateState returns the cache group of node i and its element count in one page or slot, which is 0 for a
// stateless node.
func (p *program) locateState(e *entry, i int) (group, size int) {
	n := &e.Nodes[i]
	inputTypes := make([]abi.Type, len(n.Inputs))
	for j, input := range n.Inputs {
		inputTypes[j] = e.types[input]
	}
	kind, _ := devices.GetCacheKind(n.Op, n.Attrs)
	size = n.Op.StateSize(inputTypes, e.types[i])
	if kind != devices.Recurrent {
		size *= devices.CountPageRows(e.types[i])
	}
	return p.config.FindCacheGroup(e.Name, kind), size
}

// getState returns the elements of node i in one page or slot.
func (s *step) getState(i int, index int32) []float64 {
	group, size := s.locateState(s.entry, i)
	return s.pools[group].getState(index, nodeKey{s.Name, i}, size)
}

// getCachedRow returns the KV cache row of the store node i for a position of a sequence.
func (s *step) getCachedRow(i int, seq sequence, position int) []float64 {
	group, _ := s.locateState(s.entry, i)
	pages, size := seq.PageTables[group], s.types[i].Size()
	return s.getState(i, pages[position/devices.PageTokens])[position%devices.PageTokens/s.types[i].BlockTokens()*size:][:size]
}

// writeKVCache writes a sequence's rows, rounded to the configured KV cache format.
func (s *step) writeKVCache(i int, seq sequence) {
	n := &s.Nodes[i]
	format := s.config.KeyType
	if n.Mode == abi.Values {
		format = s.config.ValueType
	}
	if s.types[i].Last()%format.BlockWeights() != 0 {
		format = quant.F16
	}
	for t := range seq.Tokens {
		if (seq.Position+t+1)%s.types[i].BlockTokens() != 0 {
			continue
		}
		x := s.row(n.Inputs[0], seq.firstToken+t)
		rounded := constant{format: format, data: make([]byte, format.Bytes(len(x)))}
		quant.Encode(format, rounded.data, convertSlice[float32](x))
		copy(s.getCachedRow(i, seq, seq.Position+t), rounded.decode(0, len(x)))
	}
}

// runRecurrence calls update for each token row of a sequence in order, with the recurrent state of node i.
func (s *step) runRecurrence(i int, seq sequence, update func(state []float64, row int)) {
	state := s.getState(i, seq.StateSlot)
	if seq.Position == 0 {
		clear(state)
	}
	for t := range seq.Tokens {
		update(state, seq.firstToken+t)
		if t < len(seq.Checkpoints) && seq.Checkpoints[t] != devices.NoSlot {
			copy(s.getState(i, seq.Checkpoints[t]), state)
		}
	}
}
