package quantized

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// newRandomWeight returns a repacked weight with random codes and scales. rowCount and columnCount are multiples of 128.
func newRandomWeight(t testing.TB, random *rand.ChaCha8, method string, rowCount, columnCount int) quant.Tensor {
	newRandom := func(dtype string, mask, bits byte, shape ...int) safetensors.Tensor {
		tensor := newZeros(dtype, shape...)
		_, _ = random.Read(tensor.Data) // it never fails
		for i := range tensor.Data {
			tensor.Data[i] = tensor.Data[i]&mask | bits
		}
		return tensor
	}
	newCodes := func(dtype string, shape ...int) safetensors.Tensor { return newRandom(dtype, 0xff, 0, shape...) }
	newScales := func(dtype string, shape ...int) safetensors.Tensor { return newRandom(dtype, 0x03, 0x38, shape...) }
	var tensors tensorSet
	switch groupCount := columnCount / 128; method {
	case "fp8":
		tensors = tensorSet{"m.weight": newRandom("F8_E4M3", 0xb7, 0x08, rowCount, columnCount), "m.weight_scale_inv": newScales("F32", rowCount/128, groupCount)}
	case "mxfp4":
		tensors = tensorSet{"m_blocks": newCodes("U8", rowCount, columnCount/32, 16), "m_scales": newRandom("U8", 0x03, 0x78, rowCount, columnCount/32)}
	case "modelopt":
		tensors = tensorSet{
			"m.weight": newCodes("U8", rowCount, columnCount/2), "m.weight_scale": newScales("F8_E4M3", rowCount, columnCount/16), "m.weight_scale_2": newScales("F32"),
		}
	default:
		shape := map[string][]int{"awq": {columnCount, rowCount / 8}, "gptq": {columnCount / 8, rowCount}}[method]
		tensors = tensorSet{
			"m.qweight": newCodes("I32", shape...), "m.qzeros": newCodes("I32", groupCount, rowCount/8), "m.scales": newScales("F16", groupCount, rowCount),
		}
	}
	weights, err := Unpack(tensors, Config{Method: method})
	if err != nil {
		t.Fatal(err)
	}
	return weights["m.weight"]
}

var repackedMethods = []string{"fp8", "mxfp4", "modelopt", "awq", "gptq"}

func TestRepackOverwritesAnyRangeOfBlocksWithoutAllocating(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	rng := rand.New(random)
	for _, method := range repackedMethods {
		weight := newRandomWeight(t, random, method, 256, 384)
		data, blockBytes := weight.Data(), weight.Type.BlockBytes()
		for range 20 {
			start := rng.IntN(len(data)/blockBytes) * blockBytes
			actual := slices.Repeat([]byte{0xa5}, (1+rng.IntN((len(data)-start)/blockBytes))*blockBytes)
			allocationCount := testing.AllocsPerRun(1, func() { weight.Repack(actual, start) })
			if !bytes.Equal(actual, data[start:][:len(actual)]) || allocationCount > 0 {
				t.Fatalf("%s: %d bytes from offset %d differ from Data, or took %v allocations", method, len(actual), start, allocationCount)
			}
		}
	}
}

// newExpertsModel returns a routed matmul by a stack of separately stored experts. Its inputs are x and router.
func newExpertsModel(t testing.TB, method string, expertCount, activeCount, rowCount, columnCount int) devices.Model {
	random, experts := rand.NewChaCha8([32]byte{}), map[string]quant.Tensor{}
	mapping, concat := abi.Entry{Name: abi.EntryMain}, abi.Node{Op: abi.OpConcat}
	for i := range expertCount {
		name := fmt.Sprint("expert", i)
		experts[name] = newRandomWeight(t, random, method, rowCount, columnCount)
		mapping.Nodes = append(mapping.Nodes, abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: name, Shape: experts[name].Shape}})
		concat.Inputs = append(concat.Inputs, i)
	}
	shape := []int{expertCount, rowCount, columnCount}
	mapping.Nodes = append(mapping.Nodes, concat, abi.Node{Op: abi.OpReshape, Attrs: abi.Attrs{Shape: shape}, Inputs: []int{expertCount}})
	mapping.Outputs = map[string]int{"experts": expertCount + 1}
	weights, err := plan.FoldOutputs(&mapping, experts)
	if err != nil {
		t.Fatal(err)
	}
	entry := abi.Entry{Name: abi.EntryMain, Outputs: map[string]int{"y": 4}, Nodes: []abi.Node{
		{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{columnCount}}},
		{Op: abi.OpInput, Attrs: abi.Attrs{Name: "router", Shape: []int{expertCount}}},
		{Op: abi.OpTopK, Attrs: abi.Attrs{Count: activeCount}, Inputs: []int{1}},
		{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "experts", Shape: shape}},
		{Op: abi.OpMatMulRouted, Inputs: []int{0, 3, 2}},
	}}
	return devices.Model{Graph: &abi.Graph{ABI: abi.Version, Context: 512, Entries: []abi.Entry{entry}}, Weights: weights}
}

// BenchmarkExperts compares mapped experts with copied ones on one thread. Each step routes to other experts, so
// that they come from memory. At 512 tokens, an expert has 16 on average.
func BenchmarkExperts(b *testing.B) {
	const expertCount, activeCount, rowCount, columnCount = 256, 8, 512, 2048
	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		b.Fatal(err)
	}
	defer device.Close()
	rng := rand.New(rand.NewPCG(1, 2))
	fillRandom := func(values []float32) []float32 {
		for i := range values {
			values[i] = rng.Float32()
		}
		return values
	}
	for _, method := range repackedMethods {
		model := newExpertsModel(b, method, expertCount, activeCount, rowCount, columnCount)
		for _, copyExperts := range []bool{true, false} {
			program, err := device.Compile(b.Context(), model, devices.Config{
				Outputs: map[string][]string{abi.EntryMain: {"y"}}, Context: 512, MaxTokens: 512, MaxOutputs: 1, MaxSequences: 1, CopyExperts: copyExperts,
			})
			if err != nil {
				b.Fatal(err)
			}
			for _, tokenCount := range []int{1, 512} {
				batch := devices.Batch{
					Entry: abi.EntryMain, Sequences: []devices.Sequence{{Tokens: make([]int32, tokenCount)}}, Read: []string{"y"},
					Inputs: map[string][]float32{"x": fillRandom(make([]float32, tokenCount*columnCount)), "router": make([]float32, tokenCount*expertCount)},
				}
				b.Run(fmt.Sprintf("%s/copy=%t/tokens=%d", method, copyExperts, tokenCount), func(b *testing.B) {
					for b.Loop() {
						fillRandom(batch.Inputs["router"])
						if _, err := program.Step(&batch); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
			if err := program.Close(); err != nil {
				b.Fatal(err)
			}
		}
	}
}
