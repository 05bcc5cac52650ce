package reference

import (
	"math"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

type list = []float64

func newNode(op abi.Op, attrs abi.Attrs, inputs ...int) abi.Node {
	return abi.Node{Op: op, Attrs: attrs, Inputs: inputs}
}

func newConstant(values list, shape ...int) abi.Node {
	return newNode(abi.OpConstant, abi.Attrs{Shape: shape, Values: values})
}

// The values are derived from the formulas in the op table. Node 0 is the input x and node 1 the tokens 0, 1, 0.
func TestMatMulAndSequenceOpsMatchKnownValues(t *testing.T) {
	var none abi.Attrs
	ln2 := float32(math.Ln2)
	// With q = 1 and keys = values = x, the scores 0, ln 2, 0 weigh the values 1 : 2 : 1.
	buildAttention := func(attrs abi.Attrs, window int, sinks ...int) []abi.Node {
		attrs.Count = 1
		attrs.Scale = 1
		return []abi.Node{
			newConstant(list{0}, 1), newNode(abi.OpMul, none, 0, 2), newNode(abi.OpExp, none, 3),
			newNode(abi.OpStore, abi.Attrs{Mode: abi.Keys, Window: window}, 0),
			newNode(abi.OpAttention, attrs, append([]int{4, 5, 5}, sinks...)...),
		}
	}
	capped := math.Exp(math.Tanh(math.Ln2))
	tests := []struct {
		name     string
		shape    []int
		x        []float32
		nodes    []abi.Node
		expected list
	}{
		{"gather", nil, []float32{0, 0, 0}, []abi.Node{newConstant(list{1, 2, 3, 4}, 2, 2), newNode(abi.OpGather, none, 2, 1)}, list{1, 2, 3, 4, 1, 2}},
		{"matmul", []int{2}, []float32{1, 0, 0, 1, 1, 1},
			[]abi.Node{newConstant(list{1, 2, 3, 4}, 2, 2), newNode(abi.OpMatMul, none, 0, 2)}, list{1, 3, 2, 4, 3, 7}},
		{"matmul_heads", []int{2, 1}, []float32{1, 2, 3, 4, 5, 6},
			[]abi.Node{newConstant(list{10, 100}, 2, 1, 1), newNode(abi.OpMatMulHeads, none, 0, 2)}, list{10, 200, 30, 400, 50, 600}},
		{"matmul_routed", []int{2}, []float32{1, 2, 4, 3, 5, 5}, []abi.Node{
			newConstant(list{1, 0, 0, 10}, 2, 1, 2), newNode(abi.OpTopK, abi.Attrs{Count: 2}, 0), newNode(abi.OpMatMulRouted, none, 0, 2, 3),
		}, list{20, 1, 4, 30, 5, 50}},
		{"causal", []int{1, 1}, []float32{0, ln2, 0}, buildAttention(abi.Attrs{Mode: abi.Causal}, 0), list{0, 2 * math.Ln2 / 3, math.Ln2 / 2}},
		{"window", []int{1, 1}, []float32{ln2, 0, 0}, buildAttention(abi.Attrs{Mode: abi.Causal}, 2), list{math.Ln2, 2 * math.Ln2 / 3, 0}},
		{"sinks", []int{1, 1}, []float32{0, ln2, 0}, buildAttention(abi.Attrs{Mode: abi.Causal}, 0, 2), list{0, math.Ln2 / 2, 2 * math.Ln2 / 5}},
		{"soft cap", []int{1, 1}, []float32{0, ln2, 0}, buildAttention(abi.Attrs{Mode: abi.Causal, SoftCap: 1}, 0),
			list{0, math.Ln2 * capped / (1 + capped), math.Ln2 * capped / (2 + capped)}},
		{"bidirectional window", []int{1, 1}, []float32{0, 0, ln2}, buildAttention(abi.Attrs{Mode: abi.Bidirectional}, 2),
			list{0, math.Ln2 / 2, 2 * math.Ln2 / 3}},
		{"conv", []int{1}, []float32{1, 2, 3}, []abi.Node{newConstant(list{100, 10, 1}, 1, 3), newNode(abi.OpConv, none, 0, 2)}, list{1, 12, 123}},
		// q = k = v = decay = beta = x: A is 1/8, then 1/4 + 2 (2 − 1/2) 2 = 25/4, then 25/8 + (1/2 − 25/16)/4.
		{"delta_rule", []int{1, 1}, []float32{0.5, 2, 0.5},
			[]abi.Node{newNode(abi.OpReshape, abi.Attrs{Shape: []int{1}}, 0), newNode(abi.OpDeltaRule, none, 0, 0, 0, 2, 2)},
			list{0.0625, 12.5, 1.4296875}},
		{"pick", nil, []float32{1, 2, 6}, []abi.Node{newNode(abi.OpPick, none, 0)}, list{2, 6}},
		{"pool mean", nil, []float32{1, 2, 6}, []abi.Node{newNode(abi.OpPool, abi.Attrs{Mode: abi.Mean}, 0)}, list{3, 3}},
		{"pool first", nil, []float32{1, 2, 6}, []abi.Node{newNode(abi.OpPool, abi.Attrs{Mode: abi.First}, 0)}, list{1, 1}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			actual := runThreeTokens(t, quant.F32, test.shape, test.x, test.nodes...)
			if !slices.EqualFunc(actual, test.expected, func(a float32, b float64) bool { return math.Abs(float64(a)-b) < 1e-6 }) {
				t.Errorf("got %v, expected %v", actual, test.expected)
			}
		})
	}
}

func TestKVCacheIsRoundedToItsFormat(t *testing.T) {
	for _, test := range []struct {
		format   quant.Type
		headDim  int
		expected float32
	}{{quant.F32, 32, 1.0 / 3}, {quant.F16, 32, 0.33325195}, {quant.Q80, 32, 0}, {quant.Q80, 16, 0.33325195}} {
		x := make([]float32, 3*test.headDim)
		x[0] = 1.0 / 3
		x[1] = 127
		actual := runThreeTokens(t, test.format, []int{1, test.headDim}, x, newNode(abi.OpStore, abi.Attrs{Mode: abi.Values}, 0),
			newNode(abi.OpAttention, abi.Attrs{Mode: abi.Causal, Count: 1, Scale: 1}, 0, 2, 2))
		if actual[0] != test.expected {
			t.Errorf("%v, head dimension %d: 1/3 in a block with 127 is cached as %v, expected %v", test.format, test.headDim, actual[0], test.expected)
		}
	}
}

// runThreeTokens returns the last node's value, with two output rows.
func runThreeTokens(t *testing.T, cacheType quant.Type, shape []int, x []float32, nodes ...abi.Node) []float32 {
	nodes = append([]abi.Node{newNode(abi.OpInput, abi.Attrs{Name: "x", Shape: shape}), newNode(abi.OpTokens, abi.Attrs{Count: 2})}, nodes...)
	graph := &abi.Graph{ABI: abi.Version, Context: 3, Entries: []abi.Entry{
		{Name: abi.EntryMain, Nodes: nodes, Outputs: map[string]int{"y": len(nodes) - 1}},
	}}
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {"y"}}, Context: 3, MaxTokens: 3, MaxOutputs: 2, MaxSequences: 1,
		KeyType: quant.F32, ValueType: cacheType,
	}
	config.SetCacheGroups(graph, 1, 1)
	program, err := New().Compile(t.Context(), devices.Model{Graph: graph}, config)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	result, err := program.Step(&devices.Batch{
		Entry: abi.EntryMain, Inputs: map[string][]float32{"x": x}, Read: []string{"y"},
		Sequences: []devices.Sequence{{Tokens: []int32{0, 1, 0}, Outputs: 2, PageTables: config.RepeatPageTable(0)}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return result.Outputs["y"]
}
