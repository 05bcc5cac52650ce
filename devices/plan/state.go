package plan

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// State is a node's byte range in every KV cache page or recurrent state slot of a cache group. The device
// chooses the layout within the range.
type State struct {
	Group int // index in Config.CacheGroups
	// PageTable is the index of Group in Entry.PagedGroups, for a KV cache.
	PageTable     int
	Type          quant.Type
	Offset, Bytes int
}

// stateAlignment is a multiple, in bytes, of a cache line and of a GPU's widest load.
const stateAlignment = 256

// layOutState appends a region for each stateful node of e to the blocks of its cache group.
func (m *Model) layOutState(e *Entry) error {
	e.RecurrentGroup = -1
	var reusable []*Node // an encoder's layers share their KV cache regions
	for _, n := range e.Nodes {
		kind, isStateful := devices.GetCacheKind(n.Op, n.Attrs)
		if !isStateful {
			continue
		}
		s := State{Group: m.Config.FindCacheGroup(e.Name, kind), Type: quant.F32}
		if s.Group < 0 || n.Attrs.Window > m.Config.CacheGroups[s.Group].Window {
			return fmt.Errorf("invalid Config: CacheGroups has no group for %v", n)
		}
		if kind == devices.Recurrent {
			s.Bytes = s.Type.Bytes(n.stateSize())
			e.RecurrentGroup = s.Group
		} else {
			s.Type = m.selectCacheType(n)
			s.Bytes = s.Type.Bytes(devices.CountPageRows(n.Type) * n.stateSize())
			if !slices.Contains(e.PagedGroups, s.Group) {
				e.PagedGroups = append(e.PagedGroups, s.Group)
			}
			s.PageTable = slices.Index(e.PagedGroups, s.Group)
		}
		s.Offset = m.BlockBytes[s.Group]
		if e.Name == abi.EntryImage && e.needsWholeSequence && kind != devices.Recurrent {
			if i := e.findDeadCache(n, s, reusable); i >= 0 {
				s.Offset = reusable[i].State.Offset
				reusable = slices.Delete(reusable, i, i+1)
			}
			reusable = append(reusable, n)
		}
		m.BlockBytes[s.Group] = max(m.BlockBytes[s.Group], s.Offset+RoundUp(s.Bytes, stateAlignment))
		n.State = &s
	}
	return nil
}

func (n *Node) stateSize() int {
	inputTypes := make([]abi.Type, len(n.In))
	for i, in := range n.In {
		inputTypes[i] = in.Type
	}
	return n.Op.StateSize(inputTypes, n.Type)
}

func (m *Model) selectCacheType(store *Node) quant.Type {
	t := m.Config.KeyType
	if store.Attrs.Mode == abi.Values {
		t = m.Config.ValueType
	}
	if store.Last()%t.BlockWeights() != 0 {
		return quant.F16
	}
	return t
}

// Footprint returns the block size of each cache group; the device adds weights and scratch.
func (m *Model) Footprint() (f devices.Footprint) {
	for _, bytes := range m.BlockBytes {
		f.BlockBytes = append(f.BlockBytes, int64(bytes))
	}
	return f
}

// PageRange returns the range [first, end) of a sequence's page table for a group that a step may access.
func (m *Model) PageRange(s *devices.Sequence, group int) (first, end int) {
	first = m.Config.CacheGroups[group].FindFirstLivePage(s.Position)
	return first, RoundUp(s.Position+len(s.Tokens), devices.PageTokens) / devices.PageTokens
}
