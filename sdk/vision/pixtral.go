package vision

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

const pixtralRopeBase = 10000

// BuildPixtral builds the encoder of Mistral 3: Pixtral's ViT (arXiv:2410.07073), which has 2D RoPE, RMSNorm and a
// gated MLP, then a linear merger of patches and an MLP.
func BuildPixtral(g sdk.Scope, m sdk.Decoder) {
	keys := g.VisionKeys()
	v := g.ViT(sdk.ImageInput{
		MergeSize: keys.Int("spatial_merge_size"),
		Resize:    sdk.ImageResize{Rule: "longest_edge", Filter: "bicubic", Edge: keys.Int(keys.FirstKey("preproc_image_size", "image_size"))},
		Tokens:    sdk.ImageTokens{Marker: "[IMG]", Placeholder: "[IMG]", RowSeparator: "[IMG_BREAK]", Suffix: "[IMG_END]"},
	}, m.Width)
	v.Skip("v.token_embd.img_break") // a copy of that token's embedding
	activate := sdk.Tensor.SiLU
	if g.BoolOr("clip.use_gelu", false) {
		activate = sdk.Tensor.GELU
	}
	intermediateSize := v.Dim("intermediate_size", "feed_forward_length")

	// Rows have the even frequencies of 1D RoPE, and columns the odd ones.
	rope := v.AxialRope(sdk.Adjacent, pixtralRopeBase, sdk.RowAxis, sdk.ColumnAxis)
	factors := make([]float64, len(rope.Axes))
	for j, axis := range rope.Axes {
		factors[j] = math.Pow(pixtralRopeBase, -float64(axis-sdk.RowAxis)/float64(len(factors)))
	}
	rope.Frequencies = rope.Frequencies.Mul(v.Constant(factors, rope.Frequencies.Last()))

	kernel := v.PatchKernel("v.patch_embd.weight")
	x := v.RMSNorm("v.pre_ln", v.Pixels(kernel.Last()).Dot(kernel), v.Eps)
	for layer := range v.Layers() {
		x = x.Add(v.Attend(layer, layer.RMSNorm("ln1", x, v.Eps), &rope))
		y := layer.RMSNorm("ln2", x, v.Eps)
		y = activate(layer.Linear("ffn_gate", y, intermediateSize)).Mul(layer.Linear("ffn_up", y, intermediateSize))
		x = x.Add(layer.Linear("ffn_down", y, v.Width))
	}
	x = v.RMSNorm("mm.input_norm", x, m.Eps).MergeRows(v.Merged).Swap(v.Merged, v.Width).Flatten()
	x = v.Linear("mm.patch_merger", x, v.Width)
	v.Output(sdk.Media, v.Linear("mm.2", v.Linear("mm.1", x, m.Width).GELU(), m.Width))
}

// TranslatePixtral imports what BuildPixtral reads.
func TranslatePixtral(c sdk.Checkpoint) {
	processor, found := c.ImageProcessor()
	if !found {
		return
	}
	c = c.ViT("pixtral", Bicubic, sdk.Values{"layer_norm_eps": 1e-5})
	c.Expect("vision_feature_layer", -1)
	c.Expect("projector_hidden_act", "gelu")
	c.Expect("hidden_act", "silu", "gelu")
	c.ExpectRopeBase(pixtralRopeBase)
	c.Set("clip.use_"+c.TextOr("hidden_act", "gelu"), true)
	c.SetVision("spatial_merge_size", c.IntOr("spatial_merge_size", 2))
	c.SetVision("preproc_image_size", processor.Int("size.longest_edge"))

	encoder := c.Unskip("model.vision_tower", "vision_tower")
	encoder.CopyAll(sdk.Names{"patch_conv": "v.patch_embd", "ln_pre": "v.pre_ln"})
	encoder.ForEachViTLayer("transformer.layers", func(layer sdk.Checkpoint) {
		layer.CopyAll(sdk.Names{"attention.q_proj": "attn_q", "attention.k_proj": "attn_k"}, sdk.AdjacentPairs(c.Int("num_attention_heads")))
		layer.CopyAll(sdk.Names{
			"attention_norm": "ln1", "attention.v_proj": "attn_v", "attention.o_proj": "attn_out", "ffn_norm": "ln2",
			"feed_forward.gate_proj": "ffn_gate", "feed_forward.up_proj": "ffn_up", "feed_forward.down_proj": "ffn_down",
		})
	})
	c.Unskip("model.multi_modal_projector", "multi_modal_projector").CopyAll(sdk.Names{
		"norm": "mm.input_norm", "patch_merger.merging_layer": "mm.patch_merger", "linear_1": "mm.1", "linear_2": "mm.2",
	})
	// llama.cpp needs the embedding of [IMG_BREAK], whose id is two after that of [IMG].
	table := c.Under("language_model.model", "model.language_model").Tensor("embed_tokens.weight")
	c.Put("v.token_embd.img_break", table.At(table.Axis(0), c.IntOr("image_token_index", 10)+2))
}
