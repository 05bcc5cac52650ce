package abi

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite docs/ops.md")

const referenceIntroduction = `# Op reference

<!-- Generated from abi/ops.go and abi/sequence_ops.go by: go test ./abi -run TestOpReference -update -->

These are the ops of ABI version %d. [The plugin ABI](abi.md) says how a graph is encoded.

## Reading the shapes

Shapes are row-major, slowest axis first. A value is either static (a weight, a constant, or constant-folded from
those) or has a leading axis whose length is known only at run time: ~tokens~, with a row for each token
of a step, or ~outputs~, with a row for each token whose outputs are requested. ~T~ stands for either. The
attributes ~shape~, ~axis~ and ~order~ leave that axis out.

A value holds floats unless it is marked ~index~ or ~history~ (the KV cache of one layer). An index comes from ~tokens~, ~positions~ or
~top_k~ and carries the length that it points into, so validation can prove every lookup in range.
A ~selection~ lists the blocks of tokens that each token attends to. ~/stride~ gives the tokens in a block.

An input marked ~?~ is optional, and one marked ~...~ repeats. An attribute that is left out is zero, and one that
the op does not list is rejected.

Devices compute in at least float32. They may round the activations of a matmul whose weight is not F32 to 16 bits or to 8-bit
blocks, and queries and attention probabilities to the format of the KV cache.
`

var classSections = [...][2]string{
	Source:   {"Sources", "These have no inputs."},
	MatMul:   {"Matrix multiplication", "The weight is any static value, and keeps its storage format."},
	Sequence: {"Sequence ops", "These read other tokens of the same sequence. The host allocates, pages, shares and rolls back the KV cache and the recurrent state that they declare."},
	RowWise:  {"Row-wise", "Each row of the result comes from the same row of the inputs."},
	Elementwise: {"Elementwise", "Shapes broadcast as in NumPy: they align at their last axes, and a missing axis or one of length 1 is repeated. A static " +
		"operand applies to every row. With static inputs alone, the host computes the result once, at load, in float64. " +
		"The result of ~maximum~ and ~minimum~ for NaN is undefined."},
	Movement: {"Data movement", "These also apply to static values and, except for ~concat~, to indices. A weight keeps its format if no quantization block is split."},
}

func formatCode(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}

func renderOpReference() string {
	var page strings.Builder
	fmt.Fprintf(&page, referenceIntroduction, Version)
	for class, section := range classSections {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| op | inputs | attributes | shapes | meaning |\n|---|---|---|---|---|\n", section[0], section[1])
		for _, s := range specs {
			if s.Class != Class(class) {
				continue
			}
			attrs := formatCode(s.Attrs)
			if s.Modes != nil {
				attrs = strings.Replace(attrs, "`mode`", fmt.Sprintf("`mode` (`%s` or `%s`)", s.Modes[0], s.Modes[1]), 1)
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | `%s` | %s |\n", s.Op, formatCode(s.Inputs), attrs, s.Shapes, s.Meaning)
		}
	}
	page.WriteString("\n## Limits\n\n| quantity | maximum |\n|---|---|\n")
	for _, limit := range []struct {
		description string
		maxValue    int
	}{
		{"entry points in a graph", MaxEntries}, {"nodes in an entry point", MaxNodes}, {"inputs of a node", MaxInputs},
		{"axes of a row", MaxRank}, {"length of an axis", MaxAxis}, {"elements in a row, or in a constant", MaxRowSize},
		{"elements in a static value", MaxStaticSize}, {"elements of elementwise arithmetic to fold one static value", MaxStaticArithmetic},
		{"heads", MaxHeads}, {"attention head dimension", MaxHeadWidth}, {"delta rule head dimension", MaxStateWidth},
		{"convolution kernel size", MaxTaps}, {"`count` of `top_k`", MaxTopK}, {"context, or window", MaxContext},
		{"rows of an n-gram table", MaxTableRows}, {"`stride`, or pooled tokens", MaxStride}, {"`count` of `select_blocks`", MaxSelectedBlocks},
		{"n-gram order", MaxNGram}, {"rows of a `sinkhorn` matrix", MaxSinkhornSize}, {"`count` of `sinkhorn`", MaxSinkhornSteps},
		{"bytes in a response", MaxResponseBytes}, {"commas in a response", MaxResponseValues},
	} {
		fmt.Fprintf(&page, "| %s | %d |\n", limit.description, limit.maxValue)
	}
	return strings.ReplaceAll(page.String(), "~", "`")
}

func TestOpReferenceIsUpToDate(t *testing.T) {
	const path = "../docs/ops.md"
	if *update {
		if err := os.WriteFile(path, []byte(renderOpReference()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || string(page) != renderOpReference() {
		t.Errorf("%s is out of date (%v); run: go test ./abi -run TestOpReference -update", path, err)
	}
}
