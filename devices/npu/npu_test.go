package npu

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/conformance"
	"github.com/archhost/archhost/devices/cpu"
	"github.com/archhost/archhost/devices/split"
	"github.com/archhost/archhost/internal/diskcache"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/internal/worker"
)

func TestMain(m *testing.M) {
	worker.Main()
	m.Run()
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testDevice is a device with a compile cache of its own.
type testDevice struct {
	*device
	cacheDirectory string
}

// openEmulated opens a CPU emulation provider, with an empty compile cache.
func openEmulated(t testing.TB, name string, changes ...func(*provider)) testDevice {
	t.Helper()
	if name == "openvino-cpu" {
		testenv.UseOpenVINO(t)
	} else {
		testenv.UseNPURuntime(t)
	}
	chosen, err := systemRoot(t.TempDir()).selectProvider(name)
	requireNoError(t, err)
	p := *chosen
	for _, change := range changes {
		change(&p)
	}
	cpuDevice, err := cpu.New(cpu.Options{Threads: 1})
	requireNoError(t, err)
	d, err := openDevice(&p, Options{CPU: cpuDevice})
	requireNoError(t, err)
	cacheDirectory := t.TempDir()
	d.accelerator.cache = diskcache.New(cacheDirectory, maxCacheBytes, zerolog.Nop())
	t.Cleanup(func() { requireNoError(t, d.Close()) })
	return testDevice{d, cacheDirectory}
}

// forcedOffloadDevice pins every supported op to ONNX Runtime, including those that are adjacent to no matmul.
type forcedOffloadDevice struct{ testDevice }

func (d forcedOffloadDevice) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	p := newPlacement(d.accelerator.provider, model, config)
	return d.newSplitDevice(func(op abi.Op, weight string) split.DeviceIndex {
		if index := p.selectDevice(op, weight); index != split.AnyDevice || op == abi.OpPick {
			return index
		}
		return npuIndex
	}).Compile(ctx, model, config)
}

func TestConformance(t *testing.T) {
	conformance.Suite{Small: true, RandomGraphs: 3}.Run(t, forcedOffloadDevice{openEmulated(t, "cpu")})
}

func TestAcceleratorCompilesOrRejectsEveryOp(t *testing.T) {
	conformance.Suite{Only: []string{"op_table"}, AllowUnsupportedOps: true}.Run(t, openEmulated(t, "cpu").accelerator)
}

// These cases cover every KV length bucket, sliding windows, checkpoints inside a chunk and many sequences.
func TestConformanceWithLongSequences(t *testing.T) {
	conformance.Suite{Only: []string{"attention_mixed", "hybrid"}}.Run(t, openEmulated(t, "cpu"))
}

// globCache returns the paths that match pattern in all directories of the compile cache.
func globCache(t *testing.T, d testDevice, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(d.cacheDirectory, "*", "files", pattern))
	requireNoError(t, err)
	return paths
}
