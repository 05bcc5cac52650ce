package npu

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/internal/atomicfile"
	"github.com/archhost/archhost/internal/diskcache"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/internal/worker"
)

func init() {
	worker.Register("lock holder", func(path []byte) ([]byte, error) {
		_, err := lockNPU(string(path), 0)
		return []byte(strconv.Itoa(os.Getpid())), err
	})
}

func expectError(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected %q", err, expected)
	}
}

func TestLockReportsHolderAndIsReleasedOnExit(t *testing.T) {
	path, other := filepath.Join(t.TempDir(), "lock"), worker.New("lock holder", worker.Limits{})
	defer other.Close()
	first, err := lockNPU(path, 0)
	requireNoError(t, err)
	second, err := lockNPU(path, 0) // one process may serve several models
	requireNoError(t, err)
	first()
	_, err = other.Call(t.Context(), []byte(path))
	expectError(t, err, fmt.Sprintf("process %d ", os.Getpid()))
	second()

	pid, err := other.Call(t.Context(), []byte(path))
	requireNoError(t, err)
	_, err = lockNPU(path, 100*time.Millisecond)
	expectError(t, err, fmt.Sprintf("process %s ", pid))
	time.AfterFunc(100*time.Millisecond, other.Close)
	unlock, err := lockNPU(path, time.Minute)
	requireNoError(t, err)
	unlock()
}

func TestErrorsNameTheMissingComponent(t *testing.T) {
	root := t.TempDir()
	m := systemRoot(root)
	if _, err := m.selectProvider(""); !errors.Is(err, devices.ErrAbsent) {
		t.Errorf("without hardware: %v", err)
	}
	_, err := m.selectProvider("tpu")
	expectError(t, err, "the providers are vitisai")

	requireNoError(t, os.MkdirAll(root+"/sys/class/accel/accel0/device", 0o777))
	requireNoError(t, os.Symlink("../drivers/amdxdna", root+"/sys/class/accel/accel0/device/driver"))
	_, err = m.selectProvider("")
	expectError(t, err, "dev/accel/accel0 is missing")
	requireNoError(t, atomicfile.Write(root+"/dev/accel/accel0", nil))
	_, err = m.selectProvider("openvino")
	expectError(t, err, "kernel driver intel_vpu")
	p, err := m.selectProvider("")
	requireNoError(t, err)
	if p.name != "vitisai" {
		t.Errorf("chose %s", p.name)
	}
	t.Setenv(pathVariable, root)
	_, err = openDevice(p, Options{})
	expectError(t, err, "libonnxruntime.so is missing")
}

// A runtime without the vendor's provider, or a provider without its hardware, must not run on the CPU.
func TestVendorProvidersDoNotFallBack(t *testing.T) {
	openEmulated(t, "qnn-simulator")
	for i, expected := range map[int]string{0: "not supported in this build", 2: "finds no device"} {
		libraries, err := providers[i].findLibraries()
		requireNoError(t, err)
		_, err = ort.QueryVersion(t.Context(), libraries, runtimeLimits)
		expectError(t, err, expected)
	}
}

func TestUnsupportedProviderOpFailsCompile(t *testing.T) {
	d := openEmulated(t, "qnn-simulator")
	model := devices.Model{Graph: &abi.Graph{ABI: abi.Version, Context: 1, Entries: []abi.Entry{{
		Name: abi.EntryMain, Outputs: map[string]int{"y": 1}, Nodes: []abi.Node{
			{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{2, 3, 2, 3, 2, 3}}},
			{Op: abi.OpSoftmax, Inputs: []int{0}, At: "toy.go:7"}, // Hexagon has at most five axes
		},
	}}}}
	config := newTinyConfig(model)
	config.Outputs = map[string][]string{abi.EntryMain: {"y"}}
	_, err := d.accelerator.Compile(t.Context(), model, config)
	expectError(t, err, `softmax at "toy.go:7" is rejected`)
}

func TestWrongResultsAreRejectedAndNotCached(t *testing.T) {
	d := openEmulated(t, "cpu")
	model, _ := newTinyModel(t, "qwen35moe")
	config := newTinyConfig(model)
	config.Context = 2 * minKVLength
	compileAndClose := func() error {
		program, err := d.Compile(t.Context(), model, config)
		if err != nil {
			return err
		}
		return program.Close()
	}
	// Each case negates one op in one graph shape, which shows that verification runs that shape.
	for i, c := range []struct {
		op                 abi.Op
		rowCount, kvLength int
		expected           string
	}{
		{abi.OpMatMul, 1, 0, "is rejected"},
		{abi.OpAttention, 1, 2 * minKVLength, "attention at"},
		{abi.OpAttention, chunkRowCount, minKVLength, "attention at"},
		{abi.OpDeltaRule, chunkRowCount, 0, "from conv at"},
	} {
		correct := operators[c.op]
		operators[c.op] = func(l *lowering, n *plan.Node) string {
			if l.rowCount == c.rowCount && l.kvLength == c.kvLength {
				return l.Op("Neg", correct(l, n))
			}
			return correct(l, n)
		}
		err := compileAndClose()
		operators[c.op] = correct
		expectError(t, err, "differs from the CPU's result")
		expectError(t, err, c.expected)
		requireNoError(t, compileAndClose())
		if directories, withWeights := globCache(t, d, "."), globCache(t, d, weightsFileName); len(directories)-len(withWeights) <= i {
			t.Errorf("after %d rejected partitions, %d of %d cache directories have files", i+1, len(withWeights), len(directories))
		}
	}
}

func TestCorruptCacheFilesAreRegenerated(t *testing.T) {
	d := openEmulated(t, "cpu")
	model, _ := newTinyModel(t, "llama")
	computeLogits := func() []float32 {
		program := compileTiny(t, d, model)
		defer program.Close()
		logits, err := runStep(program, 0, 5)
		requireNoError(t, err)
		return logits
	}
	expected := computeLogits()
	corruptedCount := 0
	for _, path := range globCache(t, d, weightsFileName) {
		weights, err := os.ReadFile(path)
		requireNoError(t, err)
		if len(weights) > 0 {
			weights[2] ^= 0x40
			requireNoError(t, atomicfile.Write(path, weights))
			corruptedCount++
		}
	}
	if !slices.Equal(computeLogits(), expected) || corruptedCount == 0 {
		t.Errorf("logits changed after a bit flip in each of %d cached weight files", corruptedCount)
	}
}

func TestCacheIsReusedAndBounded(t *testing.T) {
	d := openEmulated(t, "qnn-simulator")
	newMatMulModel := func(weight byte) devices.Model {
		data := bytes.Repeat([]byte{weight}, 4*32*32)
		return devices.Model{
			Weights: map[string]quant.Tensor{"w": {Shape: []int{32, 32}, Data: func() []byte { return data }}},
			Graph: &abi.Graph{ABI: abi.Version, Context: 1, Entries: []abi.Entry{{
				Name: abi.EntryMain, Outputs: map[string]int{abi.OutputLogits: 3}, Nodes: []abi.Node{
					{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{32}}}, {Op: abi.OpPick, Inputs: []int{0}},
					{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: []int{32, 32}}}, {Op: abi.OpMatMul, Inputs: []int{1, 2}},
				},
			}}},
		}
	}
	compileAndClose := func(weight byte) { requireNoError(t, compileTiny(t, d, newMatMulModel(weight)).Close()) }
	compileAndClose(0x3c)
	first := globCache(t, d, "compiled-1x0.onnx")[0]
	before, err := os.Stat(first)
	requireNoError(t, err)
	compileAndClose(0x3c)
	if after, err := os.Stat(first); err != nil || !os.SameFile(before, after) {
		t.Errorf("the graph was compiled again: %v", err)
	}

	var entryBytes int64
	for _, path := range globCache(t, d, "*") {
		info, err := os.Stat(path)
		requireNoError(t, err)
		entryBytes += info.Size()
	}
	d.accelerator.cache = diskcache.New(d.cacheDirectory, 5*entryBytes/2, zerolog.Nop())
	compileAndClose(0x3d)
	compileAndClose(0x3e)
	if remaining := globCache(t, d, "compiled-1x0.onnx"); len(remaining) != 2 || slices.Contains(remaining, first) {
		t.Errorf("the cache holds %q; the oldest was %s", remaining, first)
	}
}

// findRuntimeProcess returns the id of the runtime process that this test started.
func findRuntimeProcess(t *testing.T) int {
	lists, err := filepath.Glob("/proc/self/task/*/children")
	requireNoError(t, err)
	var pids []string
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		pids = append(pids, strings.Fields(string(text))...)
	}
	if len(pids) != 1 {
		testenv.SkipUnlessStrict(t, "cannot tell the child among %v", pids)
	}
	pid, err := strconv.Atoi(pids[0])
	requireNoError(t, err)
	return pid
}

func TestRuntimeHangOrCrashFailsOnlyOneStep(t *testing.T) {
	d := openEmulated(t, "cpu")
	d.accelerator.limits.RunTimeout = 5 * time.Second
	model, _ := newTinyModel(t, "llama")
	program := compileTiny(t, d, model)
	_, err := runStep(program, 0, 5) // its KV cache must survive the restart
	requireNoError(t, err)
	expected, err := runStep(program, 5, 2)
	requireNoError(t, err)
	for _, expectedErr := range []error{worker.ErrTimeout, worker.ErrDied} {
		pid := findRuntimeProcess(t)
		requireNoError(t, syscall.Kill(pid, syscall.SIGSTOP))
		if errors.Is(expectedErr, worker.ErrDied) {
			time.AfterFunc(200*time.Millisecond, func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
		}
		if _, err := runStep(program, 5, 2); !errors.Is(err, expectedErr) {
			t.Errorf("got %v, expected %v", err, expectedErr)
		}
		if actual, err := runStep(program, 5, 2); !slices.Equal(actual, expected) {
			t.Errorf("the next step differs: %v", err)
		}
	}
}

// A stopped process uses no CPU time, like one that waits for a CPU on a busy machine.
func TestLoadTimeoutCountsOnlyCPUTime(t *testing.T) {
	d := openEmulated(t, "cpu")
	arena, err := ort.NewArena(1)
	requireNoError(t, err)
	defer arena.Close()
	limits := runtimeLimits
	limits.LoadTimeout = 3 * time.Second
	child := ort.New(d.accelerator.libraries, arena, limits)
	defer child.Close()
	graph := &ort.Graph{Path: filepath.Join(t.TempDir(), "missing.onnx")}
	expectError(t, child.Load(t.Context(), graph), "missing.onnx")

	pid := findRuntimeProcess(t)
	requireNoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	defer time.AfterFunc(limits.LoadTimeout+time.Second, func() { _ = syscall.Kill(pid, syscall.SIGCONT) }).Stop()
	expectError(t, child.Load(t.Context(), graph), "missing.onnx")
}
