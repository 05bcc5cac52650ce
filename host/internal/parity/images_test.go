package parity

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/media"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

var imageCheckpoints = map[string]checkpointCase{
	"smolvlm-images":        {"llama", withoutTensor("v.blk.1.attn_v.bias")},
	"gemma3-images":         {"gemma3", withCausalSpans},
	"gemma4-images":         {"gemma4", withCausalSpans},
	"gemma4-e2b-images":     {"gemma4", withKey("clip.vision.bidirectional_spans", true)},
	"gemma4-unified-images": {"gemma4", withCausalSpans},
	"mistral3-images":       {"mistral3", withSwappedRowsAndColumns},
	"qwen3vl-images":        {"qwen3vl", withKey("rope.dimension_sections", []int64{16, 0, 0, 0})},
	"qwen3vlmoe-images":     {"qwen3vlmoe", withSwappedRowsAndColumns},
	"qwen35moe-images":      {"qwen35moe", withKey("rope.dimension_sections", []int64{3, 3, 0, 0})},
	"qwen4-images":          {"qwen4exp", withEditedNodes(abi.OpRopeAxes, func(n *abi.Node, _ []abi.Node) { n.Start = 0 })},
}

var withCausalSpans = withEditedNodes(abi.OpAttentionSpans, func(n *abi.Node, _ []abi.Node) {
	n.Op = abi.OpAttention
	n.Mode = abi.Causal
})

var withSwappedRowsAndColumns = withEditedNodes(abi.OpRopeAxes, func(n *abi.Node, _ []abi.Node) {
	n.Axes = slices.Clone(n.Axes)
	for j, axis := range n.Axes {
		n.Axes[j] = (abi.CoordinateAxes - axis) % abi.CoordinateAxes
	}
})

// goldenImageToken marks the placeholder tokens of a golden prompt.
const goldenImageToken = 10

// imageCheckpoint is a golden file of tools/checkpoints/vision.py. The pixels of image i are the noise named imagei.
type imageCheckpoint struct {
	checkpoint
	Images []struct{ Height, Width int }
}

func openImageCheckpoint(t *testing.T, name string) (imageCheckpoint, model) {
	t.Helper()
	golden := readGolden[imageCheckpoint](t, "transformers/"+name)
	arch := imageCheckpoints[name].arch
	m := openModel(t, golden.writeDirectory(t), arch, loadArchitecture(t, arch), checkpointContext)
	check(t, m.ProjectorError)
	return golden, m
}

// generatePatches returns image i as the rows of abi.InputPixels.
func (c imageCheckpoint) generatePatches(i int, input *abi.ImageInput) (tile media.Tile, pixels []float32) {
	size, patchSize, mergeSize := c.Images[i], input.PatchSize, input.MergeSize
	planes := generateNoise(fmt.Sprint("image", i), 3*size.Height*size.Width)
	tile = media.Tile{RowCount: size.Height / patchSize, ColumnCount: size.Width / patchSize}
	blocksPerRow := tile.ColumnCount / mergeSize
	for patch := range media.CountPatches(tile) {
		block, inner := patch/(mergeSize*mergeSize), patch%(mergeSize*mergeSize)
		top := (block/blocksPerRow*mergeSize + inner/mergeSize) * patchSize
		left := (block%blocksPerRow*mergeSize + inner%mergeSize) * patchSize
		for line := range 3 * patchSize {
			channel, y := line/patchSize, top+line%patchSize
			for _, value := range planes[(channel*size.Height+y)*size.Width+left:][:patchSize] {
				pixels = append(pixels, float32(value))
			}
		}
	}
	return tile, pixels
}

// encodeImages returns the prompt's layout, and the encoder's row at each placeholder's position.
func (c imageCheckpoint) encodeImages(t *testing.T, m model, g *abi.Graph, device string) (devices.MediaLayout, map[int][]float32) {
	t.Helper()
	config := media.NewEncoderConfig(g, quant.F32)
	program := must(openDevice(t, device, m.threads).Compile(t.Context(), devices.Model{Graph: g, Weights: m.Tensors}, config))(t)
	defer func() { check(t, program.Close()) }()
	images := make([]media.Image, len(c.Images))
	rows := map[int][]float32{}
	position := 0
	for i := range images {
		image := &images[i]
		tile, pixels := c.generatePatches(i, g.Image)
		image.Tiles = []media.Tile{tile}
		values := must(media.Encode(t.Context(), program, &config, g.Image, image.Tiles, pixels))(t)
		tokenCount := media.CountPatches(tile) / (g.Image.MergeSize * g.Image.MergeSize)
		for row := range slices.Chunk(values, len(values)/tokenCount) {
			position += slices.Index(c.Tokens[position:], goldenImageToken)
			if len(image.Spans) == 0 || rows[position-1] == nil {
				image.Spans = append(image.Spans, devices.Span{Start: position})
			}
			rows[position] = row
			position++
			image.Spans[len(image.Spans)-1].End = position
		}
	}
	return media.NewLayout(g.Image.MergeSize, images), rows
}

// compare returns the differences from transformers' logits. It prefills up to the second image, then to the last
// ten tokens, and decodes those.
func (c imageCheckpoint) compare(t *testing.T, m model, g *abi.Graph, device string) errorSamples {
	t.Helper()
	layout, rows := c.encodeImages(t, m, g, device)
	rowSize := len(rows[layout.Spans[0].Start])
	tokens := slices.Clone(c.Tokens)
	for position := range rows {
		if g.Image.Tokens.Placeholder == "<pad>" {
			tokens[position] = 0
		}
	}
	s := m.startSession(t, g, device, quant.F32, batchLimits{128, 1})
	var logits [][]float32
	for end := layout.Spans[len(layout.Spans)/2].Start - 1; end <= len(tokens); end = max(end+1, len(tokens)-10) {
		start := len(logits)
		values, mask := make([]float32, (end-start)*rowSize), make([]float32, end-start)
		for i := range mask {
			mask[i] = float32(copy(values[i*rowSize:], rows[start+i]) / rowSize)
		}
		sequence := s.newSequence(0, start, tokens[start:end], end-start)
		sequence.Media = layout
		logits = append(logits, s.step(devices.Batch{
			Entry: abi.EntryMain, Sequences: []devices.Sequence{sequence},
			Inputs: map[string][]float32{abi.InputMedia: values, abi.InputMediaMask: mask},
		}, abi.OutputLogits)...)
	}
	return computeMaxErrors(c.Rows, logits)
}

func TestImagesMatchTransformers(t *testing.T) {
	runParallel(t, imageCheckpoints, func(t *testing.T, name string, c checkpointCase) {
		golden, m := openImageCheckpoint(t, name)
		g := m.buildGraph(t)
		golden.compare(t, m, g, "reference").expectF32Bound(t, "reference")
		golden.compare(t, m, g, testDevice).expectF32Bound(t, testDevice)
		golden.compare(t, m, c.control(t, m), "cpu").expectMismatch(t)
	})
}

// TestMMProjFiles shows that the two files of llama.cpp's converter match transformers, and that `host convert` writes
// an mmproj file with the converter's tensors and keys.
func TestMMProjFiles(t *testing.T) {
	runParallel(t, imageCheckpoints, func(t *testing.T, name string, _ checkpointCase) {
		golden, m := openImageCheckpoint(t, name)
		layouts := readGolden[struct{ Layouts []converterLayout }](t, "mmproj/"+name).Layouts
		textLayout, projectorLayout := layouts[0], layouts[1]
		path := filepath.Join(t.TempDir(), "mmproj.gguf")
		check(t, convert.ToProjector(t.Context(), m.File, m.RemoveProjector(), path, "f32", io.Discard))
		written := must(gguf.Parse(must(os.ReadFile(path))(t)))(t)

		projectorLayout.Tensors = slices.DeleteFunc(projectorLayout.Tensors, func(tensor converterTensor) bool { return strings.HasPrefix(tensor.Name, "mm.a.") })
		expected := projectorLayout.rebuild(t, model{File: &modelfile.File{Architecture: "clip", File: *written}}).File.File
		delete(written.Tensors, "v.token_embd.img_break") // the converter drops it with the language model, though llama.cpp needs it
		expectSameProjector(t, written, &expected)

		check(t, os.WriteFile(path, must(expected.Bytes())(t), 0o644))
		converted := textLayout.rebuild(t, m)
		check(t, converted.AddProjector(path))
		*m.File = *converted.File // so that closing m unmaps the mmproj file
		golden.compare(t, m, m.buildGraph(t), testDevice).expectF32Bound(t, testDevice)
	})
}

func expectSameProjector(t *testing.T, actual, expected *gguf.File) {
	t.Helper()
	if !maps.EqualFunc(actual.Tensors, expected.Tensors, func(a, b quant.Tensor) bool { return slices.Equal(a.Shape, b.Shape) }) {
		t.Errorf("the tensors differ from the converter's in name or shape: %q", slices.Sorted(maps.Keys(actual.Tensors)))
	}
	for key, value := range expected.Metadata {
		actualValue := actual.Metadata[strings.Replace(key, "vision.projector_type", "projector_type", 1)] // llama.cpp reads either
		if !strings.Contains(key, "audio") && fmt.Sprint(actualValue) != fmt.Sprint(value) {
			t.Errorf("%s is %v, expected the converter's %v", key, actualValue, value)
		}
	}
}

// Published files of Gemma 3 and SmolVLM have the names ffn_up and ffn_down swapped.
func TestMMProjWithSwappedMLPNames(t *testing.T) {
	t.Parallel()
	golden, m := openImageCheckpoint(t, "smolvlm-images")
	swapper := strings.NewReplacer("ffn_up", "ffn_down", "ffn_down", "ffn_up")
	for name, tensor := range maps.Clone(m.Tensors) {
		if strings.HasPrefix(name, "v.") {
			m.Tensors[swapper.Replace(name)] = tensor
		}
	}
	golden.compare(t, m, m.buildGraph(t), "cpu").expectF32Bound(t, "cpu")
}

func TestUnsupportedImageProcessorLeavesTextModel(t *testing.T) {
	t.Parallel()
	golden := readCheckpoint(t, "gemma3-images")
	golden.Files["processor_config.json"] = []byte(`{"image_processor": {"do_pan_and_scan": true, "do_normalize": false}}`)
	m := openModel(t, golden.writeDirectory(t), "gemma3", loadArchitecture(t, "gemma3"), checkpointContext)
	if m.ProjectorError == nil || !strings.Contains(m.ProjectorError.Error(), "do_pan_and_scan") {
		t.Errorf("ProjectorError is %v, expected one that names do_pan_and_scan", m.ProjectorError)
	}
	if m.buildGraph(t).Image != nil {
		t.Error("the graph has an image encoder")
	}
}
