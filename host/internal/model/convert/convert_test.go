package convert

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/internal/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openModel(t testing.TB, path string) *modelfile.File {
	t.Helper()
	f, err := modelfile.Open(t.Context(), path, nil)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func convertToGGUF(t testing.TB, model *modelfile.File, typeName string) *modelfile.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out")
	must(t, ToGGUF(t.Context(), model, path, typeName, io.Discard))
	return openModel(t, path)
}

func newRandomTensor(format quant.Type, shape ...int) quant.Tensor {
	data := quant.Random(format, abi.Size(shape), 0.02, rand.New(rand.NewPCG(1, uint64(abi.Size(shape)))))
	return quant.Tensor{Type: format, Shape: shape, Data: func() []byte { return data }}
}

func openToyModel(t testing.TB, tensors map[string]quant.Tensor) *modelfile.File {
	t.Helper()
	data, err := (&gguf.File{Metadata: abi.Metadata{"general.architecture": "toy"}, Tensors: tensors}).Bytes()
	must(t, err)
	path := filepath.Join(t.TempDir(), "toy.gguf")
	must(t, os.WriteFile(path, data, 0o666))
	return openModel(t, path)
}

func decodeTensor(t quant.Tensor) []float32 {
	values := make([]float32, abi.Size(t.Shape))
	quant.Decode(t.Type, values, t.Data())
	return values
}

// computeRelativeError returns RMS(got - expected) / RMS(expected).
func computeRelativeError(got, expected quant.Tensor) float64 {
	var noise, signal float64
	values := decodeTensor(got)
	for i, x := range decodeTensor(expected) {
		noise += float64((x - values[i]) * (x - values[i]))
		signal += float64(x * x)
	}
	return math.Sqrt(noise / signal)
}

func TestQ4KM(t *testing.T) {
	cases := map[string]struct {
		source   quant.Tensor
		expected quant.Type
		bound    float64
	}{
		"token_embd.weight":         {newRandomTensor(quant.BF16, 2100, 256), quant.Q6K, 0.02}, // tied, and more than one chunk
		"blk.0.attn_q.weight":       {newRandomTensor(quant.Q4K, 2100, 256), quant.Q4K, 0},
		"blk.0.attn_k.weight":       {newRandomTensor(quant.F16, 3, 96), quant.Q50, 0.05},
		"blk.0.attn_k.bias":         {newRandomTensor(quant.F16, 3), quant.F32, 0},
		"blk.0.ffn_up.weight":       {newRandomTensor(quant.F32, 3, 50), quant.F16, 0.001},
		"blk.0.ffn_gate_inp.weight": {newRandomTensor(quant.BF16, 4, 256), quant.F32, 0},
		"blk.0.ffn_down.weight":     {newRandomTensor(quant.Q80, 2, 256), quant.Q4K, 0.08},
		"blk.2.ffn_down.weight":     {newRandomTensor(quant.F32, 2, 96), quant.Q80, 0.007},
	}
	tensors := map[string]quant.Tensor{}
	for name, c := range cases {
		tensors[name] = c.source
	}
	out := convertToGGUF(t, openToyModel(t, tensors), "q4_k_m")
	for name, c := range cases {
		if got := out.Tensors[name]; got.Type != c.expected || !(computeRelativeError(got, c.source) <= c.bound) {
			t.Errorf("%s is %v with the error %.4f, expected %v within %v", name, got.Type, computeRelativeError(got, c.source), c.expected, c.bound)
		}
	}
}

func TestSameFormatsAsLlamaQuantizeWithNoMoreError(t *testing.T) {
	for architecture, types := range map[string][]string{
		"llama": {"q4_k_m", "q5_k_m", "q6_k", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"}, "qwen35moe": {"q4_k_m"}, "deepseek2": {"q4_k_m"},
	} {
		args := []string{"--layers", "4"}
		if architecture != "llama" {
			args = append(args, "--set", "E=4") // llama.cpp has a separate recipe for exactly eight experts
		}
		source := openModel(t, testenv.SynthesizeModel(t, architecture, args...))
		for _, typeName := range types {
			path := filepath.Join(t.TempDir(), "baseline.gguf")
			testenv.Run(t, testenv.FindLlamaCpp(t, "llama-quantize"), source.Path, path, typeName, "2")
			got, baseline := convertToGGUF(t, source, typeName), openModel(t, path)
			for name, expected := range baseline.Tensors {
				ours, theirs := computeRelativeError(got.Tensors[name], source.Tensors[name]), computeRelativeError(expected, source.Tensors[name])
				if got.Tensors[name].Type != expected.Type || ours > theirs {
					t.Errorf("%s %s: %s is %v with the error %.5f; llama-quantize has %v with %.5f",
						architecture, typeName, name, got.Tensors[name].Type, ours, expected.Type, theirs)
				}
			}
			for key, kind := range baseline.ValueTypes {
				if got.ValueTypes[key] != kind || key == "general.file_type" && got.Metadata[key] != baseline.Metadata[key] {
					t.Errorf("%s %s: the key %s differs from llama-quantize's", architecture, typeName, key)
				}
			}
		}
	}
}

func TestFailureKeepsExistingOutput(t *testing.T) {
	model := func(weight float32) *modelfile.File {
		w := newRandomTensor(quant.F32, 2, 32)
		quant.Encode(quant.F32, w.Data(), []float32{weight})
		return openToyModel(t, map[string]quant.Tensor{"w.weight": w})
	}
	good, earlier := model(1), model(2).Path
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for expected, c := range map[string]struct {
		ctx   context.Context
		model *modelfile.File
		path  string
	}{
		"holds NaN":                 {t.Context(), model(float32(math.NaN())), earlier},
		"holds +Inf":                {t.Context(), model(float32(math.Inf(1))), earlier},
		"which F16 cannot store":    {t.Context(), model(-1e6), earlier},
		"canceled":                  {cancelled, good, earlier},
		"the model being converted": {t.Context(), good, good.Path},
	} {
		before, _ := os.ReadFile(c.path)
		err := ToGGUF(c.ctx, c.model, c.path, "f16", io.Discard, Force(true))
		after, readErr := os.ReadFile(c.path)
		entries, listErr := os.ReadDir(filepath.Dir(c.path))
		must(t, errors.Join(readErr, listErr))
		if err == nil || !strings.Contains(err.Error(), expected) || !slices.Equal(before, after) || len(entries) != 1 {
			t.Errorf("got %v, expected %q; the directory holds %v", err, expected, entries)
		}
	}
}
