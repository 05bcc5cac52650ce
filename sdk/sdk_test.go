package sdk_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/sdk"
)

var (
	hiddenSize = sdk.NewDim("width", 8)
	heads      = sdk.NewDim("heads", 2)
	pair       = sdk.NewDim("pair", 2)
)

func newRequest(keys abi.Metadata, tensors ...abi.TensorInfo) abi.BuildRequest {
	all := abi.Metadata{"context_length": int64(64)}
	maps.Copy(all, keys)
	return abi.BuildRequest{Architecture: "toy", Prefix: "toy", Keys: all, Vocabulary: 10, Tensors: tensors}
}

func newTensorInfo(name string, shape ...int) abi.TensorInfo {
	return abi.TensorInfo{Name: name, Shape: shape}
}

// getNextLinePosition returns the source position of the line after the caller's.
func getNextLinePosition() string {
	_, _, line, _ := runtime.Caller(1)
	return fmt.Sprintf("sdk_test.go:%d", line+1)
}

func TestErrorNamesLineTensorAndShapes(t *testing.T) {
	var position string
	_, err := sdk.Arch{Build: func(g sdk.Scope) {
		x := g.Input("x", hiddenSize)
		for b := range g.Blocks(30) {
			position = getNextLinePosition()
			k := b.Linear("attn_k", x, g.Dim("kv_heads", "kv"), sdk.NewDim("head_dim", 3))
			x = x.Add(b.Linear("attn_output", k.Softmax().Flatten(), hiddenSize))
		}
		g.Output("y", x)
	}}.Graph(newRequest(abi.Metadata{"kv": int64(4)}, newTensorInfo("blk.0.attn_k.weight", 24, 8)))
	expected := position + ": blk.0.attn_k.weight: expected [kv_heads*head_dim=12, width=8], file has [24, 8] (sizes come from toy.kv)"
	if err == nil || err.Error() != expected {
		t.Errorf("got  %v\nexpected %s", err, expected)
	}
}

func TestIndependentErrorsAreAllReported(t *testing.T) {
	_, err := sdk.Arch{Build: func(g sdk.Scope) {
		missing := g.Dim("missing", "first")
		g.Float("second")
		g.Output("y", g.Linear("w", g.Input("x", missing), hiddenSize).Add(g.Input("z", hiddenSize)))
		_ = 1 / missing.Size
	}}.Graph(newRequest(nil))
	if err == nil || strings.Count(err.Error(), "sdk_test.go") != 2 ||
		!strings.Contains(err.Error(), "toy.first is missing") || !strings.Contains(err.Error(), "toy.second is missing") {
		t.Errorf("got %v, expected the two missing keys and nothing that follows from them", err)
	}
}

func TestMisuseIsReported(t *testing.T) {
	keys := abi.Metadata{"text": "7", "negative": int64(-1), "uneven": []int64{1, 2}, "huge": math.Inf(1), "zero": int64(0)}
	for expected, misuse := range map[string]func(g sdk.Scope, x sdk.Tensor){
		"the axis pair=2 has no match":             func(g sdk.Scope, x sdk.Tensor) { x.Add(g.Input("p", pair)) },
		"width=8 is not depth=8":                   func(g sdk.Scope, x sdk.Tensor) { x.Dot(g.Weight("w", sdk.NewDim("depth", 8))) },
		"has no axis pair=2":                       func(_ sdk.Scope, x sdk.Tensor) { x.Sum(pair) },
		"cannot be viewed as [width=8]":            func(_ sdk.Scope, x sdk.Tensor) { x.As(hiddenSize) },
		"do not sum to width=8":                    func(_ sdk.Scope, x sdk.Tensor) { x.Cut(hiddenSize, pair, pair) },
		"do not fit axis 1":                        func(_ sdk.Scope, x sdk.Tensor) { x.At(hiddenSize, 8) },
		"has too few axes":                         func(_ sdk.Scope, x sdk.Tensor) { x.Axis(2) },
		"width=8 is not vocab=10":                  func(g sdk.Scope, _ sdk.Tensor) { g.Weight("w", hiddenSize).Rows(g.Tokens()) },
		"used before it is set":                    func(_ sdk.Scope, x sdk.Tensor) { x.Add(sdk.Tensor{}) },
		"the axis none=0 is empty":                 func(g sdk.Scope, _ sdk.Tensor) { g.Weight("w", sdk.NewDim("none", 0)) },
		"file has no such tensor":                  func(g sdk.Scope, x sdk.Tensor) { g.LayerNorm("w", x, 1e-5) },
		`two outputs are named "y"`:                func(g sdk.Scope, x sdk.Tensor) { g.Output("y", x) },
		`toy.text is "7", expected an integer`:     func(g sdk.Scope, _ sdk.Tensor) { g.Int("text") },
		"toy.negative is -1, expected 0 to":        func(g sdk.Scope, _ sdk.Tensor) { g.Int("negative") },
		"toy.uneven is [1 2], expected an integer": func(g sdk.Scope, _ sdk.Tensor) { g.Int("uneven") },
		"has no element for layer 2":               func(g sdk.Scope, _ sdk.Tensor) { g.Block(2).BlockInt("uneven") },
		"toy.huge is +Inf, expected a number":      func(g sdk.Scope, _ sdk.Tensor) { g.Float("huge") },
		"toy.zero is 0, expected at least 1":       func(g sdk.Scope, _ sdk.Tensor) { g.Dim("d", "zero") },
		"requires lists, which this plugin":        func(g sdk.Scope, _ sdk.Tensor) { g.Refuse("zero", "nothing"); g.Refuse("uneven", "lists") },
		"expected an even dimension":               func(g sdk.Scope, _ sdk.Tensor) { g.PlainRope(sdk.Halves, sdk.NewDim("odd", 7), 1e4) },
		"panic: mine":                              func(sdk.Scope, sdk.Tensor) { panic("mine") },
		"more than 65536 nodes": func(_ sdk.Scope, x sdk.Tensor) {
			for {
				x = x.Tanh()
			}
		},
	} {
		_, err := sdk.Arch{Build: func(g sdk.Scope) {
			x := g.Input("x", heads, hiddenSize)
			g.Output("y", x.Mul(g.Weight("w", hiddenSize)))
			misuse(g, x)
		}}.Graph(newRequest(keys, newTensorInfo("w.weight", 8)))
		if err == nil || !strings.HasPrefix(err.Error(), "sdk_test.go:") || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a line of this file and %q", err, expected)
		}
	}
}

func TestWeightsAreUsedOrSkipped(t *testing.T) {
	file := newRequest(nil, newTensorInfo("w.weight", 8), newTensorInfo("extra.weight", 8))
	for skip, expectError := range map[string]bool{"extra.": false, "other.": true} {
		_, err := sdk.Arch{Build: func(g sdk.Scope) {
			g.Weight("extra", hiddenSize) // reaches no output
			g.Skip(skip)
			g.Output("y", g.Input("x", hiddenSize).Mul(g.Weight("w", hiddenSize)))
		}}.Graph(file)
		if expectError != (err != nil && strings.Contains(err.Error(), "extra.weight")) {
			t.Errorf("skipping %s: %v", skip, err)
		}
	}
}

// The ABI broadcasts by position, so it would align [2] with the last axis of [2, 2] whatever its name.
func TestOperandsBroadcastByAxisName(t *testing.T) {
	for axis, expected := range map[sdk.Dim][]int{heads: {2, 1}, pair: {2}} {
		graph, err := sdk.Arch{Build: func(g sdk.Scope) {
			g.Output("y", g.Input("a", axis).Sub(g.Input("x", heads, pair)))
		}}.Graph(newRequest(nil))
		if err != nil {
			t.Fatal(err)
		}
		main := graph.Entries[0]
		if actual := main.Nodes[main.Nodes[main.Outputs["y"]].Inputs[0]].Shape; !slices.Equal(actual, expected) {
			t.Errorf("%v enters as %v, expected %v", axis, actual, expected)
		}
	}
}

func TestKVCacheIsSharedByLayersButNotEntryPoints(t *testing.T) {
	graph, err := sdk.Arch{Build: func(g sdk.Scope) {
		x := g.Input("x", heads, hiddenSize)
		attention := sdk.Attention{Window: 4, Sinks: g.Weight("sinks", heads)}
		kvCache := attention.Store(x, x)
		y := attention.Over(x, kvCache)
		g.Output("y", attention.Over(y, kvCache))
		g.Draft().Output("y", y)
	}}.Graph(newRequest(nil, newTensorInfo("sinks.weight", 2)))
	if err != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string]string{
		abi.EntryMain: "input weight store store attention attention", abi.EntryDraft: "input weight store store attention",
	} {
		if actual := listOps(*graph.Entry(name)); actual != expected {
			t.Errorf("%s has %q, expected %q", name, actual, expected)
		}
	}
}

// No built-in plugin uses these, so no parity test would notice a wrong op.
func TestOpsWithoutBuiltInUsers(t *testing.T) {
	graph, err := sdk.Arch{Build: func(g sdk.Scope) {
		x := g.Input("x", heads, hiddenSize)
		g.Output("y", x.Log().Sqrt().Minimum(x).Max(hiddenSize))
	}}.Graph(newRequest(nil))
	if err != nil {
		t.Fatal(err)
	}
	if actual, expected := listOps(graph.Entries[0]), "input log sqrt minimum max reshape"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func listOps(e abi.Entry) string {
	var names []string
	for _, n := range e.Nodes {
		names = append(names, string(n.Op))
	}
	return strings.Join(names, " ")
}

func TestDocumentedPluginCompiles(t *testing.T) {
	page, err := os.ReadFile("../docs/plugins.md")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(page), "```go\n")
	source, _, _ := strings.Cut(rest, "```")
	path := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(path, []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", os.DevNull, path).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestHandle(t *testing.T) {
	archs := []sdk.Arch{{Name: "toy", Example: sdk.Values{"n": 1, "x": 1.0}, HuggingFace: sdk.Imports{"b": nil, "a": nil}}}
	for call, expected := range map[string]string{
		`{"abi":%d,"describe":{}}`:   `"model_types":["a","b"],"example":{"n":{"int":1},"x":{"float":1}}`,
		`{"abi":1%d9,"describe":{}}`: "the host speaks ABI version",
		`{"abi":%d}`:                 "no describe, build or import field",
		`{"abi":%d`:                  "reading the request",
		`{"abi":%d,"build":{"architecture":"other"}}`:                 `no architecture \"other\"`,
		`{"abi":%d,"import":{"architecture":"toy","format":"other"}}`: "cannot import the format",
	} {
		actual := sdk.Handle(archs, fmt.Appendf(nil, call, abi.Version))
		if !json.Valid(actual) || !strings.Contains(string(actual), expected) {
			t.Errorf("%s: got %s, expected %s in it", call, actual, expected)
		}
	}
}

func TestCheckpointSettings(t *testing.T) {
	const config = `{"model_type": "other", "whole": 12.0, "absent": null, "size": 1, "mixed": [1, 2.5],
		"text_config": {"size": 2, "rope_scaling": {"factor": 8}}}`
	mapping, err := sdk.Arch{HuggingFace: sdk.Imports{"toy": func(c sdk.Checkpoint) {
		c = c.Section("text_config")
		c.Set("all", []int{c.Int("whole"), c.IntOr("absent", 5), c.Int("size"), int(c.RopeSettings().Float("factor"))})
		c.Set("mixed", c.Floats("mixed"))
	}}}.Mapping(abi.ImportRequest{Format: abi.FormatHuggingFace, Config: []byte(config)})
	if err != nil {
		t.Fatal(err)
	}
	if actual, expected := fmt.Sprint(mapping.Keys), "map[all:[12 5 2 8] mixed:[1 2.5]]"; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestBroadcastRequiresAxesInOrder(t *testing.T) {
	broadcast := func(axes ...sdk.Dim) (shape string, err error) {
		_, err = sdk.Arch{Build: func(g sdk.Scope) {
			y := g.Input("x", heads, hiddenSize).Broadcast(axes...)
			shape = y.String()
			g.Output("y", y)
		}}.Graph(newRequest(nil))
		return shape, err
	}
	if shape, err := broadcast(heads, pair, hiddenSize); err != nil || shape != "[heads=2, pair=2, width=8]" {
		t.Errorf("got %s and %v, expected the three axes", shape, err)
	}
	if _, err := broadcast(hiddenSize, pair, heads); !strings.Contains(fmt.Sprint(err), "width=8 has no match") {
		t.Errorf("got %v, expected an error that names the axis", err)
	}
}

func TestCopyAllRejectsALayerWithoutTensors(t *testing.T) {
	arch := sdk.Arch{HuggingFace: sdk.Imports{"toy": func(c sdk.Checkpoint) {
		for layer := range c.Blocks("layers", abi.MaxAxis) {
			layer.CopyAll(sdk.Names{"norm": "attn_norm"})
		}
	}}}
	_, err := arch.Mapping(abi.ImportRequest{
		Format: abi.FormatHuggingFace, Config: []byte(`{"model_type": "toy"}`), Tensors: []abi.TensorInfo{newTensorInfo("layers.0.norm.weight", 8)},
	})
	if !strings.Contains(fmt.Sprint(err), `"layers.1."`) {
		t.Errorf("got %v, expected an error that names layers.1", err)
	}
}
