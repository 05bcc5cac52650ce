package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

// golden pins the encoding of a graph and its results for one step. A published op never changes, so a
// file is never regenerated. The test writes a new file from the example of an op that no file has.
type golden struct {
	// Signatures pins abi.Spec.Signature for the ops that abi/testdata/version1.txt does not list.
	Signatures map[abi.Op]string    `json:"signatures,omitempty"`
	Graph      json.RawMessage      `json:"graph"`
	Weights    map[string][]float32 `json:"weights"`
	Inputs     map[string][]float32 `json:"inputs"`
	Outputs    map[string][]float32 `json:"outputs"`
}

func TestGoldenGraphs(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.json")
	if err != nil || !slices.Contains(paths, filepath.Join("testdata", "first_ops.json")) {
		t.Fatalf("testdata/first_ops.json is missing from %v: %v", paths, err)
	}
	isPinned, signatures := map[abi.Op]bool{}, map[abi.Op]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var g golden
		if err := json.Unmarshal(data, &g); err != nil {
			t.Fatal(err)
		}
		response, err := abi.DecodeResponse(fmt.Appendf(nil, `{"abi":%d,"graph":%s}`, abi.Version, g.Graph))
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		if encoded, err := json.Marshal(response.Graph); err != nil || !bytes.Equal(encoded, g.Graph) {
			t.Errorf("%s now encodes as %s: %v", path, encoded, err)
		}
		actual := g.run(t, response.Graph)
		for output, expected := range g.Outputs {
			if err := compare(actual[output], expected, len(expected), 1e-6, func(int) bool { return false }); err != nil {
				t.Errorf("%s: output %q: %v", path, output, err)
			}
		}
		for _, n := range response.Graph.Entries[0].Nodes {
			isPinned[n.Op] = true
		}
		maps.Copy(signatures, g.Signatures)
	}
	for _, spec := range abi.Specs() {
		if signature, ok := signatures[spec.Op]; ok && signature != spec.Signature() {
			t.Errorf("the signature of %s is %q, expected %q", spec.Op, spec.Signature(), signature)
		}
		if !isPinned[spec.Op] {
			t.Errorf("no golden graph has %s; review and commit %s", spec.Op, writeGolden(t, spec))
		}
	}
}

var goldenTokens = []int32{2, 0, 1}

func (g *golden) run(t *testing.T, graph *abi.Graph) map[string][]float32 {
	e, model := graph.Entries[0], devices.Model{Graph: graph, Weights: map[string]quant.Tensor{}}
	for _, n := range e.Nodes {
		if n.Op == abi.OpWeight {
			data := make([]byte, quant.F32.Bytes(abi.Size(n.Shape)))
			quant.Encode(quant.F32, data, g.Weights[n.Name])
			model.Weights[n.Name] = quant.Tensor{Shape: n.Shape, Data: func() []byte { return data }}
		}
	}
	outputs := slices.Collect(maps.Keys(e.Outputs))
	config := devices.Config{
		Outputs: map[string][]string{e.Name: outputs}, Context: 3, MaxTokens: 3, MaxOutputs: 2, MaxSequences: 1,
	}
	config.SetCacheGroups(model.Graph, 1, 1)
	result, err := compile(t, reference.New(), model, config).Step(&devices.Batch{
		Entry: e.Name, Inputs: g.Inputs, Read: outputs,
		Sequences: []devices.Sequence{{Tokens: goldenTokens, Outputs: 2, PageTables: config.RepeatPageTable(0)}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return result.Outputs
}

// writeGolden writes the golden file of an op's example, and returns its path.
func writeGolden(t *testing.T, spec abi.Spec) string {
	b := newBuilder(string(spec.Op))
	buildOpExamples(spec)(b)
	g := golden{Signatures: map[abi.Op]string{spec.Op: spec.Signature()}, Weights: map[string][]float32{}, Inputs: map[string][]float32{}}
	for i, n := range b.Nodes {
		switch n.Op {
		case abi.OpInput:
			g.Inputs[n.Name] = make([]float32, len(goldenTokens)*abi.Size(n.Shape))
			b.fills[n.Name](b.rng, g.Inputs[n.Name])
		case abi.OpWeight:
			g.Weights[n.Name] = make([]float32, abi.Size(n.Shape))
			quant.Decode(quant.F32, g.Weights[n.Name], b.weights[n.Name].Data())
		}
		b.Nodes[i].At = ""
	}
	graph := b.model().Graph
	g.Outputs = g.run(t, graph)
	var err error
	g.Graph, err = json.Marshal(graph)
	if err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(g)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join("testdata", string(spec.Op)+".json")
	if err := os.WriteFile(path, append(data, '\n'), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
