package bert

import (
	"math"
	"math/bits"

	"github.com/archhost/archhost/sdk"
)

const jinaName = "jina-bert-v2"

// Jina is the GGUF architecture jina-bert-v2 (arXiv:2310.19923): BERT with ALiBi and GeGLU. The variant of the code
// and bilingual models adds QK-norm and a second residual connection around attention.
var Jina = sdk.Arch{
	Name:        jinaName,
	Build:       buildJina,
	HuggingFace: sdk.Imports{"bert": translateJina},
	Suggested:   "hf:jinaai/jina-embeddings-v2-base-en",
	Example:     example,
}

func buildJina(g sdk.Scope) {
	m := readEncoder(g)
	attention := sdk.Attention{Bidirectional: true, Bias: g.ALiBi(g.Constant(computeALiBiSlopes(m.heads.Size), m.heads))}

	x := g.Probe(g.LayerNorm("token_embd_norm", m.embedWords(g).Add(m.embedTokenTypes(g)), m.eps))
	for layer := range g.Blocks(g.Int("block_count")) {
		q, k, v := m.projectQKV(layer, x)
		if layer.Has("attn_q_norm") {
			q = layer.LayerNorm("attn_q_norm", q.Flatten(), m.eps).As(m.heads, m.headDim)
			k = layer.LayerNorm("attn_k_norm", k.Flatten(), m.eps).As(m.heads, m.headDim)
		}
		y := layer.Affine("attn_output", attention.Attend(q, k, v).Flatten(), m.hiddenSize)
		y = layer.LayerNorm("attn_output_norm", x.Add(y), m.eps)
		if layer.Has("attn_norm_2") {
			y = layer.LayerNorm("attn_norm_2", x.Add(y), m.eps)
		}
		x = layer.Probe(layer.LayerNorm("layer_output_norm", y.Add(m.applyGeGLU(layer, y)), m.eps))
	}
	m.output(g, x)
}

// applyGeGLU reads the gate from its own matrix or from half of ffn_up: the first half, except in the variant.
func (m encoder) applyGeGLU(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	var gate, up sdk.Tensor
	if rows := m.intermediateSize.Plus(m.intermediateSize); layer.Has("ffn_gate") {
		gate = layer.Linear("ffn_gate", x, m.intermediateSize)
		up = layer.Linear("ffn_up", x, m.intermediateSize)
	} else if layer.Has("attn_norm_2") {
		up, gate = layer.Linear("ffn_up", x, rows).Cut(rows, m.intermediateSize, m.intermediateSize)
	} else {
		gate, up = layer.Linear("ffn_up", x, rows).Cut(rows, m.intermediateSize, m.intermediateSize)
	}
	return layer.Affine("ffn_down", gate.GELU().Mul(up), m.hiddenSize)
}

// computeALiBiSlopes returns a geometric sequence down to 2⁻⁸ for the largest power of two of heads. Each further
// head has a slope between two of those.
func computeALiBiSlopes(headCount int) []float64 {
	slopes := make([]float64, headCount)
	powerOfTwo := 1 << bits.Len(uint(headCount)) / 2
	for head := range slopes {
		step := float64(head + 1)
		if head >= powerOfTwo {
			step = float64(head-powerOfTwo) + 0.5
		}
		slopes[head] = math.Exp2(-8 * step / float64(powerOfTwo))
	}
	return slopes
}

func translateJina(c sdk.Checkpoint) {
	c.SetArchitecture(jinaName)
	c.Expect("position_embedding_type", "alibi")
	c.Expect("feed_forward_type", "geglu")
	model := c.Under("bert")
	setKeys(c)
	copyHead(c, model)
	copyEmbeddings(model)
	for layer := range model.Blocks("encoder.layer", c.Int("num_hidden_layers")) {
		layer.CopyAll(attentionNames)
		copyNorm(layer, "attn_output_norm", "attention.output.LayerNorm")
		if layer.Has("layer_norm_1") {
			layer.CopyAll(sdk.Names{
				"attention.self.layer_norm_q": "attn_q_norm", "attention.self.layer_norm_k": "attn_k_norm", "layer_norm_1": "attn_norm_2",
				"mlp.up_gated_layer": "ffn_up", "mlp.down_layer": "ffn_down", "layer_norm_2": "layer_output_norm",
			})
		} else {
			layer.CopyAll(sdk.Names{"mlp.gated_layers": "ffn_up", "mlp.wo": "ffn_down", "mlp.layernorm": "layer_output_norm"})
		}
	}
}
