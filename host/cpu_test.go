package main

import (
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/measure"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/testenv"
)

func openOnCPU(t *testing.T, path string) *load.Program {
	registry, err := plugin.Open(plugin.Options{})
	if err != nil {
		t.Fatal(err)
	}
	p, err := load.OpenProgram(t.Context(), load.Options{
		Ref: path, Plugins: registry, DeviceOptions: load.DeviceOptions{Device: "cpu", Threads: 2},
		Context: 256, Parallel: 2, Outputs: map[string][]string{abi.EntryMain: {abi.OutputLogits}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	return p
}

func TestCPUStepAllocatesNothing(t *testing.T) {
	for _, arch := range []string{"qwen35moe", "deepseek2"} {
		p := openOnCPU(t, writeTinyModel(t, arch))
		sequences, err := p.AllocateSequences(2, 256)
		if err != nil {
			t.Fatal(err)
		}
		sequences[0].Tokens = make([]int32, 70)
		sequences[0].Outputs = 1
		sequences[1].Tokens = []int32{5}
		sequences[1].Outputs = 1
		sequences[1].Position = 250
		batch := &devices.Batch{Entry: abi.EntryMain, Sequences: sequences, Read: []string{abi.OutputLogits}, Sampling: make([]devices.Sampling, 2)}
		if n := testing.AllocsPerRun(20, func() {
			if _, err := p.Program.Step(batch); err != nil {
				t.Fatal(err)
			}
		}); n != 0 {
			t.Errorf("%s: %g allocations in a step", arch, n)
		}
	}
}

func TestDecodeBytes(t *testing.T) {
	p := openOnCPU(t, testenv.SynthesizeModel(t, "qwen3moe"))
	// Two F32 layers with hidden size 256: 8 query and 2 KV heads of dimension 64, and 2 of 8 experts of intermediate size 256. The vocabulary has 512 tokens.
	const weights = 4 * 256 * (2*(2*8*64+2*2*64+8+2*3*256) + 512)
	const kvCacheBytes = 100 * 2 * 2 * 2 * 64 * 2
	got, err := measure.CountDecodeBytes(devices.Model{Graph: p.Graph, Weights: p.File.Tensors}, p.Config, 100)
	if got != weights+kvCacheBytes || err != nil {
		t.Errorf("got %d, %v, expected %d", got, err, weights+kvCacheBytes)
	}
}
