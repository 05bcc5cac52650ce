package parity

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
)

// widenExperts multiplies the golden's intermediate size of 128 by factor. That invalidates its logits.
func (c *quantizedCheckpoint) widenExperts(factor int) {
	c.Config = bytes.Replace(c.Config, []byte(`"intermediate_size":128`), fmt.Appendf(nil, `"intermediate_size":%d`, 128*factor), 1)
	c.Tensors = slices.DeleteFunc(c.Tensors, func(tensor maskedTensor) bool { return strings.HasSuffix(tensor.Name, ".g_idx") })
	for _, tensor := range c.Tensors {
		suffix := tensor.Name[strings.LastIndex(tensor.Name, ".")+1:]
		isDown, isTransposed := strings.Contains(tensor.Name, ".w2"), slices.Contains([]string{"qweight", "qzeros", "scales"}, suffix)
		axis := map[bool]int{false: 0, true: 1}[isDown != isTransposed]
		switch {
		case !strings.Contains(tensor.Name, ".experts."):
		case suffix == "weight_shape":
			tensor.Integers[axis] *= int32(factor)
		case len(tensor.Shape) >= 2 && (suffix != "weight_scale" || tensor.Shape[axis] > 1):
			tensor.Shape[axis] *= factor
		}
	}
}

// The test is not parallel, since it counts the allocations of the whole process.
func TestExpertsOfADirectoryAreNotCopied(t *testing.T) {
	for _, name := range []string{"compressed-fp8", "fp8", "mxfp4", "modelopt", "awq", "gptq", "compressed-integers"} {
		t.Run(name, func(t *testing.T) {
			const factor = 128
			golden := readGolden[quantizedCheckpoint](t, "safetensors/"+name)
			golden.widenExperts(factor)
			dir, expertBytes := golden.writeDirectory(t), quantizedDirectories[name][1].Bytes(2*3*256*128*factor)

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			m := openMixtral(t, dir)
			s := m.startSession(t, m.buildGraph(t), "cpu", quant.F32, batchLimits{1, 1})
			s.runInSteps(golden.Tokens[:1])
			runtime.ReadMemStats(&after)
			expectAtMost(t, "allocated bytes for each byte of the experts", float64(after.TotalAlloc-before.TotalAlloc)/float64(expertBytes), 0.25)

			footprint := must(openDevice(t, "cpu", 1).Estimate(devices.Model{Graph: s.graph, Weights: m.Tensors}, s.config))(t)
			if footprint.Mapped < int64(expertBytes) {
				t.Errorf("the memory plan has %d mapped bytes, expected at least the experts' %d", footprint.Mapped, expertBytes)
			}
		})
	}
}

// The test is not parallel, since it counts the allocations of the whole process.
func TestMappedAndCopiedExpertsGiveEqualLogits(t *testing.T) {
	for name := range quantizedDirectories {
		golden := readGolden[quantizedCheckpoint](t, "safetensors/"+name)
		golden.widenExperts(11) // large enough in FP8 for a copy outside the heap
		m := openMixtral(t, golden.writeDirectory(t))
		mapped := m.startSession(t, m.buildGraph(t), "cpu", quant.F32, batchLimits{16, 1})
		copied := *mapped
		copied.config.CopyExperts = true
		copied.program = must(openDevice(t, "cpu", 3).Compile(t.Context(), devices.Model{Graph: mapped.graph, Weights: m.Tensors}, copied.config))(t)
		if !slices.EqualFunc(mapped.runInSteps(golden.Tokens, 9), copied.runInSteps(golden.Tokens, 9), slices.Equal) {
			t.Errorf("%s: the logits of mapped and copied experts differ", name)
		}
		check(t, copied.program.Close())

		batch := devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{mapped.newSequence(0, 0, golden.Tokens[:1], 1)}, Read: []string{abi.OutputLogits}}
		expectAtMost(t, name+", allocations in a step", testing.AllocsPerRun(3, func() { must(mapped.program.Step(&batch))(t) }), 0)
	}
}

func TestRepackedExpertsAreCopiedOnlyIfTheyFit(t *testing.T) {
	t.Parallel()
	golden := readGolden[quantizedCheckpoint](t, "safetensors/mxfp4")
	golden.widenExperts(32)
	options := load.Options{Ref: golden.writeDirectory(t), Plugins: must(plugin.Open(plugin.Options{}))(t), Context: 64, BatchTokens: 1, Parallel: 1}
	options.Device = "cpu"
	options.Threads = 1
	planModel := func() *load.Program {
		program := must(load.Plan(t.Context(), options))(t)
		t.Cleanup(func() { check(t, program.Close()) })
		return program
	}
	copied := planModel()
	options.Memory = copied.Footprint.Weights
	mapped := planModel()
	if !copied.Config.CopyExperts || mapped.Config.CopyExperts || !mapped.Placement[0].Paged {
		t.Errorf("CopyExperts is %t and then %t with the placement %+v, expected true, false and paging", copied.Config.CopyExperts, mapped.Config.CopyExperts, mapped.Placement)
	}
	if actual, expected := mapped.Footprint.Mapped-copied.Footprint.Mapped, int64(quant.MXFP4.Bytes(2*3*256*128*32)); actual != expected {
		t.Errorf("paging maps %d more bytes, expected the experts' %d", actual, expected)
	}
}
