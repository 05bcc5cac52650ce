package sdk

// Linear multiplies the last axis by the matrix name.weight, adds name.bias if the file has it, and reshapes the
// output to the given axes.
func (s Scope) Linear(name string, x Tensor, out ...Dim) Tensor {
	return s.linear(name, x, out, s.HasTensor(name+".bias"))
}

// Affine is Linear with a required bias.
func (s Scope) Affine(name string, x Tensor, out ...Dim) Tensor { return s.linear(name, x, out, true) }

func (s Scope) linear(name string, x Tensor, out []Dim, hasBias bool) Tensor {
	rows := mergeAxes(out)
	y := x.Dot(s.Weight(name, rows, x.Last()))
	if hasBias {
		y = y.Add(s.Bias(name, rows))
	}
	return y.Split(rows, out...)
}

// RMSNorm normalizes the last axis and multiplies it by name.weight.
func (s Scope) RMSNorm(name string, x Tensor, eps float64) Tensor {
	return x.RMSNorm(eps).Mul(s.Weight(name, x.Last()))
}

// LayerNorm normalizes the last axis, multiplies it by name.weight and adds name.bias.
func (s Scope) LayerNorm(name string, x Tensor, eps float64) Tensor {
	return x.LayerNorm(eps).Mul(s.Weight(name, x.Last())).Add(s.Bias(name, x.Last()))
}

// SwiGLU is down(silu(gate x) ⊙ up x), with the matrices ffn_gate, ffn_up and ffn_down.
func (s Scope) SwiGLU(x Tensor, intermediateSize Dim) Tensor {
	return s.applyGLU("", x, intermediateSize, Tensor.SiLU)
}

// GeGLU is SwiGLU with GELUTanh as the activation.
func (s Scope) GeGLU(x Tensor, intermediateSize Dim) Tensor {
	return s.applyGLU("", x, intermediateSize, Tensor.GELUTanh)
}

// FusedSwiGLU is SwiGLU for a file whose ffn_up holds the gate's rows and then the up projection's.
func (s Scope) FusedSwiGLU(x Tensor, intermediateSize Dim) Tensor {
	gateUp := intermediateSize.Plus(intermediateSize)
	gate, up := s.Linear("ffn_up", x, gateUp).Cut(gateUp, intermediateSize, intermediateSize)
	return s.Linear("ffn_down", gate.SiLU().Mul(up), x.Last())
}

// SharedExpert is SwiGLU with the matrices ffn_gate_shexp, ffn_up_shexp and ffn_down_shexp.
func (s Scope) SharedExpert(x Tensor, intermediateSize Dim) Tensor {
	return s.applyGLU("_shexp", x, intermediateSize, Tensor.SiLU)
}

// GatedSharedExpert is SharedExpert scaled by a sigmoid gate, whose weights are the vector ffn_gate_inp_shexp.
func (s Scope) GatedSharedExpert(x Tensor) Tensor {
	intermediateSize := s.Dim("shared_expert_intermediate_size", s.FirstKey("expert_shared_feed_forward_length", "feed_forward_length"))
	gate := x.Dot(s.Weight("ffn_gate_inp_shexp", x.Last())).Sigmoid()
	return s.SharedExpert(x, intermediateSize).Mul(gate)
}

func (s Scope) applyGLU(suffix string, x Tensor, intermediateSize Dim, activation func(Tensor) Tensor) Tensor {
	gate := s.Linear("ffn_gate"+suffix, x, intermediateSize)
	up := s.Linear("ffn_up"+suffix, x, intermediateSize)
	return s.Linear("ffn_down"+suffix, activation(gate).Mul(up), x.Last())
}
