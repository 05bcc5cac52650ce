package cpu

import (
	"math"
	"sync/atomic"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() { anchorCompilers[abi.OpSelectBlocks] = (*compiler).compileSelectBlocks }

const (
	// indexerChunkBlocks is the number of keys per matmul. It is a multiple of the rows of any page.
	indexerChunkBlocks = 2 * pageTokens
	indexerDotStride   = indexerChunkBlocks + 16
	// indexerTileQueries and indexerTileScores bound the tokens of a tile, which share one pass over the keys.
	indexerTileQueries = 96
	indexerTileScores  = 1 << 19
)

// indexerJob is the op select_blocks.
type indexerJob struct {
	*program
	selection        abi.Type
	q, weights, y    *value // weights may be nil
	keys             blockCache
	headCount        int
	tileTokens       int
	maxBlocks        int
	dotOffsets       []kernels.Offsets
	scores           *value // [tileTokens][maxBlocks] for each worker or, if the tiles are split, for each tile
	tiles            []indexerTile
	splitCount       int            // the tasks of each tile
	unfinishedSplits []atomic.Int32 // by tile
}

// indexerTile is consecutive token rows of one sequence.
type indexerTile struct{ firstRow, rowCount int }

func (c *compiler) compileSelectBlocks(n *plan.Node) job {
	config := &c.model.Config
	j := &indexerJob{
		program: c.program, selection: n.Type, q: c.getValue(n.In[0]), y: c.allocateOutput(n), keys: c.getBlockCache(n.In[1]),
		headCount: n.In[0].Shape[0], maxBlocks: ceilDiv(config.Context, n.BlockTokens()),
		tiles: make([]indexerTile, 0, c.planned.MaxTokens), unfinishedSplits: make([]atomic.Int32, c.threadPool.Size()),
	}
	if len(n.In) > 2 {
		j.weights = c.getValue(n.In[2])
	}
	j.tileTokens = max(1, min(indexerTileQueries/j.headCount, indexerTileScores/j.maxBlocks))
	for query := range j.tileTokens * j.headCount {
		j.dotOffsets = append(j.dotOffsets, kernels.Offsets{4 * query * j.keys.headDim, 4 * query * indexerDotStride})
	}
	j.scores = c.allocateTemporary(c.threadPool.Size(), 4*j.tileTokens*j.maxBlocks)
	c.reserveTemp((len(j.dotOffsets)+1)*indexerDotStride + indexerChunkBlocks*j.keys.headDim)
	return j
}

func (j *indexerJob) prepare() int {
	j.tiles = j.tiles[:0]
	for i, startRow := range j.sequenceStartRows {
		tokenCount := len(j.batch.Sequences[i].Tokens)
		for first := 0; first < tokenCount; first += j.tileTokens {
			j.tiles = append(j.tiles, indexerTile{startRow + first, min(j.tileTokens, tokenCount-first)})
		}
	}
	j.splitCount = max(1, j.threadPool.Size()/len(j.tiles))
	for i := range min(len(j.tiles), len(j.unfinishedSplits)) {
		j.unfinishedSplits[i].Store(int32(j.splitCount))
	}
	return len(j.tiles) * j.splitCount
}

func (j *indexerJob) countVisibleBlocks(row int) int {
	return (j.tokens[row].position + 1) / j.keys.blockTokens
}

func (j *indexerJob) RunTasks(workerIndex, first, end int) {
	w := j.workers[workerIndex]
	for task := first; task < end; task++ {
		tileIndex, split := task/j.splitCount, task%j.splitCount
		tile, scores := j.tiles[tileIndex], w.floatRow(j.scores, workerIndex)
		if j.splitCount > 1 {
			scores = w.floatRow(j.scores, tileIndex)
		}
		if blockCount := j.countVisibleBlocks(tile.firstRow + tile.rowCount - 1); blockCount > j.selection.Last() {
			chunkCount := ceilDiv(blockCount, indexerChunkBlocks)
			for chunk := chunkCount * split / j.splitCount; chunk < chunkCount*(split+1)/j.splitCount; chunk++ {
				j.scoreBlocks(w, tile, scores, chunk*indexerChunkBlocks, min((chunk+1)*indexerChunkBlocks, blockCount))
			}
		}
		if j.splitCount > 1 && j.unfinishedSplits[tileIndex].Add(-1) > 0 {
			continue
		}
		for i := range tile.rowCount {
			row := tile.firstRow + i
			selectLargest(w.indexRow(j.y, row), scores[i*j.maxBlocks:][:j.countVisibleBlocks(row)])
		}
	}
}

// scoreBlocks computes the scores of the blocks [first, end), at most one chunk, for each token of a tile.
func (j *indexerJob) scoreBlocks(w *worker, tile indexerTile, scores []float32, first, end int) {
	zeros, dots := w.temp[:indexerDotStride], w.temp[indexerDotStride:][:len(j.dotOffsets)*indexerDotStride]
	clear(zeros)
	// A page has too few rows for the matmul's panels, so the keys are gathered first.
	keys := kernels.Matrix{Type: j.keys.Type, Rows: end - first, K: j.keys.headDim}
	keys.Data = kernels.View[byte](w.temp[len(zeros)+len(dots):])[:keys.Rows*j.keys.rowBytes]
	s := &j.batch.Sequences[j.tokens[tile.firstRow].sequence]
	for block := first; block < end; block += j.keys.pageRows {
		copy(keys.Data[(block-first)*j.keys.rowBytes:], j.keys.getRows(s, block))
	}
	queries := kernels.View[float32](j.q.data[tile.firstRow*j.q.bytes:])
	w.MatMulF32(w.scratch, keys, queries, dots, j.dotOffsets[:tile.rowCount*j.headCount])
	for i := range tile.rowCount {
		tokenScores := scores[i*j.maxBlocks:][first:end]
		clear(tokenScores)
		for head := range j.headCount {
			headDots, weight := chunkAt(dots, i*j.headCount+head, indexerDotStride)[:keys.Rows], float32(1)
			if j.weights != nil {
				weight = w.floatRow(j.weights, tile.firstRow+i)[head]
			}
			w.Binary(kernels.Maximum, headDots, headDots, zeros)
			w.AddScaled(tokenScores, headDots, weight)
		}
	}
}

// selectLargest writes, in ascending order, the indices of the len(indices) largest scores, or of all if there are
// fewer. A tie goes to the lower index. It is a radix select, and overwrites scores with their sort keys.
func selectLargest(indices []int32, scores []float32) {
	keys := kernels.View[int32](scores)
	if len(keys) <= len(indices) {
		for i := range keys {
			indices[i] = int32(i)
		}
		return
	}
	for i, score := range scores {
		keys[i] = int32(getSortKey(score))
	}
	const digitBits = 8
	threshold, tieCount := uint32(0), len(indices) // the smallest selected key, and how many that equal it are selected
	for shift := 32 - digitBits; shift >= 0; shift -= digitBits {
		var histogram [1 << digitBits]int
		for _, key := range keys {
			if digit := uint32(key)>>shift ^ threshold>>shift; digit < uint32(len(histogram)) {
				histogram[digit]++
			}
		}
		digit := len(histogram) - 1
		for ; histogram[digit] < tieCount; digit-- {
			tieCount -= histogram[digit]
		}
		threshold |= uint32(digit) << shift
	}
	indices = indices[:0]
	for i, key := range keys {
		if uint32(key) == threshold {
			tieCount--
		}
		if uint32(key) > threshold || uint32(key) == threshold && tieCount >= 0 {
			indices = append(indices, int32(i))
		}
	}
}

// getSortKey returns an integer that is ordered as x is, with NaN as −∞.
func getSortKey(x float32) uint32 {
	if x != x {
		x = minusInf
	}
	bits := math.Float32bits(x)
	return bits ^ (uint32(int32(bits)>>31) | 1<<31)
}
