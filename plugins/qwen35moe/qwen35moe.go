// Package qwen35moe describes the decoder of Qwen3-Next, Qwen3.5, Qwen3.6 and Qwen4, both MoE and dense. Most layers use
// Gated DeltaNet, and every full_attention_interval-th uses gated attention.
package qwen35moe

import (
	"math"

	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// Arch is the GGUF architecture qwen35moe.
var Arch = sdk.Arch{
	Name:        "qwen35moe",
	Build:       func(g sdk.Scope) { build(g, model{applyFeedForward: applyMoE}) },
	HuggingFace: newImports("qwen3_5_moe", translateMoE),
	Q4NX:        q4nx,
	Suggested:   "hf:unsloth/Qwen3.6-35B-A3B-GGUF:Q4_K_M",
	Example:     moeExample,
}

// Dense is the GGUF architecture qwen35.
var Dense = sdk.Arch{
	Name:        "qwen35",
	Build:       func(g sdk.Scope) { build(g, model{applyFeedForward: applyMLP}) },
	HuggingFace: newImports("qwen3_5", sdk.Checkpoint.SwiGLU),
	Q4NX:        q4nx,
	Suggested:   "hf:Qwen/Qwen3.5-4B",
	Example:     example,
}

// Next is the GGUF architecture qwen3next.
var Next = sdk.Arch{
	Name:        "qwen3next",
	Build:       func(g sdk.Scope) { build(g, model{applyFeedForward: applyMoE, hasGroupedValueHeads: true}) },
	HuggingFace: sdk.Imports{"qwen3_next": translateNext},
	Example:     moeExample,
}

var moeExample = example.With(sdk.Values{
	"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_feed_forward_length": 64,
})

var example = sdk.Values{
	"block_count": 3, "nextn_predict_layers": 1, "full_attention_interval": 2, "context_length": 512,
	"embedding_length": 64, "feed_forward_length": 96, "attention.layer_norm_rms_epsilon": 1e-6,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32, "rope.dimension_count": 16,
	"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 128,
}

// sublayer maps a layer's normalized hidden states to a residual update.
type sublayer func(layer sdk.Scope, x sdk.Tensor) sdk.Tensor

type model struct {
	sdk.Decoder
	rope             sdk.Rope
	applyFeedForward sublayer
	// The sizes of the Gated DeltaNet (linear attention) layers.
	keyHeads, valueHeads, keyHeadDim, valueHeadDim, convKernelSize sdk.Dim
	// hasGroupedValueHeads means that consecutive value heads share a key head. Otherwise value head h reads key
	// head h mod keyHeads, as DeltaRule does.
	hasGroupedValueHeads bool
	// hasSigmoidGate means that Gated DeltaNet's output gate is a sigmoid, and not SiLU.
	hasSigmoidGate bool
}

func (m *model) readHyperparameters(g sdk.Scope) {
	g.RefuseVariations()
	m.Decoder = g.Decoder()
	// M-RoPE has time, height and width axes. Without images all three are the token position, so it equals RoPE.
	m.rope = g.Rope(sdk.Halves, m.HeadDim)
	// GGUF reuses Mamba's key names, with other meanings.
	m.keyHeads = g.Dim("linear_num_key_heads", "ssm.group_count")
	m.valueHeads = g.Dim("linear_num_value_heads", "ssm.time_step_rank")
	m.keyHeadDim = g.Dim("linear_key_head_dim", "ssm.state_size")
	m.valueHeadDim = g.Dim("value_dim", "ssm.inner_size").Over(m.valueHeads, "linear_value_head_dim")
	m.convKernelSize = g.Dim("linear_conv_kernel_dim", "ssm.conv_kernel")
}

// embed returns the embeddings of the tokens and images. With an image encoder, it turns m.rope into M-RoPE.
func (m *model) embed(g sdk.Scope) sdk.Tensor {
	x, deepStack := vision.InsertQwen(g, m.Embed(g), &m.rope)
	if deepStack != nil {
		g.Fail("the image encoder has DeepStack layers, expected none for this architecture")
	}
	return x
}

func build(g sdk.Scope, m model) {
	m.readHyperparameters(g)
	hasMTP := m.HasDraft(g)

	x := g.Probe(m.embed(g))
	for layer := range g.Blocks(m.Layers) {
		tokenMixer := m.applyAttention
		if isLinearAttention(layer) {
			tokenMixer = m.applyGatedDeltaNet
		}
		x = layer.Probe(m.applyLayer(layer, x, tokenMixer))
	}
	hiddenStates := g.RMSNorm("output_norm", x, m.Eps)
	if m.OutputEmbedding(g, hiddenStates) {
		if hasMTP {
			g.SkipBlocks(m.Layers)
		}
		return
	}
	g.Output(sdk.Logits, m.Unembed(g, hiddenStates))
	if hasMTP {
		g.Output(sdk.Hidden, hiddenStates)
		m.buildMTPHead(g.Draft())
		g.SkipBlocks(m.Layers + 1) // the first MTP layer is reused for every draft token
	}
}

func isLinearAttention(layer sdk.Scope) bool {
	if key := "attention.recurrent_layers"; layer.HasKey(key) {
		return layer.BlockInt(key) != 0
	}
	interval := layer.DimOr("interval", "full_attention_interval", sdk.NewDim("", 4)).Size
	return (layer.Index+1)%interval != 0
}

func (m model) applyLayer(layer sdk.Scope, x sdk.Tensor, tokenMixer sublayer) sdk.Tensor {
	x = x.Add(tokenMixer(layer, layer.RMSNorm("attn_norm", x, m.Eps)))
	return x.Add(m.applyFeedForward(layer, layer.RMSNorm("post_attention_norm", x, m.Eps)))
}

func (m model) applyAttention(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	return m.attendSelection(layer, x, sdk.Selection{})
}

// attendSelection is gated attention (arXiv:2505.06708). attn_q has each head's query and then its output gate.
func (m model) attendSelection(layer sdk.Scope, x sdk.Tensor, selection sdk.Selection) sdk.Tensor {
	queryAndGate := m.HeadDim.Plus(m.HeadDim)
	qkv := layer.FusedQKV(x, m.Heads.Times(queryAndGate), m.KVHeads.Times(m.HeadDim))
	q, gate := qkv.Linear("attn_q", m.Heads, queryAndGate).Cut(queryAndGate, m.HeadDim, m.HeadDim)
	k := qkv.Linear("attn_k", m.KVHeads, m.HeadDim)
	v := qkv.Linear("attn_v", m.KVHeads, m.HeadDim)
	q = layer.RMSNorm("attn_q_norm", q, m.Eps).Rotate(m.rope)
	k = layer.RMSNorm("attn_k_norm", k, m.Eps).Rotate(m.rope)
	var attention sdk.Attention
	y := attention.OverSelection(q, attention.Store(k, v), selection)
	return layer.Linear("attn_output", y.Mul(gate.Sigmoid()).Flatten(), m.Width)
}

// applyGatedDeltaNet is linear attention with a fixed-size recurrent state instead of a KV cache (arXiv:2412.06464).
func (m model) applyGatedDeltaNet(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.Has("ssm_in") {
		layer.Fail("the file has the obsolete tensor ssm_in, expected attn_qkv and attn_gate; use a newer conversion")
	}
	keyDim := m.keyHeads.Times(m.keyHeadDim)
	valueDim := m.valueHeads.Times(m.valueHeadDim)
	convDim := keyDim.Plus(keyDim).Plus(valueDim)
	qkvGate := layer.FusedLinear("attn_qkv_gate", x,
		sdk.Projection{Name: "attn_qkv", Rows: convDim}, sdk.Projection{Name: "attn_gate", Rows: valueDim})
	mixedQKV := qkvGate.Linear("attn_qkv", convDim).Conv(layer.Weight("ssm_conv1d", convDim, m.convKernelSize)).SiLU()
	q, k, v := mixedQKV.Cut3(convDim, keyDim, keyDim, valueDim)
	q = q.As(m.keyHeads, m.keyHeadDim).L2Norm(m.Eps).Scale(1 / math.Sqrt(float64(m.keyHeadDim.Size)))
	k = k.As(m.keyHeads, m.keyHeadDim).L2Norm(m.Eps)

	alpha, beta := m.projectAlphaBeta(layer, x)
	dt := alpha.Add(layer.Bias("ssm_dt", m.valueHeads)).Softplus()
	decay := dt.Mul(layer.Tensor("ssm_a", m.valueHeads)).Exp() // ssm_a is −exp(A_log)
	y := sdk.DeltaRule(m.repeatKeyHeads(q), m.repeatKeyHeads(k), v.As(m.valueHeads, m.valueHeadDim), decay, beta.Sigmoid())

	activateGate := sdk.Tensor.SiLU
	if m.hasSigmoidGate {
		activateGate = sdk.Tensor.Sigmoid
	}
	gate := activateGate(qkvGate.Linear("attn_gate", m.valueHeads, m.valueHeadDim))
	return layer.Linear("ssm_out", layer.RMSNorm("ssm_norm", y, m.Eps).Mul(gate).Flatten(), m.Width)
}

// projectAlphaBeta returns the logits of each value head's decay and update rate.
func (m model) projectAlphaBeta(layer sdk.Scope, x sdk.Tensor) (alpha, beta sdk.Tensor) {
	if m.hasGroupedValueHeads {
		group := m.valueHeads.Over(m.keyHeads, "group")
		beta, alpha = layer.Linear("ssm_ba", x, m.keyHeads, group.Plus(group)).Cut(group.Plus(group), group, group)
		return alpha.As(m.valueHeads), beta.As(m.valueHeads)
	}
	betaAlpha := layer.FusedLinear("ssm_beta_alpha", x,
		sdk.Projection{Name: "ssm_beta", Rows: m.valueHeads}, sdk.Projection{Name: "ssm_alpha", Rows: m.valueHeads})
	return betaAlpha.Linear("ssm_alpha", m.valueHeads), betaAlpha.Linear("ssm_beta", m.valueHeads)
}

// repeatKeyHeads gives each value head its own copy of its query or key head, if the value heads are grouped.
func (m model) repeatKeyHeads(x sdk.Tensor) sdk.Tensor {
	if !m.hasGroupedValueHeads {
		return x
	}
	return x.Broadcast(m.keyHeads, m.valueHeads.Over(m.keyHeads, "group"), m.keyHeadDim).As(m.valueHeads, m.keyHeadDim)
}

// applyMoE sums the top-k routed experts and a sigmoid-gated shared expert.
func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	return layer.MoE(x, sdk.TopKThenSoftmax).Add(layer.GatedSharedExpert(x))
}

func applyMLP(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	layer.Refuse("expert_count", "a mixture of experts")
	return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
}

// buildMTPHead predicts the token at position p+2 from the token at p+1 and the normalized hidden state at p
// (multi-token prediction; arXiv:2412.19437, section 2.2). Its own hidden state is the next draft step's input.
func (m model) buildMTPHead(g sdk.Scope) {
	layer := g.Block(m.Layers)
	nextN := layer.In("nextn")
	embedding := nextN.RMSNorm("enorm", nextN.WeightOr("embed_tokens", m.Table(g)).Rows(g.Tokens()), m.Eps)
	previous := nextN.RMSNorm("hnorm", g.Input(sdk.Hidden, m.Width), m.Eps)
	x := m.applyLayer(layer, nextN.Linear("eh_proj", embedding.Concat(m.Width, previous), m.Width), m.applyAttention)

	hiddenStates := x.RMSNorm(m.Eps).Mul(nextN.WeightOr("shared_head_norm", g.Weight("output_norm", m.Width)))
	g.Output(sdk.Hidden, hiddenStates)
	g.Output(sdk.Logits, hiddenStates.Pick().Dot(nextN.WeightOr("shared_head_head", m.Head(g))))
}
