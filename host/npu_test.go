package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// getNPUEmulationFlags returns the flags for the NPU's CPU emulation provider, with a context length at which it runs attention too.
func getNPUEmulationFlags(t *testing.T) []string {
	testenv.UseNPURuntime(t)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return []string{"--device", "npu", "--npu-provider", "cpu", "-c", "512"}
}

func TestMissingNPUIsAnError(t *testing.T) {
	if nodes, _ := fs.Glob(os.DirFS("/dev"), "accel/*"); len(nodes) > 0 {
		t.Skip("this machine has an accelerator")
	}
	o := runCommand(t, newCommand(t, "run", "-m", writeTinyModel(t, "llama"), "--device", "npu", "hello"))
	if o.code != 1 || !strings.Contains(o.stderr, "NPU not found") {
		t.Errorf("%+v", o)
	}
}

func TestNPUEmulationIsLabelledInResults(t *testing.T) {
	flags := append(getNPUEmulationFlags(t)[:4], "--json", "-p", "1", "-n", "1", "-r", "1", "-m", writeTinyModel(t, "llama")) // bench sets the context itself
	if got := decodeJSON[struct{ Device string }](t, getOutput(t, append([]string{"bench"}, flags...)...)); !strings.Contains(got.Device, "STAND-IN") {
		t.Errorf("the benchmark names its device %q", got.Device)
	}
}

func TestRealModelAnswersOnNPUEmulation(t *testing.T) {
	testenv.RequireDownloads(t)
	model := filepath.Join(t.TempDir(), "model.gguf")
	getOutput(t, "convert", realModel, model, "--type", "q4_k_m")
	o := runCommand(t, newCommand(t, append([]string{"run", "What is the capital of France?", "-m", model, "--temp", "0", "-n", "12"}, getNPUEmulationFlags(t)...)...))
	if !strings.Contains(o.stdout, "Paris") || !strings.Contains(o.stderr, "STAND-IN") || !strings.Contains(o.stderr, `"npu":["attention"`) {
		t.Errorf("%+v", o)
	}
}

// The hybrid model has a KV cache, recurrent state and an MTP head, so this covers checkpoints and rollback too.
func TestNPUEmulationBatchesCachesAndSpeculates(t *testing.T) {
	flags := append([]string{"-m", writeTinyModel(t, "qwen35moe")}, f32CacheFlags...)
	s := startServer(t, slices.Concat(flags, getNPUEmulationFlags(t))...)
	compareBatchedWithSequential(t, s, true)
	if s.sumMetric(t, "archhost_cache_hits_total") == 0 {
		t.Error("no prefix was reused")
	}
	prompt := slices.Repeat(generateTokens(1, 12), 3)
	got := s.complete(t, prompt, 100, true)
	checkErrorBounds(t, computeLogprobErrors(t, got, startServer(t, append(flags, "--device", "cpu", "--draft-max", "0")...).complete(t, prompt, 100, false)), true)
	if got.Timings.Drafted == got.Timings.Accepted {
		t.Error("no draft was rolled back")
	}
}
