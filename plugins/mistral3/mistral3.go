// Package mistral3 describes the text decoder of Ministral 3 (arXiv:2601.08584) and Mistral Small 3.1: a Llama
// decoder with YaRN, whose attention temperature depends on the query's position.
package mistral3

import (
	"math"

	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// Arch is the GGUF architecture mistral3.
var Arch = sdk.Arch{
	Name:        "mistral3",
	Build:       build,
	HuggingFace: sdk.Imports{"mistral3": translateWithImages, "ministral3": translate},
	Q4NX:        sdk.LlamaQ4NX,
	Syntaxes:    []sdk.Syntax{{Detect: []string{"[/THINK]"}, Reasoning: &sdk.Delimiters{Open: "[THINK]", Close: "[/THINK]"}}},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 128, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6,
		"attention.temperature_scale": 0.1, "rope.scaling.original_context_length": 16,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "attention.temperature_scale")
	m := g.Decoder()
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	rope := g.Rope(sdk.Adjacent, m.HeadDim)
	if !g.HasKey("rope.scaling.yarn_attn_factor") {
		rope.Magnitude /= 1 + 0.1*g.FloatOr("rope.scaling.yarn_log_multiplier", 0)*math.Log(rope.Yarn) // mscale_all_dim
	}
	scaleQueries := g.AttentionTemperature("rope.scaling.original_context_length", 0)

	x := m.Embed(g)
	if g.ProjectorType("pixtral") != "" {
		vision.BuildPixtral(g, m)
		x = g.InsertMedia(x)
	}
	g.Probe(x)
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		y := sdk.Attention{Window: layer.Window()}.Attend(scaleQueries(q).Rotate(rope), k.Rotate(rope), v)
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		x = x.Add(layer.SwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func translateWithImages(c sdk.Checkpoint) {
	translate(c)
	vision.TranslatePixtral(c)
}

func translate(c sdk.Checkpoint) {
	c = c.LanguageModel()
	c.SlidingWindow()
	sdk.Layout{Pairing: sdk.Adjacent}.Translate(c)
	if rope := c.RopeSettings(); rope.HasKey("llama_4_scaling_beta") {
		c.Set("attention.temperature_scale", rope.Float("llama_4_scaling_beta"))
		c.Set("rope.scaling.original_context_length", rope.Int("original_max_position_embeddings"))
	}
}
