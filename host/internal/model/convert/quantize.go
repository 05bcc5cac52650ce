package convert

import (
	"fmt"
	"math"
	"sync"

	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/quant"
)

// newConvertedTensor returns an outputTensor that stores t in format. A tensor that is already in that format is copied.
func newConvertedTensor(name string, t quant.Tensor, format quant.Type, offset int64) outputTensor {
	const chunkWeights = 1 << 19
	kernelSet := kernels.Available()[0] // every instruction set gives the same bytes
	p := outputTensor{
		name: name, readSource: t.Data, offset: offset,
		size: quant.Tensor{Type: format, Shape: t.Shape}.Bytes(), chunkBytes: format.Bytes(chunkWeights),
	}
	if t.View != nil { // a concatenation of shards may be larger than memory
		p.readSource = func() []byte { return nil }
	}
	newScaler := sync.OnceValue(t.NewScaler)
	p.fill = func(dst, source []byte, chunkIndex int) error {
		start := t.Type.Bytes(chunkIndex * chunkWeights)
		if t.View != nil {
			source = t.ReadRange(start, min(start+t.Type.Bytes(chunkWeights), t.Bytes()))
		} else {
			source = source[start:]
		}
		if t.Type == format && t.RowScales == nil {
			copy(dst, source)
			return nil
		}
		buffer := make([]float32, 4096) // fits in the L1 cache
		first := chunkIndex * chunkWeights
		for remaining := len(dst) / format.BlockBytes() * format.BlockWeights(); remaining > 0; remaining -= len(buffer) {
			values := buffer[:min(remaining, len(buffer))]
			kernelSet.Decode(t.Type, values, source)
			newScaler()(values, first)
			first += len(values)
			_, magnitude := kernelSet.MaxAndAbsMax(values)
			if err := checkMagnitude(float64(magnitude), format); err != nil {
				return err
			}
			kernelSet.Encode(format, dst, values)
			dst = dst[format.Bytes(len(values)):]
			source = source[t.Type.Bytes(len(values)):]
		}
		return nil
	}
	return p
}

// checkMagnitude rejects an absolute maximum that is not finite or would overflow: every format but F32 and BF16
// stores F16 values or scales.
func checkMagnitude(magnitude float64, format quant.Type) error {
	const maxF16 = 65504
	switch {
	case math.IsInf(magnitude, 0) || math.IsNaN(magnitude):
		return fmt.Errorf("holds %v, so the model is corrupt", magnitude)
	case format == quant.I32:
		if magnitude >= 1<<24 {
			return fmt.Errorf("holds an integer of magnitude %g, which the conversion through F32 would round", magnitude)
		}
	case magnitude > maxF16 && format != quant.F32 && format != quant.BF16:
		return fmt.Errorf("holds a weight of magnitude %g, which %v cannot store; use bf16", magnitude, format)
	}
	return nil
}
