package images

import "image"

// Pixels is an image resized for its Layout. It takes a quarter of the memory of the encoder's input.
type Pixels struct {
	layout *Layout
	// tiled is cut into the tiles of layout.tileGrid, and whole is the last tile.
	tiled, whole *RGB
}

var filtersByName = map[string]filter{"bilinear": bilinearFilter, "bicubic": bicubicFilter, "lanczos": lanczosFilter}

// Resize resizes the image for which l was made.
func (l *Layout) Resize(source *RGB) *Pixels {
	f := filtersByName[l.input.Resize.Filter]
	for _, size := range l.resizeSteps {
		source = source.resize(size, f)
	}
	return &Pixels{layout: l, tiled: source, whole: source.resize(l.tileSize, f)}
}

// CountPixelBytes returns the memory of the result of Resize.
func (l *Layout) CountPixelBytes() int {
	return l.CountTiles() * l.tileSize.X * l.tileSize.Y * channelCount
}

// estimateResizeBytes returns an upper bound of the pixel buffers that Resize allocates.
func (l *Layout) estimateResizeBytes() int {
	pixelCount := 0
	height := l.sourceSize.Y
	for _, size := range l.resizeSteps {
		pixelCount += size.X * (height + size.Y)
		height = size.Y
	}
	return (pixelCount + l.tileSize.X*(height+l.tileSize.Y)) * channelCount
}

// ExtractPatches returns the rows of abi.InputPixels of all tiles.
func (p *Pixels) ExtractPatches() []float32 {
	l := p.layout
	var normalized [channelCount][256]float32
	for channel := range normalized {
		for level := range normalized[channel] {
			normalized[channel][level] = float32((float64(level)/0xFF - l.input.Mean[channel]) / l.input.Std[channel])
		}
	}
	patchGrid := l.GetPatchGrid()
	tilePatchCount := patchGrid.X * patchGrid.Y
	patchEdge := l.input.PatchSize
	patchLength := l.input.CountPatchValues()
	values := make([]float32, l.CountTiles()*tilePatchCount*patchLength)
	runInParallel(len(values)/patchLength, patchEdge*patchEdge, func(start, end int) {
		for i := start; i < end; i++ {
			source, corner := p.locateTile(i / tilePatchCount)
			corner = corner.Add(l.locatePatch(i % tilePatchCount))
			for channel := range normalized {
				plane := values[i*patchLength+channel*patchEdge*patchEdge:]
				for y := range patchEdge {
					inputs := source.getRow(corner.Y + y)[corner.X*channelCount+channel:]
					outputs := plane[y*patchEdge:][:patchEdge]
					for x := range outputs {
						outputs[x] = normalized[channel][inputs[x*channelCount]]
					}
				}
			}
		}
	})
	return values
}

// locateTile returns the image that contains a tile, and the tile's top left pixel.
func (p *Pixels) locateTile(index int) (*RGB, image.Point) {
	l := p.layout
	if index == l.CountTiles()-1 {
		return p.whole, image.Point{}
	}
	return p.tiled, image.Pt(index%l.tileGrid.X*l.tileSize.X, index/l.tileGrid.X*l.tileSize.Y)
}

// locatePatch returns the top left pixel of a patch in its tile.
func (l *Layout) locatePatch(index int) image.Point {
	mergeSize := l.input.MergeSize
	blockColumnCount := l.GetPatchGrid().X / mergeSize
	blockIndex := index / (mergeSize * mergeSize)
	block := image.Pt(blockIndex%blockColumnCount, blockIndex/blockColumnCount)
	return block.Mul(mergeSize).Add(image.Pt(index%mergeSize, index/mergeSize%mergeSize)).Mul(l.input.PatchSize)
}
