package bert

import (
	"cmp"

	"github.com/archhost/archhost/sdk"
)

// encoder has the hyperparameters and layers that the post-norm encoders share.
type encoder struct {
	hiddenSize, heads, headDim, intermediateSize sdk.Dim
	eps                                          float64
	isCrossEncoder                               bool
}

func readEncoder(g sdk.Scope) encoder {
	g.Refuse("attention.causal", "causal attention")
	g.Refuse("expert_count", "a mixture of experts")
	m := encoder{hiddenSize: g.Dim("hidden_size", "embedding_length"), heads: g.Dim("heads", "attention.head_count")}
	m.intermediateSize = g.Dim("intermediate_size", "feed_forward_length")
	m.headDim = m.hiddenSize.Over(m.heads, "head_dim")
	m.eps = g.Float("attention.layer_norm_epsilon")
	// llama.cpp's converter stores a classifier without its pooler as cls, which fails the shape check in output.
	m.isCrossEncoder = g.Has("cls.output") || g.Elements("cls") == m.hiddenSize.Size || g.IntOr("pooling_type", sdk.NoPooling) == sdk.RankPooling
	return m
}

func (m encoder) embedWords(g sdk.Scope) sdk.Tensor {
	return g.Weight("token_embd", g.Vocab(), m.hiddenSize).Rows(g.Tokens())
}

// embedTokenTypes gives every token of a single text type 0.
func (m encoder) embedTokenTypes(g sdk.Scope) sdk.Tensor {
	tokenTypes := sdk.NewDim("", cmp.Or(g.Elements("token_types"), 2*m.hiddenSize.Size)).Over(m.hiddenSize, "type_vocab_size")
	table := g.Weight("token_types", tokenTypes, m.hiddenSize)
	if m.isCrossEncoder && tokenTypes.Size > 1 {
		return g.Segment().Select(table.At(tokenTypes, 1), table.At(tokenTypes, 0))
	}
	return table.At(tokenTypes, 0)
}

func (m encoder) embedPositions(g sdk.Scope) sdk.Tensor {
	positions := g.Dim("positions", "context_length")
	return g.Weight("position_embd", positions, m.hiddenSize).Rows(g.Positions(positions))
}

// projectQKV projects x to queries, keys and values with biases, each [heads, head_dim].
func (m encoder) projectQKV(layer sdk.Scope, x sdk.Tensor) (q, k, v sdk.Tensor) {
	qkv := layer.FusedQKV(x, m.heads.Times(m.headDim), m.heads.Times(m.headDim))
	return qkv.Affine("attn_q", m.heads, m.headDim), qkv.Affine("attn_k", m.heads, m.headDim), qkv.Affine("attn_v", m.heads, m.headDim)
}

// applyLayer is BERT's transformer layer.
func (m encoder) applyLayer(layer sdk.Scope, x sdk.Tensor, attention sdk.Attention) sdk.Tensor {
	y := attention.Attend(m.projectQKV(layer, x))
	x = layer.LayerNorm("attn_output_norm", x.Add(layer.Affine("attn_output", y.Flatten(), m.hiddenSize)), m.eps)
	y = layer.Affine("ffn_up", x, m.intermediateSize).GELU()
	return layer.LayerNorm("layer_output_norm", x.Add(layer.Affine("ffn_down", y, m.hiddenSize)), m.eps)
}

// output outputs a cross-encoder's score, from the first token, or else the embedding.
func (m encoder) output(g sdk.Scope, x sdk.Tensor) {
	if !m.isCrossEncoder {
		g.Skip("cls.")
		g.OutputPooled(x, cmp.Or(g.IntOr("pooling_type", sdk.NoPooling), sdk.MeanPooling))
		return
	}
	if g.IntOr("classifier.pooling_type", sdk.CLSPooling) != sdk.CLSPooling {
		g.Refuse("classifier.pooling_type", "a classifier over another pooling than CLS")
	}
	pooled := g.Activate("classifier.activation", "tanh", g.Affine("cls", x.PoolFirst(), m.hiddenSize))
	g.Output(sdk.Score, g.Affine("cls.output", pooled))
}
