package load_test

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/worker"
)

func TestMain(m *testing.M) {
	worker.Main()
	os.Exit(m.Run())
}

// newTinyModelOptions returns options that load a tiny random model.
func newTinyModelOptions(t *testing.T, arch string) load.Options {
	t.Helper()
	registry, err := plugin.Open(plugin.Options{})
	if err != nil {
		t.Fatal(err)
	}
	found, err := registry.Find(t.Context(), arch, "")
	if err != nil {
		t.Fatal(err)
	}
	o := load.Options{Ref: filepath.Join(t.TempDir(), arch+".gguf"), Plugins: registry, KeyType: new(quant.F32), ValueType: new(quant.F32)}
	if err := author.WriteTinyModel(t.Context(), found, o.Ref); err != nil {
		t.Fatal(err)
	}
	return o
}

// smallGPU is the reference device with its own memory, in which only weights and cache memory count.
type smallGPU struct {
	devices.Device
	free int64
}

func (g smallGPU) Info() devices.Info {
	return devices.Info{Name: "gpu", Memory: devices.DiscreteMemory, FreeMemory: g.free, BatchTokens: 128}
}

func (g smallGPU) Estimate(m devices.Model, c devices.Config) (devices.Footprint, error) {
	f, err := g.Device.Estimate(m, c)
	f.Scratch = 0
	f.Mapped = 0
	for i := range f.BlockBytes {
		f.BlockBytes[i] /= 64
	}
	return f, err
}

func useGPU(t *testing.T, free int64) {
	load.UseGPU(t, func() (devices.Device, error) { return smallGPU{reference.New(), free}, nil })
}

func planModel(t *testing.T, o load.Options) (*load.Program, error) {
	p, err := load.Plan(t.Context(), o)
	t.Cleanup(func() { p.Close() })
	for _, part := range p.Placement {
		if used := part.Weights + part.Scratch + part.State; used > part.Free && !part.Paged || part.State < part.Sequence {
			t.Errorf("the plan does not fit: %+v", part)
		}
	}
	return p, err
}

func mustPlan(t *testing.T, o load.Options) *load.Program {
	t.Helper()
	p, err := planModel(t, o)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// checkRequiresEviction checks that RequireFullFit rejects a model that fits only with offload, paging or a short context.
func checkRequiresEviction(t *testing.T, o load.Options) {
	t.Helper()
	o.RequireFullFit = true
	if _, err := planModel(t, o); !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("RequireFullFit returned %v, expected ErrOutOfMemory", err)
	}
}

// computeLogits returns the logits of a prompt, and of one decode step on a copy of its cache memory.
func computeLogits(t *testing.T, o load.Options) (all []float32, placement []load.Part) {
	t.Helper()
	p, err := load.OpenProgram(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	sequences, err := p.AllocateSequences(2, devices.PageTokens)
	if err != nil {
		t.Fatal(err)
	}
	step := func(sequence devices.Sequence, position int, tokens ...int32) {
		sequence.Tokens = tokens
		sequence.Position = position
		sequence.Outputs = 1
		result, err := p.Program.Step(&devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{sequence}, Read: []string{abi.OutputLogits}})
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, result.Outputs[abi.OutputLogits]...)
	}
	step(sequences[0], 0, 5, 90, 17, 33, 200)
	if err := errors.Join(p.Program.Copy(p.Config.FindCacheGroup(abi.EntryMain, devices.FullAttention), 1, 0), p.Program.Copy(p.Config.FindCacheGroup(abi.EntryMain, devices.Recurrent), 1, 0)); err != nil {
		t.Fatal(err)
	}
	step(sequences[1], 5, 71)
	return all, p.Placement
}

func TestOffloadPreservesLogits(t *testing.T) {
	useGPU(t, 1<<30)
	base := newTinyModelOptions(t, "qwen35moe")
	base.MaxDraft = 3
	expected, whole := computeLogits(t, base)
	for _, c := range []struct {
		layers  *int
		experts int
		cpuRuns string
	}{
		{nil, math.MaxInt, "the routed experts of the first 2 layers"},
		{nil, 1, "the routed experts of the first 1 layers"},
		{new(1), 0, "the embedding and the first 1 layers"},
		{new(1), 9, "the embedding and the first 1 layers, and the routed experts of the first 2 layers"},
		{new(0), 0, "the whole model"},
	} {
		o := base
		o.GPULayers = c.layers
		o.CPUExperts = c.experts
		got, parts := computeLogits(t, o)
		cpu := parts[len(parts)-1]
		if cpu.Device != "cpu" || cpu.Runs != c.cpuRuns || len(parts) == 2 && parts[0].Weights >= whole[0].Weights {
			t.Errorf("%s: placed as %+v", c.cpuRuns, parts)
		}
		if !slices.EqualFunc(got, expected, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-3 }) {
			t.Errorf("%s: the logits differ", c.cpuRuns)
		}
	}
	base.GPULayers = new(99)
	if parts := mustPlan(t, base).Placement; len(parts) != 1 || parts[0].Device != "gpu" {
		t.Errorf("-ngl 99 placed as %+v", parts)
	}
}

func TestOnlyAutoOffloads(t *testing.T) {
	useGPU(t, 1<<30)
	o := newTinyModelOptions(t, "qwen3moe")
	weights := mustPlan(t, o).Placement[0].Weights
	for _, c := range []struct {
		free                int64
		cpuRuns, suggestion string
	}{
		{weights * 9 / 10, "the routed experts of the first 1 layers", "--n-cpu-moe 1"},
		{weights * 4 / 10, "the embedding and the first 1 layers, and the routed experts of the first 2 layers", "--cpu-moe -ngl 1"},
		{weights / 100, "the whole model", "--cpu-moe -ngl 0"},
	} {
		useGPU(t, c.free)
		var log bytes.Buffer
		o.Device = load.Auto
		o.Log = zerolog.New(&log)
		if parts := mustPlan(t, o).Placement; parts[len(parts)-1].Runs != c.cpuRuns || !strings.Contains(log.String(), c.cpuRuns) {
			t.Errorf("with %d of %d bytes, auto placed as %+v", c.free, weights, parts)
		}
		checkRequiresEviction(t, o)
		o.Device = "gpu"
		if _, err := planModel(t, o); !errors.Is(err, devices.ErrOutOfMemory) || !strings.Contains(err.Error(), c.suggestion) {
			t.Errorf("with %d of %d bytes, the GPU alone gave %v", c.free, weights, err)
		}
	}
}

func TestAutoLogsSkippedGPU(t *testing.T) {
	for cause, warns := range map[error]bool{devices.ErrAbsent: false, errors.New("no compiler"): true} {
		load.UseGPU(t, func() (devices.Device, error) { return nil, cause })
		var log bytes.Buffer
		device, err := load.OpenDevice(load.DeviceOptions{}, zerolog.New(&log))
		if err != nil || device.Info().Name != "cpu" || strings.Contains(log.String(), cause.Error()) != warns {
			t.Fatalf("%v: got %v and the log %q", cause, err, &log)
		}
		device.Close()
		if _, err := load.OpenDevice(load.DeviceOptions{Device: "gpu"}, zerolog.Nop()); !errors.Is(err, cause) {
			t.Errorf("requesting the GPU returned %v", err)
		}
	}
}

func TestContextFollowsMemory(t *testing.T) {
	o := newTinyModelOptions(t, "llama")
	o.Device = "cpu"
	o.BatchTokens = 8
	o.Parallel = 2
	o.RequireFullFit = true
	unconstrained := mustPlan(t, o)
	o.RequireFullFit = false
	part := unconstrained.Placement[0]
	if unconstrained.Config.Context != unconstrained.Graph.Context || len(unconstrained.Config.CacheGroups) != 1 {
		t.Errorf("with unlimited memory: %+v", unconstrained.Config)
	}
	o.Memory = (part.Weights + part.Scratch + part.Sequence*3/4) * 16 / 15
	fitted := mustPlan(t, o).Config.Context
	if fitted < unconstrained.Graph.Context/2 || fitted >= unconstrained.Graph.Context {
		t.Errorf("with memory for 3/4 of the KV cache, the context is %d", fitted)
	}
	checkRequiresEviction(t, o)

	o.Context = unconstrained.Graph.Context
	_, err := planModel(t, o)
	if !errors.Is(err, devices.ErrOutOfMemory) {
		t.Fatalf("a requested context that does not fit returned %v", err)
	}
	suggestion := regexp.MustCompile(`-c (\d+)`).FindStringSubmatch(err.Error())
	o.Context, _ = strconv.Atoi(suggestion[1])
	mustPlan(t, o)

	o.Context = 0
	o.Memory = part.Weights
	if _, err := planModel(t, o); !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("a dense model larger than memory gave %v", err)
	}
}

func TestExpertsLargerThanMemoryArePaged(t *testing.T) {
	o := newTinyModelOptions(t, "qwen3moe")
	o.Device = "cpu"
	o.BatchTokens = 2
	o.Parallel = 1
	o.Context = 64
	o.KeyType = new(quant.Q80)
	o.ValueType = new(quant.Q80)
	part := mustPlan(t, o).Placement[0]
	o.Memory = part.Weights + part.Scratch - 1
	if paged := mustPlan(t, o).Placement[0]; part.Paged || !paged.Paged {
		t.Errorf("%+v became %+v", part, paged)
	}
	checkRequiresEviction(t, o)
}
