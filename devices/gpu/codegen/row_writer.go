package codegen

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// rowWriter writes the elementwise and row-wise ops of one row, which one block runs, into a kernel. Each node
// becomes a reader (see common.cuh), and is materialized only if recomputing it would cost more.
type rowWriter struct {
	w     *kernelWriter
	g     *generator
	row   string // an expression for the row index
	rows  abi.Rows
	nodes []*plan.Node
	token string // the name of the row's Token
	// ownsRow is true if no other block computes this row, so that scratch memory can spill to the arena.
	ownsRow bool
	// vectorOffsets has the norms of which the block reads only one vector, with the name of that vector's offset.
	vectorOffsets map[*plan.Node]string
	// partialCopiers has the inputs of which the block reads only a part, with the function that stages that part.
	partialCopiers map[*plan.Node]string

	readers           map[*plan.Node]string
	stagedFrequencies map[constantKey]string // RoPE frequencies in shared memory
	costs             map[*plan.Node]int     // per element, in loads; absent means 1
	stagedBytes       int                    // shared memory for inputs
	scratchBytes      int                    // shared memory for intermediate results
	hasPendingCopies  bool
}

func (w *kernelWriter) newRowWriter(row string, rows abi.Rows, nodes []*plan.Node) *rowWriter {
	r := &rowWriter{
		w: w, g: w.g, row: row, rows: rows, nodes: nodes,
		readers: map[*plan.Node]string{}, stagedFrequencies: map[constantKey]string{}, costs: map[*plan.Node]int{},
	}
	if rows == abi.TokenRows && len(nodes) > 0 {
		r.token = w.declareVariable("step.token(%s)", row)
	}
	return r
}

// fusePrologue returns the writer of a group's prologue inside its anchor's kernel. Outside batch-1
// decode an earlier kernel has run the prologue, so the writer has no nodes and only reads memory.
func (w *kernelWriter) fusePrologue(group *plan.FusionGroup) *rowWriter {
	if !w.g.isBatch1() {
		return w.newRowWriter("0", group.Rows, nil)
	}
	if len(group.Prologue) > maxNodesPerKernel {
		w.setError(fmt.Errorf("%w: the fused prologue has %d nodes, must have at most %d", errResourceLimit, len(group.Prologue), maxNodesPerKernel))
	}
	return w.newRowWriter("0", group.Rows, group.Prologue)
}

// listOperands returns the inputs that n reads through readers: all but its tables.
func listOperands(n *plan.Node) []*plan.Node {
	switch n.Op {
	case abi.OpGather:
		return n.In[1:]
	case abi.OpRope, abi.OpRopeAxes:
		return n.In[:1]
	}
	return n.In
}

// listInputs returns the values that nodes read through readers and that this kernel does not compute.
func (r *rowWriter) listInputs(nodes []*plan.Node) []*plan.Node {
	var inputs []*plan.Node
	for _, n := range nodes {
		for _, in := range listOperands(n) {
			if root := in.ViewSource(); !slices.Contains(nodes, root) && !slices.Contains(r.nodes, root) {
				inputs = append(inputs, root)
			}
		}
	}
	return inputs
}

// isReadyBeforeWait reports whether n is complete before the previous kernel is, so that under
// programmatic dependent launch it can be read before the grid dependency wait.
func (r *rowWriter) isReadyBeforeWait(n *plan.Node) bool {
	producerStage, _ := r.g.schedule.Lifetime(n.ViewSource())
	return producerStage < 0 || producerStage+2 <= r.g.stage
}

// waitForInputs waits for the previous kernel. Before and after the wait it starts copying the nodes'
// inputs and extraInputs to shared memory, so that their latencies overlap.
func (r *rowWriter) waitForInputs(extraInputs ...*plan.Node) {
	inputs := append(r.listInputs(r.nodes), extraInputs...)
	for _, n := range inputs {
		if r.isReadyBeforeWait(n) {
			r.stageInput(n)
		}
	}
	for _, n := range r.nodes {
		if n.Op != abi.OpRope && n.Op != abi.OpRopeAxes {
			continue
		}
		if key := newRopeTableKey(n); r.stagedFrequencies[key] == "" && n.In[1].Size() <= abi.MaxHeadWidth {
			r.stagedFrequencies[key] = r.copyToShared("copy_to_shared", "u64", 8*n.In[1].Size(), r.w.ropeFrequenciesAddress(n))
		}
	}
	r.w.writeLine("args.wait_for_inputs();")
	for _, n := range inputs {
		r.stageInput(n)
	}
}

// stageInput starts copying n's row to shared memory if it is aligned and fits, and reports whether n has a reader.
func (r *rowWriter) stageInput(n *plan.Node) bool {
	n = n.ViewSource()
	if r.readers[n] != "" || slices.Contains(r.nodes, n) {
		return r.readers[n] != ""
	}
	bytes := 4 * n.Size()
	isAligned := n.Size()%4 == 0 || r.g.isBatch1() || n.Constant != nil
	hasBuffer := tokenFields[n.Op] == "" && n.Kind != abi.History
	maxStagedBytes := r.g.target.SharedBytes * 2 / 5
	if r.g.config.savesSharedMemory {
		maxStagedBytes /= 4
	}
	if !hasBuffer || !isAligned || r.stagedBytes+bytes > maxStagedBytes {
		return false
	}
	copier := cmp.Or(r.partialCopiers[n], "copy_to_shared")
	r.readers[n] = r.w.declareVariable("array_reader(%s)", r.copyToShared(copier, formatElementType(n), bytes, r.formatRowPointer(n)))
	return true
}

func (r *rowWriter) copyToShared(copier, elementType string, bytes int, source string) (destination string) {
	destination = r.w.declareVariable("%s", r.w.allocateShared(elementType, bytes))
	r.w.writeLine("%s<%d>(%s, %s);", copier, bytes/4, destination, source)
	r.stagedBytes += bytes
	r.hasPendingCopies = true
	return destination
}

// waitForCopies makes the staged inputs readable.
func (r *rowWriter) waitForCopies() {
	if r.hasPendingCopies {
		r.w.writeLine("cp_async_wait_all();")
		r.w.writeLine("sync_block();")
		r.hasPendingCopies = false
	}
}

func (r *rowWriter) formatRowPointer(n *plan.Node) string {
	switch {
	case n.Constant != nil:
		return fmt.Sprintf("aligned<float>(%s)", r.w.floatsAddress(n))
	case r.g.isBatch1():
		return fmt.Sprintf("aligned<%s>(%s)", formatElementType(n), r.w.nodeAddress(n))
	}
	row := r.row
	if n.Rows != r.rows { // an output row reads its token's row
		row = fmt.Sprintf("step.output(%s).token", r.row)
	}
	return fmt.Sprintf("row_pointer<%s, %d>(%s, %s)", formatElementType(n), n.Size(), r.w.nodeAddress(n), row)
}

// tokenFields has the field of Token that holds each op's value, for the ops that need no buffer.
var tokenFields = map[abi.Op]string{abi.OpTokens: "id", abi.OpPositions: "position"}

// reader returns the name of the reader of n's row.
func (r *rowWriter) reader(n *plan.Node) string {
	n = n.ViewSource()
	switch {
	case r.readers[n] != "":
	case tokenFields[n.Op] != "":
		r.readers[n] = r.w.declareVariable("%s(%s)", r.matrixReader(n), r.row)
	default:
		r.readers[n] = r.w.declareVariable("RowReader<%s, %d>{%s}", formatElementType(n), n.Size(), r.formatRowPointer(n))
	}
	return r.readers[n]
}

// matrixReader returns the name of a reader of all of n's rows, for an anchor op or an epilogue.
func (r *rowWriter) matrixReader(n *plan.Node) string {
	n = n.ViewSource()
	switch {
	case tokenFields[n.Op] != "":
		return r.w.declareVariable("[&step](int row) { return broadcast(step.token(row).%s); }", tokenFields[n.Op])
	case n.Constant != nil || r.g.isBatch1():
		return r.w.declareVariable("broadcast(%s)", r.reader(n))
	}
	return r.w.declareVariable("matrix_reader<%s, %d>(%s)", formatElementType(n), n.Size(), r.w.nodeAddress(n))
}

// allocateScratch returns memory that the block keeps until the kernel ends: shared memory, or else the arena.
func (r *rowWriter) allocateScratch(elementType string, bytes int) string {
	if !r.ownsRow || r.scratchBytes+bytes <= r.g.target.SharedBytes/3 {
		r.scratchBytes += bytes
		return r.w.declareVariable("%s", r.w.allocateShared(elementType, bytes))
	}
	rowBytes := plan.RoundUp(bytes, 16)
	buffer := r.g.allocateTemporary(rowBytes * r.g.maxRows(r.rows))
	return r.w.declareVariable("aligned<%s>(%s + (u64)%s * %d)", elementType, r.w.bufferAddress(buffer), r.row, rowBytes)
}

// computeNodes writes the writer's nodes.
func (r *rowWriter) computeNodes() {
	if len(r.nodes) > 0 {
		r.waitForCopies()
	}
	for _, n := range r.nodes {
		if n.Kind == abi.History {
			r.w.writeLine("%s.append(%s.pages[%d], %[2]s.position, %[4]s);", r.w.declareKVCache(n), r.token, n.State.PageTable, r.reader(n.In[0]))
			continue
		}
		r.readers[n], r.costs[n] = r.declareOp(n)
		if r.shouldMaterialize(n) {
			scratch := r.allocateScratch(formatElementType(n), 4*n.Size())
			r.copyRow(n, scratch)
			r.w.writeLine("sync_block();")
			r.readers[n] = r.w.declareVariable("array_reader(%s)", scratch)
			r.costs[n] = 1
		}
	}
}

// shouldMaterialize compares recomputing n for each read with a round trip through memory and a barrier.
func (r *rowWriter) shouldMaterialize(n *plan.Node) bool {
	const (
		barrierCost   = 24
		maxInlineCost = 64 // bounds the size of an inlined expression
	)
	readCount := 0
	if r.g.schedule.IsLiveOut(n) {
		readCount++
	}
	for _, user := range n.Users {
		if slices.Contains(r.nodes, user) {
			readCount += countReadsPerElement(n, user)
		}
	}
	return (readCount-1)*(r.costs[n]-1) > barrierCost || r.costs[n] > maxInlineCost
}

func (r *rowWriter) copyRow(n *plan.Node, destination string) {
	r.w.writeLine("block_for<%d>([&](int i) { %s[i] = %s(i); });", n.Size(), destination, r.reader(n))
}

// storeNode writes n's row to its buffer.
func (r *rowWriter) storeNode(n *plan.Node) { r.copyRow(n, r.formatRowPointer(n)) }

// storeLiveOut stores the values of a fused prologue that later stages read. Every block has computed
// them, so only the one whose blockIndex expression is 0 stores them.
func (r *rowWriter) storeLiveOut(blockIndex string) { r.storeLiveOutInParts(blockIndex, 1) }

// storeLiveOutInParts is storeLiveOut with the blocks in [0, blockCount) storing one part of each value each.
func (r *rowWriter) storeLiveOutInParts(blockIndex string, blockCount int) {
	for _, n := range r.nodes {
		if n.Kind != abi.History && r.g.schedule.IsLiveOut(n) && !r.g.stored[n] {
			r.g.stored[n] = true
			partSize := min(plan.RoundUp(ceilDiv(n.Size(), blockCount), warpSize), n.Size())
			r.w.writeLine("if (%s < %d) block_for<%d>([&](int j) { if (const int i = %[1]s * %[3]d + j; i < %d) %s[i] = %s(i); });",
				"("+blockIndex+")", ceilDiv(n.Size(), partSize), partSize, n.Size(), r.formatRowPointer(n), r.reader(n))
		}
	}
}
