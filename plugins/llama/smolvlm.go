package llama

import (
	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// buildImageEncoder builds the encoder of Idefics3 and SmolVLM (arXiv:2504.05299): SigLIP on each tile, then a pixel
// shuffle and a linear projection to width.
func buildImageEncoder(g sdk.Scope, width sdk.Dim) {
	const delimiter = "<fake_token_around_image>"
	keys := g.VisionKeys()
	tileEdge := keys.Int("image_size")
	edge := keys.IntOr("preproc_image_size", 4*tileEdge)
	overviewPrefix := delimiter + "<global-img>"
	if edge > tileEdge { // an empty line follows the tiles
		overviewPrefix = "\n" + overviewPrefix
	}
	v := g.ViT(sdk.ImageInput{
		MergeSize: keys.Int("projector.scale_factor"),
		Resize:    sdk.ImageResize{Rule: "tiles", Filter: "lanczos", Edge: edge, TileEdge: tileEdge},
		Tokens: sdk.ImageTokens{
			Marker: "<image>", Placeholder: "<image>", Suffix: delimiter,
			TilePrefix: delimiter + "<row_{row}_col_{column}>", TileRowSuffix: "\n", OverviewPrefix: overviewPrefix,
		},
	}, width)
	v.Output(sdk.Media, v.Linear("mm.model.fc", vision.EncodeSigLIP(v).MergeRows(v.Merged).Flatten(), width))
}

// translateImageEncoder imports what buildImageEncoder reads.
func translateImageEncoder(c sdk.Checkpoint) {
	processor, found := c.ImageProcessor()
	if !found {
		return
	}
	c = c.ViT("idefics3", vision.Lanczos, sdk.Values{
		"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
	})
	processor.Expect("do_image_splitting", true)
	processor.Expect("max_image_size.longest_edge", c.Int("image_size"))
	c.SetVision("preproc_image_size", processor.Int("size.longest_edge"))
	c.SetVision("projector.scale_factor", c.IntOr("scale_factor", 2))
	vision.TranslateSigLIP(c.Unskip("model.vision_model"))
	c.Unskip("model.connector").Copy("mm.model.fc", "modality_projection.proj")
}
