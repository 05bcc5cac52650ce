package codegen

import (
	"fmt"

	"github.com/archhost/archhost/abi"
)

// emitBatchedMatmuls emits a stage's matmuls for steps of several tokens. Matmuls with the same M tiles share a kernel.
func (g *generator) emitBatchedMatmuls(matmuls []*matmul) error {
	for len(matmuls) > 0 {
		var grouped, remaining []*matmul
		for _, m := range matmuls {
			if len(grouped) < maxMatmulsPerKernel && m.canShareKernel(matmuls[0]) {
				grouped = append(grouped, m)
			} else {
				remaining = append(remaining, m)
			}
		}
		if err := g.emitBatchedKernel(grouped); err != nil {
			return err
		}
		matmuls = remaining
	}
	return nil
}

func (m *matmul) canShareKernel(other *matmul) bool {
	return m.op == other.op && m.rowsPerToken == other.rowsPerToken && m.expertSort == other.expertSort &&
		m.tileM == other.tileM && m.isF32() == other.isF32()
}

func (m *matmul) selectBlocksPerSM() int {
	switch {
	case m.usesGEMM:
		return 256 / m.tileM
	case m.tileM == 8 && m.op != abi.OpMatMul && !m.isF32():
		return 3 // these blocks are short, so a higher occupancy hides their start-up latency
	}
	return 2
}

// emitBatchedKernel emits one kernel, whose grid is [M tiles, the N tiles of all matmuls].
func (g *generator) emitBatchedKernel(matmuls []*matmul) error {
	const threads = 256
	first := matmuls[0]
	rows := first.group.Rows
	kind := "GEMV"
	if first.usesGEMM {
		kind = "GEMM"
	}
	label := fmt.Sprintf("%s %s tile_m=%d", kind, formatList(matmuls, (*matmul).label), first.tileM)
	w := g.newKernelWriter(label, threads, first.selectBlocksPerSM())
	chooseWarpTilesPerBlock(w, matmuls)
	problem := newGEMMProblem(matmuls, w.waveSize())

	w.includeHeader("matmul")
	w.writeLine("const int output_tile = %s, m_tile_index = output_tile / %d;", first.declareOutputTile(w), problem.nTiles)
	first.declareMTile(w)
	w.writeLine("if (m_tile.count <= 0) return args.wait_for_inputs();")
	firstNTile := 0
	for _, m := range matmuls {
		w.sharedOffset = 0
		w.writeLine("if (const int n_tile = output_tile %% %d - %d; n_tile >= 0 && n_tile < %d) {", problem.nTiles, firstNTile, m.nTileCount())
		if m.usesGEMM {
			m.emitGEMM(w, m.selectGEMM(w.kernel))
		} else {
			m.emitBatchedGEMV(w, m.selectGEMV(w.kernel))
		}
		w.writeLine("}")
		firstNTile += m.nTileCount()
	}
	return w.appendLaunch(func(s Shape) Grid {
		if first.supportsSplitK() {
			return problem.chooseTileAndSplitK(s.rowCount(rows) * first.rowsPerToken)
		}
		return Grid{X: problem.nTiles * first.maxMTiles(s.rowCount(rows)), Y: 1}
	})
}

// declareMTile declares the variables m_tile and m_offset.
func (m *matmul) declareMTile(w *kernelWriter) {
	w.writeLine("const int m_size = %d / grid_dim_y(), m_offset = block_idx_y() * m_size;", m.tileM)
	rowCount := formatRowCount(m.group.Rows)
	switch {
	case m.expertSort != nil:
		w.writeLine("args.wait_for_inputs();")
		w.writeLine("const MTile m_tile = %s->m_tile(m_tile_index);", m.expertSort.declare(w))
	case m.op == abi.OpMatMulHeads:
		w.writeLine("const MTile m_tile = head_m_tile<%s>(m_tile_index, %s);", w.declareConfig(headTiling{TileM: m.tileM, Heads: m.rowsPerToken}), rowCount)
	default:
		w.writeLine("const MTile m_tile = dense_m_tile<%d>(m_tile_index, %s * %d).slice(m_offset, m_size);", m.tileM, rowCount, m.rowsPerToken)
	}
}

// chooseWarpTilesPerBlock sets the N tile of each of a kernel's matmuls.
func chooseWarpTilesPerBlock(w *kernelWriter, matmuls []*matmul) {
	// The main-loop iterations that amortize a block's start-up.
	const (
		minGEMMIterations = 8
		minGEMVIterations = 6
	)
	first := matmuls[0]
	warps := w.warpCount()
	if first.expertSort == nil && first.isMemoryBound() {
		balanceWarpTiles(matmuls, w.waveSize()/first.maxMTiles(first.tileM), (*matmul).nTileCount)
		return
	}
	for _, m := range matmuls {
		switch {
		case !m.usesGEMM:
			m.warpTilesPerBlock = min(m.maxWarpTilesPerBlock(), warps*ceilDiv(minGEMVIterations, m.kTileCount()))
		case m.expertSort != nil:
			m.warpTilesPerBlock = warps * min(ceilDiv(minGEMMIterations, m.kTileCount()), ceilDiv(m.warpTileCount(), warps))
		default:
			m.warpTilesPerBlock = warps
		}
	}
}

// formatWaitForInputs returns the statement that waits for the previous kernel, unless declareMTile has waited.
func (m *matmul) formatWaitForInputs() string {
	if m.expertSort != nil {
		return ""
	}
	return "args.wait_for_inputs();"
}

func (m *matmul) emitBatchedGEMV(w *kernelWriter, config gemvConfig) {
	partials := m.declareGEMV(w, config, "n_tile")
	matrixIndex := w.declareVariable("broadcast(m_tile.matrix)")
	w.writeLine("gemv.start_loads(%s);", matrixIndex)
	w.writeLine("%s", m.formatWaitForInputs())
	var x string
	if m.isF32() {
		x = w.declareVariable("matrix_reader<float, %d>(%s)", m.k, w.nodeAddress(m.x))
	} else {
		x = m.activations.declare(w)
	}
	rowsPerInputRow := 1
	if m.broadcastsInput() {
		rowsPerInputRow = m.rowsPerToken
	}
	w.writeLine("gemv.main_loop(%s, %s, %s, [=](int, int i) { return m_tile.row(min_of(i, m_tile.count - 1)) / %d; });", partials, matrixIndex, x, rowsPerInputRow)
	compute, store := m.declareEpilogue(w.fusePrologue(m.group), m.group.Anchors, m.group.Epilogue, nil)
	w.writeLine("gemv.epilogue(%s, m_tile.count, [&](int i, int n, auto reduce) { const int m = m_tile.row(i); %s(m, n, %s(m, n, reduce(0))); });",
		partials, store, compute)
}
