package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// Model is a compiled program and what it was compiled from.
type Model struct {
	Program devices.Program
	Graph   *abi.Graph
	// Config has at least CountMinBlocks blocks in each cache group that the program uses, and 0 in the others.
	Config    devices.Config
	Footprint devices.Footprint
	Cache     CacheBudget
	// Encoder is nil unless the model takes images.
	Encoder *Encoder
	// CheckWeights, unless nil, reports whether memory-mapped weights have changed. The engine calls
	// it after each step, before it publishes any token. An error stops the engine without OnFailure.
	CheckWeights func() error
}

// CacheBudget limits the blocks that only the prefix cache references.
type CacheBudget struct {
	Pages       int // in each full-attention group
	Checkpoints int // each takes CountCheckpointBlocks
}

// CountMinBlocks returns the most blocks of a group that one sequence can need. With pools of that
// size, every request finishes.
func CountMinBlocks(config *devices.Config, group devices.CacheGroup) int {
	switch group.Kind {
	case devices.Recurrent:
		return 1
	case devices.SlidingWindow:
		return min(countPages(group.Window+maxDraftLag+config.MaxTokens)+1, countPages(config.Context))
	}
	return countPages(config.Context)
}

// CountCheckpointBlocks returns the blocks of a group in one state checkpoint. A decoding sequence
// references as many, besides its full-attention pages.
func CountCheckpointBlocks(config *devices.Config, group devices.CacheGroup) int {
	switch group.Kind {
	case devices.Recurrent:
		return 1
	case devices.SlidingWindow:
		return min(countPages(group.Window+maxDraftLag)+1, countPages(config.Context))
	}
	return 0
}

// SelectOutputs returns the entry points and outputs that an engine uses, as devices.Config.Outputs.
// With useMTP they include the graph's draft entry point, if the engine can drive it.
func SelectOutputs(g *abi.Graph, useMTP bool) map[string][]string {
	filterPresent := func(entry string, names ...string) []string {
		return slices.DeleteFunc(names, func(name string) bool {
			_, ok := g.Entry(entry).Outputs[name]
			return !ok
		})
	}
	outputs := map[string][]string{abi.EntryMain: filterPresent(abi.EntryMain, abi.OutputLogits, abi.OutputEmbedding, abi.OutputScore)}
	if useMTP && getMTPHiddenSize(g) > 0 {
		outputs[abi.EntryMain] = append(outputs[abi.EntryMain], abi.OutputHidden)
		outputs[abi.EntryDraft] = filterPresent(abi.EntryDraft, abi.OutputLogits, abi.OutputHidden)
	}
	return outputs
}

// ValidateGraph rejects a valid graph that needs inputs which an engine lacks, or has no output to serve.
func ValidateGraph(g *abi.Graph) error {
	main := g.Entry(abi.EntryMain)
	for _, n := range main.Nodes {
		isMediaInput := g.Image != nil && abi.IsMediaInput(n.Name)
		if n.Op == abi.OpInput && !isMediaInput && (n.Name != abi.InputSegment || abi.Size(n.Shape) != 1) {
			return fmt.Errorf("the graph reads the input %q %v; a server supplies only %q [1]", n.Name, n.Shape, abi.InputSegment)
		}
	}
	if main.Vocabulary() == 0 || len(SelectOutputs(g, false)[abi.EntryMain]) == 0 {
		return errors.New("the graph must read tokens, and yield logits, an embedding or a score")
	}
	return nil
}

// getMTPHiddenSize returns the size of the hidden state that the draft entry point reads. It is 0
// unless that entry point's inputs and outputs match those of main, and it has no recurrent state.
func getMTPHiddenSize(g *abi.Graph) int {
	main, draft := g.Entry(abi.EntryMain), g.Entry(abi.EntryDraft)
	if draft == nil || draft.WholeSequence() || draft.Vocabulary() != main.Vocabulary() || draft.MaxPositions() != main.MaxPositions() {
		return 0
	}
	hiddenSize := getOutputSize(main, abi.OutputHidden)
	draftHiddenSize := getOutputSize(draft, abi.OutputHidden)
	if draftHiddenSize != 0 && draftHiddenSize != hiddenSize || getOutputSize(draft, abi.OutputLogits) == 0 {
		return 0
	}
	for _, n := range draft.Nodes {
		isUnknownInput := n.Op == abi.OpInput && (n.Name != abi.OutputHidden || abi.Size(n.Shape) != hiddenSize)
		if isUnknownInput || n.Op.State() == abi.Recurrent {
			return 0
		}
	}
	return hiddenSize
}

// getOutputSize returns the size of a row of a validated entry's output, or 0 if it has none.
func getOutputSize(e *abi.Entry, name string) int {
	i, ok := e.Outputs[name]
	if !ok {
		return 0
	}
	types, _ := e.Types() // it cannot fail for a validated entry point
	return types[i].Size()
}

func (m *Model) getVocabularySize() int { return m.Graph.Entry(abi.EntryMain).Vocabulary() }

func (m *Model) hasOutput(entry, output string) bool {
	return slices.Contains(m.Config.Outputs[entry], output)
}

// usesSegmentIDs reports whether the model takes segment (token type) ids, which mark the second text of a pair.
func (m *Model) usesSegmentIDs() bool {
	return slices.ContainsFunc(m.Graph.Entry(abi.EntryMain).Nodes, func(n abi.Node) bool {
		return n.Op == abi.OpInput && n.Name == abi.InputSegment
	})
}
