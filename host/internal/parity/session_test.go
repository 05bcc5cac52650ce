package parity

import (
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// session steps a compiled model directly, without a scheduler.
type session struct {
	t       *testing.T
	program devices.Program
	graph   *abi.Graph
	config  devices.Config
}

// batchLimits is the maximum size of one step.
type batchLimits struct{ tokens, sequences int }

func (m model) newConfig(g *abi.Graph, kvCacheType quant.Type, r batchLimits) devices.Config {
	pages := r.sequences * countPages(m.context)
	config := devices.Config{
		Outputs: map[string][]string{}, Context: m.context, KeyType: kvCacheType, ValueType: kvCacheType,
		MaxTokens: r.tokens, MaxOutputs: r.tokens, MaxSequences: r.sequences,
	}
	for _, e := range g.Entries {
		for _, name := range []string{abi.OutputLogits, abi.OutputHidden, abi.OutputEmbedding, abi.OutputScore} {
			if _, has := e.Outputs[name]; has {
				config.Outputs[e.Name] = append(config.Outputs[e.Name], name)
			}
		}
	}
	config.SetCacheGroups(g, pages, r.sequences)
	return config
}

func (m model) startSession(t *testing.T, g *abi.Graph, device string, kvCacheType quant.Type, r batchLimits) *session {
	t.Helper()
	config := m.newConfig(g, kvCacheType, r)
	program := must(openDevice(t, device, m.threads).Compile(t.Context(), devices.Model{Graph: g, Weights: m.Tensors}, config))(t)
	t.Cleanup(func() { check(t, program.Close()) })
	return &session{t, program, g, config}
}

func countPages(positions int) int { return (positions + devices.PageTokens - 1) / devices.PageTokens }

// newSequence assigns tokens to sequence i, whose KV cache pages are interleaved with the others'. Sliding window
// pages are released as early as the device contract allows.
func (s *session) newSequence(i, position int, tokens []int32, outputs int) devices.Sequence {
	seq := devices.Sequence{Tokens: tokens, Position: position, Outputs: outputs, StateSlot: int32(i)}
	seq.PageTables = make([][]int32, len(s.config.CacheGroups))
	for index, group := range s.config.CacheGroups {
		for j := range countPages(position + len(tokens)) {
			page := int32(j*s.config.MaxSequences + i)
			if j < group.FindFirstLivePage(position) {
				page = devices.NoPage
			}
			seq.PageTables[index] = append(seq.PageTables[index], page)
		}
	}
	return seq
}

// step returns a copy of one output's rows.
func (s *session) step(batch devices.Batch, output string) [][]float32 {
	s.t.Helper()
	batch.Read = []string{output}
	values := slices.Clone(must(s.program.Step(&batch))(s.t).Outputs[output])
	rows, outputRowCount := batch.CountRows()
	if output != abi.OutputHidden {
		rows = outputRowCount
	}
	return slices.Collect(slices.Chunk(values, len(values)/rows))
}

// runInSteps runs one sequence in steps of the given sizes and then a token at a time. It returns the
// logits at every position.
func (s *session) runInSteps(tokens []int32, sizes ...int) (logits [][]float32) {
	s.t.Helper()
	for len(logits) < len(tokens) {
		size := 1
		remaining := tokens[len(logits):]
		if len(sizes) > 0 {
			size = min(sizes[0], len(remaining))
			sizes = sizes[1:]
		}
		batch := devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{s.newSequence(0, len(logits), remaining[:size], size)}}
		logits = append(logits, s.step(batch, abi.OutputLogits)...)
	}
	return logits
}

// runBatched prefills all but the last decodeCount tokens of each sequence in one ragged batch, then decodes the
// rest as a batch. Logits are nil before each prompt's last token.
func (s *session) runBatched(sequences [][]int32, decodeCount int) [][][]float32 {
	s.t.Helper()
	logits := make([][][]float32, len(sequences))
	for left := decodeCount; left >= 0; left-- {
		batch := devices.Batch{Entry: abi.EntryMain}
		for i, tokens := range sequences {
			from := len(logits[i])
			to := len(tokens) - left
			batch.Sequences = append(batch.Sequences, s.newSequence(i, from, tokens[from:to], 1))
			logits[i] = append(logits[i], make([][]float32, to-from-1)...)
		}
		for i, row := range s.step(batch, abi.OutputLogits) {
			logits[i] = append(logits[i], row)
		}
	}
	return logits
}
