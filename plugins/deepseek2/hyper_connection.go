package deepseek2

import "github.com/archhost/archhost/sdk"

var hyperConnectionExample = sdk.Values{
	"hyper_connection.count": 4, "hyper_connection.sinkhorn_iterations": 20, "hyper_connection.epsilon": 1e-6, "swiglu_clamp_exp": 10.0,
}

// hyperConnected is a decoder whose residual is several streams, with manifold-constrained hyper-connections
// (mHC; arXiv:2512.24880).
type hyperConnected struct {
	sdk.Decoder
	streams       sdk.Dim
	sinkhornSteps int
	epsilon       float64
}

func newHyperConnected(g sdk.Scope) hyperConnected {
	return hyperConnected{
		Decoder: g.Decoder(), streams: g.Dim("hc_mult", "hyper_connection.count"),
		sinkhornSteps: 2*g.Int("hyper_connection.sinkhorn_iterations") - 1, epsilon: g.Float("hyper_connection.epsilon"),
	}
}

// applyLayers returns the final streams, [streams, hidden_size].
func (m hyperConnected) applyLayers(g sdk.Scope, attend, feedForward sublayer) sdk.Tensor {
	skipMTPLayers(g, m.Decoder)
	streams := g.Probe(m.Embed(g)).Broadcast(m.streams, m.Width)
	for layer := range g.Blocks(m.Layers) {
		streams = m.applySublayer(layer, "attn", streams, attend)
		streams = m.applySublayer(layer, "ffn", streams, feedForward)
		layer.Probe(streams)
	}
	return streams
}

// applySublayer runs a sublayer on a weighted sum of the streams. Each new stream is a multiple of its output plus a
// mix of the old streams, by a doubly stochastic matrix.
func (m hyperConnected) applySublayer(layer sdk.Scope, name string, streams sdk.Tensor, apply sublayer) sdk.Tensor {
	targets := sdk.NewDim("target_streams", m.streams.Size)
	pairs := m.streams.Times(targets)
	logits := m.projectStreams(layer, "hc_"+name, streams, m.streams, m.streams, pairs)
	pre, post, residual := logits.Cut3(logits.Last(), m.streams, m.streams, pairs)
	mixing := residual.As(m.streams, targets).Softmax().Shift(m.epsilon).Sinkhorn(m.sinkhornSteps, m.epsilon)

	y := apply(layer, layer.RMSNorm(name+"_norm", m.sumStreams(streams, pre), m.Eps))
	mixed := streams.Broadcast(m.streams, targets, m.Width).Mul(mixing).Sum(m.streams).As(m.streams, m.Width)
	return post.Sigmoid().Scale(2).Outer(y).Add(mixed)
}

// projectStreams returns the concatenated logits of several parts, each of which has its own scale.
func (m hyperConnected) projectStreams(s sdk.Scope, name string, streams sdk.Tensor, parts ...sdk.Dim) sdk.Tensor {
	scales := s.Weight(name+"_scale", sdk.NewDim("parts", len(parts)))
	var expanded []sdk.Tensor
	for i, part := range parts {
		expanded = append(expanded, scales.At(scales.Last(), i).Broadcast(part))
	}
	scale := expanded[0].Concat(parts[0], expanded[1:]...)
	return s.Linear(name+"_fn", streams.Flatten().RMSNorm(m.Eps), scale.Last()).Mul(scale).Add(s.Weight(name+"_base", scale.Last()))
}

func (m hyperConnected) sumStreams(streams, logits sdk.Tensor) sdk.Tensor {
	return streams.Mul(logits.Sigmoid().Shift(m.epsilon)).Sum(m.streams)
}

// applyClampedMoE sums the routed and the shared experts. Both models with hyper-connections clamp their SwiGLU.
func applyClampedMoE(layer sdk.Scope, x, expertIDs, routingWeights sdk.Tensor) sdk.Tensor {
	intermediateSize := layer.Mixture().Hidden
	routed := layer.GLUExperts(x, expertIDs, routingWeights, intermediateSize, newClampedSwiGLU(layer, "swiglu_clamp_exp"))
	return routed.Add(applyClampedMLP(layer, "_shexp", x, layer.Dim("n_shared_experts", "expert_shared_count").Times(intermediateSize)))
}

func applyClampedMLP(layer sdk.Scope, suffix string, x sdk.Tensor, intermediateSize sdk.Dim) sdk.Tensor {
	activate := newClampedSwiGLU(layer, layer.FirstKey("swiglu_clamp_shexp", "swiglu_clamp_exp"))
	gate, up := layer.Linear("ffn_gate"+suffix, x, intermediateSize), layer.Linear("ffn_up"+suffix, x, intermediateSize)
	return layer.Linear("ffn_down"+suffix, activate(gate, up), x.Last())
}

// newClampedSwiGLU limits both inputs, if limitKey is positive.
func newClampedSwiGLU(layer sdk.Scope, limitKey string) func(gate, up sdk.Tensor) sdk.Tensor {
	limit := layer.BlockFloatOr(limitKey, 0)
	return func(gate, up sdk.Tensor) sdk.Tensor {
		if limit <= 0 {
			return gate.SiLU().Mul(up)
		}
		return gate.Minimum(layer.Scalar(limit)).SiLU().Mul(up.Clamp(-limit, limit))
	}
}

func translateHyperConnections(layer sdk.Checkpoint) {
	layer = layer.WithDefaults(sdk.Values{"hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "swiglu_limit": 10.0})
	layer.CopyKeys(sdk.Names{"hc_mult": "hyper_connection.count", "hc_sinkhorn_iters": "hyper_connection.sinkhorn_iterations"})
	layer.CopyFloats(sdk.Names{"hc_eps": "hyper_connection.epsilon", "swiglu_limit": "swiglu_clamp_exp"})
	for _, name := range []string{"hc_attn_fn", "hc_attn_base", "hc_attn_scale", "hc_ffn_fn", "hc_ffn_base", "hc_ffn_scale"} {
		layer.Put(name+".weight", layer.Tensor(name))
	}
}
