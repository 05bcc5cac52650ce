package vision

import (
	"math"
	"slices"
	"strconv"

	"github.com/archhost/archhost/sdk"
)

const (
	qwenProjector = "qwen3vl_merger"
	qwenRopeBase  = 10000
	// qwenMaxTokens limits an image's tokens. The published limit, 16,384, would quadruple the encoder's memory.
	qwenMaxTokens = 4096
	qwenMinTokens = 64
)

// InsertQwen builds the encoder of Qwen3-VL (arXiv:2511.21631), Qwen3.5 and Qwen4, if the model has one. It returns the
// embeddings x with the images' rows, and the DeepStack features, of which the i-th is added to the output of layer i.
// It turns rope into interleaved M-RoPE.
func InsertQwen(g sdk.Scope, x sdk.Tensor, rope *sdk.Rope) (embeddings sdk.Tensor, deepStack []sdk.Tensor) {
	if g.ProjectorType(qwenProjector) == "" {
		return x, nil
	}
	sections := g.Ints("rope.dimension_sections")
	rope.Axes = make([]int, rope.Frequencies.Last().Size)
	for j := range rope.Axes {
		if axis := j % 3; axis < len(sections) && j < 3*sections[axis] {
			rope.Axes[j] = axis
		}
	}
	levels := buildQwen(g, x.Last())
	rows := g.MediaRows(levels, x.Last())
	for level := 1; level < levels.Size; level++ {
		deepStack = append(deepStack, rows.At(levels, level))
	}
	return g.MediaMask().Select(rows.At(levels, 0), x), deepStack
}

// buildQwen is a ViT at the image's own resolution, with 2D RoPE. An MLP merges the patches of its last layer and of
// each DeepStack layer; these are the levels of an output row.
func buildQwen(g sdk.Scope, width sdk.Dim) (levels sdk.Dim) {
	keys := g.VisionKeys()
	mergeSize := keys.IntOr("spatial_merge_size", 2)
	tokenEdge := mergeSize * keys.Int("patch_size")
	maxPixels := qwenMaxTokens * tokenEdge * tokenEdge
	v := g.ViT(sdk.ImageInput{
		MergeSize: mergeSize,
		Resize: sdk.ImageResize{
			Rule: "area_range", Filter: "bicubic",
			MinPixels: keys.IntOr("image_min_pixels", qwenMinTokens*tokenEdge*tokenEdge), MaxPixels: min(maxPixels, keys.IntOr("image_max_pixels", maxPixels)),
		},
		Tokens: sdk.ImageTokens{
			Marker: "<|vision_start|><|image_pad|><|vision_end|>", Prefix: "<|vision_start|>", Placeholder: "<|image_pad|>", Suffix: "<|vision_end|>",
		},
	}, width)
	rope := v.AxialRope(sdk.Halves, qwenRopeBase, sdk.RowAxis, sdk.ColumnAxis)
	applyMLP := func(s sdk.Scope, first, second string, x sdk.Tensor) sdk.Tensor {
		return s.Affine(second, s.Affine(first, x, sdk.NewDim("merger_size", x.Last().Size)).GELU(), width)
	}

	kernel := v.PatchKernel("v.patch_embd.weight").Add(v.PatchKernel("v.patch_embd.weight.1")) // an image is two equal frames
	x := v.Pixels(kernel.Last()).Dot(kernel).Add(v.Bias("v.patch_embd", v.Width)).Add(interpolatePositions(v))
	var deepStack []sdk.Tensor
	for layer := range v.Layers() {
		x = v.ApplyLayer(layer, x, &rope)
		if merger := v.In("v.deepstack." + strconv.Itoa(layer.Index)); merger.Has("fc1") {
			deepStack = append(deepStack, applyMLP(merger, "fc1", "fc2", merger.LayerNorm("norm", x.MergeRows(v.Merged).Flatten(), v.Eps)))
		}
	}
	rows := applyMLP(v.Scope, "mm.0", "mm.2", v.LayerNorm("v.post_ln", x, v.Eps).MergeRows(v.Merged).Flatten())
	if deepStack != nil {
		rows = rows.Concat(width, deepStack...)
	}
	v.Output(sdk.Media, rows)
	return sdk.NewDim("levels", 1+len(deepStack))
}

// interpolatePositions resizes a square table of position embeddings to the image, bilinearly with aligned corners.
func interpolatePositions(v sdk.ViT) (embedding sdk.Tensor) {
	side := sdk.NewDim("side", int(math.Sqrt(float64(v.Elements("v.position_embd")/max(1, v.Width.Size)))))
	table := v.Weight("v.position_embd", side.Times(side), v.Width)
	integers := make([]float64, side.Size)
	for i := range integers {
		integers[i] = float64(i)
	}
	last := float64(side.Size - 1)
	findNeighbors := func(index, count sdk.Tensor) (neighbors, weights [2]sdk.Tensor) {
		source := index.Scale(last).Div(count.Shift(-1).Maximum(v.Scalar(1)))
		floor := v.Constant(integers, side, sdk.NewDim("value", 1)).Rows(source.ToIndex(side)).As()
		return [2]sdk.Tensor{floor, floor.Shift(1).Minimum(v.Scalar(last))}, [2]sdk.Tensor{floor.Shift(1).Sub(source), source.Sub(floor)}
	}
	grid := v.PatchGrid()
	rows, rowWeights := findNeighbors(grid.Row, grid.RowCount)
	columns, columnWeights := findNeighbors(grid.Column, grid.ColumnCount)
	getCorner := func(i, j int) sdk.Tensor {
		index := rows[i].Scale(float64(side.Size)).Add(columns[j]).ToIndex(table.Axis(0))
		return table.Rows(index).Mul(rowWeights[i].Mul(columnWeights[j]))
	}
	return getCorner(0, 0).Add(getCorner(0, 1)).Add(getCorner(1, 0)).Add(getCorner(1, 1))
}

// SetQwenSections sets the number of M-RoPE pairs of each coordinate. defaults is for a config without mrope_section.
func SetQwenSections(text sdk.Checkpoint, defaults ...int) {
	sections := slices.Concat(defaults, []int{0})
	if rope := text.RopeSettings(); rope.HasKey("mrope_section") {
		copy(sections, rope.Ints("mrope_section"))
	}
	text.Set("rope.dimension_sections", sections)
}

// TranslateQwen imports what InsertQwen reads.
func TranslateQwen(c sdk.Checkpoint) {
	processor, found := c.ImageProcessor()
	if !found {
		return
	}
	c = c.ViT(qwenProjector, Bicubic, nil).Unskip("model.visual")
	c.Expect("hidden_act", "gelu_pytorch_tanh")
	c.Expect("temporal_patch_size", 2)
	c.ExpectRopeBase(qwenRopeBase)
	c.Set("clip.use_gelu", true)
	c.SetVision("spatial_merge_size", c.Int("spatial_merge_size"))
	c.SetVision("image_size", c.Int("patch_size")*int(math.Sqrt(float64(c.Int("num_position_embeddings")))))
	c.SetVision("image_min_pixels", processor.Int(processor.FirstKey("min_pixels", "size.shortest_edge")))
	tokenEdge := c.Int("patch_size") * c.Int("spatial_merge_size")
	maxPixels := processor.Float(processor.FirstKey("max_pixels", "size.longest_edge"))
	c.SetVision("image_max_pixels", int(min(maxPixels, float64(qwenMaxTokens*tokenEdge*tokenEdge))))

	kernel := c.Tensor("patch_embed.proj.weight")
	c.Put("v.patch_embd.weight", kernel.At(kernel.Axis(2), 0))
	c.Put("v.patch_embd.weight.1", kernel.At(kernel.Axis(2), 1))
	c.CopyAll(sdk.Names{
		"patch_embed.proj.bias": "v.patch_embd.bias", "pos_embed": "v.position_embd",
		"merger.norm": "v.post_ln", "merger.linear_fc1": "mm.0", "merger.linear_fc2": "mm.2",
	})
	var deepStackLayers []int
	if c.Has("deepstack_merger_list.0.norm") {
		deepStackLayers = c.Ints("deepstack_visual_indexes")
	}
	var isDeepStack []bool
	c.ForEachViTLayer("blocks", func(layer sdk.Checkpoint) {
		layer.CopyAll(sdk.Names{
			"norm1": "ln1", "attn.qkv": "attn_qkv", "attn.proj": "attn_out", "norm2": "ln2", "mlp.linear_fc1": "ffn_up", "mlp.linear_fc2": "ffn_down",
		})
		level := slices.Index(deepStackLayers, layer.Index)
		isDeepStack = append(isDeepStack, level >= 0)
		if name := "v.deepstack." + strconv.Itoa(layer.Index); level >= 0 {
			merger := c.Under("deepstack_merger_list." + strconv.Itoa(level))
			merger.CopyAll(sdk.Names{"norm": name + ".norm", "linear_fc1": name + ".fc1", "linear_fc2": name + ".fc2"})
		}
	})
	c.SetVision("is_deepstack_layers", isDeepStack)
}
