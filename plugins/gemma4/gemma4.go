// Package gemma4 describes the text decoders of Gemma 4 and its predecessor Gemma 3n. They add to Gemma 3 an
// embedding for each layer, and final layers that read an earlier layer's KV cache. In Gemma 4 the full attention
// layers have larger heads and may use the key projection for the values, and experts may run beside the MLP.
package gemma4

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture gemma4.
var Arch = sdk.Arch{
	Name:  "gemma4",
	Build: build,
	HuggingFace: sdk.Imports{
		"gemma4": translateWithImages, "gemma4_text": translate, "gemma4_unified": translateWithImages, "gemma4_unified_text": translate,
	},
	Suggested: "hf:ggml-org/gemma-4-E2B-it-GGUF",
	Example: example.With(sdk.Values{
		"attention.key_length": 64, "attention.key_length_swa": 32,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32,
	}),
}

var example = sdk.Values{
	"block_count": 3, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
	"attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 16, "attention.sliding_window_pattern": 2,
	"attention.shared_kv_layers": 1, "embedding_length_per_layer_input": 32, "final_logit_softcapping": 30.0,
}

const perLayerInputKey = "embedding_length_per_layer_input"

type model struct {
	sdk.Decoder
	ropes sdk.LayerRopes
	// kvCaches holds the latest KV cache of a sliding (true) and of a full attention layer. The layers from
	// firstSharedLayer on read them.
	kvCaches         map[bool]sdk.History
	firstSharedLayer int
	// hasImageSpans makes the sliding layers bidirectional within an image.
	hasImageSpans bool
}

func newModel(g sdk.Scope) model {
	g.RefuseVariationsExcept("attention.sliding_window", "final_logit_softcapping")
	m := model{Decoder: g.Decoder(), kvCaches: map[bool]sdk.History{}}
	m.ropes = g.LayerRopes(sdk.Halves, m.HeadDim)
	m.firstSharedLayer = m.Layers - g.IntOr("attention.shared_kv_layers", 0)
	return m
}

func build(g sdk.Scope) {
	m := newModel(g)
	x := g.Probe(m.insertImages(g, m.Embed(g).Scale(math.Sqrt(float64(m.Width.Size)))))
	hasPerLayerInputs := g.IntOr(perLayerInputKey, 0) > 0
	var perLayerInputs sdk.Tensor
	if hasPerLayerInputs {
		perLayerInputs = m.embedPerLayer(g, x)
	}
	for layer := range g.Blocks(m.Layers) {
		x = x.Add(m.applyAttention(layer, layer.RMSNorm("attn_norm", x, m.Eps)))
		x = x.Add(layer.RMSNorm("post_ffw_norm", m.applyFeedForward(layer, x), m.Eps))
		if hasPerLayerInputs {
			x = x.Add(m.gatePerLayerInput(layer, x, perLayerInputs))
		}
		x = layer.Probe(x.Mul(layer.Weight("layer_output_scale", sdk.NewDim("scale", 1)).As()))
	}
	m.OutputSoftCapped(g, g.RMSNorm("output_norm", x, m.Eps))
}

// embedPerLayer returns the per-layer embeddings (PLE), [layers, size]: a second table's row for the token, plus a
// projection of the token's embedding x.
func (m model) embedPerLayer(g sdk.Scope, x sdk.Tensor) sdk.Tensor {
	layers := sdk.NewDim("layers", m.Layers)
	size := g.Dim("per_layer_input_size", perLayerInputKey)
	rows := g.Weight("per_layer_token_embd", m.Vocab, layers.Times(size)).Rows(g.Tokens()).As(layers, size)
	projected := g.Linear("per_layer_model_proj", x, layers, size).Scale(1 / math.Sqrt(float64(m.Width.Size)))
	return g.RMSNorm("per_layer_proj_norm", projected, m.Eps).Add(rows.Scale(math.Sqrt(float64(size.Size)))).Scale(1 / math.Sqrt2)
}

// gatePerLayerInput gates this layer's embedding by x, and projects it to the hidden size.
func (m model) gatePerLayerInput(layer sdk.Scope, x, perLayerInputs sdk.Tensor) sdk.Tensor {
	input := perLayerInputs.At(perLayerInputs.Axis(0), layer.Index)
	gated := layer.Linear("inp_gate", x, input.Last()).GELUTanh().Mul(input)
	return layer.RMSNorm("post_norm", layer.Linear("proj", gated, m.Width), m.Eps)
}

func (m model) applyAttention(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	d := m.ForLayer(layer)
	isSliding := layer.IsSliding()
	rope := m.ropes.For(layer)
	attention := sdk.Attention{Scale: 1, Window: layer.Window(), MediaSpans: m.hasImageSpans && isSliding}
	qkv := layer.FusedQKV(x, d.Heads.Times(d.HeadDim), d.KVHeads.Times(d.HeadDim))
	q := layer.RMSNorm("attn_q_norm", qkv.Linear("attn_q", d.Heads, d.HeadDim), m.Eps).Rotate(rope)

	if layer.Index < m.firstSharedLayer {
		k := qkv.Linear("attn_k", d.KVHeads, d.HeadDim).RMSNorm(m.Eps)
		v := k // attention_k_eq_v
		if isSliding || layer.Has("attn_v") || layer.Has("attn_qkv") {
			v = qkv.Linear("attn_v", d.KVHeads, d.HeadDim).RMSNorm(m.Eps)
		}
		m.kvCaches[isSliding] = attention.Store(k.Mul(layer.Weight("attn_k_norm", d.HeadDim)).Rotate(rope), v)
	} else { // some checkpoints keep these unused projections and the key norm
		layer.Skip("attn_k")
		layer.Skip("attn_v")
	}
	kvCache, found := m.kvCaches[isSliding]
	if !found {
		layer.Fail("attention.shared_kv_layers includes layer %d, but no earlier layer of its type has a KV cache", layer.Index)
		return x
	}
	return layer.RMSNorm("post_attention_norm", layer.Linear("attn_output", attention.Over(q, kvCache).Flatten(), m.Width), m.Eps)
}

// applyFeedForward is the MLP, plus the experts if the model has any. All read one normalization of x.
func (m model) applyFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	x = x.RMSNorm(m.Eps)
	dense := layer.GeGLU(x.Mul(layer.Weight("ffn_norm", m.Width)), layer.BlockDim("intermediate_size", "feed_forward_length"))
	if layer.IntOr("expert_count", 0) == 0 {
		return dense
	}
	moe := layer.Mixture()
	routerScale := layer.Tensor("ffn_gate_inp.scale", m.Width).Scale(1 / math.Sqrt(float64(m.Width.Size)))
	routerLogits := x.Mul(routerScale).Dot(layer.Weight("ffn_gate_inp", moe.Experts, m.Width))
	expertIDs := routerLogits.TopK(moe.Active)
	routingWeights := routerLogits.Take(expertIDs).Softmax()
	if name := "ffn_down_exps.scale"; layer.HasTensor(name) { // per_expert_scale
		routingWeights = routingWeights.Mul(layer.Tensor(name, moe.Experts, sdk.NewDim("scale", 1)).Rows(expertIDs).As(moe.Active))
	}
	routed := layer.GLUExperts(x.Mul(layer.Weight("pre_ffw_norm_2", m.Width)), expertIDs, routingWeights, moe.Hidden,
		func(gate, up sdk.Tensor) sdk.Tensor { return gate.GELUTanh().Mul(up) })
	return layer.RMSNorm("post_ffw_norm_1", dense, m.Eps).Add(layer.RMSNorm("post_ffw_norm_2", routed, m.Eps))
}
