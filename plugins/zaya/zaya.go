// Package zaya describes ZAYA1 (arXiv:2511.17127). Its attention convolves the queries and keys over time (CCA,
// arXiv:2510.04476), its router is an MLP that also reads the previous layer's router, and its residual connections
// have learned scales.
package zaya

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture zaya1.
var Arch = sdk.Arch{
	Name:        "zaya1",
	Build:       build,
	HuggingFace: sdk.Imports{"zaya": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-5, "rope.dimension_count": 16, "ssm.conv_kernel": 2,
		"expert_count": 8, "expert_used_count": 1, "expert_feed_forward_length": 32, "router_hidden_size": 32,
	},
}

type model struct {
	sdk.Decoder
	ropes sdk.LayerRopes
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	m := model{Decoder: g.Decoder()}
	m.ropes = g.LayerRopes(sdk.Halves, m.HeadDim)
	routerSize := g.Dim("router_hidden_size", "router_hidden_size")

	x := g.Probe(m.Embed(g).Add(g.Bias("res_scale_in", m.Width)).Mul(g.Weight("res_scale_in", m.Width)))
	var previousRouterState sdk.Tensor
	for layer := range g.Blocks(m.Layers) {
		x = addResidual(layer, "attn", x, m.applyAttention(layer, layer.RMSNorm("attn_norm", x, m.Eps)))
		normalized := layer.RMSNorm("ffn_norm", x, m.Eps)
		routerState := layer.Affine("ffn_gate_inp", normalized, routerSize)
		if layer.Index > 0 { // exponential depth averaging (EDA)
			routerState = routerState.Add(previousRouterState.Mul(layer.Weight("ffn_router_eda", routerSize)))
		}
		previousRouterState = routerState
		x = layer.Probe(addResidual(layer, "ffn", x, m.applyMoE(layer, normalized, routerState)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

func addResidual(layer sdk.Scope, sublayer string, x, y sdk.Tensor) sdk.Tensor {
	x = x.Mul(layer.Weight(sublayer+"_resid_scale", x.Last())).Add(layer.Bias(sublayer+"_resid_scale", x.Last()))
	return y.Mul(layer.Weight(sublayer+"_res_scale_hs", x.Last())).Add(x)
}

func (m model) applyAttention(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	q, k, v := m.QKV(layer, x)
	qkHeads := m.Heads.Plus(m.KVHeads)
	convolvedQ, convolvedK := convolve(layer, q.Concat(m.Heads, k)).Cut(qkHeads, m.Heads, m.KVHeads)

	// The skip connection is the mean of each query and its key; a key averages those of its queries.
	group := m.Heads.Over(m.KVHeads, "group")
	mean := q.As(m.KVHeads, group, m.HeadDim).Add(k).Scale(0.5)
	q = convolvedQ.Add(mean.As(m.Heads, m.HeadDim))
	k = convolvedK.Add(mean.Sum(group).Scale(1 / float64(max(group.Size, 1))))

	// Both are normalized to the length √head_dim, which the attention scale applies.
	const minNorm = 0x1p-23
	rope := m.ropes.For(layer)
	q = q.L2Norm(minNorm).Rotate(rope)
	k = k.L2Norm(minNorm).Mul(layer.Weight("cca_temp", m.KVHeads)).Rotate(rope)
	attention := sdk.Attention{Scale: math.Sqrt(float64(m.HeadDim.Size)), Window: layer.Window()}
	return layer.Linear("attn_output", attention.Attend(q, k, delaySecondHalf(layer, v)).Flatten(), m.Width)
}

// convolve applies a depthwise convolution, and then one of kernel size 2 that mixes the channels of each head.
func convolve(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	heads, headDim := x.Axis(0), x.Last()
	channels := heads.Times(headDim)
	kernelSize := layer.Dim("kernel_size", "ssm.conv_kernel")
	kernel := layer.Weight("ssm_conv1d", channels, kernelSize)
	delayedKernel := kernel.Concat(kernelSize, kernel.Slice(kernelSize, 0, sdk.NewDim("padding", 1)).Scale(0))
	groupedKernelSize := sdk.NewDim("grouped_kernel_size", 2)
	matrices := layer.Weight("cca_conv_grp", groupedKernelSize, heads, sdk.NewDim("out", headDim.Size), headDim)

	y := layer.Bias("cca_conv_grp", channels).As(heads, headDim)
	for i, kernel := range []sdk.Tensor{delayedKernel, kernel} {
		depthwise := x.Flatten().Conv(kernel).Add(layer.Bias("ssm_conv1d", channels)).As(heads, headDim)
		y = depthwise.Dot(matrices.At(groupedKernelSize, i)).As(heads, headDim).Add(y)
	}
	return y
}

// delaySecondHalf replaces the second half of the values by that of the previous token.
func delaySecondHalf(layer sdk.Scope, v sdk.Tensor) sdk.Tensor {
	halves, kernelSize := sdk.NewDim("halves", 2), sdk.NewDim("kernel_size", 2)
	channels := v.Axis(0).Times(v.Last())
	kernel := layer.Constant([]float64{0, 1, 1, 0}, halves, kernelSize).Broadcast(halves, channels.Over(halves, "half"), kernelSize)
	return v.Flatten().Conv(kernel.As(channels, kernelSize)).As(v.Axes()...)
}

// applyMoE selects one expert. The router has one more class, which skips the experts.
func (m model) applyMoE(layer sdk.Scope, x, routerState sdk.Tensor) sdk.Tensor {
	moe := layer.Mixture()
	if moe.Active.Size != 1 {
		layer.Refuse("expert_used_count", "more than one expert for each token")
	}
	y := layer.RMSNorm("ffn_router_norm", routerState, m.Eps)
	y = layer.Affine("ffn_router_fc1", y, y.Last()).GELU()
	y = layer.Affine("ffn_router_fc2", y, y.Last()).GELU()
	classes := moe.Experts.Plus(moe.Active)
	probabilities := layer.Linear("ffn_router_out", y, classes).Softmax()
	scores, skipScore := probabilities.Add(layer.Bias("exp_probs_b", classes)).Cut(classes, moe.Experts, moe.Active)
	expertIDs := scores.TopK(moe.Active)
	weights := skipScore.Sub(scores.Take(expertIDs)).Select(layer.Scalar(0), probabilities.Slice(classes, 0, moe.Experts).Take(expertIDs))
	return layer.Experts(x, expertIDs, weights, moe.Hidden)
}
