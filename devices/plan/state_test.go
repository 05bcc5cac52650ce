package plan

import (
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// newAttentionEntry returns an entry point with one attention layer of one head for each window.
func newAttentionEntry(name string, headDim int, windows ...int) abi.Entry {
	nodes := []abi.Node{{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{1, headDim}}}}
	for _, window := range windows {
		x := len(nodes) - 1
		nodes = append(nodes,
			abi.Node{Op: abi.OpStore, Attrs: abi.Attrs{Mode: abi.Keys, Window: window}, Inputs: []int{x}},
			abi.Node{Op: abi.OpAttention, Attrs: abi.Attrs{Mode: abi.Causal, Count: headDim, Scale: 1}, Inputs: []int{x, x + 1, x + 1}})
	}
	return abi.Entry{Name: name, Nodes: nodes, Outputs: map[string]int{"y": len(nodes) - 1}}
}

func TestEachEntryPointHasItsOwnCacheGroups(t *testing.T) {
	graph := &abi.Graph{ABI: abi.Version, Context: 64, Entries: []abi.Entry{
		newAttentionEntry(abi.EntryMain, 8, 16, 0, 32), newAttentionEntry("encoder", 64, 0),
	}}
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {"y"}, "encoder": {"y"}},
		Entries: map[string]devices.EntryConfig{abi.EntryMain: {MaxTokens: 8}},
		Context: 64, MaxTokens: 64, MaxOutputs: 1, MaxSequences: 1, KeyType: quant.F16, ValueType: quant.F16,
	}
	config.SetCacheGroups(graph, 3, 0)
	expectedGroups := []devices.CacheGroup{
		{Entry: abi.EntryMain, Kind: devices.FullAttention, BlockCount: 3},
		{Entry: abi.EntryMain, Kind: devices.SlidingWindow, Window: 32, BlockCount: 3},
		{Entry: "encoder", Kind: devices.FullAttention, BlockCount: 3},
	}
	if !slices.Equal(config.CacheGroups, expectedGroups) {
		t.Fatalf("the groups are %+v, expected %+v", config.CacheGroups, expectedGroups)
	}
	m, err := Build(devices.Model{Graph: graph}, config)
	if err != nil {
		t.Fatal(err)
	}
	const pageBytesPerDim = 2 * devices.PageTokens
	if expected := []int{8 * pageBytesPerDim, 2 * 8 * pageBytesPerDim, 64 * pageBytesPerDim}; !slices.Equal(m.BlockBytes, expected) {
		t.Errorf("the block sizes are %v, expected %v", m.BlockBytes, expected)
	}
	if main, encoder := m.Entry(abi.EntryMain).MaxTokens, m.Entry("encoder").MaxTokens; main != 8 || encoder != 64 {
		t.Errorf("the token limits are %d and %d, expected 8 and 64", main, encoder)
	}
}
