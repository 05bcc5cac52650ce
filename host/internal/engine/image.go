package engine

import (
	"context"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/media"
)

// Image is one image of a prompt.
type Image struct {
	// Hash identifies the image's content. It must be collision resistant, since the prefix cache keys on it.
	Hash string
	// Tiles are the encoder's sequences, in the order of their placeholder tokens.
	Tiles []Tile
	// Spans are the maximal runs of its placeholder tokens in Request.Prompt, in ascending order. Together they have
	// one token for each block of patches.
	Spans []devices.Span
	// LoadPixels returns the rows of abi.InputPixels of all tiles. The engine calls it on another goroutine, and only
	// if no cache has the image. An error fails the request.
	LoadPixels func(context.Context) ([]float32, error)
}

// Tile is the size of a grid of patches.
type Tile = media.Tile

// promptImage is an image of a sequence.
type promptImage struct {
	*Image
	encoding *encoding // nil unless the sequence references one
}

func (m *Image) getStart() int { return m.Spans[0].Start }
func (m *Image) getEnd() int   { return m.Spans[len(m.Spans)-1].End }

func (m *Image) countTokens() (count int) {
	for _, span := range m.Spans {
		count += span.End - span.Start
	}
	return count
}

// addImages validates the images of a new sequence, and adds them to its cache key and media layout.
func (s *sequence) addImages(model *Model) error {
	if len(s.Images) == 0 {
		return nil
	}
	if model.Encoder == nil {
		return newInvalidError("this model does not take images")
	}
	input := model.Graph.Image
	keys := slices.Clone(s.ExtraKeys)
	var located []media.Image
	end := 0
	for i := range s.Images {
		image := &s.Images[i]
		if !image.matchesTiles(input) {
			return newInvalidError("image %d has the tiles %v and %d placeholder tokens, which the encoder cannot take", i+1, image.Tiles, image.countTokens())
		}
		for _, span := range image.Spans {
			length := span.End - span.Start
			if span.Start < end || length < 1 || length > input.CountMaxTileTokens() || span.End >= len(s.Prompt) {
				return newInvalidError("image %d has the span %v, must follow position %d, fit one tile and end before the prompt's last token", i+1, span, end)
			}
			end = span.End
		}
		s.images = append(s.images, promptImage{Image: image})
		keys = append(keys, ExtraKey{image.getStart(), image.Hash})
		located = append(located, media.Image{Tiles: image.Tiles, Spans: image.Spans})
	}
	s.extraKeys = mergeExtraKeys(s.CacheScope, keys)
	s.layout = media.NewLayout(input.MergeSize, located)
	return nil
}

// matchesTiles reports whether the tiles are within the encoder's limits, and have a block for each placeholder token.
func (m *Image) matchesTiles(input *abi.ImageInput) bool {
	size := input.MergeSize
	for _, tile := range m.Tiles {
		if min(tile.RowCount, tile.ColumnCount) < 1 || tile.RowCount%size != 0 || tile.ColumnCount%size != 0 ||
			tile.RowCount > input.MaxTilePatches/tile.ColumnCount {
			return false
		}
	}
	return len(m.Tiles) >= 1 && len(m.Tiles) <= input.MaxTiles && m.countTokens()*size*size == media.CountPatches(m.Tiles...)
}

// keepSpansWhole adjusts the prefill chunks so that none ends inside a bidirectional span. Older sequences come first,
// and the oldest always fits: see CountMinBatchTokens.
func keepSpansWhole(scheduled []scheduledSequence, budget int) {
	for i := range scheduled {
		if scheduled[i].isDecoding() {
			budget--
		}
	}
	for i := range scheduled {
		s := &scheduled[i]
		if s.isDecoding() {
			continue
		}
		end := s.position + min(s.tokenCount, budget)
		if span := s.layout.FindSpan(end); span.Start < end && end > s.position {
			end = max(span.Start, s.position)
			if end == s.position && span.End-s.position <= budget {
				end = span.End
			}
		}
		s.tokenCount = end - s.position
		budget -= s.tokenCount
	}
}

// mediaInputs builds abi.InputMedia and abi.InputMediaMask, in buffers that it reuses.
type mediaInputs struct {
	rowSize    int
	rows, mask []float32
}

// fill sets the inputs of a batch, or removes them if it has no placeholder token.
func (m *mediaInputs) fill(batch *devices.Batch, plan schedule) {
	m.rows = m.rows[:0]
	m.mask = m.mask[:0]
	for i := range plan.sequences {
		s := &plan.sequences[i]
		for _, image := range s.images {
			if image.encoding != nil && image.getStart() < s.position+s.tokenCount {
				m.addImage(batch, s, image)
			}
		}
	}
	batch.Inputs[abi.InputMedia] = m.rows
	batch.Inputs[abi.InputMediaMask] = m.mask
}

func (m *mediaInputs) addImage(batch *devices.Batch, s *scheduledSequence, image promptImage) {
	if len(m.mask) == 0 {
		tokenCount, _ := batch.CountRows()
		m.rows = append(m.rows, make([]float32, tokenCount*m.rowSize)...)
		m.mask = append(m.mask, make([]float32, tokenCount)...)
	}
	firstRow := 0 // of the span, among the image's rows
	for _, span := range image.Spans {
		for position := max(span.Start, s.position); position < min(span.End, s.position+s.tokenCount); position++ {
			tokenRow := s.tokenRow + position - s.position
			copy(m.rows[tokenRow*m.rowSize:][:m.rowSize], image.encoding.rows[(firstRow+position-span.Start)*m.rowSize:])
			m.mask[tokenRow] = 1
		}
		firstRow += span.End - span.Start
	}
}
