package sdk

import "math"

// KimiDeltaAttention is DeltaAttention with low-rank gates (KDA; arXiv:2510.26692). If the file sets
// kda.gate_lower_bound, a sigmoid keeps the logarithm of the decay above it.
func (s Scope) KimiDeltaAttention(x Tensor, heads Dim, eps float64) Tensor {
	headDim := s.Dim("linear_head_dim", "kda.head_dim")
	dt := s.Linear("ssm_f_b", s.Linear("ssm_f_a", x, headDim), heads, headDim)
	dt = dt.Add(s.Bias("ssm_dt", heads.Times(headDim)).As(heads, headDim))
	a := s.Tensor("ssm_a", heads) // −exp(A_log)
	var logDecay Tensor
	if key := "kda.gate_lower_bound"; s.HasKey(key) {
		logDecay = dt.Mul(a.Scale(-1)).Sigmoid().Scale(s.Float(key))
	} else {
		logDecay = dt.Softplus().Mul(a)
	}
	return s.DeltaAttention(x, logDecay, s.Linear("ssm_g_b", s.Linear("ssm_g_a", x, headDim), heads, headDim), eps)
}

// DeltaAttention is linear attention by the delta rule, with a decay for each key channel. logDecay and the output
// gate's logits are [heads, head_dim], and eps is that of the output norm.
func (s Scope) DeltaAttention(x, logDecay, gate Tensor, eps float64) Tensor {
	heads, headDim := logDecay.Axis(0), logDecay.Last()
	inner := heads.Times(headDim)
	qkv := s.FusedQKV(x, inner, inner)
	project := func(part string) Tensor {
		return s.Conv("ssm_conv1d_"+part, qkv.Linear("attn_"+part, inner)).SiLU().As(heads, headDim)
	}

	// t / √(Σt² + 1e-6) is RMSNorm over √head_dim. Queries are divided by √head_dim once more.
	size := float64(max(headDim.Size, 1))
	q := project("q").RMSNorm(1e-6 / size).Scale(1 / size)
	k := project("k").RMSNorm(1e-6 / size).Scale(1 / math.Sqrt(size))
	y := Recurrence{Delta: true, Beta: s.Linear("ssm_beta", x, heads).Sigmoid()}.Scan(q, k, project("v"), logDecay.Exp())
	return s.Linear("attn_output", s.RMSNorm("ssm_norm", y, eps).Mul(gate.Sigmoid()).Flatten(), x.Last())
}

// KimiDeltaAttention copies the tensors that Scope.KimiDeltaAttention reads from this module, and sets its sizes.
func (c Checkpoint) KimiDeltaAttention() {
	c.DeltaAttention()
	c.Copy("ssm_g_a", "g_a_proj")
	c.Copy("ssm_g_b", "g_b_proj")
	c = c.Under("forget_gate")
	c.Copy("ssm_f_a", "f_a_proj")
	c.Copy("ssm_f_b", "f_b_proj")
	c.Put("ssm_dt.bias", c.Tensor("dt_bias"))
	c.Put("ssm_a", NegatedExp(c.Tensor("A_log")))
}

// DeltaAttention copies the tensors that Scope.DeltaAttention reads from this module, and sets its sizes. The
// checkpoint has three convolutions, or one for all of q, k and v.
func (c Checkpoint) DeltaAttention() {
	for i, part := range []string{"q", "k", "v"} {
		c.Copy("attn_"+part, part+"_proj")
		var kernel Tensor
		if c.Has("conv1d") {
			fused := c.Tensor("conv1d.weight")
			channels := fused.Axis(0).Over(NewDim("", 3), "channels")
			kernel = fused.Slice(fused.Axis(0), i*channels.Size, channels)
		} else {
			kernel = c.Tensor(part + "_conv1d.weight")
		}
		c.Set("ssm.conv_kernel", kernel.Last())
		c.Put("ssm_conv1d_"+part+".weight", kernel)
	}
	c.Set("kda.head_dim", c.Tensor("o_norm.weight").Last())
	c.Copy("ssm_beta", "b_proj")
	c.Copy("ssm_norm", "o_norm")
	c.CopyAll(Names{"o_proj": "attn_output", "dense": "attn_output"})
}
