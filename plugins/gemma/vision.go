package gemma

import (
	"math"

	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// buildImageEncoder builds the encoder of Gemma 3: SigLIP, average pooling, and a normalized projection to width.
func buildImageEncoder(g sdk.Scope, width sdk.Dim) {
	keys := g.VisionKeys()
	v := g.ViT(sdk.ImageInput{
		MergeSize: keys.IntOr("projector.scale_factor", 4),
		Resize:    sdk.ImageResize{Rule: "square", Filter: "bilinear", Edge: keys.Int("image_size")},
		// The vocabulary of a GGUF file may end before <image_soft_token>.
		Tokens: sdk.ImageTokens{Marker: "<start_of_image>", Placeholder: "<pad>", Prefix: "\n\n<start_of_image>", Suffix: "<end_of_image>\n\n"},
	}, width)
	pooled := vision.EncodeSigLIP(v).MergeRows(v.Merged).Sum(v.Merged).Scale(1 / float64(v.Merged.Size))
	projection := sdk.Transposed(v.Weight("mm.input_projection", v.Width, width))
	v.Output(sdk.Media, v.RMSNorm("mm.soft_emb_norm", pooled, v.Eps).Dot(projection))
}

// translateImageEncoder imports what buildImageEncoder reads.
func translateImageEncoder(c sdk.Checkpoint) {
	processor, found := c.ImageProcessor()
	if !found {
		return
	}
	c = c.ViT("gemma3", vision.Bilinear, nil)
	processor.Refuse("do_pan_and_scan", "pan and scan")
	processor.Expect("size.height", c.Int("image_size"))
	processor.Expect("size.width", c.Int("image_size"))
	tokensPerSide := math.Sqrt(float64(c.IntOr("mm_tokens_per_image", 256)))
	c.SetVision("projector.scale_factor", c.Int("image_size")/max(1, c.Int("patch_size")*int(tokensPerSide)))
	vision.TranslateSigLIP(c.Unskip("model.vision_tower", "vision_tower").Under("vision_model"))
	projector := c.Unskip("model.multi_modal_projector", "multi_modal_projector")
	projector.Copy("mm.soft_emb_norm", "mm_soft_emb_norm", sdk.AddOne)
	projector.Put("mm.input_projection.weight", projector.Tensor("mm_input_projection_weight"))
}
