package images

import (
	"fmt"
	"image"
	"math"

	"github.com/archhost/archhost/abi"
)

// Layout is the geometry at which one image is encoded.
type Layout struct {
	input *abi.ImageInput
	// sourceSize is resized to each of resizeSteps in turn.
	sourceSize  image.Point
	resizeSteps []image.Point
	// tileSize is that of every tile, in pixels. The last tile is the whole image. Before it come the
	// tiles that the last resize step is cut into, whose column and row counts are tileGrid, or 0.
	tileSize, tileGrid image.Point
}

// NewLayout applies the resize rule of input to an image of the given size. The rules repeat the
// floating-point operations of transformers' processors, so that they round alike.
func NewLayout(input *abi.ImageInput, size image.Point) (*Layout, error) {
	l := &Layout{input: input, sourceSize: size}
	rule := input.Resize
	blockEdge := input.PatchSize * input.MergeSize
	switch rule.Rule {
	case abi.ResizeSquare:
		l.tileSize = image.Pt(rule.Edge, rule.Edge)
	case abi.ResizeAreaRange:
		l.tileSize = fitAreaRange(size, blockEdge, rule.MinPixels, rule.MaxPixels)
	case abi.ResizeMaxArea:
		l.tileSize = fitMaxArea(size, blockEdge, rule.MaxPixels)
	case abi.ResizeLongestEdge:
		l.tileSize = fitLongestEdge(size, blockEdge, rule.Edge)
	case abi.ResizeTiles:
		l.planTiles()
	}
	if l.resizeSteps == nil {
		l.resizeSteps = []image.Point{l.tileSize}
	}
	if patches := l.GetPatchGrid(); patches.X*patches.Y > input.MaxTilePatches {
		return nil, fmt.Errorf("the image of %dx%d pixels is too narrow for this model: it needs %d patches, must need at most %d",
			size.X, size.Y, patches.X*patches.Y, input.MaxTilePatches)
	}
	return l, nil
}

// CountTiles returns the number of tiles.
func (l *Layout) CountTiles() int { return l.tileGrid.X*l.tileGrid.Y + 1 }

// GetPatchGrid returns the column and row counts of each tile's patches.
func (l *Layout) GetPatchGrid() image.Point { return l.tileSize.Div(l.input.PatchSize) }

// mapSides applies scale to both sides, and rounds each to a positive multiple of edge with round.
func mapSides(size image.Point, edge int, scale, round func(float64) float64) image.Point {
	mapSide := func(side int) int { return max(1, int(round(scale(float64(side))/float64(edge)))) * edge }
	return image.Pt(mapSide(size.X), mapSide(size.Y))
}

// fitAreaRange is Qwen2-VL's smart_resize.
func fitAreaRange(size image.Point, blockEdge, minPixels, maxPixels int) image.Point {
	roundSide := func(side int) int { return int(math.RoundToEven(float64(side)/float64(blockEdge))) * blockEdge }
	nearest := image.Pt(roundSide(size.X), roundSide(size.Y))
	area := float64(size.X * size.Y)
	switch {
	case nearest.X*nearest.Y > maxPixels:
		divisor := math.Sqrt(area / float64(maxPixels))
		return mapSides(size, blockEdge, func(side float64) float64 { return side / divisor }, math.Floor)
	case nearest.X*nearest.Y < max(minPixels, 1):
		factor := math.Sqrt(float64(minPixels) / area)
		return mapSides(size, blockEdge, func(side float64) float64 { return side * factor }, math.Ceil)
	}
	return nearest
}

// fitMaxArea is Gemma 4's get_aspect_ratio_preserving_size.
func fitMaxArea(size image.Point, blockEdge, maxPixels int) image.Point {
	factor := math.Sqrt(float64(maxPixels) / float64(size.X*size.Y))
	fitted := mapSides(size, blockEdge, func(side float64) float64 { return side * factor }, math.Floor)
	maxSide := maxPixels / (blockEdge * blockEdge) * blockEdge // reached if the other side is one block
	return image.Pt(min(fitted.X, maxSide), min(fitted.Y, maxSide))
}

// fitLongestEdge is Pixtral's get_resize_output_image_size.
func fitLongestEdge(size image.Point, blockEdge, maxEdge int) image.Point {
	divisor := max(1, float64(max(size.X, size.Y))/float64(maxEdge))
	return mapSides(size, blockEdge, func(side float64) float64 { return math.Floor(side / divisor) }, math.Ceil)
}

// planTiles follows Idefics3, which resizes to the longest edge and then again to whole tiles.
func (l *Layout) planTiles() {
	rule := l.input.Resize
	scaled := scaleLongSide(l.sourceSize, rule.Edge)
	if l.sourceSize.X >= l.sourceSize.Y {
		scaled.Y = max(1, scaled.Y+scaled.Y%2)
	} else {
		scaled.X = max(1, scaled.X+scaled.X%2)
	}
	longSide := (rule.Edge + rule.TileEdge - 1) / rule.TileEdge * rule.TileEdge
	tiled := mapSides(scaleLongSide(scaled, longSide), rule.TileEdge, func(side float64) float64 { return side }, math.Ceil)
	l.resizeSteps = []image.Point{scaled, tiled}
	l.tileSize = image.Pt(rule.TileEdge, rule.TileEdge)
	if tiled != l.tileSize {
		l.tileGrid = tiled.Div(rule.TileEdge)
	}
}

// scaleLongSide keeps the aspect ratio, and rounds the short side down.
func scaleLongSide(size image.Point, longSide int) image.Point {
	aspectRatio := float64(size.X) / float64(size.Y)
	if size.X >= size.Y {
		return image.Pt(longSide, int(float64(longSide)/aspectRatio))
	}
	return image.Pt(int(float64(longSide)*aspectRatio), longSide)
}
