// Package laguna describes Laguna. Its sliding window layers have their own head count and RoPE, and attention has
// QK-norm and a softplus output gate. After the leading dense layers, sigmoid-routed experts run beside a shared one.
package laguna

import (
	"cmp"
	"slices"

	"github.com/archhost/archhost/sdk"
)

// Arch is the GGUF architecture laguna.
var Arch = sdk.Arch{
	Name:        "laguna",
	Build:       build,
	HuggingFace: sdk.Imports{"laguna": translate},
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
		"attention.head_count": []int{4, 6}, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 16,
		"rope.dimension_count": 16, "rope.dimension_count_swa": 32,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32,
		"expert_weights_norm": true, "leading_dense_block_count": 1,
	},
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window")
	g = g.WithDefaults(sdk.Values{"expert_shared_count": 1, "rope.freq_base_swa": g.FloatOr("rope.freq_base", 10000)})
	m := g.Decoder()
	g.Keys = expandWindowPattern(g, m.Layers)
	ropes := readRopes(g, m.HeadDim)

	x := g.Probe(m.Embed(g))
	for layer := range g.Blocks(m.Layers) {
		x = x.Add(applyAttention(layer, m.ForLayer(layer), ropes.For(layer), layer.RMSNorm("attn_norm", x, m.Eps)))
		x = layer.Probe(x.Add(layer.DeepSeekMoE(layer.RMSNorm("ffn_norm", x, m.Eps), sdk.SigmoidGating)))
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

// expandWindowPattern replaces the pattern's period by flags, because here each period starts with its full layer.
func expandWindowPattern(g sdk.Scope, layerCount int) sdk.Keys {
	const key = "attention.sliding_window_pattern"
	if g.IsArray(key) {
		return g.Keys
	}
	period := g.IntOr(key, 4)
	isSliding := make([]bool, max(layerCount, 0))
	for i := range isSliding {
		isSliding[i] = period == 0 || i%period != 0
	}
	return g.With(sdk.Values{key: isSliding})
}

// readRopes takes yarn_attn_factor as the config's attention_factor, the only key of that kind that Laguna has.
func readRopes(g sdk.Scope, headDim sdk.Dim) sdk.LayerRopes {
	const key = "rope.scaling.yarn_attn_factor"
	magnitude := g.FloatOr(key, 0)
	g.Keys = g.With(sdk.Values{key: nil})
	ropes := g.LayerRopes(sdk.Halves, headDim)
	ropes.Full.Magnitude = cmp.Or(magnitude, ropes.Full.Magnitude)
	return ropes
}

func applyAttention(layer sdk.Scope, m sdk.Decoder, rope sdk.Rope, x sdk.Tensor) sdk.Tensor {
	gateAxes := []sdk.Dim{m.Heads}
	if layer.Elements("attn_gate") > m.Heads.Size*m.Width.Size { // a gate for each element, not for each head
		gateAxes = append(gateAxes, m.HeadDim)
	}
	q, k, v := m.NormalizedQKV(layer, x)
	y := sdk.Attention{Window: layer.Window()}.Attend(q.Rotate(rope), k.Rotate(rope), v)
	return layer.Linear("attn_output", y.Mul(layer.Linear("attn_gate", x, gateAxes...).Softplus()).Flatten(), m.Width)
}

func translate(c sdk.Checkpoint) {
	c.Refuse("moe_router_logit_softcapping", "router logit soft-capping")
	c.Refuse("moe_apply_router_weight_on_input", "routing weights on the experts' input")
	c.LayerTypes("sliding_attention", "full_attention")
	c.Set("expert_weights_norm", true)
	c = c.WithDefaults(sdk.Values{"mlp_layer_types": []string{"dense", "sparse"}})
	c.Set("leading_dense_block_count", max(slices.Index(c.Texts("mlp_layer_types"), "sparse"), 0))
	sdk.Layout{
		Keys:   sdk.Names{"num_attention_heads_per_layer?": "attention.head_count"},
		Floats: sdk.Names{"moe_routed_scaling_factor?": "expert_weights_scale"},
		Layer:  sdk.Names{"self_attn.g_proj": "attn_gate", "mlp.experts.e_score_correction_bias": "exp_probs_b.bias"},
	}.Translate(c)
}
