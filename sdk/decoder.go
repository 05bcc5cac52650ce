package sdk

import (
	"cmp"
	"maps"
	"slices"
)

// Decoder holds the hyperparameters that GGUF records for every decoder with RMSNorm.
type Decoder struct {
	// Layers is num_hidden_layers. Drafts is the number of multi-token prediction (MTP) layers that the metadata
	// announces after them; see HasDraft.
	Layers, Drafts int
	// Width is hidden_size (n_embd), and KVHeads is num_key_value_heads.
	Vocab, Width, Heads, KVHeads, HeadDim Dim
	// Eps is rms_norm_eps.
	Eps float64
}

// Decoder reads the hyperparameters. Heads times HeadDim need not equal Width. Where a head count is a per-layer
// array, it is that of the first layer with attention, whose element is not 0; see ForLayer.
func (s Scope) Decoder() Decoder { return s.readDecoder("attention.layer_norm_rms_epsilon") }

// LayerNormDecoder is Decoder for a model with LayerNorm, whose epsilon has another key.
func (s Scope) LayerNormDecoder() Decoder { return s.readDecoder("attention.layer_norm_epsilon") }

func (s Scope) readDecoder(epsilonKey string) Decoder {
	d := Decoder{Vocab: s.Vocab(), Width: s.Dim("width", "embedding_length")}
	d.Drafts = s.IntOr("nextn_predict_layers", 0)
	d.Layers = s.Dim("blocks", "block_count").Size - d.Drafts
	if d.Layers < 1 && d.Drafts > 0 {
		s.Fail("%s is %d, expected less than block_count", s.qualifyKey("nextn_predict_layers"), d.Drafts)
	}
	d.Heads = s.withFirstNonzero(headsKey).Dim("heads", headsKey)
	d.KVHeads = s.withFirstNonzero(kvHeadsKey).DimOr("kv_heads", kvHeadsKey, d.Heads)
	d.HeadDim = s.DimOr("head_dim", "attention.key_length", d.Width.Over(d.Heads, ""))
	d.Eps = s.Float(epsilonKey)
	return d
}

const (
	headsKey   = "attention.head_count"
	kvHeadsKey = "attention.head_count_kv"
)

// withFirstNonzero returns keys in which a per-layer array is replaced by its first element that is not 0.
func (k Keys) withFirstNonzero(key string) Keys {
	counts, _ := k.values[key].([]int64)
	if i := slices.IndexFunc(counts, func(count int64) bool { return count != 0 }); i >= 0 {
		k.values = map[string]any{key: counts[i]}
	}
	return k
}

// ForLayer returns the hyperparameters of one attention layer, in a model whose head counts differ by layer or whose
// sliding window layers have their own head dimension.
func (d Decoder) ForLayer(layer Scope) Decoder {
	d.Heads = layer.BlockDim("heads", headsKey)
	d.KVHeads = layer.BlockDim("kv_heads", layer.FirstKey(kvHeadsKey, headsKey))
	if layer.IsSliding() {
		d.HeadDim = layer.DimOr("head_dim", "attention.key_length_swa", d.HeadDim)
	}
	return d
}

// HasDraft reports whether the file holds the multi-token prediction (MTP) layer that nextn_predict_layers
// announces. Converters keep that key for checkpoints whose MTP tensors were removed. A file that holds only
// the MTP layer is an error.
func (d Decoder) HasDraft(g Scope) bool {
	if d.Drafts == 0 || g.request.NoFile {
		return d.Drafts > 0
	}
	hasDraft := g.Block(d.Layers).In("nextn").hasTensors()
	if hasDraft && !g.Block(0).hasTensors() {
		g.Fail("this file holds only an MTP head; load the whole model")
	}
	return hasDraft
}

// RefuseVariations rejects a file whose metadata enables a feature that a standard causal decoder lacks, such as
// sliding window attention or logit soft-capping.
func (s Scope) RefuseVariations() {
	if s.IntOr(windowKey, 0) < s.Int("context_length") {
		s.Refuse(windowKey, "sliding window attention")
	}
	s.Refuse("attn_logit_softcapping", "attention logit soft-capping")
	s.Refuse("attention.temperature_scale", "attention temperature scaling")
	s.Refuse("final_logit_softcapping", "final logit soft-capping")
	s.Refuse("classifier_free_guidance", "classifier-free guidance")
	if s.IntOr("vocab_size_out", s.Vocab().Size) != s.Vocab().Size {
		s.Refuse("vocab_size_out", "a separate output vocabulary")
	}
	if hiddenSize := s.IntOr("embedding_length", 0); s.IntOr("embedding_length_out", hiddenSize) != hiddenSize && !s.Has("dense_2") {
		s.Refuse("embedding_length_out", "an output projection")
	}
	if !s.BoolOr("attention.causal", true) {
		s.Fail("%s = false requires bidirectional attention, which this plugin lacks", s.qualifyKey("attention.causal"))
	}
}

// RefuseVariationsExcept is RefuseVariations for a plugin that implements the features of the given keys.
func (s Scope) RefuseVariationsExcept(implementedKeys ...string) {
	s.values = maps.Clone(s.values)
	for _, key := range implementedKeys {
		delete(s.values, key)
	}
	s.RefuseVariations()
}

// Table returns the embedding table.
func (d Decoder) Table(g Scope) Tensor { return g.Weight("token_embd", d.Vocab, d.Width) }

// Embed returns each token's row of the embedding table.
func (d Decoder) Embed(g Scope) Tensor { return d.Table(g).Rows(g.Tokens()) }

// Head returns the LM head's matrix, which is the embedding table if the embeddings are tied.
func (d Decoder) Head(g Scope) Tensor { return g.WeightOr("output", d.Table(g)) }

// Unembed applies the LM head to the normalized hidden states of the tokens whose logits are requested.
func (d Decoder) Unembed(g Scope, hiddenStates Tensor) Tensor {
	logits := hiddenStates.Pick().Dot(d.Head(g))
	if g.HasTensor("output.bias") {
		return logits.Add(g.Bias("output", d.Vocab))
	}
	return logits
}

// OutputSoftCapped is Output for a model that multiplies its logits by logit_scale and then caps them at
// final_logit_softcapping. Either key may be absent.
func (d Decoder) OutputSoftCapped(g Scope, hiddenStates Tensor) {
	d.OutputScaled(g, hiddenStates, cmp.Or(g.FloatOr("logit_scale", 1), 1))
}

// QKV projects x to queries, [heads, head_dim], and to keys and values, [kv_heads, head_dim]. The
// file has either attn_q, attn_k and attn_v, or attn_qkv with their rows in that order.
func (d Decoder) QKV(b Scope, x Tensor) (q, k, v Tensor) {
	qkv := b.FusedQKV(x, d.Heads.Times(d.HeadDim), d.KVHeads.Times(d.HeadDim))
	q = qkv.Linear("attn_q", d.Heads, d.HeadDim)
	k = qkv.Linear("attn_k", d.KVHeads, d.HeadDim)
	v = qkv.Linear("attn_v", d.KVHeads, d.HeadDim)
	return q, k, v
}

// NormalizedQKV is QKV with QK-norm: the RMSNorms attn_q_norm and attn_k_norm over each head.
func (d Decoder) NormalizedQKV(b Scope, x Tensor) (q, k, v Tensor) {
	q, k, v = d.QKV(b, x)
	return b.RMSNorm("attn_q_norm", q, d.Eps), b.RMSNorm("attn_k_norm", k, d.Eps), v
}
