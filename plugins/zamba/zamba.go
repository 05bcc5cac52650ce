// Package zamba describes Zamba (arXiv:2405.16712) and Zamba2 (arXiv:2411.15242): Mamba layers, some of which first
// apply a transformer block whose weights they share. llama.cpp has neither, so the GGUF names are this package's own.
package zamba

import (
	"fmt"
	"math"

	"github.com/archhost/archhost/sdk"
)

// V1 is the architecture zamba.
var V1 = sdk.Arch{
	Name:        "zamba",
	Build:       func(g sdk.Scope) { build(g, applyMamba) },
	HuggingFace: sdk.Imports{"zamba": translateV1},
	Suggested:   "hf:Zyphra/Zamba-7B-v1",
	Example:     example.With(sdk.Values{"ssm.state_size": 16, "ssm.time_step_rank": 32}),
}

// V2 is the architecture zamba2.
var V2 = sdk.Arch{
	Name:        "zamba2",
	Build:       func(g sdk.Scope) { build(g, sdk.Scope.Mamba2) },
	HuggingFace: sdk.Imports{"zamba2": translateV2},
	Suggested:   "hf:Zyphra/Zamba2-1.2B-instruct",
	Example:     example.With(sdk.Values{"adapter_rank": 32, "attention.adapter_rank": 32, "rope.dimension_count": 32}),
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96, "shared_block_count": 1,
	"attention.head_count": 4, "attention.head_count_kv": []int{0, 4}, "attention.key_length": 32, "attention.layer_norm_rms_epsilon": 1e-5,
	"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 128,
}

func build(g sdk.Scope, applyMixer func(layer sdk.Scope, x sdk.Tensor, eps float64) sdk.Tensor) {
	g.RefuseVariations()
	m := model{Decoder: g.Decoder()}
	if g.HasKey("rope.dimension_count") {
		m.rope = new(g.Rope(sdk.Halves, m.HeadDim))
	}
	sharedBlockCount := max(g.Int("shared_block_count"), 1)
	hybridLayerCount := 0

	embeddings := g.Probe(m.Embed(g))
	x := embeddings
	for layer := range g.Blocks(m.Layers) {
		y := x
		if layer.BlockInt("attention.head_count_kv") > 0 {
			shared := g.In(fmt.Sprint("shared.", hybridLayerCount%sharedBlockCount))
			y = y.Add(layer.Linear("shared_output", m.applySharedBlock(shared, layer, x.Concat(m.Width, embeddings)), m.Width))
			hybridLayerCount++
		}
		x = layer.Probe(x.Add(applyMixer(layer, layer.RMSNorm("attn_norm", y, m.Eps), m.Eps)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

type model struct {
	sdk.Decoder
	rope *sdk.Rope // nil for no positional encoding
}

// applySharedBlock is attention and then a GELU-gated MLP, with no residual connection. Each layer has its own KV
// cache and, in Zamba2, its own low-rank adapters.
func (m model) applySharedBlock(shared, layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	project := func(name, rankKey string, input sdk.Tensor, out ...sdk.Dim) sdk.Tensor {
		y := shared.Linear(name, input, out...)
		if !layer.HasKey(rankKey) {
			return y
		}
		return y.Add(layer.Linear(name+"_lora_b", layer.Linear(name+"_lora_a", input, layer.Dim("rank", rankKey)), out...))
	}
	x = shared.RMSNorm("attn_norm", x, m.Eps)
	q := project("attn_q", "attention.adapter_rank", x, m.Heads, m.HeadDim)
	k := project("attn_k", "attention.adapter_rank", x, m.KVHeads, m.HeadDim)
	v := project("attn_v", "attention.adapter_rank", x, m.KVHeads, m.HeadDim)
	if m.rope != nil {
		q = q.Rotate(*m.rope)
		k = k.Rotate(*m.rope)
	}
	attention := sdk.Attention{Scale: math.Sqrt(2 / float64(max(m.HeadDim.Size, 1)))}
	x = shared.RMSNorm("ffn_norm", shared.Linear("attn_output", attention.Attend(q, k, v).Flatten(), m.Width), m.Eps)

	intermediateSize := shared.Dim("intermediate_size", "feed_forward_length")
	gateUp := intermediateSize.Plus(intermediateSize)
	gate, up := project("ffn_gate_up", "adapter_rank", x, gateUp).Cut(gateUp, intermediateSize, intermediateSize)
	return shared.Linear("ffn_down", gate.GELU().Mul(up), m.Width)
}

// applyMamba is the first Mamba mixer (arXiv:2312.00752), in which each channel has its own time step and each element
// of the state its own decay. Zamba divides the channels into heads, each with its own B and C.
func applyMamba(layer sdk.Scope, x sdk.Tensor, _ float64) sdk.Tensor {
	inner := layer.Dim("inner_size", "ssm.inner_size")
	heads := layer.Dim("mamba_heads", "ssm.group_count")
	headDim := inner.Over(heads, "mamba_head_dim")
	rank := layer.Dim("dt_rank", "ssm.time_step_rank")
	stateSize := layer.Dim("state_size", "ssm.state_size")
	parameters := rank.Plus(stateSize).Plus(stateSize)

	u, gate := layer.Linear("ssm_in", x, inner.Plus(inner)).Cut(inner.Plus(inner), inner, inner)
	u = layer.Conv("ssm_conv1d", u).SiLU().As(heads, headDim)
	dt, b, c := u.Dot(layer.Weight("ssm_x", heads, parameters, headDim)).Cut3(parameters, rank, stateSize, stateSize)
	dt = dt.Dot(layer.Weight("ssm_dt", heads, headDim, rank)).Add(layer.Bias("ssm_dt", heads, headDim)).Softplus()
	decay := dt.Mul(layer.Tensor("ssm_a", heads, headDim, stateSize)).Exp()
	y := sdk.Recurrence{}.Scan(c, b, u.Mul(dt), decay).Add(u.Mul(layer.Tensor("ssm_d", heads, headDim)))
	return layer.Linear("ssm_out", y.As(inner).Mul(gate.SiLU()), x.Last())
}
