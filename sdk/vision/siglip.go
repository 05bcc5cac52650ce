// Package vision describes the image encoders that several architectures share.
package vision

import (
	"github.com/archhost/archhost/sdk"
)

// The filters of an image processor's resample setting.
const (
	Lanczos = 1 + iota
	Bilinear
	Bicubic
)

// EncodeSigLIP is SigLIP's encoder (arXiv:2303.15343): a ViT with a learned embedding for each position of a square.
func EncodeSigLIP(v sdk.ViT) sdk.Tensor {
	side := v.Dim("image_size", "image_size").Size / max(1, v.Patch.Size)
	positions := sdk.NewDim("positions", side*side)
	grid := v.PatchGrid()
	position := grid.Row.Scale(float64(side)).Add(grid.Column).ToIndex(positions)

	kernel := v.PatchKernel("v.patch_embd.weight")
	x := v.Pixels(kernel.Last()).Dot(kernel).Add(v.Bias("v.patch_embd", v.Width))
	x = x.Add(v.Weight("v.position_embd", positions, v.Width).Rows(position))
	for layer := range v.Layers() {
		x = v.ApplyLayer(layer, x, nil)
	}
	return v.LayerNorm("v.post_ln", x, v.Eps)
}

// TranslateSigLIP maps the tensors that EncodeSigLIP reads.
func TranslateSigLIP(c sdk.Checkpoint) {
	c.Expect("hidden_act", "gelu_pytorch_tanh")
	c.Set("clip.use_gelu", true)
	c.Skip("head.") // the pooling head of contrastive training
	c.CopyAll(sdk.Names{
		"embeddings.patch_embedding": "v.patch_embd", "embeddings.position_embedding": "v.position_embd", "post_layernorm": "v.post_ln",
	})
	c.ForEachViTLayer("encoder.layers", func(layer sdk.Checkpoint) {
		layer.CopyAll(sdk.Names{
			"layer_norm1": "ln1", "layer_norm2": "ln2", "mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down",
			"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.out_proj": "attn_out",
		})
	})
}
