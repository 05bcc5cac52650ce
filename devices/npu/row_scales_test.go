package npu

import (
	"maps"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices/quant"
)

// The baseline is as in TestProvidersOnQuantizedModels.
func TestEncodingsApplyRowScales(t *testing.T) {
	const prompt, maxErrorRatio = chunkRowCount + 2, 1.5
	model, _ := newTinyModel(t, "llama", quant.NVFP4, quant.F8E4M3, quant.Q4B128, quant.F8B128, quant.PTQ10, quant.Q10)
	for _, name := range slices.Sorted(maps.Keys(model.Weights)) {
		if weight := model.Weights[name]; weight.Type != quant.F32 && weight.Shape[0]%2 == 0 {
			weight.RowScales = &quant.RowScales{Count: 2, Values: func() []float32 { return []float32{0.5, 1.25} }}
			model.Weights[name] = weight
		}
	}
	d := openEmulated(t, "cpu")
	actual, baseline := measureLogitErrors(t, d, model, prompt), measureLogitErrors(t, d.accelerator.cpu, model, prompt)
	if i := len(actual) / 2; !(actual[i] <= maxErrorRatio*baseline[i]) {
		t.Errorf("the median error is %.2g, expected at most %g times the CPU's %.2g", actual[i], maxErrorRatio, baseline[i])
	}
}
