package kernels

// tiling splits tokens into the minimum count of nearly equal tiles: largerCount of size+1, then the rest of size.
type tiling struct{ count, largerCount, size int }

func splitIntoTiles(tokens, maxSize int) tiling {
	count := (tokens + maxSize - 1) / maxSize
	return tiling{count, tokens % count, tokens / count}
}

// forEachRun calls yield for each run of equal tiles, with its first token, tile size and tile count.
func (t tiling) forEachRun(yield func(first, size, count int)) {
	if t.largerCount > 0 {
		yield(0, t.size+1, t.largerCount)
	}
	yield(t.largerCount*(t.size+1), t.size, t.count-t.largerCount)
}
