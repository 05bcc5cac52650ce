package media

import (
	"context"
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// minStepPatches is the step size up to which small tiles are batched. A GPU needs about as many to be busy.
const minStepPatches = 4096

// NewEncoderConfig returns the configuration of a program that has only the graph's image encoder. precision is F32, or
// F16 to round keys, values and the inputs of matmuls.
func NewEncoderConfig(graph *abi.Graph, precision quant.Type) devices.Config {
	input := graph.Image
	tileCount := min(input.MaxTiles, max(1, minStepPatches/input.MaxTilePatches))
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryImage: {abi.OutputMedia}},
		Context: input.MaxTilePatches, MaxSequences: tileCount,
		MaxTokens: tileCount * input.MaxTilePatches, MaxOutputs: tileCount * input.CountMaxTileTokens(),
		KeyType: precision, ValueType: precision,
		Entries: map[string]devices.EntryConfig{abi.EntryImage: {AllowsF16Activations: precision != quant.F32}},
	}
	config.SetCacheGroups(graph, tileCount*countPages(input.MaxTilePatches), 0)
	return config
}

func countPages(tokenCount int) int {
	return (tokenCount + devices.PageTokens - 1) / devices.PageTokens
}

// Encode returns the rows of abi.OutputMedia for the tiles of an image. pixels has their rows of abi.InputPixels, and
// config is from NewEncoderConfig.
func Encode(ctx context.Context, program devices.Program, config *devices.Config, input *abi.ImageInput, tiles []Tile, pixels []float32) ([]float32, error) {
	patchCount := CountPatches(tiles...)
	if expected := patchCount * input.CountPatchValues(); len(pixels) != expected {
		return nil, fmt.Errorf("the image has %d pixel values, expected %d", len(pixels), expected)
	}
	var rows []float32
	for len(tiles) > 0 {
		stepTiles := tiles[:min(len(tiles), config.MaxSequences)]
		tiles = tiles[len(stepTiles):]
		batch := newBatch(config, input.MergeSize, stepTiles)
		batch.CheckCanceled = ctx.Err
		stepPatchCount := CountPatches(stepTiles...)
		batch.Inputs[abi.InputPixels] = pixels[:stepPatchCount*input.CountPatchValues()]
		pixels = pixels[stepPatchCount*input.CountPatchValues():]
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		result, err := program.Step(batch)
		if err != nil {
			return nil, err
		}
		output := result.Outputs[abi.OutputMedia]
		if rows == nil {
			rows = make([]float32, 0, len(output)*patchCount/stepPatchCount)
		}
		rows = append(rows, output...)
	}
	return rows, nil
}

// newBatch returns a step over some tiles, without abi.InputPixels.
func newBatch(config *devices.Config, mergeSize int, tiles []Tile) *devices.Batch {
	batch := &devices.Batch{Entry: abi.EntryImage, Read: []string{abi.OutputMedia}}
	var grid []float32
	blockSize := mergeSize * mergeSize
	nextPage := int32(0)
	for _, tile := range tiles {
		coordinates := make([]devices.Coordinates, CountPatches(tile))
		blocksPerRow := tile.ColumnCount / mergeSize
		for i := range coordinates {
			row := i/blockSize/blocksPerRow*mergeSize + i%blockSize/mergeSize
			column := i/blockSize%blocksPerRow*mergeSize + i%mergeSize
			coordinates[i] = devices.Coordinates{0, int32(row), int32(column)}
			grid = append(grid, float32(row), float32(column), float32(tile.RowCount), float32(tile.ColumnCount))
		}
		pages := make([]int32, countPages(len(coordinates)))
		for i := range pages {
			pages[i] = nextPage
			nextPage++
		}
		batch.Sequences = append(batch.Sequences, devices.Sequence{
			Tokens: make([]int32, len(coordinates)), Outputs: len(coordinates) / blockSize,
			PageTables: config.RepeatPageTable(pages...), Media: devices.MediaLayout{Coordinates: coordinates},
		})
	}
	batch.Inputs = map[string][]float32{abi.InputGrid: grid}
	return batch
}
