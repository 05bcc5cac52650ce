package abi

import (
	"strings"
	"testing"
)

func newImageGraph() *Graph {
	return &Graph{
		ABI: Version, Context: 8,
		Image: &ImageInput{
			PatchSize: 2, MergeSize: 2, MaxTilePatches: 4, MaxTiles: 1, Std: [3]float64{1, 1, 1},
			Resize: ImageResize{Rule: ResizeSquare, Filter: "bilinear", Edge: 4},
			Tokens: ImageTokens{Marker: "<image>", Placeholder: "<image>"},
		},
		Entries: []Entry{{
			Name: EntryMain, Outputs: map[string]int{"y": 3},
			Nodes: []Node{
				{Op: OpInput, Attrs: Attrs{Name: InputMedia, Shape: []int{48}}},
				{Op: OpConstant, Attrs: Attrs{Shape: []int{1}, Values: []float64{1}}},
				{Op: OpRopeAxes, Inputs: []int{0, 1}, Attrs: Attrs{Mode: Halves, Scale: 1, Axes: []int{1}, Start: -1}},
				{Op: OpRopeAxes, Inputs: []int{2, 1}, Attrs: Attrs{Mode: Halves, Scale: 1, Axes: []int{1}}},
			},
		}, {
			Name: EntryImage, Outputs: map[string]int{OutputMedia: 1},
			Nodes: []Node{
				{Op: OpInput, Attrs: Attrs{Name: InputPixels, Shape: []int{12}}},
				{Op: OpMergeRows, Inputs: []int{0}, Attrs: Attrs{Count: 4}},
			},
		}},
	}
}

func TestImageEncoderMustAgreeWithGraph(t *testing.T) {
	if err := newImageGraph().Validate(); err != nil {
		t.Fatal(err)
	}
	for expected, change := range map[string]func(g *Graph){
		`no entry "image"`:                     func(g *Graph) { g.Entries = g.Entries[:1] },
		`needs the output "media"`:             func(g *Graph) { g.Entries[1].Outputs[OutputMedia] = 0 },
		"the square of merge_size":             func(g *Graph) { g.Entries[1].Nodes[1].Count = 2 },
		"cannot use the op pick":               func(g *Graph) { g.Entries[1].Nodes[1] = Node{Op: OpPick, Inputs: []int{0}} },
		`supplies no input "audio"`:            func(g *Graph) { g.Entries[1].Nodes[0].Name = "audio" },
		`"pixels" has 3 elements, expected 12`: func(g *Graph) { g.Entries[1].Nodes[0].Shape = []int{3} },
		`"media" has 8 elements, expected 48`:  func(g *Graph) { g.Entries[0].Nodes[0].Shape = []int{8} },
		"start is -2, must be 0 or -1":         func(g *Graph) { g.Entries[0].Nodes[3].Start = -2 },
		"merge_size is 0":                      func(g *Graph) { g.Image.MergeSize = 0 },
	} {
		g := newImageGraph()
		change(g)
		if err := g.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v, expected one with %q", err, expected)
		}
	}
}
