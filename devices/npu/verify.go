package npu

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// maxRelativeError bounds the RMS difference between an output and the CPU's, relative to the RMS of the
// CPU's. F16 arithmetic and int8 activations cause a few hundredths; a wrong kernel causes about 1.
const maxRelativeError = 0.1

// The rows of each buffer and the pages of each pool that verification uses, before the first step.
const (
	verifyRowCount  = devices.PageTokens
	verifyPageCount = 3
)

// verifyPartition compares every graph of a partition with the CPU device, on the real weights and random
// activations. It returns the largest relative error.
func (p *program) verifyPartition(ctx context.Context, part *partition, cpu devices.Device) (maxError float64, err error) {
	outputs := maps.Clone(part.Outputs)
	for _, n := range part.Sends {
		outputs[n.TransferName()] = n
	}
	outputNames := slices.Sorted(maps.Keys(outputs))
	weights := map[string]quant.Tensor{}
	exported := &abi.Graph{ABI: abi.Version, Context: abi.MaxContext, Entries: []abi.Entry{part.Export(abi.EntryMain, weights)}}
	config := devices.Config{
		Outputs: map[string][]string{abi.EntryMain: outputNames}, Context: max(slices.Max(part.kvLengths), verifyRowCount),
		MaxTokens: verifyRowCount, MaxOutputs: verifyRowCount, MaxSequences: 1,
		KeyType: p.plan.Config.KeyType, ValueType: p.plan.Config.ValueType,
		Entries: map[string]devices.EntryConfig{abi.EntryMain: {CacheOwner: p.findCacheOwner(part)}},
	}
	for _, group := range p.plan.Config.CacheGroups { // at the same indices, so that one batch suits both programs
		group.BlockCount = verifyPageCount
		config.CacheGroups = append(config.CacheGroups, group)
	}
	oracle, err := cpu.Compile(ctx, devices.Model{Graph: exported, Weights: weights}, config)
	if err != nil {
		return 0, err
	}
	defer oracle.Close()
	rng := rand.New(rand.NewPCG(1, 1))
	for i, kvLength := range part.kvLengths {
		bucket := *part // restricted to one KV length, which forces dispatches to use its graphs
		bucket.kvLengths = part.kvLengths[i : i+1]
		bucket.graphs = part.graphs[i : i+1]
		for _, seq := range buildVerifySteps(&config, kvLength, i == 0) {
			b := &devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{seq}, Read: outputNames, Inputs: map[string][]float32{}}
			for _, n := range part.Receives {
				b.Inputs[n.TransferName()] = part.generateRows(n, len(seq.Tokens), rng)
				copy(p.getBuffer(part, n), b.Inputs[n.TransferName()])
			}
			expected, err := oracle.Step(b)
			if err != nil {
				return 0, err
			}
			p.setPositions(b)
			if err := p.runOnNPU(ctx, &bucket, b); err != nil {
				return 0, err
			}
			for _, name := range outputNames {
				n := outputs[name]
				relativeError := computeRelativeError(p.getBuffer(part, n), expected.Outputs[name])
				if !(relativeError <= maxRelativeError) {
					return 0, fmt.Errorf("%s at %q differs from the CPU's result by %.0f%%; the limit is %.0f%%", n.Op, n.At, 100*relativeError, 100*maxRelativeError)
				}
				maxError = max(maxError, relativeError)
			}
		}
	}
	return maxError, nil
}

// findCacheOwner returns the entry point whose cache groups a partition uses, or "" if it is stateless.
func (p *program) findCacheOwner(part *partition) string {
	for _, n := range part.computed {
		if n.State != nil {
			return p.plan.Config.CacheGroups[n.State.Group].Entry
		}
	}
	return ""
}

// buildVerifySteps returns one step for the chunk graph and one for the single-row graph, both in the last
// page of kvLength. The earlier positions alias pages 0 and 1, which two more steps fill if fillPrefix is set.
func buildVerifySteps(config *devices.Config, kvLength int, fillPrefix bool) (steps []devices.Sequence) {
	addStep := func(position, tokenCount int, pages ...int32) {
		steps = append(steps, devices.Sequence{Tokens: make([]int32, tokenCount), Outputs: tokenCount, Position: position, PageTables: config.RepeatPageTable(pages...)})
	}
	var pages []int32
	prefixPageCount := max(0, kvLength/devices.PageTokens-1)
	for i := range prefixPageCount {
		pages = append(pages, int32(2*i/prefixPageCount))
	}
	if fillPrefix && prefixPageCount > 0 {
		addStep(0, devices.PageTokens, 0)
		addStep(0, devices.PageTokens, 1)
	}
	const chunkTokenCount = maxUnbatchedRows + 5
	pages = append(pages, verifyPageCount-1)
	addStep(prefixPageCount*devices.PageTokens, chunkTokenCount, pages...)
	addStep(prefixPageCount*devices.PageTokens+chunkTokenCount, maxUnbatchedRows, pages...)
	return steps
}

// generateRows returns random rows for a received node, scaled so that its consumers are well conditioned.
func (p *partition) generateRows(input *plan.Node, rowCount int, rng *rand.Rand) []float32 {
	headDim, scale := float64(input.Last()), 1.0
	sample := rng.NormFloat64
	for _, n := range p.computed {
		switch operandIndex := slices.Index(n.In, input); {
		case n.Op == abi.OpAttention && operandIndex == 0:
			scale = 1 / math.Sqrt(1+n.Attrs.Scale*n.Attrs.Scale*headDim/4) // attention scores within a few units
		case n.Op == abi.OpDeltaRule && operandIndex == 1:
			scale = 1 / math.Sqrt(headDim) // keys of unit norm
		case n.Op == abi.OpDeltaRule && operandIndex >= 3:
			sample = rng.Float64 // decay and beta in [0, 1)
		}
	}
	rows := make([]float32, rowCount*input.Size())
	for i := range rows {
		rows[i] = float32(scale * sample())
	}
	return rows
}

// computeRelativeError returns RMS(actual − expected) / RMS(expected), over the finite elements of expected.
// actual may be longer.
func computeRelativeError(actual, expected []float32) float64 {
	squaredError, squaredNorm := 0.0, 1e-12
	for i := range expected {
		a, e := float64(actual[i]), float64(expected[i])
		if !math.IsNaN(e) && !math.IsInf(e, 0) {
			squaredError += (a - e) * (a - e)
			squaredNorm += e * e
		}
	}
	return math.Sqrt(squaredError / squaredNorm)
}
