package sdk

import "github.com/archhost/archhost/abi"

// Recurrence configures a linear recurrence. The zero value is Mamba's selective scan, in which consecutive heads
// share their query (C) and key (B).
type Recurrence struct {
	// Delta selects the delta rule, which writes v − Ak in place of v.
	Delta bool
	// Beta, [heads], scales each write to the state. It is 1 if unset.
	Beta Tensor
	// TiledHeads makes head h read the query and key of group h mod groups.
	TiledHeads bool
}

// Scan declares a matrix A, [value_dim, key_dim], as recurrent state for each head of v, [heads, value_dim]. For each
// token it computes A = A ⊙ decay; A += beta·vkᵀ; y = Aq. q and k are [groups, key_dim], and decay is [heads],
// [heads, key_dim] or [heads, value_dim, key_dim].
func (r Recurrence) Scan(q, k, v, decay Tensor) Tensor {
	attrs := abi.Attrs{Mode: abi.Additive, Count: v.Axis(0).Over(k.Axis(0), "").Size}
	if r.Delta {
		attrs.Mode = abi.Delta
	}
	if r.TiledHeads {
		attrs.Count = 1
	}
	inputs := []Tensor{q, k, v, decay}
	if r.Beta.b != nil {
		inputs = append(inputs, r.Beta)
	}
	return v.b.add(abi.OpLinearRecurrence, attrs, v.axes, inputs...)
}

// Conv is a causal depthwise convolution with the kernel name.weight, of size ssm.conv_kernel. It adds name.bias if
// the file has it.
func (s Scope) Conv(name string, x Tensor) Tensor {
	y := x.Conv(s.Weight(name, x.Last(), s.Dim("conv_kernel", "ssm.conv_kernel")))
	if s.HasTensor(name + ".bias") {
		return y.Add(s.Bias(name, x.Last()))
	}
	return y
}

// NegatedExp is the Transform from a state space model's A_log to its state matrix A.
func NegatedExp(t Tensor) Tensor { return t.Exp().Scale(-1) }
