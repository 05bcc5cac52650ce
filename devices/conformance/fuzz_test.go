package conformance

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

// FuzzMutatedGraphs mutates a random graph, keeping each change that still validates. Every graph that
// the validator accepts must compile and run, and give outputs of the right size.
func FuzzMutatedGraphs(f *testing.F) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { device.Close() })
	for seed := range uint8(40) {
		changes, rng := make([]byte, 1200), newSeededRNG(fmt.Sprint(seed))
		for i := range changes {
			changes[i] = byte(rng.Uint32())
		}
		f.Add(seed, changes)
	}
	f.Fuzz(func(t *testing.T, seed uint8, changes []byte) {
		b := newBuilder(fmt.Sprint(seed))
		buildRandomGraph(b)
		for change := range slices.Chunk(changes[:len(changes)/4*4], 4) {
			n := &b.Nodes[(int(change[0])<<8|int(change[1]))%len(b.Nodes)]
			before := *n
			mutate(n, change[2], change[3])
			if !isRunnable(b) {
				*n = before
			}
		}
		for i, n := range b.Nodes {
			if n.Op == abi.OpWeight && !slices.Equal(b.weights[n.Name].Shape, n.Shape) {
				data := quant.Random(quant.F32, abi.Size(n.Shape), 1, b.rng)
				b.Nodes[i].Name = fmt.Sprint("changed", i)
				b.weights[b.Nodes[i].Name] = quant.Tensor{Shape: n.Shape, Data: func() []byte { return data }}
			}
		}
		runOnce(t, b, reference.New())
		runOnce(t, b, device)
	})
}

func mutate(n *abi.Node, selector, to byte) {
	number := []int{-1, 0, 1, 2, 3, 4, 7, 32, 33, 1 << 24, 1 << 62}[to%11]
	changed := func(list []int, to int) []int {
		list = slices.Clone(list)
		if at := int(selector>>3) % (len(list) + 1); at < len(list) {
			list[at] = to
			return list
		}
		return append(list, to)
	}
	switch selector % 8 {
	case 0:
		n.Op = abi.Specs()[int(to)%len(abi.Specs())].Op
	case 1, 2:
		n.Inputs = changed(n.Inputs, int(to))
	case 3:
		n.Shape = changed(n.Shape, number)
	case 4:
		n.Order = changed(n.Order, number)
	default:
		*[]*int{&n.Axis, &n.Start, &n.Count, &n.Window}[selector>>3%4] = number
	}
}

// isRunnable reports whether the graph is valid, and small enough to be quick.
func isRunnable(b *builder) bool {
	types, err := b.Types()
	return err == nil && b.model().Graph.Validate() == nil && !slices.ContainsFunc(types, func(t abi.Type) bool { return t.Size() > 1<<17 })
}

func runOnce(t *testing.T, b *builder, device devices.Device) {
	const tokens, outputs = 3, 2
	types, _ := b.Types()
	batch := &devices.Batch{
		Entry: b.Name, Inputs: map[string][]float32{}, Read: slices.Collect(maps.Keys(b.Outputs)),
		Sequences: []devices.Sequence{{Tokens: make([]int32, tokens), Outputs: outputs}},
	}
	if maxPositions := b.MaxPositions(); maxPositions > 0 && maxPositions < tokens {
		t.Skip("the graph takes fewer positions")
	}
	for _, n := range b.Nodes {
		if n.Op == abi.OpInput {
			batch.Inputs[n.Name] = make([]float32, tokens*abi.Size(n.Shape))
			fillNormal(b.rng, batch.Inputs[n.Name])
		}
	}
	config := devices.Config{
		Outputs: map[string][]string{b.Name: batch.Read}, Context: tokens, MaxTokens: tokens, MaxOutputs: outputs, MaxSequences: 1,
	}
	config.SetCacheGroups(b.model().Graph, 1, 1)
	batch.Sequences[0].PageTables = config.RepeatPageTable(0)
	result, err := compile(t, device, b.model(), config).Step(batch)
	if err != nil {
		t.Fatal(err)
	}
	for name, node := range b.Outputs {
		if actual, expected := len(result.Outputs[name]), ternary(types[node].Rows == abi.TokenRows, tokens, outputs)*types[node].Size(); actual != expected {
			t.Errorf("%s: output %q has %d elements, expected %d", device.Info().Name, name, actual, expected)
		}
	}
}
