package convert

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
)

// quantRecipe is a quantization recipe of llama-quantize, such as Q4_K_M: the weight format for each class of matrix.
type quantRecipe struct {
	fileType int64 // general.file_type
	// base is the default, output is for the LM head, and promoted is for the value and down
	// projections of the layers that isSensitiveLayer selects.
	base, output, promoted quant.Type
}

var quantRecipes = map[string]quantRecipe{
	"f32":    {0, quant.F32, quant.F32, quant.F32},
	"f16":    {1, quant.F16, quant.F16, quant.F16},
	"bf16":   {32, quant.BF16, quant.BF16, quant.BF16},
	"q8_0":   {7, quant.Q80, quant.Q80, quant.Q80},
	"q6_k":   {18, quant.Q6K, quant.Q6K, quant.Q6K},
	"q5_k_m": {17, quant.Q5K, quant.Q6K, quant.Q6K},
	"q5_1":   {9, quant.Q51, quant.Q6K, quant.Q51},
	"q5_0":   {8, quant.Q50, quant.Q6K, quant.Q50},
	"q4_k_m": {15, quant.Q4K, quant.Q6K, quant.Q6K},
	"q4_1":   {3, quant.Q41, quant.Q6K, quant.Q41},
	"q4_0":   {2, quant.Q40, quant.Q6K, quant.Q40},
}

// fallbackFormats maps a K-quant to its replacement for a row length that is not a multiple of 256.
var fallbackFormats = map[quant.Type]quant.Type{quant.Q4K: quant.Q50, quant.Q5K: quant.Q51, quant.Q6K: quant.Q80}

var valueProjection = regexp.MustCompile(`\.attn_(v|qkv|kv_b)\.weight$`)

// chooseFormats returns the format of each tensor.
func (m quantRecipe) chooseFormats(tensors map[string]quant.Tensor) map[string]quant.Type {
	names := slices.SortedFunc(maps.Keys(tensors), gguf.CompareNames)
	valueNames := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !valueProjection.MatchString(name) })
	output := "output.weight"
	if _, untied := tensors[output]; !untied {
		output = "token_embd.weight"
	}
	formats := make(map[string]quant.Type, len(names))
	for _, name := range names {
		t := tensors[name]
		format := m.base
		layerCount := gguf.ParseLayerIndex(names[len(names)-1]) + 1
		switch {
		case t.Type.IsInteger():
			formats[name] = quant.I32
			continue
		case !gguf.IsMatrix(name, t.Shape):
			formats[name] = quant.F32
			continue
		case name == output:
			format = m.output
		case strings.Contains(name, ".ffn_down") && isSensitiveLayer(gguf.ParseLayerIndex(name), layerCount),
			valueProjection.MatchString(name) && isSensitiveLayer(slices.Index(valueNames, name), len(valueNames)):
			format = m.promoted
		}
		formats[name] = chooseFormatForRowLength(t.Shape[len(t.Shape)-1], format)
	}
	return formats
}

// chooseFormatForRowLength returns format, or its fallback if a row of length weights is not a whole number of its blocks.
func chooseFormatForRowLength(length int, format quant.Type) quant.Type {
	switch {
	case length%format.BlockWeights() == 0:
		return format
	case length%32 == 0:
		return fallbackFormats[format]
	}
	return quant.F16
}

// isSensitiveLayer selects the first and last eighth of n layers and every third one in between, as llama.cpp's use_more_bits does.
func isSensitiveLayer(i, n int) bool { return i < n/8 || i >= 7*n/8 || (i-n/8)%3 == 2 }
