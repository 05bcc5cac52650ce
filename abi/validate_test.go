package abi

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
)

// newBigramGraph is the smallest model: logits straight from an embedding table.
func newBigramGraph() *Graph {
	return &Graph{ABI: Version, Context: 8, Entries: []Entry{{
		Name: EntryMain,
		Nodes: []Node{
			{Op: OpTokens, Attrs: Attrs{Count: 5}},
			{Op: OpWeight, Attrs: Attrs{Name: "table", Shape: []int{5, 5}}, At: "bigram.go:3"},
			{Op: OpGather, Inputs: []int{1, 0}},
			{Op: OpPick, Inputs: []int{2}},
		},
		Outputs: map[string]int{OutputLogits: 3},
	}}}
}

func expectError(t *testing.T, name string, err error, expectedError string) {
	t.Helper()
	if (err == nil) != (expectedError == "") || err != nil && !strings.Contains(err.Error(), expectedError) {
		t.Errorf("%s: got %v, expected %q", name, err, expectedError)
	}
}

func TestValidate(t *testing.T) {
	addNode := func(e *Entry, op Op, attrs Attrs, inputs ...int) int {
		e.Nodes = append(e.Nodes, Node{Op: op, Attrs: attrs, Inputs: inputs})
		return len(e.Nodes) - 1
	}
	addWeight := func(e *Entry, name string, shape ...int) int {
		return addNode(e, OpWeight, Attrs{Name: name, Shape: shape})
	}
	for _, test := range []struct {
		expectedError string
		mutate        func(*Graph, *Entry)
	}{
		{"", func(*Graph, *Entry) {}},
		{"ABI version 77", func(g *Graph, _ *Entry) { g.ABI = 77 }},
		{"context is 0", func(g *Graph, _ *Entry) { g.Context = 0 }},
		{`no entry "main"`, func(_ *Graph, e *Entry) { e.Name = EntryDraft }},
		{"two entries", func(g *Graph, e *Entry) { g.Entries = append(g.Entries, *e) }},
		{"no outputs", func(_ *Graph, e *Entry) { e.Outputs = nil }},
		{"not a node with a float value", func(_ *Graph, e *Entry) { e.Outputs["probe"] = 4 }},
		{"not a node with a float value", func(_ *Graph, e *Entry) { e.Outputs["probe"] = -1 }},
		{"not a node with a float value", func(_ *Graph, e *Entry) { e.Outputs["probe"] = 0 }},
		{"depends on no token", func(_ *Graph, e *Entry) { e.Outputs["probe"] = 1 }},
		{"is [tokens, 5], expected [outputs, 5]", func(_ *Graph, e *Entry) { e.Outputs[OutputLogits] = 2 }},
		{"is [outputs, 5], expected [outputs, 4]", func(_ *Graph, e *Entry) { e.Nodes[0].Count = 4 }},
		{"expected [tokens, 5]", func(_ *Graph, e *Entry) { e.Outputs[OutputHidden] = 3 }},
		{"expected [outputs, 5]", func(_ *Graph, e *Entry) { e.Outputs[OutputEmbedding] = 2 }},
		{"expected [outputs, 1]", func(_ *Graph, e *Entry) { e.Outputs[OutputScore] = 3 }},
		{"node 3: pick: input 0 is node 3", func(_ *Graph, e *Entry) { e.Nodes[3].Inputs[0] = 3 }},
		{"input 0 is node -1", func(_ *Graph, e *Entry) { e.Nodes[3].Inputs[0] = -1 }},
		{"?[2J (node 1)", func(_ *Graph, e *Entry) { e.Nodes[1].At, e.Nodes[1].Name = "\x1b[2J", "" }},
		{"two inputs", func(_ *Graph, e *Entry) {
			addNode(e, OpInput, Attrs{Name: "x"})
			addNode(e, OpInput, Attrs{Name: "x"})
		}},
		{"these weights allow", func(_ *Graph, e *Entry) {
			addNode(e, OpAdd, Attrs{}, addWeight(e, "a", 1<<13, 1), addWeight(e, "b", 1<<13))
		}},
		{"arithmetic on", func(_ *Graph, e *Entry) {
			addWeight(e, "model", 1<<16, 1<<16)
			addNode(e, OpAdd, Attrs{}, addWeight(e, "a", 1<<16, 1), addWeight(e, "b", 1<<16))
		}},
		{"arithmetic on", func(_ *Graph, e *Entry) {
			addWeight(e, "model", 1<<16, 1<<16)
			for x, i := addWeight(e, "a", 1<<24), 0; i < 100; i++ {
				x = addNode(e, OpExp, Attrs{}, x)
			}
		}},
		{"computing each static value that is read", func(_ *Graph, e *Entry) {
			transposed := addNode(e, OpTranspose, Attrs{Order: []int{1, 0}}, addWeight(e, "model", 5, 1<<24))
			for row := range 100 {
				addNode(e, OpAdd, Attrs{}, 2, addNode(e, OpSlice, Attrs{Start: row, Count: 1}, transposed))
			}
		}},
		{"", func(_ *Graph, e *Entry) {
			row := addNode(e, OpSlice, Attrs{Count: 1}, addNode(e, OpTranspose, Attrs{Order: []int{1, 0}}, addWeight(e, "model", 5, 1<<24)))
			for range 100 {
				addNode(e, OpAdd, Attrs{}, 2, row)
			}
		}},
		{"more than all the weights", func(_ *Graph, e *Entry) {
			x := addWeight(e, "model", 1<<16, 1<<16)
			addNode(e, OpConcat, Attrs{}, x, x)
		}},
		{"", func(_ *Graph, e *Entry) {
			stacked := addNode(e, OpConcat, Attrs{}, addWeight(e, "a", 1<<16, 1<<16), addWeight(e, "b", 1<<16, 1<<16))
			addNode(e, OpTranspose, Attrs{Order: []int{1, 0}}, stacked)
		}},
	} {
		g := newBigramGraph()
		test.mutate(g, &g.Entries[0])
		expectError(t, "Validate", g.Validate(), test.expectedError)
	}
}

func TestCheckWeights(t *testing.T) {
	table, extra := TensorInfo{Name: "table", Shape: []int{1, 5, 5}}, TensorInfo{Name: "extra", Shape: []int{2}}
	for _, test := range []struct {
		file          []TensorInfo
		skipped       []string
		expectedError string
	}{
		{[]TensorInfo{table}, nil, ""},
		{[]TensorInfo{table, extra}, []string{"extra"}, ""},
		{[]TensorInfo{table, extra}, nil, `does not use the file's tensor "extra"`},
		{[]TensorInfo{extra}, nil, `bigram.go:3 (node 1): weight "table": expected [5 5], file has none (and 1 more)`},
		{[]TensorInfo{{Name: "table", Shape: []int{25}}}, []string{"table"}, "expected [5 5], file has [25]"},
	} {
		expectError(t, fmt.Sprint(test.file), CheckWeights(newBigramGraph().Entries, test.skipped, test.file), test.expectedError)
	}
}

func TestMetadataKeepsItsTypes(t *testing.T) {
	expected := Metadata{
		"s": "", "b": false, "i": int64(1<<53 + 1), "f": 1.0,
		"ss": []string{"a"}, "bs": []bool{true}, "is": []int64{}, "fs": []float64{1},
	}
	const wire = `{"b":{"bool":false},"bs":{"bools":[true]},"f":{"float":1},"fs":{"floats":[1]},` +
		`"i":{"int":9007199254740993},"is":{"ints":[]},"s":{"string":""},"ss":{"strings":["a"]}}`
	if encoded, err := json.Marshal(expected); err != nil || string(encoded) != wire {
		t.Errorf("encoded as %s, %v", encoded, err)
	}
	var actual Metadata
	if err := json.Unmarshal([]byte(wire), &actual); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("decoded as %#v, %v", actual, err)
	}
	for _, invalid := range []string{`{"k":{}}`, `{"k":{"int":1,"float":1}}`, `{"k":1}`, `{"k":{"int":1.5}}`} {
		if json.Unmarshal([]byte(invalid), &actual) == nil {
			t.Errorf("accepted %s", invalid)
		}
	}
	for _, invalid := range []any{1, math.NaN(), []float64{math.Inf(1)}} {
		_, err := json.Marshal(Metadata{"k": invalid})
		expectError(t, fmt.Sprint(invalid), err, `key "k"`)
	}
}

func formatResponse(fields string) string { return fmt.Sprintf(`{"abi":%d,%s}`, Version, fields) }

func formatGraphResponse(node string) string {
	return formatResponse(fmt.Sprintf(`"graph":{"abi":%d,"context":1,"entries":[{"name":"main","outputs":{"y":0},"nodes":[%s]}]}`, Version, node))
}

var responseCases = [][2]string{
	{formatGraphResponse(`{"op":"input","name":"x"}`) + "\n", ""},
	{formatResponse(`"error":"no"`), ""},
	{formatResponse(`"architectures":[{"name":"a-1.5","suggested":"hf:o/r:Q4_K_M","example":{"k":{"int":1}}}]`), ""},
	{formatResponse(`"mapping":{"tensors":{"nodes":[{"op":"weight","name":"w","shape":[2]}],"outputs":{"v":0}}}`), ""},
	{"", "malformed"},
	{"[1]", "malformed"},
	{formatResponse(`"error":"no"`) + "x", "trailing data"},
	{`{"abi":77,"novelty":1}`, "speaks ABI version 77"},
	{formatGraphResponse(`{"op":"input","name":"x","dilation":2}`), `unknown field "dilation"`},
	{formatGraphResponse(`{"op":"scan","dilation":2}`), `this host has no op "scan"`},
	{formatGraphResponse(`{"op":"input","name":"x","shape":[1e3]}`), "malformed"},
	{formatResponse(`"graph":{"entries":[{},{},{},{},{},{},{},{},{}]}`), "9 entries"},
	{formatResponse(`"architectures":[{"name":"a"},{"name":"a"}]`), "two architectures"},
	{formatResponse(`"architectures":[{"name":"--flag"}]`), "the name"},
	{formatResponse(`"architectures":[{"name":"a","model_types":["b c"]}]`), "the name"},
	{formatResponse(`"architectures":[{"name":"a","suggested":"hf:o/r; reboot"}]`), "suggested"},
	{formatResponse(`"architectures":[{"name":"a","syntaxes":[{"calls":[{}]}]}]`), "syntax"},
	{formatResponse(`"mapping":{"vocabulary":-1}`), "vocabulary"},
	{formatResponse(`"mapping":{"tensors":{"nodes":[{"op":"tokens","count":1}]}}`), "not static"},
}

func TestDecodeResponse(t *testing.T) {
	for _, test := range responseCases {
		_, err := DecodeResponse([]byte(test[0]))
		expectError(t, test[0], err, test[1])
	}
}

// FuzzDecodeResponse checks that no bytes panic, and that an accepted response survives its own encoding.
func FuzzDecodeResponse(f *testing.F) {
	for _, test := range responseCases {
		f.Add([]byte(test[0]))
	}
	whole, _ := json.Marshal(Response{ABI: Version, Graph: newBigramGraph()})
	f.Add(whole)
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := DecodeResponse(data)
		if err != nil {
			return
		}
		encoded, err := json.Marshal(r)
		if err == nil {
			_, err = DecodeResponse(encoded)
		}
		if err != nil {
			t.Errorf("accepted, but not once encoded again: %v", err)
		}
	})
}
