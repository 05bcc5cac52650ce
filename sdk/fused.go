package sdk

import "slices"

// Projection is one of several linear layers that share an input.
type Projection struct {
	// Name is the tensor name that the layer has when it is stored separately.
	Name string
	// Rows is its output size.
	Rows Dim
}

// FusedLinear is a set of linear layers over one input. A file stores their matrices either separately or
// concatenated along the output axis. Both layouts compile to the same kernels.
type FusedLinear struct {
	scope       Scope
	name        string
	projections []Projection
	input       Tensor
	rows        Dim    // of the fused matrix
	output      Tensor // of the fused matmul; unset if the matrices are separate
}

// FusedLinear declares projections of x that the file may store as the one matrix name.weight, in the given order.
func (s Scope) FusedLinear(name string, x Tensor, first Projection, others ...Projection) FusedLinear {
	f := FusedLinear{scope: s, name: name, projections: append([]Projection{first}, others...), input: x, rows: first.Rows}
	for _, projection := range others {
		f.rows = f.rows.Plus(projection.Rows)
	}
	if s.Has(name) {
		f.output = x.Dot(s.Weight(name, f.rows, x.Last()))
	}
	return f
}

// Linear is Scope.Linear for the projection with this name. The bias may be fused or separate.
func (f FusedLinear) Linear(name string, out ...Dim) Tensor { return f.project(name, out, false) }

// Affine is Linear with a required bias.
func (f FusedLinear) Affine(name string, out ...Dim) Tensor { return f.project(name, out, true) }

func (f FusedLinear) project(name string, out []Dim, requireBias bool) Tensor {
	s := f.scope
	index := slices.IndexFunc(f.projections, func(p Projection) bool { return p.Name == name })
	if index < 0 {
		return s.b.fail("%s has no projection %s", f.name, name)
	}
	hasBias := requireBias || s.HasTensor(name+".bias")
	if !s.Has(f.name) {
		return s.linear(name, f.input, out, hasBias)
	}
	rows := f.projections[index].Rows
	offset := 0
	for _, previous := range f.projections[:index] {
		offset += previous.Rows.Size
	}
	// The planner splits a matmul only if all of its users are slices, so the bias is added after the slice.
	y := f.output.Slice(f.rows, offset, rows)
	if s.HasTensor(f.name + ".bias") {
		y = y.Add(s.Bias(f.name, f.rows).Slice(f.rows, offset, rows))
	} else if hasBias {
		y = y.Add(s.Bias(name, rows))
	}
	return y.Split(rows, out...)
}

// FusedQKV declares attn_q, attn_k and attn_v, which the file may store as attn_qkv. Keys and values have kvRows each.
func (s Scope) FusedQKV(x Tensor, queryRows, kvRows Dim) FusedLinear {
	return s.FusedLinear("attn_qkv", x, Projection{"attn_q", queryRows}, Projection{"attn_k", kvRows}, Projection{"attn_v", kvRows})
}
