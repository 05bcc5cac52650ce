package sdk

import "math"

// LatentAttention is multi-head latent attention (MLA; arXiv:2405.04434) with weight absorption. The KV cache holds one
// compressed vector and one shared key for each token; the up-projections apply to the queries and the attention output.
type LatentAttention struct {
	// Each query and key head is NopeHeadDim elements from the compressed vector, then RopeHeadDim shared ones, which may be 0.
	Heads, NopeHeadDim, RopeHeadDim, ValueHeadDim, KVLoraRank Dim
	// Rope rotates the shared elements, unless it is nil.
	Rope *Rope
	// Scale is the softmax scale, and Eps is that of the two norms.
	Scale, Eps float64
}

// LatentAttention reads the hyperparameters of MLA without positional encoding.
func (s Scope) LatentAttention(d Decoder) LatentAttention {
	a := LatentAttention{Heads: d.Heads, Eps: d.Eps, KVLoraRank: s.Dim("kv_lora_rank", "attention.kv_lora_rank")}
	a.RopeHeadDim = NewDim("qk_rope_head_dim", s.Int("rope.dimension_count"))
	qkHeadDim := s.Dim("qk_head_dim", s.FirstKey("attention.key_length_mla", "attention.key_length"))
	a.NopeHeadDim = qkHeadDim.Minus(a.RopeHeadDim, "qk_nope_head_dim")
	a.ValueHeadDim = s.Dim("v_head_dim", s.FirstKey("attention.value_length_mla", "attention.value_length"))
	a.Scale = 1 / math.Sqrt(float64(qkHeadDim.Size))
	return a
}

// WithRope adds interleaved RoPE. YaRN's mscale moves to the softmax scale, so that it also applies to the other elements.
func (a LatentAttention) WithRope(g Scope) LatentAttention {
	rope := g.Rope(Adjacent, a.RopeHeadDim)
	mscale := 1 + 0.1*math.Log(rope.Yarn)
	if logMultiplier := g.FloatOr("rope.scaling.yarn_log_multiplier", 0); logMultiplier != 0 {
		rope.Magnitude /= mscale
		mscale = 1 + logMultiplier*math.Log(rope.Yarn)
	}
	a.Rope = &rope
	a.Scale *= mscale * mscale
	return a
}

// Attend returns the attention output before attn_output, [heads, v_head_dim].
func (a LatentAttention) Attend(layer Scope, x Tensor) Tensor {
	return a.AttendSelection(layer, x, a.CompressQueries(layer, x), Selection{})
}

// CompressQueries returns the normalized low-rank projection from which the queries come, or x if they have full rank.
func (a LatentAttention) CompressQueries(layer Scope, x Tensor) Tensor {
	if hasFullRankQueries(layer) {
		return x
	}
	return layer.RMSNorm("attn_q_a_norm", layer.Linear("attn_q_a", x, layer.Dim("q_lora_rank", "attention.q_lora_rank")), a.Eps)
}

func hasFullRankQueries(layer Scope) bool {
	return layer.Has("attn_q") || !layer.Has("attn_q_a") && layer.IntOr("attention.q_lora_rank", 0) == 0
}

// AttendSelection is Attend over the selected tokens. compressedQueries is the result of CompressQueries.
func (a LatentAttention) AttendSelection(layer Scope, x, compressedQueries Tensor, selection Selection) Tensor {
	queryProjection := "attn_q_b"
	if hasFullRankQueries(layer) {
		queryProjection = "attn_q"
	}
	q := layer.Linear(queryProjection, compressedQueries, a.Heads, a.NopeHeadDim.Plus(a.RopeHeadDim))
	kv := layer.Linear("attn_kv_a_mqa", x, a.KVLoraRank.Plus(a.RopeHeadDim))
	kv = a.replaceLeadingPart(kv, a.KVLoraRank, func(t Tensor) Tensor { return layer.RMSNorm("attn_kv_a_norm", t, a.Eps) })
	attention := Attention{Scale: a.Scale}
	kvCache := attention.StoreLatent(kv, a.KVLoraRank)

	keyUp, valueUp := a.loadUpProjections(layer)
	q = a.replaceLeadingPart(q, a.NopeHeadDim, func(t Tensor) Tensor { return t.Dot(keyUp) })
	return attention.OverSelection(q, kvCache, selection).Dot(valueUp)
}

// replaceLeadingPart transforms the leading part of t's last axis, and rotates the RopeHeadDim elements that follow.
func (a LatentAttention) replaceLeadingPart(t Tensor, leadingPart Dim, transform Transform) Tensor {
	if a.RopeHeadDim.Size == 0 {
		return transform(t.Split(t.Last(), leadingPart))
	}
	leading, shared := t.Cut(t.Last(), leadingPart, a.RopeHeadDim)
	if a.Rope != nil {
		shared = shared.Rotate(*a.Rope)
	}
	return transform(leading).Concat(a.KVLoraRank, shared)
}

// loadUpProjections returns [heads, kv_lora_rank, qk_nope_head_dim] and [heads, v_head_dim, kv_lora_rank].
func (a LatentAttention) loadUpProjections(layer Scope) (keyUp, valueUp Tensor) {
	if layer.Has("attn_kv_b") || !layer.HasKey("attention.key_length_mla") {
		return a.splitUpProjection(layer.Weight("attn_kv_b", a.Heads.Times(a.NopeHeadDim.Plus(a.ValueHeadDim)), a.KVLoraRank))
	}
	return layer.Weight("attn_k_b", a.Heads, a.KVLoraRank, a.NopeHeadDim), layer.Weight("attn_v_b", a.Heads, a.ValueHeadDim, a.KVLoraRank)
}

// splitUpProjection splits kv_b_proj, which has each head's key rows and then its value rows.
func (a LatentAttention) splitUpProjection(kvB Tensor) (keyUp, valueUp Tensor) {
	headRows := a.NopeHeadDim.Plus(a.ValueHeadDim)
	keyUp, valueUp = kvB.As(a.Heads, headRows, kvB.Last()).Cut(headRows, a.NopeHeadDim, a.ValueHeadDim)
	return keyUp.Swap(a.NopeHeadDim, kvB.Last()), valueUp
}

// LatentAttention copies the tensors that LatentAttention.Attend reads from this module, and sets the keys that
// Scope.LatentAttention reads. The caller sets attention.head_count_kv, which is 1, and copies attn_output.
func (c Checkpoint) LatentAttention() {
	a := LatentAttention{
		Heads: c.Dim("heads", "num_attention_heads"), KVLoraRank: c.Dim("kv_lora_rank", "kv_lora_rank"),
		NopeHeadDim: c.Dim("qk_nope_head_dim", "qk_nope_head_dim"), ValueHeadDim: c.Dim("v_head_dim", "v_head_dim"),
		RopeHeadDim: NewDim("qk_rope_head_dim", c.Int("qk_rope_head_dim")),
	}
	c.Set("rope.dimension_count", a.RopeHeadDim)
	c.Set("attention.kv_lora_rank", a.KVLoraRank)
	c.Set("attention.q_lora_rank", c.IntOr("q_lora_rank", 0))
	c.Set("attention.key_length", a.KVLoraRank.Plus(a.RopeHeadDim))
	c.Set("attention.value_length", a.KVLoraRank)
	c.Set("attention.key_length_mla", a.NopeHeadDim.Plus(a.RopeHeadDim))
	c.Set("attention.value_length_mla", a.ValueHeadDim)
	c.CopyAll(Names{
		"q_proj": "attn_q", "q_a_proj": "attn_q_a", "q_a_layernorm": "attn_q_a_norm", "q_b_proj": "attn_q_b",
		"kv_a_proj_with_mqa": "attn_kv_a_mqa", "kv_a_layernorm": "attn_kv_a_norm",
	})
	keyUp, valueUp := a.splitUpProjection(c.Tensor("kv_b_proj.weight"))
	c.Put("attn_k_b.weight", keyUp)
	c.Put("attn_v_b.weight", valueUp)
}
