package npu

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/devices/plan"
)

// partitionKind is the plan.Target of a partition. The kinds are scheduled round-robin, in this order.
type partitionKind int

const (
	// inputKind copies the batch's inputs, on the host.
	inputKind partitionKind = iota
	// matMulKind takes the token rows of all sequences together.
	matMulKind
	// recurrentKind takes one sequence, with its recurrent state as graph inputs and outputs.
	recurrentKind
	// attentionKind is one attention node with its KV cache writes. It has no weights, so all layers
	// share its compiled graphs.
	attentionKind
	// pickKind gathers the output rows, on the host.
	pickKind
	// outputKind takes the output rows of all sequences together.
	outputKind
	kindCount
)

func (k partitionKind) runsOnHost() bool { return k == inputKind || k == pickKind }

func (k partitionKind) accepts(n *plan.Node) bool {
	switch {
	case n.Op == abi.OpInput:
		return k == inputKind
	case n.Op == abi.OpPick:
		return k == pickKind
	case n.Rows == abi.OutputRows:
		return k == outputKind
	case n.Class() == abi.MatMul:
		return k == matMulKind
	case n.Op.State() == abi.Recurrent:
		return k == recurrentKind
	case n.Op == abi.OpAttention:
		return k == attentionKind
	}
	return k == matMulKind || k == recurrentKind
}

func isSupported(n *plan.Node) bool {
	return n.Op == abi.OpInput || n.Op == abi.OpPick || operators[n.Op] != nil && n.Attrs.Mode != abi.Bidirectional
}

// entry is a partitioned entry point.
type entry struct {
	partitions []*partition   // in execution order
	outputs    map[string]int // an index in program.buffers, by output name
	planned    *plan.Entry
}

// partition is the work of one NPU dispatch, or of the host between two dispatches.
type partition struct {
	*plan.Partition
	kind          partitionKind
	computed      []*plan.Node // Nodes without constants and transfers
	results       []*plan.Node
	bufferIndices []int // in program.buffers, by Node.ID; set for Receives and results

	window     int   // the sliding window of attention, or 0
	kvLengths  []int // the KV lengths that it is compiled for, ascending; only 0 without attention
	portOffset int   // the byte offset of its graph inputs and outputs in program.ports
	// graphs is indexed like kvLengths, and then like graphRowCounts.
	graphs [][2]*graph
}

// graph is a partition compiled for one static shape, with a callback for each input and each output.
type graph struct {
	ort.Graph
	rowCount, kvLength          int
	inputWriters, outputReaders []func(*dispatch, []float32)
}

func partitionEntry(planned *plan.Entry) (*entry, error) {
	var policy plan.PartitionPolicy
	for kind := range kindCount {
		policy.Targets = append(policy.Targets, plan.Target{Accepts: kind.accepts, SingleNode: kind == attentionKind, RunsLast: kind == pickKind})
	}
	partitioning, err := planned.Partition(policy)
	if err != nil {
		return nil, err
	}
	e := &entry{planned: planned, outputs: map[string]int{}}
	for _, source := range partitioning.Partitions {
		p := &partition{Partition: source, kind: partitionKind(source.Target), results: source.Results()}
		p.computed = slices.DeleteFunc(slices.Clone(p.Nodes), func(n *plan.Node) bool { return n.Constant != nil || n.Op == plan.OpTransfer })
		p.bufferIndices = make([]int, len(p.Nodes))
		for _, n := range slices.Concat(p.Receives, p.results) {
			p.bufferIndices[n.ID] = partitioning.BufferIndex(n)
		}
		for name, n := range p.Outputs {
			e.outputs[name] = p.bufferIndices[n.ID]
		}
		e.partitions = append(e.partitions, p)
	}
	return e, nil
}

func (p *partition) String() string {
	first, last := p.computed[0], p.computed[len(p.computed)-1]
	return fmt.Sprintf("the partition from %s at %q to %s at %q", first.Op, first.At, last.Op, last.At)
}

// viewFloats reinterprets little-endian bytes, which the allocator has aligned, as float32.
func viewFloats(data []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/4)
}
