package sdk

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Names maps a checkpoint's modules to GGUF names. It also has three forms for weights that are not plain modules:
//
//	"mlp.experts.*.up_proj": "ffn_up_exps"      // stacks the elements of a module list
//	"mlp.gate_up_proj":      "ffn_gate+ffn_up"  // splits the rows into two equal parts
//	"mlp.expert_bias":       "exp_probs_b.bias" // a parameter without the suffix .weight
type Names map[string]string

// Layout is the import mapping of a decoder that only needs its tensors renamed. The zero value has the names that
// most models in transformers use, for attention, QK-norm, the MLP, routed experts and a shared expert:
//
//	HuggingFace: sdk.Imports{"mine": sdk.Layout{Layer: sdk.Names{"self_attn.dense": "attn_output"}}.Translate}
type Layout struct {
	// Model and Layer add or replace names, outside the layers and in each layer. An empty GGUF name removes a default.
	Model, Layer Names
	// Pairing is the RoPE style of the GGUF tensors. Adjacent permutes the query and key rows.
	Pairing Pairing
	// Activation is the hidden_act that the graph implements. The default is silu.
	Activation string
	// Norm, if set, transforms each tensor whose GGUF name ends in _norm.
	Norm Transform
	// Transforms has the transform of single tensors, by GGUF name. It overrides Pairing and Norm.
	Transforms map[string]Transform
	// Skip lists the prefixes, from the checkpoint's root, of tensors that are intentionally unused.
	Skip []string

	// Defaults has the values of the config keys that a checkpoint may omit.
	Defaults Values
	// Expect has the only implemented value of each of its config keys.
	Expect Values
	// Keys and Floats are the arguments of Checkpoint.CopyKeys and Checkpoint.CopyFloats.
	Keys, Floats Names
}

var (
	defaultModelNames = Names{"embed_tokens": "token_embd", "norm": "output_norm"}
	defaultLayerNames = Names{
		"input_layernorm":          "attn_norm",
		"post_attention_layernorm": "ffn_norm",

		"self_attn.q_proj":   "attn_q",
		"self_attn.k_proj":   "attn_k",
		"self_attn.v_proj":   "attn_v",
		"self_attn.qkv_proj": "attn_qkv",
		"self_attn.o_proj":   "attn_output",
		"self_attn.q_norm":   "attn_q_norm",
		"self_attn.k_norm":   "attn_k_norm",

		"mlp.gate_proj": "ffn_gate",
		"mlp.up_proj":   "ffn_up",
		"mlp.down_proj": "ffn_down",

		"mlp.gate":                 "ffn_gate_inp",
		"mlp.experts.*.gate_proj":  "ffn_gate_exps",
		"mlp.experts.*.up_proj":    "ffn_up_exps",
		"mlp.experts.*.down_proj":  "ffn_down_exps",
		"mlp.experts.gate_up_proj": "ffn_gate_exps+ffn_up_exps",
		"mlp.experts.down_proj":    "ffn_down_exps",

		"mlp.shared_expert_gate":      "ffn_gate_inp_shexp",
		"mlp.shared_expert.gate_proj": "ffn_gate_shexp",
		"mlp.shared_expert.up_proj":   "ffn_up_shexp",
		"mlp.shared_expert.down_proj": "ffn_down_shexp",
	}
)

// Translate sets the keys that Scope.Decoder, Scope.Rope and Scope.Mixture read, and copies the tensors.
func (l Layout) Translate(c Checkpoint) {
	c = c.WithDefaults(l.Defaults)
	for _, key := range slices.Sorted(maps.Keys(l.Expect)) {
		c.Expect(key, l.Expect[key])
	}
	c.Expect(c.FirstKey("hidden_activation", "hidden_act"), cmp.Or(l.Activation, "silu"))
	d := c.Decoder()
	c.RopeSettings().Section("full_attention").Rope(d.HeadDim)
	c.setExpertKeys()
	c.CopyKeys(l.Keys)
	c.CopyFloats(l.Floats)
	c.Head()
	for _, prefix := range l.Skip {
		c.Skip(prefix)
	}

	transform := func(name string, t Tensor) Tensor {
		switch {
		case l.Transforms[name] != nil:
			return l.Transforms[name](t)
		case name == "attn_q" && l.Pairing == Adjacent:
			return AdjacentPairs(d.Heads.Size)(t)
		case name == "attn_k" && l.Pairing == Adjacent:
			return AdjacentPairs(d.KVHeads.Size)(t)
		case strings.HasSuffix(name, "_norm") && l.Norm != nil:
			return l.Norm(t)
		case strings.Contains(name, "conv") && len(t.axes) == 3: // depthwise: [channels, 1, kernel_size]
			return t.As(t.Axis(0), t.Last())
		}
		return t
	}
	c = c.Under("model.language_model", "model")
	c.copyAll(mergeMaps(defaultModelNames, l.Model), transform)
	layerNames := mergeMaps(defaultLayerNames, l.Layer)
	for layer := range c.Blocks("layers", d.Layers) {
		layer.copyAll(layerNames, transform)
		layer.skipInverseFrequencies()
	}
}

func (c Checkpoint) setExpertKeys() {
	expertCount := c.IntOr(c.FirstKey(expertCountKeys...), 0)
	if expertCount == 0 {
		return
	}
	c.Set("expert_count", expertCount)
	c.Set("expert_used_count", c.Int("num_experts_per_tok"))
	c.Set("expert_feed_forward_length", c.Int(c.FirstKey("moe_intermediate_size", "intermediate_size")))
	if key := c.FirstKey("shared_expert_intermediate_size", "shared_intermediate_size"); c.HasKey(key) {
		c.Set("expert_shared_feed_forward_length", c.Int(key))
	}
}

// CopyAll is Copy for each of the modules that the checkpoint has, which must be at least one. Build reports a
// tensor that is then missing.
func (c Checkpoint) CopyAll(names Names, transforms ...Transform) {
	c.copyAll(names, func(_ string, t Tensor) Tensor {
		for _, transform := range transforms {
			t = transform(t)
		}
		return t
	})
}

func (c Checkpoint) copyAll(names Names, transform func(name string, t Tensor) Tensor) {
	copiedCount := 0
	put := func(name, suffix string, t Tensor) {
		copiedCount++
		first, second, isFused := strings.Cut(name, "+")
		if isFused {
			rows := t.Axis(max(0, len(t.axes)-2))
			half := rows.Over(NewDim("", 2), "half")
			var rest Tensor
			t, rest = t.Cut(rows, half, half)
			c.Put(second+suffix, transform(second, rest))
		}
		c.Put(first+suffix, transform(first, t))
	}
	modules := slices.Sorted(maps.Keys(names))
	for _, module := range modules {
		name := names[module]
		if name == "" {
			continue
		}
		if list, member, isList := strings.Cut(module, ".*."); isList {
			if count := c.countListElements(list, member); count > 0 {
				put(name, ".weight", c.Stack(list, count, member))
			}
			continue
		}
		for _, suffix := range []string{".weight", ".bias"} {
			if c.HasTensor(module + suffix) {
				put(name, suffix, c.Tensor(module+suffix))
			}
		}
		if !c.HasTensor(module) {
			continue
		}
		if stem, isBias := strings.CutSuffix(name, ".bias"); isBias {
			put(stem, ".bias", c.Tensor(module))
		} else {
			put(name, ".weight", c.Tensor(module))
		}
	}
	if copiedCount == 0 {
		c.Fail("the checkpoint has none of the modules %s with the prefix %q", formatValue(modules), c.modulePrefix)
	}
}

// countListElements returns the number of consecutive matrices list.i.member.weight, from i = 0.
func (c Checkpoint) countListElements(list, member string) (count int) {
	for c.HasTensor(formatListElement(list, count, member)) {
		count++
	}
	return count
}

// LanguageModel returns the text decoder of a checkpoint in LLaVA's layout, and skips its vision encoder. A
// text-only checkpoint is returned unchanged.
func (c Checkpoint) LanguageModel() Checkpoint {
	for _, prefix := range []string{"", "model."} {
		c.Skip(prefix + "vision_tower.")
		c.Skip(prefix + "multi_modal_projector.")
	}
	return c.Section("text_config").Under("language_model")
}

// mergeMaps returns a copy of base in which the entries of more are added or replaced.
func mergeMaps[M ~map[string]V, V any](base, more M) M {
	merged := maps.Clone(base)
	maps.Copy(merged, more)
	return merged
}
