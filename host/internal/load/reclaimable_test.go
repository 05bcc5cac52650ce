package load_test

import (
	"errors"
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
)

func TestFitAfterEvictionCountsReclaimableMemory(t *testing.T) {
	o := newTinyModelOptions(t, "llama")
	useGPU(t, 1)
	o.Device = "gpu"
	for _, c := range []struct {
		other load.Part
		fits  bool
	}{
		{load.Part{Device: "gpu", Weights: 1 << 30}, true},
		{load.Part{Device: "gpu", Free: 1 << 30}, true},
		{load.Part{Device: "gpu", Weights: 100, Free: 1000}, false},
		{load.Part{Device: "cpu", Weights: 1 << 30}, false},
	} {
		var reclaimable load.ReclaimableMemory
		reclaimable.Add(&load.Model{Placement: []load.Part{c.other}})
		if err := reclaimable.CheckFitsAfterEviction(t.Context(), o); (err == nil) != c.fits || err != nil && !errors.Is(err, devices.ErrOutOfMemory) {
			t.Errorf("after evicting %+v: %v", c.other, err)
		}
	}
}
