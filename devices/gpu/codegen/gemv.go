package codegen

// gemvConfig configures Gemv in gemv.cuh.
type gemvConfig struct {
	Weights            weightLayout
	Operand            OperandType // unused with F32 weights
	ElementAccumulator cType
	TileShape          tileShape
	WarpTileN          int
	MatricesPerBlock   int
	KTilesPerSlice     int  // a warp accumulates this many K tiles before it stores a partial sum
	PrefetchL2         bool // prefetch the block's weights while the previous kernel runs
	DoubleBuffer       bool // load the next K tile before multiplying the current one; doubles the weight registers
}

func (m *matmul) selectGEMV(kernel Kernel) gemvConfig {
	const (
		maxPrefetchBytes = 96 << 10 // per block; more would delay the previous kernel
		registersPerSM   = 64 << 10
	)
	registersPerThread := registersPerSM / (kernel.Threads * kernel.BlocksPerSM)
	return gemvConfig{
		Weights:            m.weightLayout(),
		Operand:            m.g.target.OperandType,
		ElementAccumulator: "float",
		TileShape:          m.tileShape(),
		WarpTileN:          m.warpTileN(),
		MatricesPerBlock:   m.matricesPerBlock,
		KTilesPerSlice:     m.chooseKTilesPerSlice(kernel.Threads / warpSize),
		PrefetchL2:         m.expertIDs == nil && m.warpTilesPerBlock*m.warpTileBytes() <= maxPrefetchBytes && m.isMemoryBound(),
		DoubleBuffer:       registersPerThread >= 128 && m.tileM <= 8 && !m.isF32(),
	}
}

// declareGEMV declares the block's Gemv as the variable gemv, and returns the name of its partial sums.
// nTile is an expression for the block's index along N.
func (m *matmul) declareGEMV(w *kernelWriter, config gemvConfig, nTile string) (partials string) {
	weights := "{" + m.formatWeights(w) + "}"
	warpOp := "F32WarpOp"
	switch {
	case m.isF32():
	case m.g.isBatch1():
		warpOp = "Batch1WarpOp"
		weights = "{" + weights + "}" // the base class
	default:
		warpOp = "BatchedWarpOp"
		weights = "{" + weights + "}"
		w.kernel.UsesMMA = true
	}
	w.includeHeader("gemv")
	w.writeLine("Gemv<%s, %s> gemv({%s}, %s);", warpOp, w.declareConfig(config), weights, nTile)
	return w.declareVariable("%s", w.allocateShared("float", m.sliceCount(config.KTilesPerSlice)*m.partialBytes()))
}

// sliceCount returns the number of K slices in a block.
func (m *matmul) sliceCount(kTilesPerSlice int) int {
	return m.warpTilesPerBlock * m.matricesPerBlock * ceilDiv(m.kTileCount(), kTilesPerSlice)
}

// partialBytes returns the size of one K slice's partial sums.
func (m *matmul) partialBytes() int { return 4 * m.tileM * m.warpTileN() * m.fusedCount() }

// partialsBudget returns the shared memory bytes that a block may use for partial sums.
func (m *matmul) partialsBudget() int {
	if m.g.isBatch1() && m.activationLayout().rowBytes() > m.g.target.SharedBytes/2 {
		return 4 << 10 // the activations need the rest
	}
	return min(m.tileM*6<<10+10<<10, 36<<10)
}

func (m *matmul) maxWarpTilesPerBlock() int {
	return max(1, min(m.warpTileCount(), m.partialsBudget()/m.partialBytes()/m.matricesPerBlock))
}

// chooseKTilesPerSlice returns the largest slice that minimizes the main-loop iterations of the busiest warp.
func (m *matmul) chooseKTilesPerSlice(warpCount int) int {
	best := m.kTileCount()
	minIterations := 0
	for kTiles := m.kTileCount(); kTiles >= 1; kTiles-- {
		sliceCount := m.sliceCount(kTiles)
		if sliceCount*m.partialBytes() > m.partialsBudget() {
			break
		}
		if iterations := ceilDiv(sliceCount, warpCount) * kTiles; minIterations == 0 || iterations < minIterations {
			best = kTiles
			minIterations = iterations
		}
	}
	return best
}

// balanceWarpTiles sets each matmul's warpTilesPerBlock so that all blocks read about the same number
// of weight bytes: the smallest number for which the total of countBlocks is at most maxBlocks.
func balanceWarpTiles(matmuls []*matmul, maxBlocks int, countBlocks func(*matmul) int) {
	for bytes := 1; ; bytes += bytes/64 + 1 {
		blockCount := 0
		allAtMaximum := true
		for _, m := range matmuls {
			m.warpTilesPerBlock = min(max(1, bytes/m.warpTileBytes()), m.maxWarpTilesPerBlock())
			blockCount += countBlocks(m)
			allAtMaximum = allAtMaximum && m.warpTilesPerBlock == m.maxWarpTilesPerBlock()
		}
		if blockCount <= maxBlocks || allAtMaximum {
			return
		}
	}
}
