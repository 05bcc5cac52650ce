// Package llama describes the Llama decoder (arXiv:2302.13971), which SmolLM2 and MiniCPM5 share. Mistral
// (arXiv:2310.06825) adds sliding window attention, and Mixtral (arXiv:2401.04088) a mixture of experts.
package llama

import (
	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// Arch is the GGUF architecture llama.
var Arch = sdk.Arch{
	Name:  "llama",
	Build: build,
	HuggingFace: sdk.Imports{
		"llama": translate, "mistral": translateMistral, "ministral": translateMistral, "mixtral": translateMistral,
		"idefics3": translateIdefics3, "smolvlm": translateIdefics3,
	},
	Q4NX:      sdk.LlamaQ4NX,
	Suggested: "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-6,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	m := g.Decoder()
	rope := g.Rope(sdk.Adjacent, m.HeadDim)

	x := g.Probe(insertImages(g, m, m.Embed(g))) // [hidden_size]
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		y := sdk.Attention{Window: layer.Window()}.Attend(q.Rotate(rope), k.Rotate(rope), v) // [heads, head_dim]
		x = x.Add(layer.Linear("attn_output", y.Flatten(), m.Width))
		x = x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps)))
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

// insertImages builds the image encoder, if the model has one, and returns the embeddings x with the images' rows.
func insertImages(g sdk.Scope, m sdk.Decoder, x sdk.Tensor) sdk.Tensor {
	switch g.ProjectorType("idefics3", "pixtral") {
	case "idefics3":
		buildImageEncoder(g, m.Width)
	case "pixtral": // some GGUF files of Mistral Small 3 have this architecture
		vision.BuildPixtral(g, m)
	default:
		return x
	}
	return g.InsertMedia(x)
}

func applyFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.IntOr("expert_count", 0) > 0 {
		return layer.MoE(x, sdk.TopKThenSoftmax)
	}
	return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
}

// translate maps a Hugging Face checkpoint to the GGUF keys and tensor names that build reads.
func translate(c sdk.Checkpoint) {
	if window := c.IntOr("sliding_window", 0); window > 0 && window < c.Int("max_position_embeddings") {
		c.Fail("sliding_window is %d, but the model_type llama has no window; expected the model_type mistral", window)
	}
	c.LlamaLayout(sdk.Adjacent, func(layer sdk.Checkpoint) { layer.SwiGLU("mlp") })
}

func translateIdefics3(c sdk.Checkpoint) {
	c.Skip("model.vision_model.")
	c.Skip("model.connector.")
	text := c.Section("text_config").WithDefaults(sdk.Values{"num_attention_heads": 32, "rms_norm_eps": 1e-6})
	text.Head()
	text.Keys = text.With(sdk.Values{"tie_word_embeddings": true}) // text_model has no head of its own
	translate(text.Under("model.text_model"))
	translateImageEncoder(c)
}

func translateMistral(c sdk.Checkpoint) {
	c.SlidingWindow()
	sdk.Layout{Pairing: sdk.Adjacent, Layer: sdk.Names{
		"block_sparse_moe.gate":         "ffn_gate_inp",
		"block_sparse_moe.experts.*.w1": "ffn_gate_exps",
		"block_sparse_moe.experts.*.w3": "ffn_up_exps",
		"block_sparse_moe.experts.*.w2": "ffn_down_exps",
	}}.Translate(c)
}
