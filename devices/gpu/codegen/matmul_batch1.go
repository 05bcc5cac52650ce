package codegen

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// batch1Threads fill an SM's register file at 128 registers each. Smaller blocks would let the next kernel
// launch earlier, but the block scheduler then puts two on one SM and leaves other SMs idle.
const batch1Threads = 512

// batch1ActivationsConfig configures Batch1Activations in matmul.cuh.
type batch1ActivationsConfig struct {
	Layout activationLayout
	Rows   int
}

// sharedBytes returns sizeof(Batch1Activations): the packed rows, their group sums, and the zeros.
func (c batch1ActivationsConfig) sharedBytes() int {
	groupSumBytes := 4 * plan.RoundUp(c.Layout.K, tileK) / 16
	return c.Rows*(c.Layout.rowBytes()+groupSumBytes) + 16*(32*c.Layout.Terms+8)
}

// emitBatch1Matmuls emits a stage's matmuls for one token. The blocks of each kernel are divided among its matmuls.
func (g *generator) emitBatch1Matmuls(all []*matmul) error {
	for matmuls := range slices.Chunk(all, maxMatmulsPerKernel) {
		balanceWarpTiles(matmuls, g.target.SMCount, (*matmul).countBatch1Blocks)
		w := g.newKernelWriter("GEMV "+formatList(matmuls, (*matmul).label), batch1Threads, 1)
		blockCount := 0
		for _, m := range matmuls {
			w.sharedOffset = 0
			w.writeLine("if (const int block = block_idx_x() - %d; block >= 0 && block < %d) {", blockCount, m.countBatch1Blocks())
			m.emitBatch1GEMV(w, m.selectGEMV(w.kernel))
			w.writeLine("}")
			blockCount += m.countBatch1Blocks()
		}
		if err := w.appendLaunch(gridPerRow(matmuls[0].group.Rows, blockCount)); err != nil {
			return err
		}
	}
	return nil
}

func (m *matmul) countBatch1Blocks() int { return m.rowsPerToken / m.matricesPerBlock * m.nTileCount() }

func (m *matmul) emitBatch1GEMV(w *kernelWriter, config gemvConfig) {
	w.writeLine("const int m = block / %d;", m.nTileCount())
	partials := m.declareGEMV(w, config, fmt.Sprintf("block %% %d", m.nTileCount()))
	r := w.fusePrologue(m.group)

	// Weight loads start as soon as the matrix is known: before the wait, unless the expert ids are not ready.
	matrixIndex := ""
	startLoads := func(index string) {
		matrixIndex = w.declareVariable("[=](int matrix) { return %s; }", index)
		w.writeLine("gemv.start_loads(%s);", matrixIndex)
	}
	startExpertLoads := func() {
		r.waitForCopies()
		startLoads(r.reader(m.expertIDs) + "(m + matrix)")
	}
	switch {
	case m.op == abi.OpMatMul && m.matricesPerBlock > 1:
		startLoads("matrix")
	case m.op == abi.OpMatMul:
		startLoads("0")
	case m.op == abi.OpMatMulHeads:
		startLoads("m")
	case r.isReadyBeforeWait(m.expertIDs) && r.stageInput(m.expertIDs):
		startExpertLoads()
	}
	convs := w.declareFusedConvs(m.group)
	r.partialCopiers = m.selectPartialCopiers(r)
	r.waitForInputs(m.listSideInputs(r)...)

	// An input that is in global memory is packed while the prologue's copies are in flight.
	x := ""
	if !slices.Contains(m.group.Prologue, m.x) && r.readers[m.x] == "" {
		x = m.declareBatch1Activations(r)
	}
	if matrixIndex == "" && !slices.Contains(m.group.Prologue, m.expertIDs) {
		startExpertLoads()
	}
	r.computeNodes()
	if matrixIndex == "" {
		startExpertLoads()
	}
	if x == "" {
		r.waitForCopies()
		x = m.declareBatch1Activations(r)
	}
	if !m.isF32() {
		w.writeLine("sync_block();")
	}
	r.storeLiveOutInParts("block", m.countBatch1Blocks())
	xRow := "matrix"
	if m.broadcastsInput() {
		xRow = "0"
	} else if m.isF32() {
		xRow = "m + matrix"
	}
	for _, conv := range convs {
		w.writeLine("%s.prefetch_channels(block * %d, %[2]d);", conv, config.TileShape.N)
	}
	w.writeLine("gemv.main_loop(%s, %s, %s, [=](int matrix, int) { return %s; });", partials, matrixIndex, x, xRow)
	m.emitBatch1Epilogue(r, partials)
}

// listSideInputs returns what the group reads from earlier stages, apart from the anchor's X.
func (m *matmul) listSideInputs(r *rowWriter) []*plan.Node {
	isAnchor := func(n *plan.Node) bool { return slices.Contains(m.group.Anchors, n) }
	inputs := r.listInputs(slices.DeleteFunc(m.group.Nodes(), isAnchor))
	inputs = slices.DeleteFunc(inputs, isAnchor)
	if m.expertIDs != nil {
		inputs = append(inputs, m.expertIDs)
	}
	return inputs
}

// selectPartialCopiers returns the side inputs that only the epilogue reads, one element for each of its results.
// A block needs only its own columns of those.
func (m *matmul) selectPartialCopiers(r *rowWriter) map[*plan.Node]string {
	const vectorElements = 4
	if m.n%vectorElements != 0 || m.tileShape().N%vectorElements != 0 {
		return nil
	}
	epilogue := slices.Concat(m.group.Epilogue, m.group.ReductionEpilogue)
	copiers := map[*plan.Node]string{}
	for _, in := range m.listSideInputs(r) {
		readsOtherColumns := func(user *plan.Node) bool {
			isElementwise := slices.Contains(epilogue, user) && user.Class() == abi.Elementwise && user.Size() == in.Size()
			return !isElementwise && slices.ContainsFunc(user.In, func(operand *plan.Node) bool { return operand.ViewSource() == in })
		}
		if !slices.ContainsFunc(slices.Concat(m.group.Prologue, m.group.Nodes()), readsOtherColumns) {
			copiers[in] = "gemv.copy_columns"
		}
	}
	return copiers
}

// declareBatch1Activations packs the block's rows of X into shared memory. For F32 weights it returns a matrix reader.
func (m *matmul) declareBatch1Activations(r *rowWriter) string {
	w := r.w
	x := r.reader(m.x)
	if m.isF32() {
		return w.declareVariable("[=](int row) { return [=](int k) { return %s(row * %d + k); }; }", x, m.k)
	}
	config := batch1ActivationsConfig{Layout: m.activationLayout(), Rows: m.matricesPerBlock}
	start := fmt.Sprintf("m * %d", m.k)
	if m.broadcastsInput() {
		config.Rows = 1
		start = "0"
	}
	activations := w.declareVariable("%s", w.allocateShared("Batch1Activations<"+w.declareConfig(config)+">", config.sharedBytes()))
	w.assertSize("*"+activations, config.sharedBytes())
	w.writeLine("%s->pack(%s, %s);", activations, x, start)
	return activations
}

func (m *matmul) emitBatch1Epilogue(r *rowWriter, partials string) {
	group := m.group
	if group.ExpertReduction == nil {
		compute, store := m.declareEpilogue(r, group.Anchors, group.Epilogue, nil)
		r.w.writeLine("gemv.epilogue(%s, 1, [&](int, int n, auto reduce) { %s(m, n, %s(m, n, reduce(0))); });", partials, store, compute)
		return
	}
	// The expert reduction is fused: one epilogue runs for each expert, and a second one on their sum.
	compute, store := m.declareEpilogue(r, group.Anchors, group.Epilogue, group.ExpertReduction.In[0].ViewSource())
	computeSum, storeSum := m.declareEpilogue(r, []*plan.Node{group.ExpertReduction}, group.ReductionEpilogue, nil)
	r.w.writeLine(`gemv.epilogue(%s, 1, [&](int, int n, auto reduce) {
    Array<float, 1> sum = {};
    _Pragma("unroll 8") for (int expert = 0; expert < %d; expert++) {
      const auto results = %s(expert, n, reduce(expert));
      %s(expert, n, results);
      sum.at[0] += results.at[0];
    }
    %s(0, n, %s(0, n, sum));
  });`, partials, m.matricesPerBlock, compute, store, storeSum, computeSum)
}
