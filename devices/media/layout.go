// Package media runs an image encoder on a device, and lays its rows out in a decoder's sequence.
package media

import (
	"github.com/archhost/archhost/devices"
)

// Tile is the size of a grid of patches. Both counts are multiples of abi.ImageInput.MergeSize.
type Tile struct{ RowCount, ColumnCount int }

// CountPatches returns the patch count of the tiles together.
func CountPatches(tiles ...Tile) (count int) {
	for _, tile := range tiles {
		count += tile.RowCount * tile.ColumnCount
	}
	return count
}

// Image locates an image in a prompt.
type Image struct {
	Tiles []Tile
	// Spans are the maximal runs of its placeholder tokens, in ascending order. Together they have one token for each
	// block of patches.
	Spans []devices.Span
}

// NewLayout returns the layout of a prompt whose images are in ascending order. All placeholder tokens of a tile have
// the time that follows the largest earlier coordinate, and their rows and columns count from that time.
func NewLayout(mergeSize int, images []Image) (layout devices.MediaLayout) {
	var next int32 // the coordinate of the next text token
	for _, image := range images {
		layout.Spans = append(layout.Spans, image.Spans...)
		var remaining []devices.Coordinates // of the current tile
		tiles := image.Tiles
		for _, span := range image.Spans {
			for len(layout.Coordinates) < span.Start {
				layout.Coordinates = append(layout.Coordinates, devices.Coordinates{next, next, next})
				next++
			}
			for len(layout.Coordinates) < span.End {
				if len(remaining) == 0 {
					rowCount, columnCount := int32(tiles[0].RowCount/mergeSize), int32(tiles[0].ColumnCount/mergeSize)
					for i := range rowCount * columnCount {
						remaining = append(remaining, devices.Coordinates{next, next + i/columnCount, next + i%columnCount})
					}
					next += max(rowCount, columnCount)
					tiles = tiles[1:]
				}
				layout.Coordinates = append(layout.Coordinates, remaining[0])
				remaining = remaining[1:]
			}
		}
	}
	layout.CoordinateOffset = int(next) - len(layout.Coordinates)
	return layout
}
