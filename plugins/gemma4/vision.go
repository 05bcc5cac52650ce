package gemma4

import (
	"math"

	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

const (
	vitProjector     = "gemma4v"
	unifiedProjector = "gemma4uv"
	visionRopeBase   = 100
	defaultMaxTokens = 280
	// spansKey records use_bidirectional_attention. llama.cpp has no such key: of the published models, those without
	// per-layer embeddings set it.
	spansKey = "bidirectional_spans"
)

// insertImages builds the image encoder, if the model has one, and returns the embeddings x with the images' rows.
func (m *model) insertImages(g sdk.Scope, x sdk.Tensor) sdk.Tensor {
	kind := g.ProjectorType(vitProjector, unifiedProjector)
	if kind == "" {
		return x
	}
	keys := g.VisionKeys()
	m.hasImageSpans = keys.BoolOr(spansKey, g.IntOr(perLayerInputKey, 0) == 0)
	input := sdk.ImageInput{
		MergeSize: keys.IntOr("projector.scale_factor", 3),
		// An image's tokens read the per-layer embeddings of <pad>.
		Tokens: sdk.ImageTokens{Marker: "<|image|>", Prefix: "<|image>", Placeholder: "<pad>", Suffix: "<image|>"},
	}
	tokenEdge := input.MergeSize * keys.Int("patch_size")
	input.Resize = sdk.ImageResize{Rule: "max_area", Filter: "bicubic", MaxPixels: keys.IntOr("image_max_pixels", defaultMaxTokens*tokenEdge*tokenEdge)}
	encode := encodeWithViT
	if kind == unifiedProjector {
		encode = encodeLinearly
		input.PatchSize = tokenEdge
		input.MergeSize = 1
	}
	v := g.ViT(input, m.Width)
	v.Output(sdk.Media, v.Linear("mm.input_projection", encode(v).RMSNorm(v.Eps), m.Width))
	return g.InsertMedia(x)
}

// encodeWithViT is a ViT with the norms of a Gemma layer and 2D RoPE, followed by average pooling.
func encodeWithViT(v sdk.ViT) sdk.Tensor {
	heads, headDim := v.Heads()
	intermediateSize := v.Dim("intermediate_size", "feed_forward_length")
	rope := v.AxialRope(sdk.Halves, visionRopeBase, sdk.ColumnAxis, sdk.RowAxis)
	// Each half of a head is a NeoX-style RoPE of its own. Swapping the middle quarters makes them one.
	swapQuarters := func(headCount int) sdk.Transform { return sdk.Interleave(0, headCount, 2, headDim.Size/4) }

	kernel := v.PatchKernel("v.patch_embd.weight")
	x := v.Pixels(kernel.Last()).Scale(2).Shift(-1).Dot(kernel).Add(embedPosition(v))
	for layer := range v.Layers() {
		y := layer.RMSNorm("ln1", x, v.Eps)
		projectHeads := func(name string, transforms ...sdk.Transform) sdk.Tensor {
			return applyClipped(layer, name, y, v.Width, transforms...).As(heads, headDim).RMSNorm(v.Eps)
		}
		projectRotated := func(name string) sdk.Tensor {
			return projectHeads(name, swapQuarters(heads.Size)).Mul(swapQuarters(1)(layer.Weight(name+"_norm", headDim))).Rotate(rope)
		}
		y = sdk.Attention{Scale: 1, Bidirectional: true}.Attend(projectRotated("attn_q"), projectRotated("attn_k"), projectHeads("attn_v"))
		x = x.Add(layer.RMSNorm("attn_post_norm", applyClipped(layer, "attn_out", y.Flatten(), v.Width), v.Eps))

		y = layer.RMSNorm("ln2", x, v.Eps)
		y = applyClipped(layer, "ffn_gate", y, intermediateSize).GELUTanh().Mul(applyClipped(layer, "ffn_up", y, intermediateSize))
		x = x.Add(layer.RMSNorm("ffn_post_norm", applyClipped(layer, "ffn_down", y, v.Width), v.Eps))
	}
	x = x.MergeRows(v.Merged).Sum(v.Merged).Scale(math.Sqrt(float64(v.Width.Size)) / float64(v.Merged.Size))
	if v.HasTensor("v.std_bias") {
		x = x.Sub(v.Tensor("v.std_bias", v.Width)).Mul(v.Tensor("v.std_scale", v.Width))
	}
	return x
}

// applyClipped is a linear layer whose input and output are clamped, if the file has their bounds.
func applyClipped(layer sdk.Scope, name string, x sdk.Tensor, out sdk.Dim, transforms ...sdk.Transform) sdk.Tensor {
	clamp := func(x sdk.Tensor, prefix string) sdk.Tensor {
		if !layer.HasTensor(prefix + "min") {
			return x
		}
		return x.Maximum(layer.Tensor(prefix+"min", boundAxis).As()).Minimum(layer.Tensor(prefix+"max", boundAxis).As())
	}
	weight := layer.Weight(name, sdk.NewDim("out_features", out.Size), x.Last())
	for _, transform := range transforms {
		weight = transform(weight)
	}
	return clamp(clamp(x, name+".input_").Dot(weight).As(out), name+".output_")
}

var boundAxis = sdk.NewDim("bound", 1)

// embedPosition sums the learned embeddings of a patch's column and of its row.
func embedPosition(v sdk.ViT) sdk.Tensor {
	coordinates := sdk.NewDim("coordinates", 2)
	positions := sdk.NewDim("positions", v.Elements("v.position_embd")/max(1, 2*v.Width.Size))
	tables := v.Weight("v.position_embd", coordinates, positions, v.Width)
	grid := v.PatchGrid()
	return tables.At(coordinates, 0).Rows(grid.Column.ToIndex(positions)).Add(tables.At(coordinates, 1).Rows(grid.Row.ToIndex(positions)))
}

// encodeLinearly is the unified model's embedding of a patch, which has no transformer.
func encodeLinearly(v sdk.ViT) sdk.Tensor {
	const eps = 1e-5
	x := v.LayerNorm("v.patch_norm.1", v.Pixels(sdk.NewDim("pixels", 3*v.Patch.Size*v.Patch.Size)), eps)
	x = v.LayerNorm("v.patch_norm.2", v.Affine("v.patch_embd", x, v.Width), eps)
	return v.LayerNorm("v.patch_norm.3", x.Add(embedPosition(v)), eps).MergeRows(v.Merged).Flatten()
}

func translateImageEncoder(c sdk.Checkpoint) {
	processor, found := c.ImageProcessor()
	if !found {
		return
	}
	c.SetVision(spansKey, c.IsEnabled("text_config.use_bidirectional_attention"))
	c.Unskip("model.embed_vision").Copy("mm.input_projection", "embedding_projection")
	c.Keys = c.With(sdk.Values{"image_processor.do_normalize": processor.BoolOr("do_normalize", false)})
	if c.Has("model.vision_embedder.patch_dense") {
		c = c.ViT(unifiedProjector, vision.Bicubic, sdk.Values{"intermediate_size": 0, "num_hidden_layers": 0, "num_attention_heads": 0})
		translateLinearEmbedder(c.Unskip("model.vision_embedder"))
	} else {
		c = c.ViT(vitProjector, vision.Bicubic, nil)
		translateViT(c.Unskip("model.vision_tower"))
	}
	mergeSize := c.Int("pooling_kernel_size")
	tokenEdge := mergeSize * c.Int("patch_size")
	c.Set("clip.use_gelu", true)
	c.SetVision("projector.scale_factor", mergeSize)
	c.SetVision("image_max_pixels", processor.IntOr("max_soft_tokens", defaultMaxTokens)*tokenEdge*tokenEdge)
}

// makeChannelsPlanar reorders the last axis from [pixel, channel] to [channel, pixel].
func makeChannelsPlanar(t sdk.Tensor) sdk.Tensor {
	return sdk.Interleave(-1, 1, t.Last().Size/3, 1)(t)
}

func translateLinearEmbedder(c sdk.Checkpoint) {
	c.Copy("v.patch_norm.1", "patch_ln1", makeChannelsPlanar)
	c.Put("v.patch_embd.weight", makeChannelsPlanar(c.Tensor("patch_dense.weight")))
	c.CopyAll(sdk.Names{"patch_dense.bias": "v.patch_embd.bias", "patch_ln2": "v.patch_norm.2", "pos_norm": "v.patch_norm.3"})
	table := c.Tensor("pos_embedding")
	c.Put("v.position_embd.weight", table.Swap(table.Axis(0), table.Axis(1)))
}

func translateViT(c sdk.Checkpoint) {
	c.Expect("hidden_activation", "gelu_pytorch_tanh")
	c.ExpectRopeBase(visionRopeBase)
	kernel := makeChannelsPlanar(c.Tensor("patch_embedder.input_proj.weight"))
	c.Put("v.patch_embd.weight", kernel.As(kernel.Axis(0), sdk.NewDim("channels", 3), c.Dim("rows", "patch_size"), c.Dim("columns", "patch_size")))
	c.Put("v.position_embd.weight", c.Tensor("patch_embedder.position_embedding_table"))
	if c.HasTensor("std_bias") {
		c.Put("v.std_bias", c.Tensor("std_bias"))
		c.Put("v.std_scale", c.Tensor("std_scale"))
	}
	c.ForEachViTLayer("encoder.layers", func(layer sdk.Checkpoint) {
		layer.CopyAll(sdk.Names{
			"input_layernorm": "ln1", "post_attention_layernorm": "attn_post_norm", "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
			"pre_feedforward_layernorm": "ln2", "post_feedforward_layernorm": "ffn_post_norm",
		})
		for _, linear := range [][2]string{
			{"self_attn.q_proj", "attn_q"}, {"self_attn.k_proj", "attn_k"}, {"self_attn.v_proj", "attn_v"}, {"self_attn.o_proj", "attn_out"},
			{"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"},
		} {
			module, name := linear[0], linear[1]
			layer.Copy(name, module+".linear")
			for _, bound := range []string{".input_min", ".input_max", ".output_min", ".output_max"} {
				if layer.HasTensor(module + bound) {
					layer.Put(name+bound, layer.Tensor(module+bound).As(boundAxis))
				}
			}
		}
	})
}
