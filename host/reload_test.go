package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/testwasm"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/atomicfile"
)

// buildConstantPlugin returns a plugin for the architecture "constant", whose models always generate letter.
func buildConstantPlugin(letter byte, mutations ...func(*abi.Entry)) []byte {
	keys, vocabulary := tokenizer.NewByteMetadata()
	logits := make([]float64, vocabulary)
	logits[slices.Index(keys["tokenizer.ggml.tokens"].([]string), fmt.Sprintf("<0x%02X>", letter))] = 100
	graph := &abi.Graph{ABI: abi.Version, Context: 1 << 16, Entries: []abi.Entry{{
		Name: abi.EntryMain,
		Nodes: []abi.Node{
			{Op: abi.OpTokens, Attrs: abi.Attrs{Count: vocabulary}},
			{Op: abi.OpConstant, Attrs: abi.Attrs{Shape: []int{vocabulary, 1}, Values: make([]float64, vocabulary)}},
			{Op: abi.OpGather, Inputs: []int{1, 0}},
			{Op: abi.OpConstant, Attrs: abi.Attrs{Shape: []int{vocabulary}, Values: logits}},
			{Op: abi.OpAdd, Inputs: []int{2, 3}},
			{Op: abi.OpPick, Inputs: []int{4}},
		},
		Outputs: map[string]int{abi.OutputLogits: 5},
	}}}
	for _, change := range mutations {
		change(&graph.Entries[0])
	}
	answer, _ := json.Marshal(abi.Response{ABI: abi.Version, Architectures: []abi.Architecture{{Name: "constant"}}, Graph: graph})
	return testwasm.NewConstantModule(string(answer))
}

func addCycle(e *abi.Entry) { e.Nodes[4].Inputs[0] = 5 }

// addHugeActivations keeps the graph valid, and makes it hold 16 GiB for each token of a step.
func addHugeActivations(e *abi.Entry) {
	add := func(op abi.Op, attrs abi.Attrs, inputs ...int) int {
		e.Nodes = append(e.Nodes, abi.Node{Op: op, Attrs: attrs, Inputs: inputs})
		return len(e.Nodes) - 1
	}
	zeros := func(shape ...int) int {
		return add(abi.OpConstant, abi.Attrs{Shape: shape, Values: make([]float64, abi.Size(shape))})
	}
	square := zeros(2, 2)
	tall := zeros(1<<11, 1, 1)
	layers := []int{add(abi.OpAdd, abi.Attrs{}, add(abi.OpAdd, abi.Attrs{}, 2, zeros(1<<10, 2)), tall)}
	for i := range 1 << 10 {
		layers = append(layers, add(abi.OpMatMul, abi.Attrs{}, layers[i], square))
	}
	x := layers[0]
	for _, layer := range slices.Backward(layers) {
		x = add(abi.OpMatMul, abi.Attrs{}, add(abi.OpAdd, abi.Attrs{}, x, layer), square)
	}
	x = add(abi.OpSum, abi.Attrs{}, add(abi.OpReshape, abi.Attrs{Shape: []int{abi.MaxRowSize}}, x))
	e.Outputs[abi.OutputLogits] = add(abi.OpPick, abi.Attrs{}, add(abi.OpAdd, abi.Attrs{}, x, 3))
}

func TestServerReloadsPluginsAndSurvivesInvalidOnes(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	publishFile := func(name string, content []byte) {
		if err := atomicfile.Write(filepath.Join(s.dir, name), content); err != nil {
			t.Fatal(err)
		}
	}
	keys, _ := tokenizer.NewByteMetadata()
	keys["general.architecture"] = "constant"
	model, err := (&gguf.File{Metadata: keys}).Bytes()
	if err != nil {
		t.Fatal(err)
	}
	publishFile("one.gguf", model)
	publishFile("two.gguf", model)
	s.run(t, "host plugin check built-in --arch llama --device cpu --save first.gguf", "")
	running := startServerCommand(t, s.command(t, "exec host serve -m first.gguf -m one.gguf -m two.gguf --models-max 1 -t 1"))
	running.allowErrors = true

	startStream := func(model string, tokens int) io.ReadCloser {
		body := object{"model": model, "prompt": "x", "max_tokens": tokens, "temperature": 0, "stream": true}
		response, err := running.sendRequest(t.Context(), "/v1/completions", body)
		if err != nil {
			t.Fatal(err)
		}
		return response.Body
	}
	// collectText returns the text of a stream, or the whole body if it has none.
	collectText := func(body io.ReadCloser) string {
		defer body.Close()
		all, _ := io.ReadAll(body)
		var text strings.Builder
		for _, match := range regexp.MustCompile(`"text":"(\w+)"`).FindAllSubmatch(all, -1) {
			text.Write(match[1])
		}
		return cmp.Or(text.String(), string(all))
	}
	checkResponse := func(model, expectedText string) {
		t.Helper()
		if got := collectText(startStream(model, 3)); !strings.Contains(got, expectedText) {
			t.Fatalf("%s answered %q, expected %q", model, got, expectedText)
		}
	}

	checkResponse("one", "no plugin for the architecture")
	publishFile("plugins/a broken one.wasm", []byte("half a download"))
	publishFile("plugins/constant.wasm", buildConstantPlugin('a'))
	checkResponse("one", "aaa")

	const long = 20000
	inFlight := startStream("one", long)
	publishFile("plugins/constant.wasm", buildConstantPlugin('b'))
	finished := make(chan string, 1)
	go func() { finished <- collectText(inFlight) }()
	checkResponse("two", "bbb")
	if got := <-finished; got != strings.Repeat("a", long) {
		t.Errorf("the in-flight request gave %d bytes, ending in %q", len(got), got[max(0, len(got)-200):])
	}
	checkResponse("one", "bbb")

	publishFile("plugins/constant.wasm", buildConstantPlugin('c', addCycle))
	checkResponse("one", "bbb")
	checkResponse("two", "not an earlier one")
	publishFile("plugins/constant.wasm", buildConstantPlugin('d', addHugeActivations))
	checkResponse("two", "does not fit")
	publishFile("plugins/constant.wasm", testwasm.NewInfiniteLoopModule())
	checkResponse("two", "ran past the time limit of 5s")
	if got := collectText(startStream("first", 1)); strings.Contains(got, `"error"`) {
		t.Errorf("after the bad plugins a built-in model answers %s", got)
	}
}
