package codegen

import (
	"math"

	"github.com/archhost/archhost/abi"
)

// gemmConfig configures gemm in gemm.cuh.
type gemmConfig struct {
	Weights            weightLayout
	Activations        activationLayout
	Operand            OperandType
	ElementAccumulator cType
	TileShape          tileShape
	Stages             int // of the activation pipeline
	RegistersPerThread int // the limit at the kernel's occupancy
}

func (m *matmul) selectGEMM(kernel Kernel) gemmConfig {
	return gemmConfig{
		Weights:            m.weightLayout(),
		Activations:        m.activationLayout(),
		Operand:            m.g.target.OperandType,
		ElementAccumulator: "float",
		TileShape:          m.tileShape(),
		Stages:             6,
		RegistersPerThread: 256 / kernel.BlocksPerSM,
	}
}

func (m *matmul) emitGEMM(w *kernelWriter, config gemmConfig) {
	const (
		stageRowBytes = 128 // SWIZZLE_ROW_BYTES in gemm.cuh
		barrierBytes  = 8
	)
	weights := m.formatWeights(w)
	w.includeHeader("gemm")
	stages := w.allocateShared("char", config.Stages*config.TileShape.M*stageRowBytes)
	barriers := w.allocateShared("MBarrier", 2*config.Stages*barrierBytes)
	kPartition := "NoSplitK{}"
	if m.supportsSplitK() {
		kPartition = "split_k"
	}
	compute, store := m.declareEpilogue(w.fusePrologue(m.group), m.group.Anchors, m.group.Epilogue, nil)
	w.writeLine("gemm<%s>({{%s}}, %s, n_tile, m_tile_index, m_offset, m_tile, %s, %s, %s, [&] { %s }, %s, %s);",
		w.declareConfig(config), weights, m.activations.declare(w), kPartition, stages, barriers, m.formatWaitForInputs(), compute, store)
}

// supportsSplitK reports whether the launch may use split-K and smaller M tiles to fill the GPU.
func (m *matmul) supportsSplitK() bool { return m.usesGEMM && m.op == abi.OpMatMul }

// waveSize returns the number of the kernel's blocks that the GPU runs concurrently.
func (w *kernelWriter) waveSize() int { return w.kernel.BlocksPerSM * w.g.target.SMCount }

// declareOutputTile returns an expression for the block's x index in a grid without split-K. If the
// matmul supports split-K, it declares the variable split_k.
func (m *matmul) declareOutputTile(w *kernelWriter) string {
	if !m.supportsSplitK() {
		return "block_idx_x()"
	}
	w.includeHeader("gemm")
	warpsPerWave := w.waveSize() * w.warpCount()
	workspace := m.g.allocateTemporary(warpsPerWave * 16 * m.tileM * 4) // [warps, 16, tileM] F32
	w.writeLine("const SplitK<%d> split_k(args.header.splits, %s, %s);", w.waveSize(), w.bufferAddress(workspace), w.zerosAddress(4*warpsPerWave))
	return "split_k.output_tile"
}

// gemmProblem is the size of a GEMM kernel's work, apart from M.
type gemmProblem struct {
	tileM       int
	nTiles      int // over all of the kernel's matmuls
	kIterations int // main-loop iterations of the matmul that has the most
	minKTiles   int // the smallest K among the matmuls, in K tiles
	waveSize    int
}

func newGEMMProblem(matmuls []*matmul, waveSize int) gemmProblem {
	problem := gemmProblem{tileM: matmuls[0].tileM, minKTiles: math.MaxInt, waveSize: waveSize}
	for _, m := range matmuls {
		problem.nTiles += m.nTileCount()
		problem.kIterations = max(problem.kIterations, m.kTileCount()*m.activationLayout().Terms)
		problem.minKTiles = min(problem.minKTiles, m.kTileCount())
	}
	return problem
}

// chooseTileAndSplitK returns the launch grid with the lowest estimated latency for rowCount activation rows.
// Grid.Y subdivides each M tile, at the cost of dequantizing the weights once for each part. Grid.Splits is
// the last wave's split-K count, at the cost of a reduction.
func (p gemmProblem) chooseTileAndSplitK(rowCount int) Grid {
	const (
		minTileM  = 64
		maxSplits = 8
		// Costs are in units of one activation row's time in one main-loop iteration.
		dequantizeCost = 48
		blockOverhead  = 300
		reduceOverhead = 200
	)
	outputTiles := p.nTiles * ceilDiv(rowCount, p.tileM)
	var best Grid
	minCost := math.MaxInt
	for tileM := p.tileM; tileM >= minTileM; tileM /= 2 {
		mmaM := tileM
		for mmaM > minTileM && mmaM/2 >= rowCount {
			mmaM /= 2
		}
		blockCost := func(iterations int) int { return blockOverhead + 2*mmaM + iterations*(mmaM+dequantizeCost) }
		fullWaves := (p.nTiles*ceilDiv(rowCount, tileM) - 1) / p.waveSize
		lastWaveTiles := outputTiles - fullWaves*p.waveSize
		// SplitK derives the last wave from gridDim.x, so with subdivided M tiles all blocks must fit in one wave.
		splitBlocks := lastWaveTiles
		if tileM < p.tileM {
			splitBlocks = outputTiles * ceilDiv(min(rowCount, p.tileM), tileM)
		}
		for splits := 1; splits == 1 || splits <= min(maxSplits, p.minKTiles) && splitBlocks*splits <= p.waveSize; splits++ {
			cost := fullWaves*blockCost(p.kIterations) + blockCost(ceilDiv(p.kIterations, splits))
			if splits > 1 {
				cost += reduceOverhead + splits*mmaM*4/5
			}
			if cost < minCost {
				best = Grid{X: outputTiles + lastWaveTiles*(splits-1), Y: p.tileM / tileM, Splits: splits}
				minCost = cost
			}
		}
	}
	return best
}
