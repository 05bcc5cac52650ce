package cli

import (
	"runtime"
	"testing"

	"github.com/archhost/archhost/devices/cpu"
)

func TestThreadsFlagRaisesGOMAXPROCS(t *testing.T) {
	initialProcs := runtime.GOMAXPROCS(0)
	t.Cleanup(func() { runtime.GOMAXPROCS(initialProcs) })
	defaultThreads := cpu.DefaultThreads()
	for _, test := range []struct{ requested, expected int }{{initialProcs + 3, initialProcs + 3}, {0, defaultThreads}, {-1, defaultThreads}} {
		options, err := (&placementFlags{Threads: test.requested}).buildOptions(&Env{}, "model.gguf")
		if err != nil {
			t.Fatal(err)
		}
		if procs := runtime.GOMAXPROCS(0); options.Threads != test.expected || procs < cpu.RecommendedGOMAXPROCS(test.expected) {
			t.Errorf("--threads %d gives %d threads and GOMAXPROCS %d, expected %d threads and a spare P", test.requested, options.Threads, procs, test.expected)
		}
	}
}
