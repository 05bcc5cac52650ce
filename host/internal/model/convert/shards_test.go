package convert

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// Qwen4's n-gram table is a concatenation of shards, of 100 GB in all. This one has no Data to evaluate.
func TestShardedTableIsConvertedInPlace(t *testing.T) {
	const shardRows, rowSize = 2500, 160
	shardBytes := quant.F32.Bytes(shardRows * rowSize)
	rng := rand.New(rand.NewPCG(1, 2))
	values, data := make([]float32, 3*shardRows*rowSize), make([]byte, 3*shardBytes)
	for i := range values {
		values[i] = rng.Float32()
	}
	quant.Encode(quant.F32, data, values)
	shape := []int{3 * shardRows, rowSize}
	sharded := quant.Tensor{Type: quant.F32, Shape: shape, Derived: true, View: func(start, end int) []byte {
		if start/shardBytes != (end-1)/shardBytes {
			return nil
		}
		return data[start:end]
	}}
	convertTable := func(table quant.Tensor, recipe string) []byte {
		model := &modelfile.File{File: gguf.File{Metadata: abi.Metadata{}, Tensors: map[string]quant.Tensor{"table.weight": table}}}
		path := filepath.Join(t.TempDir(), "out.gguf")
		must(t, ToGGUF(t.Context(), model, path, recipe, io.Discard))
		content, err := os.ReadFile(path)
		must(t, err)
		return content
	}
	evaluated := quant.Tensor{Type: quant.F32, Shape: shape, Data: func() []byte { return data }}
	for _, recipe := range []string{"f32", "q8_0"} {
		if !bytes.Equal(convertTable(sharded, recipe), convertTable(evaluated, recipe)) {
			t.Errorf("%s: the sharded table converts to other bytes than the evaluated one", recipe)
		}
	}
}
