package cpu

import (
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/conformance"
	"github.com/archhost/archhost/devices/cpu/kernels"
)

func openDevice(t testing.TB, threads int) devices.Device {
	d, err := New(Options{Threads: threads})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// The fastest kernels run the full suite, and the others its small form. The thread counts differ,
// so that the work is partitioned in several ways.
func TestConformance(t *testing.T) {
	for i, set := range kernels.Available() {
		t.Run(set.Name, func(t *testing.T) {
			t.Setenv(kernels.ISAVariable, set.Name)
			suite := conformance.Suite{Small: i > 0 || testing.Short(), RandomGraphs: 12, FirstSeed: 12 * i}
			suite.Run(t, openDevice(t, []int{3, 1, 7}[i]))
		})
	}
}
