// Package glm4 describes GLM-4 (arXiv:2406.12793) from release 0414 on, a dense decoder with a norm after each
// sublayer, and GLM-4.5 to GLM-4.7 (arXiv:2508.06471), which have DeepSeek-V3's experts. RoPE covers half of a head.
package glm4

import "github.com/archhost/archhost/sdk"

// Dense is the GGUF architecture glm4.
var Dense = sdk.Arch{
	Name:        "glm4",
	Build:       buildDense,
	HuggingFace: sdk.Imports{"glm4": translateDense, "glm4v": translateDense, "glm4v_text": translateDense},
	Suggested:   "hf:unsloth/GLM-4-9B-0414-GGUF",
	Example:     example,
}

// MoE is the GGUF architecture glm4moe.
var MoE = sdk.Arch{
	Name:        "glm4moe",
	Build:       buildMoE,
	HuggingFace: sdk.Imports{"glm4_moe": translateMoE, "glm4v_moe": translateMoE, "glm4v_moe_text": translateMoE},
	Example: example.With(sdk.Values{
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_count": 1,
		"expert_weights_norm": true, "leading_dense_block_count": 1,
	}),
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
	"attention.layer_norm_rms_epsilon": 1e-5, "rope.dimension_count": 16,
}

const ropeSectionsKey = "rope.dimension_sections"

// readDecoder also skips the MTP layers.
func readDecoder(g sdk.Scope) sdk.Decoder {
	g.RefuseVariations()
	m := g.Decoder()
	if m.HasDraft(g) {
		g.SkipBlocks(m.Layers)
	}
	return m
}

func buildDense(g sdk.Scope) {
	m := readDecoder(g)
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	pairing := sdk.Adjacent
	if g.HasKey(ropeSectionsKey) { // the vision models, whose query and key rows GGUF reorders
		pairing = sdk.Halves
	}
	rope := g.Rope(pairing, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := m.QKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		y := layer.Linear("attn_output", sdk.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), m.Width)
		x = x.Add(layer.RMSNorm("post_attention_norm", y, m.Eps))
		y = layer.FusedSwiGLU(layer.RMSNorm("ffn_norm", x, m.Eps), intermediateSize)
		x = layer.Probe(x.Add(layer.RMSNorm("post_ffw_norm", y, m.Eps)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func buildMoE(g sdk.Scope) {
	m := readDecoder(g)
	rope := g.Rope(sdk.Halves, m.HeadDim)
	projectQKV := m.QKV
	if g.Block(0).Has("attn_q_norm") { // use_qk_norm
		projectQKV = m.NormalizedQKV
	}

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		q, k, v := projectQKV(layer, layer.RMSNorm("attn_norm", x, m.Eps))
		x = x.Add(layer.Linear("attn_output", sdk.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), m.Width))
		x = layer.Probe(x.Add(layer.DeepSeekMoE(layer.RMSNorm("post_attention_norm", x, m.Eps), sdk.SigmoidGating)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}
