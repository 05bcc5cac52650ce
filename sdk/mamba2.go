package sdk

// Mamba2 is the Mamba-2 mixer (arXiv:2405.21060): a gated selective state space model with a scalar state matrix A
// for each head. The ssm keys give the sizes, and may give the time step's range and override the output norm's eps.
func (s Scope) Mamba2(x Tensor, eps float64) Tensor {
	inner := s.Dim("inner_size", "ssm.inner_size")
	heads := s.Dim("mamba_heads", "ssm.time_step_rank")
	groups := s.Dim("n_groups", "ssm.group_count")
	stateSize := s.Dim("state_size", "ssm.state_size")
	groupStates := groups.Times(stateSize)
	convDim := inner.Plus(groupStates).Plus(groupStates)
	projection := inner.Plus(convDim).Plus(heads)

	gate, xBC, dt := s.Linear("ssm_in", x, projection).Cut3(projection, inner, convDim, heads)
	u, b, c := s.Conv("ssm_conv1d", xBC).SiLU().Cut3(convDim, inner, groupStates, groupStates)
	u = u.As(heads, inner.Over(heads, "mamba_head_dim"))
	dt = s.clampTimeStep(dt.Add(s.Bias("ssm_dt", heads)).Softplus())
	decay := dt.Mul(s.Tensor("ssm_a", heads)).Exp()
	y := Recurrence{Beta: dt}.Scan(c.As(groups, stateSize), b.As(groups, stateSize), u, decay)

	y = y.Add(u.Mul(s.Tensor("ssm_d", heads))).As(inner).Mul(gate.SiLU())
	groupSize := inner.Over(groups, "group_size")
	y = y.As(groups, groupSize).RMSNorm(s.FloatOr("ssm.norm_epsilon", eps)).Mul(s.Weight("ssm_norm", groups, groupSize))
	return s.Linear("ssm_out", y.As(inner), x.Last())
}

func (s Scope) clampTimeStep(dt Tensor) Tensor {
	if key := "ssm.time_step_min"; s.HasKey(key) {
		dt = dt.Maximum(s.Scalar(s.Float(key)))
	}
	if key := "ssm.time_step_max"; s.HasKey(key) {
		dt = dt.Minimum(s.Scalar(s.Float(key)))
	}
	return dt
}

// Mamba2 copies the tensors that Scope.Mamba2 reads, and sets its keys from their shapes. groupCount is n_groups.
func (c Checkpoint) Mamba2(module string, groupCount int) {
	c = c.Under(module)
	kernel := c.Tensor("conv1d.weight")
	norm := c.Tensor("norm.weight")
	inner := norm.Last()
	heads := c.Tensor("D").Last()
	groups := NewDim("n_groups", groupCount)
	c.Set("ssm.conv_kernel", kernel.Last())
	c.Set("ssm.inner_size", inner)
	c.Set("ssm.time_step_rank", heads)
	c.Set("ssm.group_count", groups)
	c.Set("ssm.state_size", kernel.Axis(0).Minus(inner, "").Over(groups.Plus(groups), ""))
	c.setTimeStepRange()

	c.Copy("ssm_in", "in_proj")
	c.Copy("ssm_conv1d", "conv1d", SqueezeConvKernel)
	c.Put("ssm_dt.bias", c.Tensor("dt_bias"))
	c.Put("ssm_a", NegatedExp(c.Tensor("A_log")).As(heads, unitAxis))
	c.Put("ssm_d", c.Tensor("D").As(heads, unitAxis))
	c.Put("ssm_norm.weight", norm.As(groups, inner.Over(groups, "group_size")))
	c.Copy("ssm_out", "out_proj")
}

func (c Checkpoint) setTimeStepRange() {
	const key = "time_step_limit"
	if !c.HasKey(key) {
		return
	}
	limits := c.Floats(key)
	if len(limits) != 2 {
		c.Fail("%s has %d elements, expected a minimum and a maximum", key, len(limits))
		return
	}
	if limits[0] > 0 {
		c.Set("ssm.time_step_min", limits[0])
	}
	if limits[1] < 1e38 { // the host turns Infinity into the largest float32
		c.Set("ssm.time_step_max", limits[1])
	}
}

// SqueezeConvKernel is the Transform for a depthwise convolution's [channels, 1, kernel_size]. A bias is unchanged.
func SqueezeConvKernel(t Tensor) Tensor {
	if len(t.axes) < 3 {
		return t
	}
	return t.As(t.Axis(0), t.Last())
}
