package convert

import (
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// A Q4NX directory must give the plugin the same graph, and the weights of its source to within rounding.
func TestQ4NXOfEveryArchitecture(t *testing.T) {
	for _, name := range []string{"llama", "qwen2", "qwen3moe", "qwen35moe", "deepseek2", "minicpm"} {
		arch, err := sdk.Find(plugins.All(), name)
		must(t, err)
		source, dir := convertToGGUF(t, openModel(t, testenv.SynthesizeModel(t, name)), "q4_k_m"), t.TempDir()
		must(t, ToQ4NX(t.Context(), source, arch.Describe(), dir, io.Discard))
		model := openModel(t, dir)
		expected, err := arch.Graph(source.BuildRequest(name, 0))
		must(t, err)
		got, err := arch.Graph(model.BuildRequest(name, 0))
		must(t, err)
		if !reflect.DeepEqual(got, expected) || !reflect.DeepEqual(model.Metadata, source.Metadata) || !maps.Equal(model.ValueTypes, source.ValueTypes) {
			t.Errorf("%s: the graph or the keys changed", name)
		}
		for tensor, original := range source.Tensors {
			bound := 0.085 // requantized
			if original.Type == quant.Q4K || original.Type == quant.F32 {
				bound = 0.007 // rounded to bfloat16
			}
			if d := computeRelativeError(model.Tensors[tensor], original); !(d <= bound) {
				t.Errorf("%s: %s, from %v, has the error %.4f", name, tensor, original.Type, d)
			}
		}
	}
}

// Untiling reads the mapping on several goroutines. A fault in any of them must reach the caller's guard.
func TestQ4NXTruncatedBeforeUntiling(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not truncate a mapped file")
	}
	const name = "blk.0.ffn_up.weight"
	directory := t.TempDir()
	source := openToyModel(t, map[string]quant.Tensor{name: newRandomTensor(quant.Q41, 256, 256)})
	must(t, ToQ4NX(t.Context(), source, abi.Architecture{Name: "toy"}, directory, io.Discard))
	model := openModel(t, directory)
	must(t, os.Truncate(filepath.Join(directory, q4nx.FileName), 0))
	untile := func() error {
		model.Tensors[name].Data()
		return nil
	}
	if err := model.GuardReads(untile); !errors.Is(err, modelfile.ErrChanged) {
		t.Errorf("GuardReads returned %v, expected ErrChanged", err)
	}
	if err := devices.CatchMemoryFault(untile); !errors.Is(err, devices.ErrMemoryFault) {
		t.Errorf("CatchMemoryFault returned %v, expected ErrMemoryFault", err)
	}
}
