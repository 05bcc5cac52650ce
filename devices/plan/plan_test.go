package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// builder builds a graph node by node. The conformance suite tests numerical results; these tests check structure.
type builder struct {
	entry   abi.Entry
	weights map[string]quant.Tensor
}

func (b *builder) op(op abi.Op, attrs abi.Attrs, in ...int) int {
	b.entry.Nodes = append(b.entry.Nodes, abi.Node{Op: op, Attrs: attrs, Inputs: in})
	return len(b.entry.Nodes) - 1
}

func (b *builder) apply(op abi.Op, in ...int) int { return b.op(op, abi.Attrs{}, in...) }

func (b *builder) input(shape ...int) int {
	return b.op(abi.OpInput, abi.Attrs{Name: "x", Shape: shape})
}

func (b *builder) weight(format quant.Type, shape ...int) int {
	name := fmt.Sprint("w", len(b.weights))
	data := quant.Random(format, abi.Size(shape), 1, rand.New(rand.NewPCG(1, uint64(len(b.weights)))))
	if b.weights == nil {
		b.weights = map[string]quant.Tensor{}
	}
	b.weights[name] = quant.Tensor{Type: format, Shape: shape, Data: func() []byte { return data }}
	return b.op(abi.OpWeight, abi.Attrs{Name: name, Shape: shape})
}

func (b *builder) lower(t *testing.T, output int) *Entry {
	t.Helper()
	return b.plan(t, Lower, output)
}

func (b *builder) plan(t *testing.T, convert func(devices.Model, devices.Config) (*Model, error), output int) *Entry {
	t.Helper()
	b.entry.Name = abi.EntryMain
	b.entry.Outputs = map[string]int{"y": output}
	graph := &abi.Graph{ABI: abi.Version, Context: 64, Entries: []abi.Entry{b.entry}}
	config := devices.Config{Outputs: map[string][]string{abi.EntryMain: {"y"}}, Context: 64, MaxTokens: 8, MaxOutputs: 1, MaxSequences: 1}
	config.SetCacheGroups(graph, 0, 0)
	m, err := convert(devices.Model{Graph: graph, Weights: b.weights}, config)
	if err != nil {
		t.Fatal(err)
	}
	return m.Entries[0]
}

// formatSchedule writes each fusion group as "prologue [anchors] epilogue", with a line for each stage.
func formatSchedule(s *Schedule) string {
	listOps := func(nodes []*Node) (names []string) {
		for _, n := range nodes {
			names = append(names, string(n.Op))
		}
		return names
	}
	var stages []string
	for _, w := range s.Stages {
		var groups []string
		for _, g := range w.Groups {
			words := slices.Concat(listOps(g.Prologue), []string{fmt.Sprint(listOps(g.Anchors))}, listOps(g.Nodes()[len(g.Anchors):]))
			groups = append(groups, strings.Join(words, " "))
		}
		stages = append(stages, strings.Join(groups, "; "))
	}
	return strings.Join(stages, "\n")
}

func buildMoE(b *builder, fused bool, upFormat quant.Type) int {
	x := b.input(32)
	u := b.apply(abi.OpMul, b.apply(abi.OpRMSNorm, x), b.weight(quant.F32, 32))
	scores := b.apply(abi.OpMatMul, u, b.weight(quant.F32, 8, 32))
	expertIDs := b.op(abi.OpTopK, abi.Attrs{Count: 2}, scores)
	routingWeights := b.op(abi.OpReshape, abi.Attrs{Shape: []int{2, 1}}, b.apply(abi.OpSoftmax, b.apply(abi.OpTake, scores, expertIDs)))
	var gate, up int
	if fused {
		both := b.apply(abi.OpMatMulRouted, u, b.weight(quant.Q80, 8, 128, 32), expertIDs)
		gate = b.op(abi.OpSlice, abi.Attrs{Axis: 1, Count: 64}, both)
		up = b.op(abi.OpSlice, abi.Attrs{Axis: 1, Start: 64, Count: 64}, both)
	} else {
		gate = b.apply(abi.OpMatMulRouted, u, b.weight(quant.Q80, 8, 64, 32), expertIDs)
		up = b.apply(abi.OpMatMulRouted, u, b.weight(upFormat, 8, 64, 32), expertIDs)
	}
	y := b.apply(abi.OpMatMulRouted, b.apply(abi.OpMul, b.apply(abi.OpSiLU, gate), up), b.weight(quant.Q80, 8, 32, 64), expertIDs)
	combined := b.op(abi.OpReshape, abi.Attrs{Shape: []int{32}}, b.apply(abi.OpSum, b.apply(abi.OpMul, y, routingWeights)))
	return b.apply(abi.OpAdd, x, combined)
}

func TestScheduleFusesByDataFlow(t *testing.T) {
	const router, paired = "rms_norm mul [matmul]\n", "top_k [matmul_routed matmul_routed] silu mul\n"
	all := FusionOptions{Epilogues: true, ExpertReduction: true}
	for name, c := range map[string]struct {
		fused    bool
		up       quant.Type
		fusion   FusionOptions
		expected string
	}{
		"separate weights":    {false, quant.Q80, all, router + paired + "take softmax [matmul_routed] mul sum add"},
		"one fused weight":    {true, quant.Q80, all, router + paired + "take softmax [matmul_routed] mul sum add"},
		"no expert reduction": {false, quant.Q80, FusionOptions{Epilogues: true}, router + paired + "take softmax [matmul_routed] mul\nsum add []"},
		"a small matmul":      {false, quant.Q80, FusionOptions{Epilogues: true, MinEpilogueSize: 128}, router + paired + "[matmul_routed]\ntake softmax mul sum add []"},
		"two formats": {false, quant.Q40, all,
			router + "top_k [matmul_routed] silu; top_k [matmul_routed]\ntake softmax mul [matmul_routed] mul sum add"},
	} {
		var b builder
		if actual := formatSchedule(NewSchedule(b.lower(t, buildMoE(&b, c.fused, c.up)), c.fusion)); actual != c.expected {
			t.Errorf("%s:\n%s\nexpected\n%s", name, actual, c.expected)
		}
	}
}

func TestConvFusesIntoItsMatMul(t *testing.T) {
	for _, c := range []struct {
		op           abi.Op // between the matmul and the convolution
		convEpilogue bool
		expected     string
	}{
		{abi.OpTanh, true, "[matmul] tanh conv silu"},
		{abi.OpTanh, false, "[matmul] tanh\n[conv]\nsilu []"},
		{abi.OpRMSNorm, true, "[matmul]\nrms_norm [conv]\nsilu []"},
	} {
		var b builder
		x := b.apply(c.op, b.apply(abi.OpMatMul, b.input(32), b.weight(quant.F32, 8, 32)))
		e := b.lower(t, b.apply(abi.OpSiLU, b.apply(abi.OpConv, x, b.weight(quant.F32, 8, 4))))
		if actual := formatSchedule(NewSchedule(e, FusionOptions{Epilogues: true, ConvEpilogue: c.convEpilogue})); actual != c.expected {
			t.Errorf("%+v: the schedule is %q", c, actual)
		}
	}
}

func TestRowSelectionIsHoisted(t *testing.T) {
	for last, rows := range map[rowSelection]abi.Rows{pick: abi.OutputRows, poolFirst: abi.OutputRows, {abi.OpPool, abi.Mean}: abi.TokenRows} {
		var b builder
		mixed := b.apply(abi.OpConv, b.apply(abi.OpTanh, b.input(32)), b.weight(quant.F32, 32, 4))
		y := b.apply(abi.OpMatMul, b.apply(abi.OpSiLU, mixed), b.weight(quant.F32, 8, 32))
		e := b.lower(t, b.op(last.op, abi.Attrs{Mode: last.mode}, y))
		expected := map[abi.Op]abi.Rows{abi.OpTanh: abi.TokenRows, abi.OpConv: abi.TokenRows, abi.OpSiLU: rows, abi.OpMatMul: rows}
		for _, n := range e.Nodes {
			if rows, ok := expected[n.Op]; ok && n.Rows == rows {
				delete(expected, n.Op)
			}
		}
		if len(expected) > 0 || !slices.ContainsFunc(e.Nodes, last.matches) {
			t.Errorf("%v is gone, or these ops lack these rows: %v", last, expected)
		}
	}
}

// Without a bound, every fusion group would repeat the whole chain.
func TestPrologueLengthIsBounded(t *testing.T) {
	const length = 3000
	var b builder
	x, w := b.input(32), b.weight(quant.F32, 32, 32)
	for range length {
		x = b.apply(abi.OpTanh, x)
	}
	sum := x
	for range length {
		sum = b.apply(abi.OpAdd, sum, b.apply(abi.OpMatMul, x, w))
	}
	for _, stage := range NewSchedule(b.lower(t, sum), FusionOptions{Epilogues: true}).Stages {
		for _, g := range stage.Groups {
			if len(g.Prologue) > maxPrologueLength+1 {
				t.Fatalf("a prologue has %d nodes", len(g.Prologue))
			}
		}
	}
}

func TestConstantsKeepQuantizationBlocks(t *testing.T) {
	for name, c := range map[string]struct {
		op      abi.Op
		attrs   abi.Attrs
		format  quant.Type
		derived bool
	}{
		"leading slice":     {abi.OpSlice, abi.Attrs{Start: 1, Count: 2}, quant.Q80, false},
		"inner slice":       {abi.OpSlice, abi.Attrs{Axis: 1, Start: 1, Count: 1}, quant.Q80, true},
		"whole blocks":      {abi.OpSlice, abi.Attrs{Axis: 2, Start: 32, Count: 32}, quant.Q80, true},
		"across blocks":     {abi.OpSlice, abi.Attrs{Axis: 2, Start: 8, Count: 32}, quant.F32, true},
		"rows swapped":      {abi.OpTranspose, abi.Attrs{Order: []int{1, 0, 2}}, quant.Q80, true},
		"columns to rows":   {abi.OpTranspose, abi.Attrs{Order: []int{2, 0, 1}}, quant.F32, true},
		"rows of 32":        {abi.OpReshape, abi.Attrs{Shape: []int{12, 32}}, quant.Q80, false},
		"rows of 16":        {abi.OpReshape, abi.Attrs{Shape: []int{24, 16}}, quant.F32, true},
		"joined in the row": {abi.OpConcat, abi.Attrs{Axis: 2}, quant.Q80, true},
	} {
		var b builder
		in := []int{b.weight(quant.Q80, 3, 2, 64)}
		if c.op == abi.OpConcat {
			in = append(in, b.weight(quant.Q80, 3, 2, 32))
		}
		last := b.op(c.op, c.attrs, in...)
		types, err := b.entry.Types()
		if err != nil {
			t.Fatal(err)
		}
		constants, err := FoldConstants(&b.entry, types, b.weights)
		if err != nil {
			t.Fatal(err)
		}
		s := constants[last]
		if s.Type != c.format || s.Derived != c.derived {
			t.Errorf("%s: %v, derived %t; expected %v, %t", name, s.Type, s.Derived, c.format, c.derived)
		}
		// Float32s moves bytes, and Float64s applies the op's definition.
		if !slices.Equal(s.Float32s(), cast[float32](s.Float64s())) {
			t.Errorf("%s: the moved bytes are not the op's result", name)
		}
	}
}

func TestLiveBuffersNeverOverlap(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 7))
	buffers, total := make([]*Buffer, 400), 0
	for i := range buffers {
		first := rng.IntN(100)
		buffers[i] = &Buffer{Size: 1 + rng.IntN(1000), First: first, Last: first + rng.IntN(4)}
		total += buffers[i].Size
	}
	size := AssignOffsets(buffers, 64)
	for i, a := range buffers {
		if a.Offset%64 != 0 || a.Offset+a.Size > size {
			t.Fatalf("%+v is misplaced in %d bytes", a, size)
		}
		for _, b := range buffers[:i] {
			if a.First <= b.Last && b.First <= a.Last && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size {
				t.Fatalf("%+v overlaps %+v", a, b)
			}
		}
	}
	if size > total/5 {
		t.Errorf("%d bytes for buffers of %d: too little is reused", size, total)
	}
}
