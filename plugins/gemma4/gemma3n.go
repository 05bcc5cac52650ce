package gemma4

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// Gemma3n is the GGUF architecture gemma3n.
var Gemma3n = sdk.Arch{
	Name:        "gemma3n",
	Build:       buildGemma3n,
	HuggingFace: sdk.Imports{"gemma3n": translateGemma3n, "gemma3n_text": translateGemma3n},
	Suggested:   "hf:ggml-org/gemma-3n-E2B-it-GGUF",
	Example:     example.With(sdk.Values{"altup.num_inputs": 4, sparsityKey: []float64{1.645, 0, -math.MaxFloat32}}),
}

// sparsityKey has each layer's activation cutoff in standard deviations. A layer without one has −∞.
const sparsityKey = "activation_sparsity_scale"

// buildGemma3n keeps several residual streams (AltUp, arXiv:2301.13310). Each layer predicts all of them,
// computes only the first, and corrects the others by the error of the first's prediction.
func buildGemma3n(g sdk.Scope) {
	g.Refuse("altup.active_idx", "another active stream than the first")
	g = g.WithDefaults(sdk.Values{"attention.sliding_window_pattern": 5, "final_logit_softcapping": 30.0})
	m := newModel(g)
	first := sdk.NewDim("first", 1)
	streams := g.Dim("streams", "altup.num_inputs")
	others := streams.Minus(first, "others")

	x := g.Probe(m.Embed(g).Scale(math.Sqrt(float64(m.Width.Size))))
	perLayerInputs := m.embedPerLayer(g, x)
	projected := x.Dot(g.Weight("altup_proj", others, m.Width, m.Width).As(others.Times(m.Width), m.Width)).As(others, m.Width)
	otherStates := matchMagnitude(projected, x)
	for layer := range g.Blocks(m.Layers) {
		sources := sdk.NewDim("sources", streams.Size)
		mixing := layer.Linear("altup_predict_coef", m.routeModalities(layer, x, streams), streams, sources)
		states := x.As(first, m.Width).Concat(first, otherStates).As(sources, m.Width)
		predicted := states.Mul(mixing.At(streams, 0)).Sum(sources).Add(x)
		otherPredictions := states.Broadcast(others, sources, m.Width).Mul(mixing.Slice(streams, 1, others)).Sum(sources).Add(otherStates)
		activated := m.applyGemma3nLayer(layer, predicted)

		gains := layer.Linear("altup_correct_coef", m.routeModalities(layer, activated, streams), streams).Shift(1)
		innovation := activated.Sub(predicted)
		x = layer.Probe(innovation.Mul(gains.At(streams, 0)).Add(predicted))
		injected := m.gatePerLayerInput(layer, x.Mul(layer.Weight("altup_correct_scale", m.Width)), perLayerInputs)
		otherStates = innovation.Broadcast(others, m.Width).Mul(gains.Slice(streams, 1, others)).Add(otherPredictions).Add(injected)
	}
	unprojected := otherStates.Dot(g.Weight("altup_unembd_proj", others, m.Width, m.Width))
	mean := matchMagnitude(unprojected, x).Sum(others).Add(x).Scale(1 / float64(max(streams.Size, 1)))
	m.OutputSoftCapped(g, g.RMSNorm("output_norm", mean, m.Eps))
}

// matchMagnitude scales each row of rows to the norm of target.
func matchMagnitude(rows, target sdk.Tensor) sdk.Tensor {
	const minMeanSquare = 1e-5
	return rows.L2Norm(math.Sqrt(minMeanSquare * float64(target.Last().Size))).Mul(target.Mul(target).Sum(target.Last()).Sqrt())
}

func (m model) routeModalities(layer sdk.Scope, x sdk.Tensor, streams sdk.Dim) sdk.Tensor {
	x = layer.RMSNorm("altup_router_norm", x, m.Eps).Scale(1 / float64(m.Width.Size))
	return layer.Linear("altup_router", x, sdk.NewDim("modalities", streams.Size)).Tanh()
}

// applyGemma3nLayer is attention beside a low-rank residual branch (LAuReL, arXiv:2411.07501), and then the MLP.
func (m model) applyGemma3nLayer(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	const publishedRank = 64 // no key records the rank
	rank := sdk.NewDim("laurel_rank", publishedRank)
	if layer.Has("laurel_l") {
		rank.Size = layer.Elements("laurel_l") / max(m.Width.Size, 1)
	}
	normalized := layer.RMSNorm("attn_norm", x, m.Eps)
	laurel := layer.RMSNorm("laurel_post_norm", layer.Linear("laurel_r", layer.Linear("laurel_l", normalized, rank), m.Width), m.Eps)
	x = x.Add(m.applyAttention(layer, normalized)).Add(normalized).Add(laurel).Scale(1 / math.Sqrt2)

	intermediateSize := layer.BlockDim("intermediate_size", "feed_forward_length")
	normalized = layer.RMSNorm("ffn_norm", x, m.Eps)
	gate := sparsify(layer, layer.Linear("ffn_gate", normalized, intermediateSize))
	y := layer.Linear("ffn_down", gate.GELUTanh().Mul(layer.Linear("ffn_up", normalized, intermediateSize)), m.Width)
	return x.Add(layer.RMSNorm("post_ffw_norm", y, m.Eps))
}

// sparsify is statistical top-k (arXiv:2506.06644): it keeps the excess over mean + cutoff·standard deviation.
func sparsify(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	cutoffs := layer.Floats(sparsityKey)
	if layer.Index >= len(cutoffs) {
		layer.Fail("%s has no element for layer %d", sparsityKey, layer.Index)
		return x
	}
	if cutoffs[layer.Index] <= -math.MaxFloat32 {
		return x
	}
	computeMean := func(t sdk.Tensor) sdk.Tensor { return t.Sum(x.Last()).Scale(1 / float64(max(x.Last().Size, 1))) }
	centered := x.Sub(computeMean(x))
	return centered.Sub(computeMean(centered.Mul(centered)).Sqrt().Scale(cutoffs[layer.Index])).Maximum(layer.Scalar(0))
}
