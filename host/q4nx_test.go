package main

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// convertToQ4NX returns a tiny Q4_1 model, and the Q4NX directory converted from it.
func convertToQ4NX(t *testing.T, arch string) (source, directory string) {
	source = filepath.Join(t.TempDir(), "source.gguf")
	directory = filepath.Join(t.TempDir(), "my q4nx")
	getOutput(t, "convert", writeTinyModel(t, arch), source, "--type", "Q4_1")
	getOutput(t, "convert", source, directory, "--type", "q4nx")
	return source, directory
}

func getTopLogprobs(t *testing.T, model string, flags ...string) []tokenLogprob {
	return startServer(t, append([]string{"-m", model}, flags...)...).complete(t, []int{5, 60, 70, 80, 90, 100}, 1, false).positions()[0].Top
}

func checkSimilarLogprobs(t *testing.T, what string, got, expected []tokenLogprob) {
	t.Helper()
	for _, top := range expected[:5] {
		if !slices.ContainsFunc(got, func(r tokenLogprob) bool { return r.ID == top.ID && math.Abs(r.Logprob-top.Logprob) < 0.3 }) {
			t.Errorf("%s: expected %v among %v", what, top, got)
		}
	}
}

// Q4NX keeps the codes of Q4_1, so only rounding may separate the two.
func serveQ4NX(t *testing.T, devices ...[]string) {
	for _, arch := range []string{"llama", "qwen2", "qwen3moe", "qwen35moe", "deepseek2", "minicpm"} {
		t.Run(arch, func(t *testing.T) {
			source, directory := convertToQ4NX(t, arch)
			expected := getTopLogprobs(t, source, "--device", "reference")
			for _, flags := range devices {
				checkSimilarLogprobs(t, fmt.Sprint(flags), getTopLogprobs(t, directory, flags...), expected)
			}
		})
	}
}

// Without flags the device is that of ARCHHOST_TEST_DEVICE, which can name a GPU.
func TestQ4NXDirectoryMatchesItsSource(t *testing.T) {
	serveQ4NX(t, nil, []string{"--device", "reference"})
}

func TestQ4NXDirectoryOnNPUEmulation(t *testing.T) { serveQ4NX(t, getNPUEmulationFlags(t)) }

// stripRecords removes this program's metadata from a Q4NX directory, as if another program had written it.
func stripRecords(t *testing.T, directory string) {
	path := filepath.Join(directory, "model.q4nx")
	file, err := safetensors.Parse(readFile(t, path))
	if err != nil {
		t.Fatal(err)
	}
	file.Metadata = nil
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(file.Tensors)), func(name string) bool { return strings.HasPrefix(name, "archhost.") })
	data, _, err := file.Layout(names)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		data = append(data, file.Tensors[name].Data...)
	}
	writeFile(t, path, data)
	writeFile(t, filepath.Join(directory, "tokenizer.json"), newTinyDirectory()["tokenizer.json"])
}

func TestQ4NXFromAnotherWriter(t *testing.T) {
	for arch, expectedError := range map[string]string{"llama": "", "qwen2": "", "qwen3": "", "qwen3moe": "routed experts", "minicpm": "embedding_scale"} {
		source, directory := convertToQ4NX(t, arch)
		stripRecords(t, directory)
		if expectedError == "" {
			checkSimilarLogprobs(t, arch, getTopLogprobs(t, directory), getTopLogprobs(t, source))
		} else if o := runCommand(t, newCommand(t, "inspect", directory)); o.code != 1 || !strings.Contains(o.stderr, expectedError) {
			t.Errorf("%s: %+v", arch, o)
		}
		if o := runCommand(t, newCommand(t, "convert", source, directory, "--type", "q4nx")); !strings.Contains(o.stderr, "holds other files") {
			t.Errorf("%s: converting over it: %+v", arch, o)
		}
	}
}
