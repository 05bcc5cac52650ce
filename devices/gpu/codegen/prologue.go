package codegen

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// maxNodesPerKernel bounds one kernel's source size and argument count.
const maxNodesPerKernel = 48

const rowKernelThreads = 256

// emitStagePrologue emits the kernels that precede a stage's anchor ops in steps of several tokens: the
// elementwise and row-wise ops, the sorts by expert, and the packing of each matmul's activations.
func (g *generator) emitStagePrologue(stage *plan.Stage, rows abi.Rows, matmuls []*matmul) error {
	nodes := slices.DeleteFunc(slices.Clone(stage.Prologue), func(n *plan.Node) bool { return n.Rows != rows })
	var pending []*packedActivations
	for _, m := range matmuls {
		pending = m.assignActivations(pending)
	}
	for chunk := range slices.Chunk(nodes, maxNodesPerKernel) {
		isLastChunk := chunk[len(chunk)-1] == nodes[len(nodes)-1]
		var ready, deferred []*packedActivations
		for _, a := range pending {
			// Activations in expert order depend on the sort, which depends on these nodes.
			if a.key.expertSort == nil && (isLastChunk || slices.Contains(chunk, a.key.source)) {
				ready = append(ready, a)
			} else {
				deferred = append(deferred, a)
			}
		}
		if err := g.emitRowKernel(rows, chunk, ready); err != nil {
			return err
		}
		pending = deferred
	}
	for _, m := range matmuls {
		if m.expertSort != nil && !m.expertSort.emitted {
			if err := g.emitExpertSort(m.expertSort); err != nil {
				return err
			}
		}
	}
	for chunk := range slices.Chunk(pending, maxNodesPerKernel) {
		if err := g.emitRowKernel(rows, nil, chunk); err != nil {
			return err
		}
	}
	return nil
}

// emitUnfusedPrologue emits the prologue of a group that has no anchor, or whose anchor cannot fuse it.
// Outside batch-1 decode, emitStagePrologue has done that already.
func (g *generator) emitUnfusedPrologue(group *plan.FusionGroup) error {
	if !g.isBatch1() {
		return nil
	}
	for chunk := range slices.Chunk(group.Prologue, maxNodesPerKernel) {
		if err := g.emitRowKernel(group.Rows, chunk, nil); err != nil {
			return err
		}
	}
	return nil
}

// emitRowKernel emits a kernel whose x index is the row. The block with y index 0 computes nodes and packs the
// activations that come from them. Further blocks along y pack the activations that are in memory already.
func (g *generator) emitRowKernel(rows abi.Rows, nodes []*plan.Node, activations []*packedActivations) error {
	w := g.newKernelWriter("pack activations", rowKernelThreads, 2)
	computeBlocks := min(len(nodes), 1)
	if len(nodes) > 0 {
		w.kernel.Label = fmt.Sprintf("%s to %s", nodes[0].Op, nodes[len(nodes)-1].Op)
	}
	if len(nodes) > 0 && g.isMemoryBound(rows) {
		// With few rows most SMs are idle, so larger blocks reduce the latency.
		w.kernel.Threads = 2 * rowKernelThreads
		w.kernel.BlocksPerSM = 1
	}
	w.writeLine("const int row = block_idx_x();")
	w.writeLine("if (row >= %s) return args.wait_for_inputs();", formatRowCount(rows))

	packBlocks := 0
	w.writeLine("if (block_idx_y() >= %d) {", computeBlocks)
	w.writeLine("args.wait_for_inputs();")
	for _, a := range activations {
		if !slices.Contains(nodes, a.key.source) {
			a.emitPack(w.newRowWriter("row", rows, nil), fmt.Sprintf("grid_y_for<%d, /*FIRST_Y=*/%d>", a.packCallCount(), computeBlocks))
			packBlocks = max(packBlocks, ceilDiv(a.packCallCount(), w.kernel.Threads))
		}
	}
	w.writeLine("return;")
	w.writeLine("}")

	r := w.newRowWriter("row", rows, nodes)
	r.ownsRow = true
	r.waitForInputs()
	r.computeNodes()
	for _, n := range nodes {
		if n.Kind != abi.History && hasExternalUser(n, nodes, activations) {
			r.storeNode(n)
		}
	}
	for _, a := range activations {
		if slices.Contains(nodes, a.key.source) {
			a.emitPack(r, fmt.Sprintf("block_for<%d>", a.packCallCount()))
		}
	}
	maxBlocks := 4 * g.target.SMCount
	return w.appendLaunch(func(s Shape) Grid {
		rowCount := s.rowCount(rows)
		return Grid{X: rowCount, Y: computeBlocks + min(packBlocks, ceilDiv(maxBlocks, max(rowCount, 1)))}
	})
}

// hasExternalUser reports whether n is read other than by nodes or through activations.
func hasExternalUser(n *plan.Node, nodes []*plan.Node, activations []*packedActivations) bool {
	return n.Output || slices.ContainsFunc(n.Users, func(user *plan.Node) bool {
		packsForUser := func(a *packedActivations) bool { return a.key.source == n && slices.Contains(a.users, user) }
		return !slices.Contains(nodes, user) && !slices.ContainsFunc(activations, packsForUser)
	})
}
