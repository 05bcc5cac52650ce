package plan

import "github.com/archhost/archhost/abi"

// Recurrence describes a linear_recurrence node, or a delta_rule node, which is a special case of one.
type Recurrence struct {
	KeyHeads, KeyDim     int
	ValueHeads, ValueDim int
	HeadsPerKey          int // consecutive value heads that read the same key head
	DecayRank            int // a DecayBy constant
	IsDelta              bool
}

// The ranks of a recurrence's decay.
const (
	DecayByHead    = 1 // [ValueHeads]
	DecayByChannel = 2 // [ValueHeads, KeyDim]
	DecayByElement = 3 // [ValueHeads, ValueDim, KeyDim]
)

// NewRecurrence returns the description of n.
func NewRecurrence(n *Node) Recurrence {
	return Recurrence{
		KeyHeads: n.In[1].Shape[0], KeyDim: n.In[1].Last(), ValueHeads: n.Shape[0], ValueDim: n.Last(),
		HeadsPerKey: max(n.Attrs.Count, 1), DecayRank: len(n.In[3].Shape), IsDelta: n.Attrs.Mode != abi.Additive,
	}
}

// GetKeyHead returns the index of the query and key head that a value head reads.
func (r Recurrence) GetKeyHead(valueHead int) int { return valueHead / r.HeadsPerKey % r.KeyHeads }
