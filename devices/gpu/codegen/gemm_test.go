package codegen

import (
	"math/rand/v2"
	"testing"
)

// The checks mirror SplitK in gemm.cuh, whose workspace has one slot for each block of a wave.
func TestSplitKCoversEachTileOnceWithinOneWave(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	splitGridCount := 0
	for range 3000 {
		kTiles := 1 + rng.IntN(80)
		rowCount := 1 + rng.IntN(1<<rng.IntN(13))
		p := gemmProblem{tileM: 256, nTiles: 1 + rng.IntN(1<<rng.IntN(10)), kIterations: kTiles, minKTiles: kTiles, waveSize: 1 + rng.IntN(140)}
		grid := p.chooseTileAndSplitK(rowCount)
		lastWaveBegin := (grid.X - 1) / p.waveSize * p.waveSize
		lastWaveSize := grid.X - lastWaveBegin
		activeY := ceilDiv(min(rowCount, p.tileM), p.tileM/grid.Y)
		covers := lastWaveSize%grid.Splits == 0 && lastWaveBegin+lastWaveSize/grid.Splits == p.nTiles*ceilDiv(rowCount, p.tileM)
		fits := grid.Splits == 1 || grid.Splits <= kTiles && (activeY-1)*grid.X+lastWaveSize <= p.waveSize
		if !covers || !fits {
			t.Fatalf("%+v with %d rows has grid %+v: covers is %t, fits is %t", p, rowCount, grid, covers, fits)
		}
		splitGridCount += min(grid.Splits-1, 1)
	}
	if splitGridCount < 300 {
		t.Errorf("%d grids use split-K, expected at least 300", splitGridCount)
	}
}
