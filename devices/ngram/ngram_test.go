package ngram_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu"
	"github.com/archhost/archhost/devices/quant"
)

// The table has the published size, 20 GB in each of two shards, and holds each row's index.
func TestLargeTableIsReadInPlace(t *testing.T) {
	const shardRows, rowSize = 160_000_010, 32
	shape := []int{shardRows, rowSize}
	weights := map[string]quant.Tensor{}
	for shard, name := range []string{"first", "second"} {
		weights[name] = quant.Tensor{Shape: shape, View: func(start, end int) []byte {
			row, data := shard*shardRows+start/(4*rowSize), make([]byte, end-start)
			quant.Encode(quant.F32, data, []float32{float32(row / 100_000), float32(row % 100_000)})
			return data
		}}
	}
	embeddings, err := embedToken(t, weights, []int{160_000_003, 160_000_017},
		abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "first", Shape: shape}},
		abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "second", Shape: shape}},
		abi.Node{Op: abi.OpConcat, Inputs: []int{0, 1}})
	if err != nil {
		t.Fatal(err)
	}
	var rows []int
	for embedding := range slices.Chunk(embeddings, rowSize) {
		rows = append(rows, int(embedding[0])*100_000+int(embedding[1]))
	}
	if expected := []int{tokenHash % 160_000_003, 160_000_003 + tokenHash%160_000_017}; !slices.Equal(rows, expected) {
		t.Errorf("the table rows are %v, expected %v", rows, expected)
	}
}

// The table's only row joins two weights, which have no Data to evaluate it from.
func TestRowAcrossTwoWeightsIsReadInPlace(t *testing.T) {
	shape := []int{1, 16}
	weights := map[string]quant.Tensor{}
	var expected []float32
	for i, name := range []string{"first", "second"} {
		for column := range 16 {
			expected = append(expected, float32(16*i+column))
		}
		data := make([]byte, 64)
		quant.Encode(quant.F32, data, expected[16*i:])
		weights[name] = quant.Tensor{Shape: shape, View: func(start, end int) []byte { return data[start:end] }}
	}
	actual, err := embedToken(t, weights, []int{1},
		abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "first", Shape: shape}},
		abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "second", Shape: shape}},
		abi.Node{Op: abi.OpConcat, Inputs: []int{0, 1}},
		abi.Node{Op: abi.OpReshape, Inputs: []int{2}, Attrs: abi.Attrs{Shape: []int{1, 32}}})
	if err != nil || !slices.Equal(actual, expected) {
		t.Errorf("the embedding is %v with the error %v, expected %v", actual, err, expected)
	}
}

// No footprint counts the table, so evaluating these 128 GiB would exhaust the host's memory.
// A GGUF file's tensor is mapped, and has Data but no View.
func TestLargeTableOfAGGUFFileIsAccepted(t *testing.T) {
	shape := []int{1 << 22, 32}
	firstRow := make([]byte, 4*shape[1])
	quant.Encode(quant.F32, firstRow, []float32{7})
	actual, err := embedToken(t, map[string]quant.Tensor{"table": {Shape: shape, Data: func() []byte { return firstRow }}}, []int{1},
		abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "table", Shape: shape}})
	if err != nil || actual[0] != 7 {
		t.Errorf("the embedding is %v (%v), expected it to start with 7", actual, err)
	}
}

func TestLargeComputedTableIsRejected(t *testing.T) {
	shape := []int{1 << 30, 32}
	_, err := embedToken(t, map[string]quant.Tensor{"repacked": {Shape: shape, Derived: true}}, []int{1},
		abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "repacked", Shape: shape}})
	if err == nil || !strings.Contains(err.Error(), "not memory-mapped") {
		t.Errorf("the error is %v, expected it to reject the table", err)
	}
}

const tokenHash = 248319*23703573157769 ^ 5*20109073645365

// embedToken runs ngram_embedding on the CPU, for a token whose hash is tokenHash. The last node is the table.
func embedToken(t *testing.T, weights map[string]quant.Tensor, moduli []int, nodes ...abi.Node) ([]float32, error) {
	t.Helper()
	hash := abi.Attrs{Multipliers: []int64{23703573157769, 20109073645365}, Moduli: moduli, Separator: 5}
	nodes = append(nodes, abi.Node{Op: abi.OpNGramEmbedding, Attrs: hash, Inputs: []int{len(nodes) - 1}})
	graph := &abi.Graph{ABI: abi.Version, Context: 1, Entries: []abi.Entry{{Name: abi.EntryMain, Outputs: map[string]int{"y": len(nodes) - 1}, Nodes: nodes}}}
	config := devices.Config{Outputs: map[string][]string{abi.EntryMain: {"y"}}, Context: 1, MaxTokens: 1, MaxOutputs: 1, MaxSequences: 1}
	config.SetCacheGroups(graph, 0, 1)

	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	program, err := device.Compile(t.Context(), devices.Model{Graph: graph, Weights: weights}, config)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	result, err := program.Step(&devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{{Tokens: []int32{248319}}}, Read: []string{"y"}})
	if err != nil {
		return nil, err
	}
	return slices.Clone(result.Outputs["y"]), nil
}
