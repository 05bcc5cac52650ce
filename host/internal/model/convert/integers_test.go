package convert

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

func TestIntegerTablesAreNotQuantized(t *testing.T) {
	for value, isExact := range map[int64]bool{100001: true, -7: true, 1<<24 + 1: false} {
		table := quant.NewMapped(quant.I64, []int{2, 32}, slices.Repeat(binary.LittleEndian.AppendUint64(nil, uint64(value)), 64))
		model := &modelfile.File{File: gguf.File{Metadata: abi.Metadata{}, Tensors: map[string]quant.Tensor{"table.weight": table}}}
		path := filepath.Join(t.TempDir(), "out.gguf")
		if err := ToGGUF(t.Context(), model, path, "q4_0", io.Discard); (err == nil) != isExact {
			t.Fatalf("converting %d: error is %v, expected one only for an inexact value", value, err)
		} else if !isExact {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		file, err := gguf.Parse(data)
		if err != nil {
			t.Fatal(err)
		}
		if actual := file.Tensors["table.weight"]; actual.Type != quant.I32 || actual.Float32s()[63] != float32(value) {
			t.Errorf("the table is %v and ends with %v, expected I32 and %d", actual.Type, actual.Float32s()[63], value)
		}
	}
}
