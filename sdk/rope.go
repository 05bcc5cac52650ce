package sdk

import (
	"cmp"
	"math"

	"github.com/archhost/archhost/abi"
)

// Pairing is the RoPE style: which two elements of a head are rotated together.
type Pairing = abi.Mode

// The RoPE styles, for a head whose first r elements are rotated.
const (
	Adjacent = abi.Adjacent // interleaved (GPT-J style): (2j, 2j+1)
	Halves   = abi.Halves   // NeoX style: (j, j + r/2)
)

// Rope is a rotary position embedding (RoPE, arXiv:2104.09864). Create it once and use it in every layer.
type Rope struct {
	Pairing Pairing
	// Frequencies is inv_freq: each pair's angle per position, in radians.
	Frequencies Tensor
	// Magnitude scales the rotated elements (mscale, or attention_factor).
	Magnitude float64
	// Yarn is YaRN's context scaling factor, or 1.
	Yarn float64
	// Axes, unless nil, has the coordinate that is each pair's position (M-RoPE): TimeAxis, RowAxis or ColumnAxis.
	Axes []int
}

// Rotate applies RoPE to the leading elements of the last axis.
func (t Tensor) Rotate(r Rope) Tensor {
	if r.Axes != nil {
		return t.RotateAtOffset(r, 0)
	}
	return t.b.add(abi.OpRope, abi.Attrs{Mode: r.Pairing, Scale: round32(r.Magnitude)}, t.axes, t, r.Frequencies)
}

// RotateAtOffset is Rotate at each token's position plus offset. Without Rope.Axes, it applies the offset as a
// constant rotation.
func (t Tensor) RotateAtOffset(r Rope, offset int) Tensor {
	if r.Axes != nil {
		return t.b.add(abi.OpRopeAxes, abi.Attrs{Mode: r.Pairing, Scale: round32(r.Magnitude), Axes: r.Axes, Start: offset}, t.axes, t, r.Frequencies)
	}
	if rotated := t.Rotate(r); offset == 0 || !t.b.checkTensors(rotated) {
		return rotated
	}
	head, frequencies := t.Last(), t.b.nodes[r.Frequencies.node].Values
	if frequencies == nil {
		return t.b.fail("RoPE at an offset needs constant frequencies, without a factor tensor")
	}
	pairs, two := r.Frequencies.Last(), NewDim("pair", 2)
	axes, pairStride, elementStride := []Dim{two, pairs}, 1, pairs.Size
	if r.Pairing == Adjacent {
		axes = []Dim{pairs, two}
		pairStride = 2
		elementStride = 1
	}
	cosines, sines := make([]float64, 2*pairs.Size), make([]float64, 2*pairs.Size)
	for j, frequency := range frequencies {
		sin, cos := math.Sincos(float64(offset) * frequency)
		for element, sign := range []float64{-1, 1} {
			cosines[j*pairStride+element*elementStride] = cos
			sines[j*pairStride+element*elementStride] = sign * sin
		}
	}
	rotary := mergeAxes(axes)
	x := t.Slice(head, 0, rotary).Split(rotary, axes...)
	swapped := x.Slice(two, 1, unitAxis).Concat(unitAxis, x.Slice(two, 0, unitAxis)).As(x.axes...)
	y := x.Mul(t.b.addConstant(cosines, axes...)).Add(swapped.Mul(t.b.addConstant(sines, axes...))).As(t.withLast(rotary)...)
	if rotary.Size < head.Size {
		y = y.Concat(rotary, t.Slice(head, rotary.Size, head.Minus(rotary, "unrotated")))
	}
	return y.As(t.axes...).Rotate(r)
}

// PlainRope returns unscaled RoPE with the inverse frequencies base^(−2j/rotaryDim).
func (s Scope) PlainRope(pairing Pairing, rotaryDim Dim, base float64) Rope {
	return s.newRope(pairing, s.computeInverseFrequencies(rotaryDim, base))
}

// Rope reads GGUF's rope keys and factor tensors: base, partial rotation, and linear, YaRN, LongRoPE
// or Llama 3 scaling.
func (s Scope) Rope(pairing Pairing, head Dim) Rope {
	base := s.FloatOr("rope.freq_base", 10000)
	inverseFrequencies := s.computeInverseFrequencies(s.DimOr("rotated", "rope.dimension_count", head), base)
	scalingFactor := cmp.Or(s.FloatOr(s.FirstKey("rope.scaling.factor", "rope.scale_linear"), 1), 1)
	originalContext := cmp.Or(s.IntOr("rope.scaling.original_context_length", 0), s.Int("context_length"))
	magnitude := s.FloatOr("rope.scaling.attn_factor", 1)
	yarn := 1.0

	scalingType := cmp.Or(s.TextOr("rope.scaling.type", ""), "linear")
	ramp := func(int) float64 { return 1 } // the interpolation weight of pair j
	switch scalingType {
	case "linear", "longrope":
	case "none":
		scalingFactor = 1
	case "yarn":
		ramp = s.newYarnRamp(len(inverseFrequencies), base, originalContext)
		yarn = scalingFactor
		magnitude *= s.readYarnMagnitude(scalingFactor)
	default:
		s.Refuse("rope.scaling.type", "another RoPE scaling type than none, linear, yarn or longrope")
	}
	s.rejectUnsupportedRopeKeys(scalingType)
	for j := range inverseFrequencies {
		inverseFrequencies[j] *= 1 - ramp(j) + ramp(j)/scalingFactor
	}

	r := s.newRope(pairing, inverseFrequencies)
	r.Magnitude = magnitude
	r.Yarn = yarn
	if name := s.selectRopeFactors(scalingType, originalContext); name != "" {
		r.Frequencies = r.Frequencies.Div(s.Weight(name, r.Frequencies.Last()))
	}
	return r
}

// LayerRopes holds the RoPE of the layers with full attention, and that of the layers with a sliding window.
type LayerRopes struct{ Full, Sliding Rope }

// LayerRopes reads RoPE for a model whose sliding window layers have their own base and no context scaling.
func (s Scope) LayerRopes(pairing Pairing, head Dim) LayerRopes {
	slidingDim := s.DimOr("rotated", s.FirstKey("rope.dimension_count_swa", "rope.dimension_count", "attention.key_length_swa"), head)
	return LayerRopes{s.Rope(pairing, head), s.PlainRope(pairing, slidingDim, s.FloatOr("rope.freq_base_swa", 10000))}
}

// For returns the RoPE of a layer.
func (r LayerRopes) For(layer Scope) Rope {
	if layer.IsSliding() {
		return r.Sliding
	}
	return r.Full
}

// readYarnMagnitude returns YaRN's mscale as transformers computes it. llama.cpp's converter writes either of two
// config keys to yarn_attn_factor: attention_factor, which replaces the default mscale, or attn_factor, which
// transformers does not read. A value above 1 is taken as the first, and the reciprocal of the default as the second.
func (s Scope) readYarnMagnitude(scalingFactor float64) float64 {
	const key = "rope.scaling.yarn_attn_factor"
	defaultMagnitude := 1 + 0.1*math.Log(scalingFactor)
	if !s.HasKey(key) {
		return defaultMagnitude
	}
	factor := s.Float(key)
	if factor > 1 {
		return factor
	}
	if math.Abs(factor*defaultMagnitude-1) > 1e-4 {
		s.Fail("%s is %g, which may be the config's attention_factor or its attn_factor; load the Hugging Face model directory, or convert it with `host convert`",
			s.qualifyKey(key), factor)
	}
	return defaultMagnitude
}

// rejectUnsupportedRopeKeys rejects the keys that llama.cpp applies to RoPE and Rope does not.
func (s Scope) rejectUnsupportedRopeKeys(scalingType string) {
	defaultExtrapolation := 1.0
	if scalingType != "yarn" {
		defaultExtrapolation = 0
		if s.FloatOr("rope.scaling.yarn_attn_factor", 1) != 1 {
			s.Fail("%s is set, but the scaling type is %q, expected yarn", s.qualifyKey("rope.scaling.yarn_attn_factor"), scalingType)
		}
	}
	// A negative factor selects the default.
	if factor := s.FloatOr("rope.scaling.yarn_ext_factor", -1); factor >= 0 && factor != defaultExtrapolation {
		s.Fail("%s is %g, expected %g", s.qualifyKey("rope.scaling.yarn_ext_factor"), factor, defaultExtrapolation)
	}
	// For text, M-RoPE equals RoPE only while no frequency is assigned to the fourth axis, whose position is 0.
	if s.TextOr("rope.section_order", "tyxz") != "tyxz" {
		s.Refuse("rope.section_order", "another M-RoPE axis order than tyxz")
	}
	if key := "rope.dimension_sections"; s.HasKey(key) {
		if sections := s.Ints(key); len(sections) > 3 && sections[3] != 0 {
			s.Fail("%s is %v, expected 0 for the fourth M-RoPE axis", s.qualifyKey(key), sections)
		}
	}
}

// selectRopeFactors returns the name of the tensor that divides the frequencies, or "". LongRoPE's table is selected
// by the configured context length and not by position, so that the KV cache stays valid.
func (s Scope) selectRopeFactors(scalingType string, originalContext int) string {
	const long, short = "rope_factors_long", "rope_factors_short"
	switch {
	case s.Has("rope_freqs"):
		return "rope_freqs"
	case scalingType != "longrope" && !s.Has(long):
		return ""
	case s.Context() > originalContext:
		s.Skip(short)
		return long
	}
	s.Skip(long)
	return short
}

// newYarnRamp returns YaRN's interpolation weight for each pair (arXiv:2309.00071): 0 above beta_fast rotations
// within the original context, 1 below beta_slow, and linear between.
func (s Scope) newYarnRamp(pairs int, base float64, originalContext int) func(int) float64 {
	correctionDim := func(rotationCount float64) float64 {
		return float64(pairs) * math.Log(float64(originalContext)/(2*math.Pi*rotationCount)) / math.Log(base)
	}
	low := max(0, correctionDim(s.FloatOr("rope.scaling.yarn_beta_fast", 32)))
	high := min(float64(2*pairs-1), correctionDim(s.FloatOr("rope.scaling.yarn_beta_slow", 1)))
	if s.BoolOr("rope.scaling.yarn_truncate", true) {
		low = math.Floor(low)
		high = math.Ceil(high)
	}
	return func(j int) float64 { return min(max((float64(j)-low)/max(0.001, high-low), 0), 1) }
}

func (s Scope) newRope(pairing Pairing, inverseFrequencies []float64) Rope {
	return Rope{Pairing: pairing, Frequencies: s.Constant(inverseFrequencies, NewDim("pairs", len(inverseFrequencies))), Magnitude: 1, Yarn: 1}
}

func (k Keys) computeInverseFrequencies(rotaryDim Dim, base float64) []float64 {
	if !k.b.checkAxes(rotaryDim) {
		return nil
	}
	if rotaryDim.Size%2 != 0 || rotaryDim.Size > abi.MaxHeadWidth || base <= 1 {
		k.Fail("RoPE has the dimension %v and the base %g, expected an even dimension up to %d and a base above 1", rotaryDim, base, abi.MaxHeadWidth)
		return nil
	}
	inverseFrequencies := make([]float64, rotaryDim.Size/2)
	for j := range inverseFrequencies {
		inverseFrequencies[j] = math.Pow(base, -float64(j)/float64(len(inverseFrequencies)))
	}
	return inverseFrequencies
}
