package abi

import (
	"errors"
	"fmt"
	"slices"
)

// ImageInput declares how an image becomes the patches of EntryImage and the tokens of the prompt.
//
// The host resizes the image and cuts it into tiles; most models have one tile, the whole image. A tile is a grid of
// blocks of MergeSize × MergeSize patches. Blocks are in row-major order, and so are the patches of a block. Each block
// gets one placeholder token.
type ImageInput struct {
	PatchSize int `json:"patch_size"` // in pixels
	MergeSize int `json:"merge_size"` // in patches
	// MaxTilePatches and MaxTiles bound what the resize rule yields. The host plans the encoder's memory from them.
	MaxTilePatches int `json:"max_tile_patches"`
	MaxTiles       int `json:"max_tiles"`

	Resize ImageResize `json:"resize"`
	// A channel's value v, in [0, 1], becomes (v − Mean) / Std.
	Mean [3]float64 `json:"mean"`
	Std  [3]float64 `json:"std"`

	Tokens ImageTokens `json:"tokens"`
}

// ImageResize selects the size at which an image is encoded. Both sides are multiples of PatchSize × MergeSize.
type ImageResize struct {
	Rule      ResizeRule `json:"rule"`
	Filter    string     `json:"filter"` // bilinear, bicubic or lanczos, each antialiased
	Edge      int        `json:"edge,omitempty"`
	TileEdge  int        `json:"tile_edge,omitempty"`
	MinPixels int        `json:"min_pixels,omitempty"`
	MaxPixels int        `json:"max_pixels,omitempty"`
}

// ResizeRule names a function from an image's size to its tiles.
type ResizeRule string

// The resize rules.
const (
	ResizeSquare      ResizeRule = "square"       // Edge × Edge
	ResizeAreaRange   ResizeRule = "area_range"   // the nearest size with MinPixels to MaxPixels
	ResizeMaxArea     ResizeRule = "max_area"     // the largest size with at most MaxPixels
	ResizeLongestEdge ResizeRule = "longest_edge" // shrunk to at most Edge, then rounded up
	ResizeTiles       ResizeRule = "tiles"        // scaled to Edge and cut into tiles of TileEdge, then the whole image as one more tile
)

// ImageTokens holds the text, control tokens included, that stands for an image in the prompt.
type ImageTokens struct {
	// Marker is what the chat template writes for an image. The host replaces it with Prefix, the tiles and Suffix.
	Marker string `json:"marker"`
	// Placeholder is the control token whose embedding the encoder's rows replace.
	Placeholder string `json:"placeholder"`
	Prefix      string `json:"prefix,omitempty"`
	Suffix      string `json:"suffix,omitempty"`
	// RowSeparator stands between two rows of placeholders.
	RowSeparator string `json:"row_separator,omitempty"`
	// TilePrefix precedes each tile, with {row} and {column} counted from 1. TileRowSuffix follows each row of tiles,
	// and OverviewPrefix precedes the tile that holds the whole image.
	TilePrefix     string `json:"tile_prefix,omitempty"`
	TileRowSuffix  string `json:"tile_row_suffix,omitempty"`
	OverviewPrefix string `json:"overview_prefix,omitempty"`
}

// CountPatchValues returns the size of a row of InputPixels.
func (m *ImageInput) CountPatchValues() int { return 3 * m.PatchSize * m.PatchSize }

// CountMaxTileTokens returns the most placeholder tokens of one tile.
func (m *ImageInput) CountMaxTileTokens() int { return m.MaxTilePatches / (m.MergeSize * m.MergeSize) }

func (m *ImageInput) validate() error {
	for _, field := range []struct {
		name            string
		value, min, max int
	}{
		{"patch_size", m.PatchSize, 1, 256},
		{"merge_size", m.MergeSize, 1, 16},
		{"max_tile_patches", m.MaxTilePatches, m.MergeSize * m.MergeSize, 1 << 16},
		{"max_tiles", m.MaxTiles, 1, 256},
	} {
		if field.value < field.min || field.value > field.max {
			return fmt.Errorf("%s is %d, must be in [%d, %d]", field.name, field.value, field.min, field.max)
		}
	}
	if slices.Min(m.Std[:]) <= 0 {
		return fmt.Errorf("std is %v, must be positive", m.Std)
	}
	if err := m.validateResize(); err != nil {
		return fmt.Errorf("resize: %w", err)
	}
	return m.Tokens.validate()
}

// maxImageEdge bounds the edges of ImageResize, in pixels, and its square bounds the areas.
const maxImageEdge = 1 << 13

// validateResize checks that a square image fits MaxTilePatches and MaxTiles.
func (m *ImageInput) validateResize() error {
	r := m.Resize
	if !slices.Contains([]string{"bilinear", "bicubic", "lanczos"}, r.Filter) {
		return fmt.Errorf("filter is %.40q, must be bilinear, bicubic or lanczos", r.Filter)
	}
	blockEdge := m.PatchSize * m.MergeSize
	blockArea := blockEdge * blockEdge
	countPerEdge := func(edge, unit int) int { return (edge + unit - 1) / unit }
	tileEdge := r.Edge
	tileCount := 1
	switch r.Rule {
	case ResizeAreaRange, ResizeMaxArea:
		maxPixels := min(maxImageEdge*maxImageEdge, (m.CountMaxTileTokens()+1)*blockArea-1)
		if r.MinPixels < 0 || r.MaxPixels < max(r.MinPixels, blockArea) || r.MaxPixels > maxPixels {
			return fmt.Errorf("min_pixels is %d and max_pixels is %d, must be ordered, with max_pixels in [%d, %d]", r.MinPixels, r.MaxPixels, blockArea, maxPixels)
		}
		return nil
	case ResizeSquare, ResizeLongestEdge:
	case ResizeTiles:
		tileEdge = r.TileEdge
	default:
		return fmt.Errorf("rule %.40q is unknown", r.Rule)
	}
	if min(r.Edge, tileEdge) < 1 || max(r.Edge, tileEdge) > maxImageEdge {
		return fmt.Errorf("edge is %d and a tile's edge is %d, must be in [1, %d]", r.Edge, tileEdge, maxImageEdge)
	}
	if r.Rule != ResizeLongestEdge && tileEdge%blockEdge != 0 {
		return fmt.Errorf("a tile's edge is %d, must be a multiple of patch_size × merge_size, %d", tileEdge, blockEdge)
	}
	if tilesPerEdge := countPerEdge(r.Edge, tileEdge); tilesPerEdge > 1 {
		tileCount += tilesPerEdge * tilesPerEdge
	}
	patchesPerEdge := countPerEdge(tileEdge, blockEdge) * m.MergeSize
	if patchCount := patchesPerEdge * patchesPerEdge; patchCount > m.MaxTilePatches || tileCount > m.MaxTiles {
		return fmt.Errorf("it yields %d tiles of %d patches, but max_tiles is %d and max_tile_patches is %d", tileCount, patchCount, m.MaxTiles, m.MaxTilePatches)
	}
	return nil
}

func (t ImageTokens) validate() error {
	const maxTextBytes = 256
	if t.Marker == "" || t.Placeholder == "" {
		return errors.New("tokens: marker and placeholder must not be empty")
	}
	for _, text := range []string{t.Marker, t.Placeholder, t.Prefix, t.Suffix, t.RowSeparator, t.TilePrefix, t.TileRowSuffix, t.OverviewPrefix} {
		if len(text) > maxTextBytes {
			return fmt.Errorf("tokens: %.40q has %d bytes, must have at most %d", text, len(text), maxTextBytes)
		}
	}
	return nil
}
