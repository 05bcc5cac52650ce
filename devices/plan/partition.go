package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Target is an executor of partitions: a device, or one kind of graph on a device.
type Target struct {
	// Accepts reports whether a node may run on the target. It is not called for replicated nodes.
	Accepts func(*Node) bool
	// SingleNode gives each node a partition of its own, together with the nodes replicated into it.
	SingleNode bool
	// RunsLast delays the target's nodes until all nodes that do not depend on them have run.
	RunsLast bool
}

// PartitionPolicy controls Entry.Partition.
type PartitionPolicy struct {
	Targets []Target
	// ReplicateInputs gives each partition its own input nodes, for targets that all receive the batch.
	ReplicateInputs bool
	// SinkUnaryOps moves a unary op that every target accepts, such as a norm, to the partition of its
	// first consumer. It can fuse there, and its input (the residual stream) is usually transferred anyway.
	SinkUnaryOps bool
}

// Partition is a subgraph that runs as a unit on one target.
//
// Only floats are transferred between partitions. Constants, indices and KV cache writes are replicated
// into each partition that reads them, so expert ids are recomputed from the router's scores.
type Partition struct {
	Target int     // index in PartitionPolicy.Targets
	Nodes  []*Node // copies of the entry's nodes, and OpTransfer nodes, in topological order
	// Outputs holds those outputs of the entry that the partition computes.
	Outputs map[string]*Node
	// Receives lists its OpTransfer nodes, and Sends the nodes that later partitions receive.
	Receives, Sends []*Node

	copies map[*Node]*Node // by Origin
}

// Results returns the nodes in Sends or Outputs, once each, in order.
func (p *Partition) Results() []*Node {
	return slices.Compact(sortByID(slices.AppendSeq(slices.Clone(p.Sends), maps.Values(p.Outputs))))
}

// Partitioning is an entry point as a sequence of partitions.
type Partitioning struct {
	Partitions []*Partition // in execution order
	// BufferCount is the number of host buffers that the results of the partitions need.
	BufferCount int

	bufferIndices map[*Node]int // by Origin
}

// BufferIndex returns the host buffer of a node in a partition's Results or Receives. A buffer is reused
// after its last receiver has run; that of an entry's output is not.
func (p *Partitioning) BufferIndex(n *Node) int { return p.bufferIndices[n.Origin] }

// partitioner assigns each node a slot in a round-robin order of the targets: slot s runs on target
// s mod len(Targets). A node's slot is never before the slots of its inputs.
type partitioner struct {
	PartitionPolicy
	entry    *Entry
	slots    []int        // by node ID
	isPinned []bool       // by node ID: some target does not accept the node
	owners   []*Partition // by node ID; nil for a replicated node that is no output
}

// Partition splits an entry from Build among the policy's targets. It returns the Unsupported error of a
// node that no target accepts.
func (e *Entry) Partition(policy PartitionPolicy) (*Partitioning, error) {
	if e.isLowered {
		return nil, fmt.Errorf("entry %q comes from Lower; Partition needs one from Build", e.Name)
	}
	nodeCount := len(e.Nodes)
	p := partitioner{policy, e, make([]int, nodeCount), make([]bool, nodeCount), make([]*Partition, nodeCount)}
	for _, n := range e.Nodes {
		if err := p.assignSlot(n); err != nil {
			return nil, err
		}
	}
	if policy.SinkUnaryOps {
		p.sinkUnaryOps()
	}
	result := &Partitioning{Partitions: p.createPartitions()}
	for _, n := range e.Nodes {
		if !p.isReplicated(n) {
			p.copyInto(p.owners[n.ID], n)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Outputs)) {
		owner := p.owners[e.Outputs[name].ID]
		owner.Outputs[name] = p.copyInto(owner, e.Outputs[name])
	}
	result.assignBuffers()
	return result, nil
}

func (p *partitioner) isReplicated(n *Node) bool {
	return n.Constant != nil || n.Kind != abi.Float || p.ReplicateInputs && n.Op == abi.OpInput
}

// assignSlot gives n the earliest slot that follows its inputs and whose target accepts it.
func (p *partitioner) assignSlot(n *Node) error {
	earliest := 0
	for _, in := range n.In {
		earliest = max(earliest, p.slots[in.ID])
	}
	p.slots[n.ID] = earliest
	if p.isReplicated(n) {
		return nil
	}
	targetCount := len(p.Targets)
	lastRoundStart := len(p.slots) * targetCount // each node advances by less than one round
	var candidates []int
	for slot := earliest; slot < earliest+targetCount; slot++ {
		switch target := p.Targets[slot%targetCount]; {
		case !target.Accepts(n):
		case target.RunsLast:
			candidates = append(candidates, max(slot, lastRoundStart+slot%targetCount))
		default:
			candidates = append(candidates, slot)
		}
	}
	if len(candidates) == 0 {
		return n.Unsupported()
	}
	p.slots[n.ID] = slices.Min(candidates)
	p.isPinned[n.ID] = len(candidates) < targetCount
	return nil
}

func (p *partitioner) sinkUnaryOps() {
	firstUse := map[*Node]int{} // the earliest slot of any consumer
	for _, n := range slices.Backward(p.entry.Nodes) {
		inputs := slices.DeleteFunc(slices.Clone(n.In), func(in *Node) bool { return in.Constant != nil })
		isUnary := len(inputs) == 1 && inputs[0].Size() == n.Size() && n.Class() != abi.Sequence
		if slot, isUsed := firstUse[n]; isUsed && isUnary && !p.isPinned[n.ID] && !p.isReplicated(n) {
			p.slots[n.ID] = slot
		}
		for _, in := range inputs {
			if slot, isUsed := firstUse[in]; !isUsed || p.slots[n.ID] < slot {
				firstUse[in] = p.slots[n.ID]
			}
		}
	}
}

// createPartitions sets owners, and returns the partitions, still empty, in execution order.
func (p *partitioner) createPartitions() (partitions []*Partition) {
	owned := slices.DeleteFunc(slices.Clone(p.entry.Nodes), p.isReplicated)
	for _, n := range p.entry.Outputs {
		if p.isReplicated(n) {
			owned = append(owned, n)
		}
	}
	slices.SortFunc(owned, func(a, b *Node) int { return cmp.Or(p.slots[a.ID]-p.slots[b.ID], a.ID-b.ID) })
	previousSlot := -1
	for _, n := range slices.Compact(owned) {
		slot := p.slots[n.ID]
		target := slot % len(p.Targets)
		if slot != previousSlot || p.Targets[target].SingleNode {
			partitions = append(partitions, &Partition{Target: target, Outputs: map[string]*Node{}, copies: map[*Node]*Node{}})
		}
		p.owners[n.ID] = partitions[len(partitions)-1]
		previousSlot = slot
	}
	return partitions
}

// copyInto returns the node that holds n's value in the partition. On first use it adds a copy of n if
// the partition owns or replicates it, and an OpTransfer otherwise.
func (p *partitioner) copyInto(partition *Partition, n *Node) *Node {
	if local := partition.copies[n]; local != nil {
		return local
	}
	local := &Node{Type: n.Type, At: n.At, Origin: n}
	if owner := p.owners[n.ID]; owner == partition || p.isReplicated(n) {
		*local = *n
		local.Origin = n
		local.In = make([]*Node, len(n.In))
		for i, in := range n.In {
			local.In[i] = p.copyInto(partition, in)
		}
	} else {
		local.Op = OpTransfer
		partition.Receives = append(partition.Receives, local)
		if sent := p.copyInto(owner, n); !slices.Contains(owner.Sends, sent) {
			owner.Sends = append(owner.Sends, sent)
		}
	}
	local.ID = len(partition.Nodes)
	partition.Nodes = append(partition.Nodes, local)
	partition.copies[n] = local
	return local
}

func (p *Partitioning) assignBuffers() {
	lastUse := map[*Node]int{} // by Origin: a partition's index
	for i, partition := range p.Partitions {
		for _, n := range partition.Receives {
			lastUse[n.Origin] = max(lastUse[n.Origin], i)
		}
		for _, n := range partition.Outputs {
			lastUse[n.Origin] = len(p.Partitions)
		}
	}
	p.bufferIndices = map[*Node]int{}
	var freeBuffers []int
	for i, partition := range p.Partitions {
		for _, n := range partition.Results() {
			if len(freeBuffers) == 0 {
				freeBuffers = append(freeBuffers, p.BufferCount)
				p.BufferCount++
			}
			p.bufferIndices[n.Origin] = freeBuffers[0]
			freeBuffers = freeBuffers[1:]
		}
		for _, n := range partition.Receives {
			if lastUse[n.Origin] == i {
				freeBuffers = append(freeBuffers, p.BufferIndex(n))
			}
		}
	}
}
