package quantized

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// AttachGGUFScales moves the tensor X.scale into the RowScales of each NVFP4 or FP8 tensor X.weight, and removes
// the scales for activations and the KV cache. Beside any other format, X.scale is left for the plugin.
func AttachGGUFScales(tensors map[string]quant.Tensor) error {
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		weight := tensors[name]
		prefix, isWeight := strings.CutSuffix(name, ".weight")
		if isKVCacheScale(name, weight.Shape) {
			delete(tensors, name)
		}
		if !isWeight || weight.Type != quant.NVFP4 && weight.Type != quant.F8E4M3 {
			continue
		}
		if scales, found := tensors[prefix+".scale"]; found {
			if err := checkRowScaleShape(scales.Shape, weight.Shape); err != nil {
				return fmt.Errorf("tensor %.80q: %w", prefix+".scale", err)
			}
			weight.RowScales = &quant.RowScales{Count: abi.Size(scales.Shape), Values: scales.Float32s}
			tensors[name] = weight
		}
		delete(tensors, prefix+".scale")
		delete(tensors, prefix+".input_scale")
	}
	return nil
}
