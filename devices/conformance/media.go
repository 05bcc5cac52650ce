package conformance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/media"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

// mediaLayout is that of every sequence of the scenarios. Its spans cross pages and query tiles.
var mediaLayout = media.NewLayout(1, []media.Image{
	{Tiles: []media.Tile{{RowCount: 2, ColumnCount: 3}}, Spans: []devices.Span{{Start: 1, End: 7}}},
	{Tiles: []media.Tile{{RowCount: 3, ColumnCount: 4}}, Spans: []devices.Span{{Start: 9, End: 13}, {Start: 14, End: 22}}},
	{Tiles: []media.Tile{{RowCount: 15, ColumnCount: 10}}, Spans: []devices.Span{{Start: 30, End: 180}}},
})

// ropeAxes is rope in which consecutive pairs cycle through the axes.
func (x value) ropeAxes(mode abi.Mode, start int, frequencies value, axes ...int) value {
	pairCount := frequencies.Last()
	return x.with(abi.OpRopeAxes, abi.Attrs{Mode: mode, Scale: 1, Start: start, Axes: slices.Repeat(axes, pairCount)[:pairCount]}, frequencies)
}

func (b *builder) mediaInput(name string, shape ...int) value {
	b.fills[name] = fillNormal
	return b.op(abi.OpInput, abi.Attrs{Name: name, Shape: shape})
}

// buildMediaDecoder has the ops with which a decoder reads images.
func buildMediaDecoder(b *builder) {
	frequencies := b.weight(quant.F32, 0.3, 8)
	x := b.mediaInput(abi.InputMediaMask, 1).then(abi.OpSelect, b.mediaInput(abi.InputMedia, 2, 20), b.input(2, 20))
	x.ropeAxes(abi.Halves, 0, frequencies, 0, 1, 2).output("M-RoPE", toleranceDeepF32)
	x.ropeAxes(abi.Adjacent, -3, frequencies, 2, 1).output("M-RoPE of an earlier token", toleranceDeepF32)
	x.with(abi.OpRope, abi.Attrs{Mode: abi.Halves, Scale: 1}, frequencies).output("RoPE with the same frequencies", toleranceDeepF32)
	index := b.inputOf(fillExactlyRepresentable, 16).times(8).with(abi.OpToIndex, abi.Attrs{Count: 11})
	b.toFloatRows(index).output("clamped indices", toleranceF32)

	tolerance := ternary(b.cacheType == quant.F32, toleranceDeepF32, toleranceF16)
	b.attendSpans(0).output("spans", tolerance)
	b.attendSpans(20).output("spans with a window", tolerance)
}

func (b *builder) attendSpans(window int) value {
	const headDim = 64
	q := b.input(4, headDim)
	if b.quantizedZero != nil {
		q = q.add(*b.quantizedZero)
	}
	keys := b.inputOf(fillExactlyRepresentable, 2, headDim).store(abi.Keys, window)
	values := b.inputOf(fillExactlyRepresentable, 2, headDim).store(abi.Values, window)
	return q.with(abi.OpAttentionSpans, abi.Attrs{Count: headDim, Scale: 1 / math.Sqrt(headDim)}, keys, values)
}

// buildImageEncoder returns a model whose encoder has two layers, which share one KV cache region.
func buildImageEncoder(input *abi.ImageInput) devices.Model {
	const headCount, headDim, hiddenSize = 2, 72, 144
	b := newBuilder("image_encoder")
	b.tokens().with(abi.OpReshape, abi.Attrs{Shape: []int{1}}).then(abi.OpIndicator).output(abi.OutputHidden, 0)
	b.begin(abi.EntryImage)
	grid := b.op(abi.OpInput, abi.Attrs{Name: abi.InputGrid, Shape: []int{4}})
	x := b.op(abi.OpInput, abi.Attrs{Name: abi.InputPixels, Shape: []int{input.CountPatchValues()}}).linear(quant.F16, hiddenSize)
	x = x.add(b.vector(16, hiddenSize).then(abi.OpGather, grid.with(abi.OpToIndex, abi.Attrs{Count: 16})).sum(0).flat().times(0.5))
	frequencies := b.weight(quant.F32, 0.3, headDim/2)
	for _, format := range []quant.Type{quant.F16, quant.BF16} {
		normalized := x.norm(abi.OpLayerNorm)
		project := func() value { return normalized.linear(format, headCount, headDim) }
		q, k := project().ropeAxes(abi.Halves, 0, frequencies, 1, 2), project().ropeAxes(abi.Halves, 0, frequencies, 1, 2)
		x = x.add(q.attend(abi.Attrs{Mode: abi.Bidirectional}, k.store(abi.Keys, 0), project().store(abi.Values, 0)).flat())
	}
	x = x.add(x.linear(quant.F16, 624).then(abi.OpGELUTanh).linear(quant.F16, hiddenSize))
	merged := x.with(abi.OpMergeRows, abi.Attrs{Count: input.MergeSize * input.MergeSize})
	merged.flat().linear(quant.F16, 40).output(abi.OutputMedia, 0)
	model := b.model()
	model.Graph.Image = input
	return model
}

// testImageEncoder compares the device, at the precision with which it serves, with the reference in F32.
func testImageEncoder(t *testing.T, device devices.Device) {
	input := &abi.ImageInput{
		PatchSize: 3, MergeSize: 2, MaxTilePatches: 300, MaxTiles: 2, Std: [3]float64{1, 1, 1},
		Resize: abi.ImageResize{Rule: abi.ResizeSquare, Filter: "bilinear", Edge: 12},
		Tokens: abi.ImageTokens{Marker: "<image>", Placeholder: "<image>"},
	}
	model := buildImageEncoder(input)
	tiles := []media.Tile{{RowCount: 2, ColumnCount: 6}, {RowCount: 14, ColumnCount: 20}, {RowCount: 2, ColumnCount: 2}}
	pixels := make([]float32, media.CountPatches(tiles...)*input.CountPatchValues())
	fillNormal(rand.New(rand.NewPCG(1, 2)), pixels)
	encode := func(device devices.Device, precision quant.Type) []float32 {
		config := media.NewEncoderConfig(model.Graph, precision)
		rows, err := media.Encode(t.Context(), compile(t, device, model, config), &config, input, tiles, pixels)
		if err != nil {
			t.Fatal(err)
		}
		return rows
	}
	if err := compare(encode(device, quant.F16), encode(reference.New(), quant.F32), 40, toleranceF16, func(int) bool { return false }); err != nil {
		t.Error(err)
	}
}
