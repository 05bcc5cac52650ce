package gpu

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/edsrzf/mmap-go"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/quant"
)

// mapTruncatedFile returns a mapping of size bytes whose file is now empty, so that any read raises SIGBUS.
func mapTruncatedFile(t *testing.T, size int) []byte {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "model"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := file.Truncate(int64(size)); err != nil {
		t.Fatal(err)
	}
	mapped, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := mapped.Unmap(); err != nil {
			t.Error(err)
		}
	})
	if err := file.Truncate(0); err != nil {
		t.Fatal(err)
	}
	return mapped
}

func TestCompileReportsTruncatedModelFile(t *testing.T) {
	t.Parallel()
	d := emulator{gpuSpec: h100, t: t}.open()
	d.compile = func(ctx context.Context, _ []*codegen.Kernel) ([][]byte, error) {
		<-ctx.Done() // the upload's error cancels the compilation
		return nil, ctx.Err()
	}
	// The matrix has several upload chunks, and so several workers.
	shapes := map[string][]int{"matrix": {1 << 15, testWidth}, "vector": {testWidth}}
	graph := &abi.Graph{ABI: abi.Version, Context: abi.MaxContext, Entries: []abi.Entry{{
		Name: abi.EntryMain,
		Nodes: []abi.Node{
			{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "matrix", Shape: shapes["matrix"]}},
			{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "vector", Shape: shapes["vector"]}},
			{Op: abi.OpTokens, Attrs: abi.Attrs{Count: shapes["matrix"][0]}},
			{Op: abi.OpGather, Inputs: []int{0, 2}},
			{Op: abi.OpMul, Inputs: []int{3, 1}},
			{Op: abi.OpPick, Inputs: []int{4}},
			{Op: abi.OpMatMul, Inputs: []int{5, 0}},
		},
		Outputs: map[string]int{abi.OutputLogits: 6},
	}}}
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {abi.OutputLogits}}, Context: devices.PageTokens,
		MaxTokens: 1, MaxOutputs: 1, MaxSequences: 1, KeyType: quant.F16, ValueType: quant.F16,
	}
	for truncatedName := range shapes {
		for _, format := range []quant.Type{quant.F32, quant.F16, quant.Q4K, quant.Q6K} {
			weights := map[string]quant.Tensor{}
			for name, shape := range shapes {
				data := make([]byte, format.Bytes(abi.Size(shape)))
				if name == truncatedName {
					data = mapTruncatedFile(t, len(data))
				}
				weights[name] = quant.NewMapped(format, shape, data)
			}
			_, err := d.Compile(t.Context(), devices.Model{Graph: graph, Weights: weights}, config)
			if !errors.Is(err, devices.ErrMemoryFault) {
				t.Errorf("truncated %v %s: got %v, expected ErrMemoryFault", format, truncatedName, err)
			}
		}
	}
}
