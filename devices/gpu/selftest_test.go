package gpu

import (
	"strings"
	"testing"
)

func TestSelfTest(t *testing.T) {
	t.Parallel()
	for _, c := range []gpuSpec{h100, halo, rx9070, mi300} {
		t.Run(c.Architecture, func(t *testing.T) {
			d := emulator{gpuSpec: c, t: t}.open()
			d.gpu.Name = t.TempDir() // a GPU without a cached result
			if err := d.runSelfTest(t.Context()); err != nil {
				t.Fatal(err)
			}
			d.compile = nil
			if err := d.runSelfTest(t.Context()); err != nil {
				t.Errorf("with a cached pass: %v", err)
			}
		})
	}
}

func TestSelfTestRejectsFaultyGPU(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]*strings.Replacer{
		"matrix layout": strings.NewReplacer("2 * c + lane_group()", "8 * lane_group() + c"),
		"dot product":   strings.NewReplacer("fdot2(as_pair(a),", "fdot2(as_pair(a << 16 | a >> 16),"),
	} {
		t.Run(name, func(t *testing.T) {
			d := emulator{halo, t, edit}.open()
			d.gpu.Name = t.TempDir()
			for range 2 { // a failure is not cached as a pass
				if err := d.runSelfTest(t.Context()); err == nil || !strings.Contains(err.Error(), "differs from the CPU's") {
					t.Fatalf("got %v, expected a difference from the CPU", err)
				}
			}
		})
	}
}
