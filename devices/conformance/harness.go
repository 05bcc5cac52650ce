package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

const (
	contextLength = 1024
	pageCount     = 48
	slotCount     = 32
)

// harness runs one graph on the device and on the reference, in lockstep.
type harness struct {
	*builder
	t              *testing.T
	small          bool
	config         devices.Config
	device, oracle devices.Program
	freePages      [][]int32 // by cache group, shuffled; nil for a recurrent or unused group
	freeSlots      []int32   // shuffled; a sequence has the same slot in every recurrent group
	usesGroup      []bool
	rollbackTokens int // extends each sliding window, to keep the pages that a rollback returns to
}

// sequenceState is the scheduler's state of one sequence.
type sequenceState struct {
	position int
	pages    [][]int32 // by cache group
	slot     int32
}

// chunk is one sequence's part of a step.
type chunk struct {
	*sequenceState
	tokens, outputs int
	checkpoints     []int32
}

func (c testCase) start(t *testing.T, device devices.Device, small bool) *harness {
	b := c.newBuilder()
	b.cacheType = ternary(c.keys == quant.F32, c.values, c.keys)
	c.build(b)
	s := &harness{builder: b, t: t, small: small, config: devices.Config{
		Outputs: map[string][]string{}, Context: contextLength, MaxTokens: 257, MaxOutputs: 257, MaxSequences: 20,
		KeyType: c.keys, ValueType: c.values,
	}}
	oracleConfig := s.config
	oracleConfig.Outputs = map[string][]string{}
	for _, e := range b.entries {
		s.config.Outputs[e.Name] = slices.Sorted(maps.Keys(e.tolerances))
		oracleConfig.Outputs[e.Name] = slices.Sorted(maps.Keys(e.Outputs))
	}
	s.config.SetCacheGroups(b.model().Graph, pageCount, slotCount)
	oracleConfig.CacheGroups = s.config.CacheGroups
	s.device = compile(t, device, b.model(), s.config)
	s.oracle = compile(t, reference.New(), b.model(), oracleConfig)
	s.usesGroup = s.estimateUsedGroups(reference.New())
	if actual := s.estimateUsedGroups(device); !slices.Equal(actual, s.usesGroup) {
		t.Fatalf("the estimate uses the cache groups %v, expected %v", actual, s.usesGroup)
	}
	var shuffled [devices.Recurrent + 1][]int32
	for kind := range shuffled {
		for _, index := range b.rng.Perm(ternary(kind == int(devices.Recurrent), slotCount, pageCount)) {
			shuffled[kind] = append(shuffled[kind], int32(index))
		}
	}
	s.freeSlots = shuffled[devices.Recurrent]
	s.freePages = make([][]int32, len(s.usesGroup))
	for i, group := range s.config.CacheGroups {
		if group.Kind != devices.Recurrent && s.usesGroup[i] {
			// Rotated, so that a device which reads another group's page table gets other pages.
			s.freePages[i] = slices.Concat(shuffled[group.Kind][i:], shuffled[group.Kind][:i])
		}
	}
	return s
}

func compile(t *testing.T, device devices.Device, model devices.Model, config devices.Config) devices.Program {
	t.Helper()
	program, err := device.Compile(t.Context(), model, config)
	if err != nil {
		t.Fatalf("Compile on %s: %v", device.Info().Name, err)
	}
	t.Cleanup(func() {
		if err := program.Close(); err != nil {
			t.Errorf("Close on %s: %v", device.Info().Name, err)
		}
	})
	return program
}

// estimateUsedGroups calls Estimate as the host does, before the pools have sizes. It fails the test if a weight is read.
func (s *harness) estimateUsedGroups(device devices.Device) (usesGroup []bool) {
	model, config := s.model(), s.config
	config.SetCacheGroups(model.Graph, 0, 0)
	model.Weights = maps.Clone(model.Weights)
	for name, tensor := range model.Weights {
		data := tensor.Data
		tensor.Data = func() []byte {
			s.t.Errorf("Estimate read the bytes of %s", name)
			return data()
		}
		model.Weights[name] = tensor
	}
	footprint, err := device.Estimate(model, config)
	if err != nil {
		s.t.Fatalf("Estimate: %v", err)
	}
	for _, bytes := range footprint.BlockBytes {
		usesGroup = append(usesGroup, bytes > 0)
	}
	return usesGroup
}

func allocateBlock(freeList *[]int32) int32 {
	index := (*freeList)[0]
	*freeList = (*freeList)[1:]
	return index
}

// releaseBlocks puts pages or slots at the head of a free list, so that they are reused next.
func releaseBlocks(freeList *[]int32, indices ...int32) {
	for _, index := range indices {
		if index != devices.NoPage {
			*freeList = slices.Insert(*freeList, 0, index)
		}
	}
}

func (s *harness) newSequence() *sequenceState {
	return &sequenceState{slot: allocateBlock(&s.freeSlots), pages: make([][]int32, len(s.freePages))}
}

func (s *harness) freeSequences(sequences ...*sequenceState) {
	for _, c := range sequences {
		for group, pages := range c.pages {
			releaseBlocks(&s.freePages[group], pages...)
		}
		releaseBlocks(&s.freeSlots, c.slot)
	}
}

func (s *harness) copyBlock(group int, to, from int32) {
	for _, program := range []devices.Program{s.device, s.oracle} {
		if err := program.Copy(group, to, from); err != nil {
			s.t.Fatalf("Copy(%d, %d, %d): %v", group, to, from, err)
		}
	}
}

// copySlot copies a slot in every recurrent group that the graph uses.
func (s *harness) copySlot(to, from int32) {
	for i, group := range s.config.CacheGroups {
		if group.Kind == devices.Recurrent && s.usesGroup[i] {
			s.copyBlock(i, to, from)
		}
	}
}

// prepareSequences gives each sequence random tokens and the pages that they need.
func (s *harness) prepareSequences(chunks ...chunk) (sequences []devices.Sequence) {
	for _, c := range chunks {
		tables := make([][]int32, len(c.pages))
		for i, group := range s.config.CacheGroups {
			for index := range min(len(c.pages[i]), group.FindFirstLivePage(c.position-s.rollbackTokens)) {
				releaseBlocks(&s.freePages[i], c.pages[i][index])
				c.pages[i][index] = devices.NoPage
			}
			for s.freePages[i] != nil && len(c.pages[i])*devices.PageTokens < c.position+c.tokens {
				c.pages[i] = append(c.pages[i], allocateBlock(&s.freePages[i]))
			}
			tables[i] = slices.Clone(c.pages[i])
		}
		tokens := make([]int32, c.tokens)
		for i := range tokens {
			tokens[i] = s.rng.Int32N(int32(s.vocabulary))
		}
		sequences = append(sequences, devices.Sequence{
			Tokens: tokens, Position: c.position, Outputs: c.outputs,
			PageTables: tables, StateSlot: c.slot, Checkpoints: c.checkpoints, Media: mediaLayout,
		})
		c.position += c.tokens
	}
	return sequences
}

// batch makes random inputs. If the entry has logits, it also requests greedy sampling.
func (s *harness) batch(e *entry, sequences []devices.Sequence) *devices.Batch {
	b := &devices.Batch{Entry: e.Name, Sequences: sequences, Inputs: map[string][]float32{}, Read: s.config.Outputs[e.Name]}
	tokens, outputs := b.CountRows()
	for i, n := range e.Nodes {
		if isAbsent := abi.IsMediaInput(n.Name) && tokens%3 == 1; n.Op == abi.OpInput && !isAbsent {
			b.Inputs[n.Name] = make([]float32, tokens*e.types[i].Size())
			e.fills[n.Name](s.rng, b.Inputs[n.Name])
		}
	}
	if slices.Contains(b.Read, abi.OutputLogits) {
		b.Sampling = make([]devices.Sampling, outputs)
	}
	return b
}

// step runs the chunks through every entry point, and ends the test at the first mismatch.
func (s *harness) step(description string, chunks ...chunk) {
	s.t.Helper()
	sequences := s.prepareSequences(chunks...)
	for _, e := range s.entries {
		s.check(description, e, s.batch(e, sequences))
	}
}

func (s *harness) check(description string, e *entry, batch *devices.Batch) {
	s.t.Helper()
	description = fmt.Sprintf("%s (entry %s; %s)", description, e.Name, describeBatch(batch))
	withMargins := *batch
	withMargins.Read = slices.Concat(batch.Read, e.margins)
	actual, expected := s.run(description, s.device, batch), s.run(description+" on the reference", s.oracle, &withMargins)

	var failures []string
	tokenIndices := mapRowsToTokens(batch)
	for _, name := range batch.Read {
		node := e.Outputs[name]
		t := e.types[node]
		tied := func(row int) bool {
			return slices.ContainsFunc(e.margins, func(margin string) bool { return expected.Outputs[margin][tokenIndices[t.Rows][row]] < tieMargin })
		}
		if err := compare(actual.Outputs[name], expected.Outputs[name], t.Size(), e.tolerances[name], tied); err != nil {
			failures = append(failures, fmt.Sprintf("output %q (%s %v at %s): %v", name, e.Nodes[node].Op, t, e.Nodes[node].At, err))
		}
	}
	if len(failures) > 0 {
		s.t.Fatalf("%s:\n%s", description, strings.Join(failures, "\n"))
	}
	for row, choice := range actual.Choices {
		logits := actual.Outputs[abi.OutputLogits][row*s.vocabulary:][:s.vocabulary]
		if best := slices.Index(logits, slices.Max(logits)); int(choice.Token) != best {
			s.t.Fatalf("%s: row %d chose token %d; the argmax is %d", description, row, choice.Token, best)
		}
	}
}

func (s *harness) run(description string, program devices.Program, batch *devices.Batch) *devices.Result {
	s.t.Helper()
	result, err := program.Step(batch)
	if err != nil {
		s.t.Fatalf("%s: %v", description, err)
	}
	if len(result.Choices) != len(batch.Sampling) {
		s.t.Fatalf("%s: %d choices, expected %d", description, len(result.Choices), len(batch.Sampling))
	}
	return result
}

// mapRowsToTokens returns, for each leading axis, the token row that each of its rows belongs to.
func mapRowsToTokens(batch *devices.Batch) (rows [3][]int) {
	for _, seq := range batch.Sequences {
		for t := range seq.Tokens {
			row := len(rows[abi.TokenRows])
			rows[abi.TokenRows] = append(rows[abi.TokenRows], row)
			if t >= len(seq.Tokens)-seq.Outputs {
				rows[abi.OutputRows] = append(rows[abi.OutputRows], row)
			}
		}
	}
	return rows
}

func describeBatch(batch *devices.Batch) string {
	var parts []string
	for _, seq := range batch.Sequences {
		parts = append(parts, fmt.Sprintf("%d@%d→%d", len(seq.Tokens), seq.Position, seq.Outputs))
	}
	return "tokens@position→outputs: " + strings.Join(parts, " ")
}
