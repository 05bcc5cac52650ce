package load_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/host/internal/load"
)

// lazyGPU is a 24 GiB GPU whose free memory never falls, as if no KV cache page were committed yet.
// A model takes 2 GiB for its weights and 256 MiB for each page.
type lazyGPU struct{ devices.Device }

const lazyGPUBytes = 24 << 30

func (lazyGPU) Info() devices.Info {
	return devices.Info{Name: "gpu", Memory: devices.DiscreteMemory, FreeMemory: lazyGPUBytes, BatchTokens: 128}
}

func (lazyGPU) Estimate(devices.Model, devices.Config) (devices.Footprint, error) {
	return devices.Footprint{Weights: 2 << 30, BlockBytes: []int64{256 << 20}}, nil
}

func openModel(t *testing.T, o load.Options) *load.Model {
	t.Helper()
	m, err := load.Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

// newLazyGPUOptions offers a tiny model and two that are not downloaded, which count as equally large.
func newLazyGPUOptions(t *testing.T, maxLoaded int) load.Options {
	load.UseGPU(t, func() (devices.Device, error) { return lazyGPU{reference.New()}, nil })
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	o := newTinyModelOptions(t, "llama")
	o.Device = "gpu"
	o.Budget = load.NewMemoryBudget([]string{o.Ref, "hf:owner/second", "hf:owner/third"}, maxLoaded)
	return o
}

func TestModelsShareOneBudget(t *testing.T) {
	for _, limit := range []int64{0, 16 << 30} {
		o := newLazyGPUOptions(t, 3)
		o.Memory = limit
		var totalBytes int64
		var models []*load.Model
		for range 3 {
			m := openModel(t, o)
			models = append(models, m)
			part := m.Placement[0]
			totalBytes += part.Weights + part.Scratch + part.State
			if m.Engine.Info().Context != m.Graph.Context {
				t.Errorf("limit %d: context is %d, expected the trained %d", limit, m.Engine.Info().Context, m.Graph.Context)
			}
			o.RequireFullFit = true
		}
		if limit == 0 {
			limit = lazyGPUBytes
		}
		if totalBytes > limit || totalBytes < limit*3/4 {
			t.Errorf("three models plan %d bytes, expected most of %d and no more", totalBytes, limit)
		}
		if _, err := load.Open(t.Context(), o); !errors.Is(err, devices.ErrOutOfMemory) {
			t.Errorf("limit %d: a fourth model returned %v, expected ErrOutOfMemory", limit, err)
		}
		if err := new(load.ReclaimableMemory).CheckFitsAfterEviction(t.Context(), o); err != nil {
			t.Errorf("limit %d: the fourth model does not fit after eviction: %v", limit, err)
		}
		if err := models[0].Close(); err != nil {
			t.Fatal(err)
		}
		openModel(t, o)
	}
}

func TestSingleModelKeepsItsPlan(t *testing.T) {
	o := newLazyGPUOptions(t, 1)
	for _, budget := range []*load.MemoryBudget{o.Budget, load.NewMemoryBudget([]string{o.Ref}, 0)} {
		o.Budget = nil
		expected := mustPlan(t, o).Placement[0].State
		o.Budget = budget
		if actual := openModel(t, o).Placement[0].State; actual != expected || expected < 20<<30 {
			t.Errorf("the KV cache has %d bytes, expected %d, which is all free memory", actual, expected)
		}
	}
}

func TestHeadroomFitsLargerModelOnCPU(t *testing.T) {
	first := newTinyModelOptions(t, "llama")
	first.Device = "cpu"
	first.BatchTokens = 32
	second := first
	second.Ref = newTinyModelOptions(t, "qwen35moe").Ref
	var minBytes int64
	for _, o := range []load.Options{first, second} {
		part := mustPlan(t, o).Placement[0]
		minBytes += part.Weights + part.Scratch + part.Sequence
	}
	budget := load.NewMemoryBudget([]string{first.Ref, second.Ref}, 0)
	var placement []load.Part
	for i, o := range []load.Options{first, second} {
		o.Memory = 2 * minBytes
		o.Budget = budget
		o.RequireFullFit = i > 0
		placement = slices.Concat(placement, openModel(t, o).Placement)
	}
	var totalBytes int64
	for _, part := range placement {
		totalBytes += part.Weights + part.Scratch + part.State
	}
	if totalBytes > 2*minBytes {
		t.Errorf("the models plan %d bytes, expected at most %d", totalBytes, 2*minBytes)
	}
}
