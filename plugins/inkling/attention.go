package inkling

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// applyAttention has a relative position bias, sinks and an output gate that all depend on the query's token.
func (m model) applyAttention(layer sdk.Scope, inputs [3]sdk.Tensor) sdk.Tensor {
	d := m.ForLayer(layer)
	x := inputs[queryInput]
	relativeDim := layer.Dim("d_rel", "attention.relative_length")
	qkClip := layer.Float("attention.qk_clip")

	q := layer.Linear("attn_q", x, d.Heads, d.HeadDim).Mul(layer.Weight("attn_q_clip", d.Heads, d.HeadDim))
	q = clipNorm(q, qkClip)
	k := clipNorm(projectAndConvolve(layer, d, "attn_k", inputs[keyInput]), qkClip)
	v := projectAndConvolve(layer, d, "attn_v", inputs[valueInput]).RMSNorm(m.Eps)
	relative := layer.Linear("attn_rel", x, d.Heads, relativeDim).Mul(layer.Weight("attn_rel_clip", d.Heads, relativeDim))
	relative = clipNorm(relative, layer.Float("attention.relative_clip"))

	extentKey := "attention.sliding_window"
	if !layer.IsSliding() {
		extentKey = "attention.relative_extent"
		q = q.Mul(m.temperature)
		relative = relative.Mul(m.temperature)
	}
	distances := layer.Dim("distances", extentKey)
	attention := sdk.Attention{
		Window: layer.Window(),
		Sinks:  layer.Linear("attn_sink_proj", x, d.Heads),
		Bias: sdk.RelativeBias{
			Table:       relative.Dot(layer.Weight("attn_rel_bias", distances, relativeDim).Reverse(distances)),
			FirstOffset: 1 - distances.Size,
		},
	}
	gate := layer.Linear("attn_gate", x, d.Heads, d.HeadDim).Sigmoid()
	return layer.Linear("attn_output", attention.Attend(q, k, v).Mul(gate).Flatten(), m.Width)
}

// clipNorm scales each row down to an L2 norm of at most limit.
func clipNorm(x sdk.Tensor, limit float64) sdk.Tensor { return x.L2Norm(limit).Scale(limit) }

// convolve is a short convolution with a skip connection, scaled to preserve the variance.
func convolve(layer sdk.Scope, name string, x sdk.Tensor) sdk.Tensor {
	kernelSize := layer.Dim("kernel_size", "shortconv.l_cache")
	return x.Conv(layer.Weight(name, x.Last(), kernelSize)).Add(x).Scale(1 / math.Sqrt(float64(kernelSize.Size+1)))
}

// projectAndConvolve returns the keys or the values. In a full attention layer, a projection of x is added to each
// head's convolution weights.
func projectAndConvolve(layer sdk.Scope, d sdk.Decoder, name string, x sdk.Tensor) sdk.Tensor {
	channels := d.KVHeads.Times(d.HeadDim)
	y := layer.Linear(name, x, channels)
	if layer.IsSliding() {
		return convolve(layer, name+"_conv", y).As(d.KVHeads, d.HeadDim)
	}
	lags := layer.Dim("lags", "shortconv.l_cache")
	static := layer.Weight(name+"_conv", channels, lags).Reverse(lags).Swap(channels, lags).As(lags, d.KVHeads, d.HeadDim)
	dynamic := layer.Linear(name+"_conv_proj", x, d.KVHeads, lags).Swap(d.KVHeads, lags)
	convolved := stackLags(layer, y, lags).As(lags, d.KVHeads, d.HeadDim).Mul(static.Add(dynamic)).Sum(lags)
	return convolved.Add(y.As(d.KVHeads, d.HeadDim)).Scale(1 / math.Sqrt(float64(2*lags.Size+1)))
}

// stackLags returns [lags, channels], whose row i is x of i tokens earlier. It is a convolution with one-hot kernels.
func stackLags(layer sdk.Scope, x sdk.Tensor, lags sdk.Dim) sdk.Tensor {
	if lags.Size < 1 || lags.Size > sdk.MaxTaps {
		layer.Fail("shortconv.l_cache is %d, expected 1 to %d", lags.Size, sdk.MaxTaps)
		return x
	}
	channels, kernelSize := x.Last(), sdk.NewDim("kernel_size", lags.Size)
	oneHot := make([]float64, lags.Size*kernelSize.Size)
	for lag := range lags.Size {
		oneHot[lag*kernelSize.Size+kernelSize.Size-1-lag] = 1
	}
	kernel := layer.Constant(oneHot, lags, kernelSize).Broadcast(lags, channels, kernelSize).As(lags.Times(channels), kernelSize)
	return x.Broadcast(lags, channels).Flatten().Conv(kernel).As(lags, channels)
}
