package gpu

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/media"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

func encoderMetadata(projector string, width, intermediateSize, heads, patchSize, imageSize, mergeSize int) sdk.Values {
	metadata := sdk.Values{"clip.has_vision_encoder": true, "clip.projector_type": projector, "rope.dimension_sections": []int{11, 11, 10, 0}}
	for key, value := range (sdk.Values{
		"block_count": 1, "embedding_length": width, "feed_forward_length": intermediateSize, "attention.head_count": heads,
		"patch_size": patchSize, "image_size": imageSize, "spatial_merge_size": mergeSize, "projector.scale_factor": mergeSize,
		"attention.layer_norm_epsilon": 1e-6, "image_mean": []float64{0.5, 0.5, 0.5}, "image_std": []float64{0.5, 0.5, 0.5},
	}) {
		metadata["clip.vision."+key] = value
	}
	return metadata
}

// encoderGeometries has the sizes of published image encoders, by the architecture of their text model.
var encoderGeometries = map[string]sdk.Values{
	"qwen35moe": encoderMetadata("qwen3vl_merger", 1152, 4304, 16, 16, 768, 2),
	"gemma3":    encoderMetadata("gemma3", 1152, 4304, 16, 14, 896, 4),
	"gemma4":    encoderMetadata("gemma4v", 1152, 4304, 16, 16, 224, 3),
	"mistral3":  encoderMetadata("pixtral", 1024, 4096, 16, 14, 1540, 2),
	"llama":     encoderMetadata("idefics3", 768, 3072, 12, 16, 512, 4),
}

// newImageModel returns a published model with an encoder of layerCount layers, whose matrices are F16.
func newImageModel(t testing.TB, name string, layerCount int) devices.Model {
	t.Helper()
	a, err := sdk.Find(plugins.All(), name)
	if err != nil {
		t.Fatal(err)
	}
	a.Example = a.Example.With(geometries[name]).With(encoderGeometries[name]).With(sdk.Values{"clip.vision.block_count": layerCount})
	// The plugins read the size of this table from the file.
	table := abi.TensorInfo{Name: "v.position_embd.weight", Shape: []int{48 * 48, 1152}}
	graph, err := a.Graph(abi.BuildRequest{Keys: a.Describe().Example, Vocabulary: 151936, NoFile: true, Tensors: []abi.TensorInfo{table}})
	if err != nil {
		t.Fatal(err)
	}
	model := devices.Model{Graph: graph, Weights: map[string]quant.Tensor{}}
	for _, e := range graph.Entries {
		for _, n := range e.Nodes {
			if n.Op != abi.OpWeight {
				continue
			}
			format := selectQ4KMFormat(n.Name, n.Shape)
			if e.Name == abi.EntryImage && len(n.Shape) > 1 && n.Name != table.Name {
				format = quant.F16
			}
			data := func() []byte { return quant.Random(format, abi.Size(n.Shape), 0.02, rand.New(rand.NewPCG(1, 1))) }
			model.Weights[n.Name] = quant.Tensor{Type: format, Shape: n.Shape, Data: data}
		}
	}
	return model
}

// addImageKernels adds the kernels of every encoder, and of the text model that reads its rows.
func (l *kernelList) addImageKernels(t *testing.T, c gpuSpec) {
	for _, a := range plugins.All() {
		if encoderGeometries[a.Name] != nil {
			model := newImageModel(t, a.Name, 1)
			l.add(a.Name+" encoder", generateProgram(t, c, model, media.NewEncoderConfig(model.Graph, quant.F16)))
			l.add(a.Name+" with images", generateProgram(t, c, model, newServingConfig(c, model.Graph)))
		}
	}
}

func TestPublishedEncodersGetFastKernels(t *testing.T) {
	for name := range encoderGeometries {
		model := newImageModel(t, name, 2)
		for _, c := range []gpuSpec{t4, h100, halo} {
			code := generateProgram(t, c, model, media.NewEncoderConfig(model.Graph, quant.F16))
			uses := func(text string) bool {
				return slices.ContainsFunc(code.Kernels, func(k *codegen.Kernel) bool { return strings.Contains(k.Definition, text) })
			}
			if uses("attention_f32(") || uses("Terms = 2") || c.HasWGMMA != uses("const WgmmaAttention<") || c.HasWGMMA != uses("gemm<") {
				t.Errorf("the encoder of %s on %s does not use the fastest kernels", name, c.Architecture)
			}
			countDecodeLaunches := func(model devices.Model) int {
				return len(generateProgram(t, c, model, newServingConfig(c, model.Graph)).Variants[abi.EntryMain][0].Launches)
			}
			a, _ := sdk.Find(plugins.All(), name)
			if actual, expected := countDecodeLaunches(model), countDecodeLaunches(newPublishedModel(t, a)); actual != expected {
				t.Errorf("%s on %s decodes with %d launches, expected %d as without an encoder", name, c.Architecture, actual, expected)
			}
		}
	}
}

// BenchmarkImageEncoder encodes a 1,920×1,088 image with the encoder of Qwen3.6-35B-A3B.
func BenchmarkImageEncoder(b *testing.B) {
	device, err := New(Options{Vendor: CUDA})
	if err != nil {
		b.Skip(err)
	}
	defer device.Close()
	model := newImageModel(b, "qwen35moe", 27)
	config := media.NewEncoderConfig(model.Graph, quant.F16)
	program, err := device.Compile(b.Context(), model, config)
	if err != nil {
		b.Fatal(err)
	}
	defer program.Close()
	tiles := []media.Tile{{RowCount: 68, ColumnCount: 120}}
	pixels := slices.Repeat([]float32{0.5}, media.CountPatches(tiles...)*model.Graph.Image.CountPatchValues())
	for b.Loop() {
		if _, err := media.Encode(b.Context(), program, &config, model.Graph.Image, tiles, pixels); err != nil {
			b.Fatal(err)
		}
	}
}
