package sdk

import "math"

// RopeSettings returns the checkpoint with its RoPE config keys at the top level. transformers 5 nests them in
// rope_parameters, and transformers 4 in rope_scaling.
func (c Checkpoint) RopeSettings() Checkpoint {
	return c.Section("rope_parameters").Section("rope_scaling")
}

// Rope sets the GGUF keys and tensors that Scope.Rope reads.
func (c Checkpoint) Rope(head Dim) {
	c = c.RopeSettings()
	rotaryDim := NewDim("rotated", int(float64(head.Size)*c.FloatOr("partial_rotary_factor", 1)))
	base := c.FloatOr("rope_theta", 10000)
	c.Set("rope.dimension_count", rotaryDim)
	c.Set("rope.freq_base", base)

	maxPositions := c.Int("max_position_embeddings")
	originalContext := c.IntOr("original_max_position_embeddings", maxPositions)
	scalingFactor := c.FloatOr("factor", float64(maxPositions)/float64(originalContext))
	scalingTypeKey := c.FirstKey("rope_type", "type")
	scalingType := c.TextOr(scalingTypeKey, "default")
	c.Expect(scalingTypeKey, "default", "linear", "llama3", "yarn", "longrope", "proportional")
	if scalingType == "yarn" || scalingType == "longrope" {
		c.Set("rope.scaling.original_context_length", originalContext)
	}
	switch scalingType {
	case "linear":
		c.Set("rope.scaling.type", scalingType)
		c.Set("rope.scaling.factor", scalingFactor)
	case "llama3":
		c.PutNumbers("rope_freqs.weight", c.computeLlama3Factors(c.computeInverseFrequencies(rotaryDim, base), originalContext, scalingFactor))
	case "proportional":
		c.Set("rope.dimension_count", head)
		c.PutNumbers("rope_freqs.weight", c.computeProportionalFactors(head, rotaryDim))
	case "yarn":
		c.setYarnKeys(scalingFactor)
	case "longrope":
		magnitude := math.Sqrt(1 + math.Log(max(scalingFactor, 1))/math.Log(float64(originalContext)))
		c.Set("rope.scaling.type", scalingType)
		c.Set("rope.scaling.attn_factor", c.FloatOr("attention_factor", magnitude))
		c.PutNumbers("rope_factors_long.weight", c.Floats("long_factor"))
		c.PutNumbers("rope_factors_short.weight", c.Floats("short_factor"))
	}
}

func (c Checkpoint) setYarnKeys(scalingFactor float64) {
	if !c.BoolOr("truncate", true) {
		c.Set("rope.scaling.yarn_truncate", false)
	}
	c.Set("rope.scaling.type", "yarn")
	c.Set("rope.scaling.factor", scalingFactor)
	c.Set("rope.scaling.yarn_beta_fast", c.FloatOr("beta_fast", 32))
	c.Set("rope.scaling.yarn_beta_slow", c.FloatOr("beta_slow", 1))

	computeMscale := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(scalingFactor) }
	magnitude := computeMscale(1)
	if mscale, mscaleAllDim := c.FloatOr("mscale", 0), c.FloatOr("mscale_all_dim", 0); mscale != 0 && mscaleAllDim != 0 {
		magnitude = computeMscale(mscale) / computeMscale(mscaleAllDim)
	}
	// GGUF's attn_factor multiplies the default mscale, whereas transformers' attention_factor replaces it.
	magnitude = c.FloatOr("attention_factor", magnitude)
	if magnitude != computeMscale(1) {
		c.Set("rope.scaling.attn_factor", magnitude/computeMscale(1))
	}
}

// computeLlama3Factors returns Llama 3.1's frequency divisors: 1 for high frequencies, scalingFactor for low ones,
// and a smooth interpolation between.
func (c Checkpoint) computeLlama3Factors(inverseFrequencies []float64, originalContext int, scalingFactor float64) []float64 {
	low, high := c.Float("low_freq_factor"), c.Float("high_freq_factor")
	factors := make([]float64, len(inverseFrequencies))
	for j := range inverseFrequencies {
		rotationCount := float64(originalContext) * inverseFrequencies[j] / (2 * math.Pi)
		smoothing := min(max((rotationCount-low)/(high-low), 0), 1)
		factors[j] = 1 / (smoothing + (1-smoothing)/scalingFactor)
	}
	return factors
}

// computeProportionalFactors returns the frequency divisors of p-RoPE (arXiv:2410.06205), which has the frequencies
// of a whole head and rotates only the highest. As in llama.cpp's converter, a huge divisor disables a pair.
func (c Checkpoint) computeProportionalFactors(head, rotaryDim Dim) []float64 {
	factors := make([]float64, head.Size/2)
	for j := range factors {
		factors[j] = 1e30
		if j < rotaryDim.Size/2 {
			factors[j] = c.FloatOr("factor", 1)
		}
	}
	return factors
}
