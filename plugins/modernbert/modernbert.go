// Package modernbert describes ModernBERT (arXiv:2412.13663): a pre-norm encoder with RoPE and GeGLU, whose layers
// alternate between global attention and a symmetric sliding window.
package modernbert

import (
	"cmp"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture modern-bert.
var Arch = sdk.Arch{
	Name:        "modern-bert",
	Build:       build,
	HuggingFace: sdk.Imports{"modernbert": translate},
	Suggested:   "hf:Alibaba-NLP/gte-modernbert-base",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-5, "attention.sliding_window": 16,
	},
}

const patternKey = "attention.sliding_window_pattern"

func build(g sdk.Scope) {
	g.Refuse("attention.causal", "causal attention")
	g.Refuse("decision.block_count", "a decision head")
	hiddenSize := g.Dim("hidden_size", "embedding_length")
	heads := g.Dim("heads", "attention.head_count")
	m := sdk.Decoder{Heads: heads, KVHeads: heads, HeadDim: hiddenSize.Over(heads, "head_dim")}
	intermediateSize := g.Dim("intermediate_size", "feed_forward_length")
	gateUp := intermediateSize.Plus(intermediateSize)
	globalRope := g.Rope(sdk.Halves, m.HeadDim)
	localRope := g.PlainRope(sdk.Halves, m.HeadDim, g.FloatOr("rope.freq_base_swa", 10000))
	window := g.IntOr("attention.sliding_window", 0)

	x := g.Probe(normalize(g, "token_embd_norm", g.Weight("token_embd", g.Vocab(), hiddenSize).Rows(g.Tokens())))
	for layer := range g.Blocks(g.Int("block_count")) {
		y := x
		if layer.Index > 0 || layer.Has("attn_norm") {
			y = normalize(layer, "attn_norm", x)
		}
		attention := sdk.Attention{Bidirectional: true}
		rope := globalRope
		if window > 0 && isLocal(layer) {
			attention.Window = window/2 + 1
			rope = localRope
		}
		q, k, v := m.QKV(layer, y)
		x = x.Add(layer.Linear("attn_output", attention.Attend(q.Rotate(rope), k.Rotate(rope), v).Flatten(), hiddenSize))
		gate, up := layer.Linear("ffn_up", normalize(layer, "ffn_norm", x), gateUp).Cut(gateUp, intermediateSize, intermediateSize)
		x = layer.Probe(x.Add(layer.Linear("ffn_down", g.Activate("hidden_activation", "gelu", gate).Mul(up), hiddenSize)))
	}
	x = normalize(g, "output_norm", x)

	if poolingType := g.IntOr("pooling_type", sdk.NoPooling); poolingType != sdk.RankPooling && !g.Has("cls.output") {
		g.Skip("cls.")
		g.OutputPooled(x, cmp.Or(poolingType, sdk.MeanPooling))
		return
	}
	x = g.Linear("cls", g.Pool(x, g.IntOr("classifier.pooling_type", sdk.MeanPooling)), hiddenSize)
	g.Output(sdk.Score, g.Linear("cls.output", normalize(g, "cls.norm", g.Activate("classifier.activation", "gelu", x))))
}

// isLocal reports whether a layer has the sliding window. A pattern's period starts with its global layer.
func isLocal(layer sdk.Scope) bool {
	if layer.IsArray(patternKey) {
		return layer.BlockInt(patternKey) != 0
	}
	period := layer.IntOr(patternKey, 3)
	return period == 0 || layer.Index%period != 0
}

// normalize is LayerNorm with an optional bias.
func normalize(s sdk.Scope, name string, x sdk.Tensor) sdk.Tensor {
	eps := s.Float(s.FirstKey("attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon")) // the converter's name for norm_eps
	if s.HasTensor(name + ".bias") {
		return s.LayerNorm(name, x, eps)
	}
	return x.LayerNorm(eps).Mul(s.Weight(name, x.Last()))
}
