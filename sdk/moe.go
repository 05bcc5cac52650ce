package sdk

import (
	"cmp"
	"fmt"
	"math"
)

// Mixture holds the hyperparameters of a mixture of experts (MoE): Experts is num_experts, Active is
// num_experts_per_tok, and Hidden is moe_intermediate_size.
type Mixture struct{ Experts, Active, Hidden Dim }

// Mixture reads the MoE hyperparameters. Without expert_feed_forward_length, Hidden comes from the shape of the
// file's experts, since feed_forward_length is the size of one expert in some architectures and of all active ones in others.
func (s Scope) Mixture() Mixture {
	m := Mixture{Experts: s.Dim("experts", "expert_count"), Active: s.Dim("active", "expert_used_count")}
	if key := "expert_feed_forward_length"; s.HasKey(key) || !s.HasKey("feed_forward_length") {
		m.Hidden = s.Dim("expert_hidden", key)
	} else if size := s.findExpertSize(); size > 0 {
		m.Hidden = NewDim("expert_hidden", size)
	} else {
		m.Hidden = s.Dim("hidden", "feed_forward_length").Over(m.Active, "expert_hidden")
	}
	return m
}

// findExpertSize returns the input size of the first routed down projection from this layer on, or 0 if there is none.
func (s Scope) findExpertSize() int {
	for i := s.Index; i < len(s.b.tensorShapes); i++ { // a file has fewer layers than tensors
		if shape := s.b.tensorShapes[fmt.Sprintf("blk.%d.ffn_down_exps.weight", i)]; len(shape) > 0 {
			return shape[len(shape)-1]
		}
	}
	return 0
}

// Routed is the MoE matmul: it multiplies the last axis by the matrices of name.weight that expertIDs selects.
func (s Scope) Routed(name string, x, expertIDs Tensor, out Dim) Tensor {
	if !s.b.checkTensors(expertIDs) {
		return expertIDs
	}
	return x.DotRouted(s.Weight(name, expertIDs.indexedAxis, out, x.Last()), expertIDs)
}

// Experts applies each SwiGLU expert that expertIDs selects, and sums the outputs weighted by routingWeights. The
// gate and up matrices may be fused, with each expert's gate rows first.
func (s Scope) Experts(x, expertIDs, routingWeights Tensor, intermediateSize Dim) Tensor {
	return s.GLUExperts(x, expertIDs, routingWeights, intermediateSize, func(gate, up Tensor) Tensor { return gate.SiLU().Mul(up) })
}

// GLUExperts is Experts with another gated activation than SwiGLU's.
func (s Scope) GLUExperts(x, expertIDs, routingWeights Tensor, intermediateSize Dim, activate func(gate, up Tensor) Tensor) Tensor {
	var gate, up Tensor
	if gateUp := intermediateSize.Plus(intermediateSize); s.Has("ffn_gate_up_exps") {
		gate, up = s.Routed("ffn_gate_up_exps", x, expertIDs, gateUp).Cut(gateUp, intermediateSize, intermediateSize)
	} else {
		gate = s.Routed("ffn_gate_exps", x, expertIDs, intermediateSize)
		up = s.Routed("ffn_up_exps", x, expertIDs, intermediateSize)
	}
	return s.Routed("ffn_down_exps", activate(gate, up), expertIDs, x.Last()).Mul(routingWeights).Sum(expertIDs.Last())
}

// Routing says how the logits of an MoE router become the weights of the selected experts.
type Routing int

// The softmax routings.
const (
	TopKThenSoftmax Routing = iota // the weights sum to 1 (norm_topk_prob)
	SoftmaxThenTopK                // the weights are probabilities among all experts
)

// MoE applies the router ffn_gate_inp, and then Experts to each token's top-k experts.
func (s Scope) MoE(x Tensor, routing Routing) Tensor {
	if s.IntOr("expert_group_count", 1) > 1 {
		s.Refuse("expert_group_count", "group-limited routing")
	}
	if key := "expert_gating_func"; s.IntOr(key, 0) > 1 { // 0 is unset and 1 is softmax
		s.Refuse(key, "another gating function than softmax")
	}
	moe := s.Mixture()
	routerLogits := s.Linear("ffn_gate_inp", x, moe.Experts)
	expertIDs := routerLogits.TopK(moe.Active)
	if routing == SoftmaxThenTopK {
		return s.Experts(x, expertIDs, routerLogits.Softmax().Take(expertIDs), moe.Hidden)
	}
	return s.Experts(x, expertIDs, routerLogits.Take(expertIDs).Softmax(), moe.Hidden)
}

// The values of the GGUF key expert_gating_func.
const (
	SoftmaxGating      = 1
	SigmoidGating      = 2
	SqrtSoftplusGating = 4
)

// ScoreExperts applies the gating function that expert_gating_func selects, or defaultGating, to a router's logits.
func (s Scope) ScoreExperts(routerLogits Tensor, defaultGating int) Tensor {
	const key = "expert_gating_func"
	switch cmp.Or(s.IntOr(key, 0), defaultGating) {
	case SigmoidGating:
		return routerLogits.Sigmoid()
	case SqrtSoftplusGating:
		return routerLogits.Softplus().Sqrt()
	case SoftmaxGating:
	default:
		s.Refuse(key, "another gating function than softmax, sigmoid or sqrt(softplus)")
	}
	return routerLogits.Softmax()
}

// SelectExperts returns each token's top-k experts by score. The load-balancing bias exp_probs_b
// (e_score_correction_bias, arXiv:2408.15664), if the file has it, is added first. With expert_group_count, only the
// experts of the best groups are candidates.
func (s Scope) SelectExperts(scores Tensor, active Dim) Tensor {
	if s.HasTensor("exp_probs_b.bias") {
		scores = scores.Add(s.Bias("exp_probs_b", scores.Last()))
	}
	if s.IntOr("expert_group_count", 1) <= 1 {
		return scores.TopK(active)
	}
	groups := s.Dim("n_group", "expert_group_count")
	topTwo := NewDim("top_two", 2)
	grouped := scores.As(groups, scores.Last().Over(groups, "group_size"))
	groupScores := grouped.Take(grouped.TopK(topTwo)).Sum(topTwo)
	groupMask := groupScores.TopK(s.Dim("topk_group", "expert_group_used_count")).Indicator()
	return groupMask.Select(grouped, s.Scalar(-math.MaxFloat32)).As(scores.Last()).TopK(active)
}

// WeighExperts returns the routing weights: the selected experts' scores, normalized if expert_weights_norm is set,
// times expert_weights_scale.
func (s Scope) WeighExperts(scores, expertIDs Tensor) Tensor {
	weights := scores.Take(expertIDs)
	if s.BoolOr("expert_weights_norm", false) {
		weights = weights.Div(weights.Sum(expertIDs.Last()).Maximum(s.Scalar(0x1p-14)))
	}
	return weights.Scale(cmp.Or(s.FloatOr("expert_weights_scale", 1), 1))
}

// Route is DeepSeek-V3's router (arXiv:2412.19437): ffn_gate_inp, ScoreExperts, SelectExperts and WeighExperts.
func (s Scope) Route(x Tensor, moe Mixture, defaultGating int) (expertIDs, routingWeights Tensor) {
	scores := s.ScoreExperts(s.Linear("ffn_gate_inp", x, moe.Experts), defaultGating)
	expertIDs = s.SelectExperts(scores, moe.Active)
	return expertIDs, s.WeighExperts(scores, expertIDs)
}

// DeepSeekMoE is the feed-forward sublayer of DeepSeek-V3 and its descendants: a SwiGLU MLP in the first
// leading_dense_block_count layers, and then Route and Experts beside the shared experts, if there are any.
func (s Scope) DeepSeekMoE(x Tensor, defaultGating int) Tensor {
	if s.Index < s.IntOr("leading_dense_block_count", 0) {
		return s.SwiGLU(x, s.BlockDim("intermediate_size", "feed_forward_length"))
	}
	moe := s.Mixture()
	expertIDs, routingWeights := s.Route(x, moe, defaultGating)
	routed := s.Experts(x, expertIDs, routingWeights, moe.Hidden)
	sharedSize := cmp.Or(s.IntOr("expert_shared_feed_forward_length", 0), s.IntOr("expert_shared_count", 0)*moe.Hidden.Size)
	if sharedSize == 0 {
		return routed
	}
	return routed.Add(s.SharedExpert(x, NewDim("shared_expert_intermediate_size", sharedSize)))
}
