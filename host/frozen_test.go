package main

import (
	"encoding/json"
	"hash/crc32"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/testwasm"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// frozenModel is the response of an ABI version 1 plugin, with the results that the host of that version
// computed from it. These files represent released plugins, so they must never be regenerated.
type frozenModel struct {
	Response json.RawMessage
	Prompt   []int
	Top      [][]tokenLogprob // the top log probabilities at each generated position
}

func TestVersion1GraphsGiveFrozenResults(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"llama", "deepseek2", "qwen35moe"} {
		t.Run(name, func(t *testing.T) {
			frozen := decodeJSON[frozenModel](t, string(readFile(t, filepath.Join("testdata", "version1", name+".json"))))
			got := frozen.startServer(t).complete(t, frozen.Prompt, len(frozen.Top), false).positions()
			if len(got) != len(frozen.Top) || len(got) == 0 {
				t.Fatalf("got %d positions, expected %d", len(got), len(frozen.Top))
			}
			for i, top := range frozen.Top {
				for rank, expected := range top {
					if r := got[i].Top[rank]; r.ID != expected.ID || math.Abs(r.Logprob-expected.Logprob) > 1e-3 {
						t.Errorf("position %d, rank %d: got %v, expected %v", i, rank, r, expected)
					}
				}
			}
		})
	}
}

// startServer starts a server whose plugin returns the frozen response.
func (f frozenModel) startServer(t *testing.T) *server {
	file := gguf.File{Tensors: map[string]quant.Tensor{}}
	file.Metadata, _ = tokenizer.NewByteMetadata()
	file.Metadata["general.architecture"] = "frozen"
	for _, entry := range decodeJSON[abi.Response](t, string(f.Response)).Graph.Entries {
		for _, n := range entry.Nodes {
			if n.Op == abi.OpWeight {
				file.Tensors[n.Name] = generateWeight(n.Name, n.Shape)
			}
		}
	}
	model, err := file.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "frozen.wasm"), testwasm.NewConstantModule(string(f.Response)))
	return startServer(t, "-m", writeFile(t, filepath.Join(dir, "frozen.gguf"), model), "-ctk", "f32", "-ctv", "f32")
}

// generateWeight returns pseudorandom values that depend only on a tensor's name and shape.
func generateWeight(name string, shape []int) quant.Tensor {
	values := make([]float32, abi.Size(shape))
	width := shape[len(shape)-1]
	state := crc32.ChecksumIEEE([]byte(name))
	for i := range values {
		state = state*1664525 + 1013904223
		switch uniform := float64(state) / (1 << 32); {
		case len(shape) > 1:
			values[i] = float32((uniform - 0.5) * math.Sqrt(12/float64(width)))
		case strings.HasSuffix(name, "ssm_a"): // a rate of decay
			values[i] = float32(-uniform)
		default:
			values[i] = float32(0.5 + uniform)
		}
	}
	data := make([]byte, quant.F32.Bytes(len(values)))
	quant.Encode(quant.F32, data, values)
	return quant.NewMapped(quant.F32, shape, data)
}
