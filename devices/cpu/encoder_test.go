package cpu

import (
	"errors"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// newEncoderModel returns layerCount bidirectional attention layers, as the entry points main and image.
func newEncoderModel(layerCount int) (devices.Model, devices.Config) {
	e := abi.Entry{Name: abi.EntryImage, Nodes: []abi.Node{{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{1, 8}}}}}
	for range layerCount {
		x := len(e.Nodes) - 1
		e.Nodes = append(e.Nodes,
			abi.Node{Op: abi.OpStore, Attrs: abi.Attrs{Mode: abi.Keys}, Inputs: []int{x}},
			abi.Node{Op: abi.OpAttention, Attrs: abi.Attrs{Mode: abi.Bidirectional, Count: 8, Scale: 1}, Inputs: []int{x, x + 1, x + 1}})
	}
	e.Outputs = map[string]int{"y": len(e.Nodes) - 1}
	main := e
	main.Name = abi.EntryMain
	graph := &abi.Graph{ABI: abi.Version, Context: 1, Entries: []abi.Entry{main, e}}
	config := devices.Config{Outputs: map[string][]string{main.Name: {"y"}, e.Name: {"y"}}, Context: 1, MaxTokens: 1, MaxOutputs: 1, MaxSequences: 1}
	config.SetCacheGroups(graph, 1, 0)
	return devices.Model{Graph: graph}, config
}

func TestEncoderSharesCacheAndCanBeCanceled(t *testing.T) {
	const layerCount = 3
	device, err := New(Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	model, config := newEncoderModel(layerCount)
	footprint, err := device.Estimate(model, config)
	if err != nil || footprint.BlockBytes[0] != layerCount*footprint.BlockBytes[1] {
		t.Fatalf("the pages have %v bytes (%v), expected the encoder's to hold one layer", footprint.BlockBytes, err)
	}
	program, err := device.Compile(t.Context(), model, config)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	errCanceled, checkCount := errors.New("canceled"), 0
	_, err = program.Step(&devices.Batch{
		Entry: abi.EntryImage, Inputs: map[string][]float32{"x": make([]float32, 8)},
		Sequences: []devices.Sequence{{Tokens: []int32{0}, PageTables: config.RepeatPageTable(0)}},
		CheckCanceled: func() error {
			if checkCount++; checkCount < 2 {
				return nil
			}
			return errCanceled
		},
	})
	if !errors.Is(err, errCanceled) || checkCount != 2 {
		t.Errorf("the step returned %v after %d checks, expected %v after 2", err, checkCount, errCanceled)
	}
}
