package sdk

import (
	"slices"
	"strings"
)

const (
	windowKey        = "attention.sliding_window"
	windowPatternKey = "attention.sliding_window_pattern"
)

// MatchesPattern reports whether a layer pattern selects this layer. The key holds either a flag for each layer, or
// a period n that selects all layers except every nth. A period of 0, or an absent key, selects every layer.
func (s Scope) MatchesPattern(key string) bool {
	if s.IsArray(key) {
		return s.BlockInt(key) != 0
	}
	period := s.IntOr(key, 0)
	return period == 0 || (s.Index+1)%period != 0
}

// IsSliding reports whether this layer uses sliding window attention, according to attention.sliding_window and
// attention.sliding_window_pattern.
func (s Scope) IsSliding() bool {
	return s.IntOr(windowKey, 0) > 0 && s.MatchesPattern(windowPatternKey)
}

// Window returns this layer's Attention.Window. It is 0 for full attention, and for a window that covers the context.
func (s Scope) Window() int {
	if !s.IsSliding() || s.Int(windowKey) >= max(s.Context(), s.Int("context_length")) {
		return 0
	}
	return s.Int(windowKey)
}

// UsesRope reports whether this layer has RoPE, in a model whose other layers have no position embedding (NoPE,
// arXiv:2501.18795). Without attention.rope_pattern, the sliding window layers have it.
func (s Scope) UsesRope() bool {
	if key := "attention.rope_pattern"; s.HasKey(key) {
		return s.MatchesPattern(key)
	}
	return s.IsSliding()
}

// SlidingWindow sets the keys that Scope.Window and Scope.LayerRopes read, from sliding_window and either
// layer_types or sliding_window_pattern.
func (c Checkpoint) SlidingWindow() {
	if !c.HasKey("sliding_window") {
		return
	}
	if isSliding := c.LayerTypes("sliding_attention", "full_attention"); isSliding != nil {
		c.Set(windowPatternKey, encodePattern(isSliding))
	} else if key := "sliding_window_pattern"; c.HasKey(key) {
		c.Set(windowPatternKey, c.Int(key))
	}
}

// LayerTypes is SlidingWindow for a model that has its own names in layer_types, or whose GGUF files need a flag
// for each layer. It returns those flags, or nil if the config has no layer_types.
func (c Checkpoint) LayerTypes(slidingType string, otherTypes ...string) (isSliding []bool) {
	c.CopyKeys(Names{"sliding_window?": windowKey})
	section := "rope_parameters." + slidingType
	c.Expect(section+".rope_type", "default")
	c.CopyFloats(Names{section + ".rope_theta|rope_local_base_freq?": "rope.freq_base_swa"})
	if c.HasKey(section+".rope_theta") && c.HasKey("head_dim") {
		c.Set("rope.dimension_count_swa", int(c.Float("head_dim")*c.Section(section).FloatOr("partial_rotary_factor", 1)))
	}
	if !c.HasKey("layer_types") {
		return nil
	}
	for i, layerType := range c.Texts("layer_types") {
		if layerType != slidingType && !slices.Contains(otherTypes, layerType) {
			c.Fail("layer_types[%d] is %s, expected %s or %s", i, formatValue(layerType), slidingType, strings.Join(otherTypes, " or "))
		}
		isSliding = append(isSliding, layerType == slidingType)
	}
	c.Set(windowPatternKey, isSliding)
	return isSliding
}

// encodePattern returns the period of a periodic layer pattern, which every reader of GGUF accepts, or else its flags.
func encodePattern(flags []bool) any {
	period := slices.Index(flags, false) + 1
	for i, flag := range flags {
		if flag != (period == 0 || (i+1)%period != 0) {
			return flags
		}
	}
	return period
}
