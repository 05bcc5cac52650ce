package gpu

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/conformance"
	"github.com/archhost/archhost/internal/worker"
)

func TestMain(m *testing.M) {
	worker.Main()
	m.Run()
}

// TestConformance needs a GPU, which CI does not have.
func TestConformance(t *testing.T) {
	for vendor := range vendors {
		t.Run(string(vendor), func(t *testing.T) {
			device, err := New(Options{Vendor: vendor})
			if errors.Is(err, devices.ErrAbsent) {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { device.Close() })
			conformance.Suite{Parallel: true, RandomGraphs: 12}.Run(t, device)
			t.Run("decode-only variant", func(t *testing.T) { testDecodeOnlyVariant(t, vendor) })
		})
	}
}

// With this crossover, the suite's step of 20 decoding sequences is compute-bound.
func testDecodeOnlyVariant(t *testing.T, vendor Vendor) {
	opened, err := New(Options{Vendor: vendor})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { opened.Close() })
	opened.(*device).target.MemoryBoundTokens = 12
	cases := []string{"attention_F16", "attention_quantized", "latent_quantized", "sparse_F16", "recurrent_quantized", "dense_quantized", "moe_decoder", "hybrid"}
	conformance.Suite{Parallel: true, Only: cases}.Run(t, opened)
}

// By default each case runs on one architecture, and each architecture gets the cases that reach its own code.
func TestEmulatedConformance(t *testing.T) {
	for c, cases := range map[gpuSpec][]string{
		h100: {
			"elementwise", "formats_32", "formats_128", "attention_quantized", "latent_quantized", "recurrent_quantized",
			"linear_recurrence_quantized", "mamba_mixer", "sparse_F16", "relative_quantized", "hybrid", "two_entries", "input_validation", "op_table",
			"media_F16", "image_encoder",
		},
		t4:     {"movement", "dense_quantized", "attention_Q8_0", "latent_F32", "ngram", "wide_streams", "media_F32"},
		halo:   {"formats_float", "formats_k", "formats_iq", "attention_F16", "moe", "sampling"},
		rx9070: {"matmul_shapes", "encoder", "attention_mixed", "compressed_F16", "image_encoder"},
		mi300:  {"rowwise", "dense_quantized", "attention_mixed", "recurrent", "moe_decoder", "sampling_large"},
	} {
		t.Run(c.Architecture, func(t *testing.T) {
			t.Parallel()
			if exhaustive {
				cases = nil
			}
			conformance.Suite{Small: true, Only: cases}.Run(t, emulator{gpuSpec: c, t: t}.open())
		})
	}
}

// Stateless cases have only short steps. With this target they reach gemm.cuh, with several waves of blocks.
func TestEmulatedGEMM(t *testing.T) {
	t.Parallel()
	d := emulator{gpuSpec: h100, t: t}.open()
	d.target.SMCount = 4
	d.target.MemoryBoundTokens = 12
	conformance.Suite{Small: true, Only: []string{"formats_k", "matmul_fusions", "stream_mixers", "matmul_quantized"}}.Run(t, d)
}

func TestFreeWaitsForGraphCapture(t *testing.T) {
	gpu := emulator{gpuSpec: h100, t: t}.open().gpu
	err := gpu.WithContext(func() error {
		stream, err := gpu.NewStream()
		if err != nil {
			return err
		}
		memory, err := gpu.Allocate(64)
		if err != nil {
			return err
		}
		freed := make(chan error, 1)
		_, err = stream.CaptureGraph(func() error {
			go func() { freed <- gpu.WithContext(func() error { return gpu.Free(memory) }) }()
			time.Sleep(20 * time.Millisecond) // a Free that does not wait fails during this time
			return nil
		})
		return errors.Join(err, <-freed)
	})
	if err != nil {
		t.Error(err)
	}
}

// The emulated driver rejects a stream, allocation or launch whose device is not the current one.
func TestOrdinalSelectsGPU(t *testing.T) {
	t.Parallel()
	for _, c := range []gpuSpec{h100, halo} {
		t.Run(string(c.vendor), func(t *testing.T) {
			e := emulator{gpuSpec: c, t: t}
			vendor := e.loadDriver()
			countLaunches := e.findFunction(vendor, "get_launch_count")
			var opened []*device
			for ordinal := range emulatedDeviceCount {
				d, err := e.openDevice(vendor, ordinal)
				if err != nil {
					t.Fatal(err)
				}
				opened = append(opened, d)
			}
			for _, ordinal := range []int{2, 1} {
				d := opened[ordinal]
				if count := int32(countLaunches.Call(uintptr(ordinal))); count != 0 {
					t.Errorf("GPU %d has %d launches before its first step", ordinal, count)
				}
				info := d.Info()
				if info.Name != fmt.Sprint(c.vendor, ":", ordinal) || !strings.HasPrefix(info.Description, fmt.Sprint("emulator ", ordinal)) ||
					info.FreeMemory != 1<<30-int64(ordinal) || info.Memory == devices.HostMemory {
					t.Errorf("GPU %d has %+v", ordinal, info)
				}
				d.gpu.Name = t.TempDir() // a GPU without a cached self-test result
				if err := d.runSelfTest(t.Context()); err != nil {
					t.Fatal(err)
				}
				if int32(countLaunches.Call(uintptr(ordinal))) == 0 || int32(countLaunches.Call(0)) != 0 {
					t.Errorf("the self-test of GPU %d ran on another GPU", ordinal)
				}
			}
			for _, ordinal := range []int{-1, emulatedDeviceCount} {
				_, err := e.openDevice(vendor, ordinal)
				if err == nil || errors.Is(err, devices.ErrAbsent) || !strings.Contains(err.Error(), "must be in [0, 2]") {
					t.Errorf("ordinal %d: got %v, expected an error with the valid range", ordinal, err)
				}
			}
		})
	}
}
