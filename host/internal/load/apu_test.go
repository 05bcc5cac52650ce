package load_test

import (
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/host/internal/load"
)

// apu reports far more memory than the host has, as HIP does with a high GTT limit.
type apu struct{ devices.Device }

func (apu) Info() devices.Info {
	return devices.Info{Name: "gpu", FreeMemory: 1 << 50, Memory: devices.UnifiedMemory, BatchTokens: 128}
}

func (a apu) Estimate(m devices.Model, c devices.Config) (devices.Footprint, error) {
	f, err := a.Device.Estimate(m, c)
	f.Mapped = 0
	f.BlockBytes[0] = 64 << 20
	return f, err
}

func TestAPULeavesMemoryToTheHost(t *testing.T) {
	load.UseGPU(t, func() (devices.Device, error) { return apu{reference.New()}, nil })
	o := newTinyModelOptions(t, "llama")
	o.Parallel = 64 // whose contexts would take 32 GiB
	if part := mustPlan(t, o).Placement[0]; part.Free >= 1<<50 || part.State > part.Sequence+8<<30 {
		t.Errorf("placed as %+v", part)
	}
	o.GPULayers = new(1)
	if parts := mustPlan(t, o).Placement; parts[1].Free > parts[0].Free-parts[0].Weights-parts[0].Sequence {
		t.Errorf("the CPU is offered the GPU's memory too: %+v", parts)
	}
}
