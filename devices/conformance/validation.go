package conformance

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// testInputValidation checks that a batch which would make a kernel access memory out of bounds is an error,
// and leaves the cache pools unchanged.
func testInputValidation(t *testing.T, device devices.Device) {
	s := testCase{name: "input_validation", seed: "refusals", build: func(b *builder) {
		x, _ := b.embed(quant.F32, 32)
		x = x.add(b.input(32)).then(abi.OpConv, b.matrix(quant.F32, 32, 2)).reshape(1, 32)
		full, windowed := x.store(abi.Keys, 0), x.store(abi.Keys, 8)
		x.attend(abi.Attrs{}, full, full).attend(abi.Attrs{}, windowed, windowed).flat().logits(quant.F32, toleranceDeepF32)
	}}.start(t, device, true)
	c := s.newSequence()
	s.step("before the bad batches", chunk{c, 3, 1, nil})
	good := s.prepareSequences(chunk{c, 2, 1, nil})[0]

	type batch = devices.Batch
	type sequence = devices.Sequence
	vocabulary := int32(s.vocabulary)
	const full, windowed = 0, 1 // cache groups
	invalidBatches := map[string]*batch{}
	for name, corrupt := range map[string]func(*sequence){
		"no tokens": func(q *sequence) { q.Tokens, q.Outputs = nil, 0 },
		"too many tokens": func(q *sequence) {
			q.Tokens = make([]int32, 258)
			q.PageTables = s.config.RepeatPageTable(make([]int32, 5)...)
		},
		"a negative token":          func(q *sequence) { q.Tokens = []int32{0, -1} },
		"a token past the last":     func(q *sequence) { q.Tokens = []int32{vocabulary, 0} },
		"more outputs than tokens":  func(q *sequence) { q.Outputs = 3 },
		"a negative position":       func(q *sequence) { q.Position = -1 },
		"a position that overflows": func(q *sequence) { q.Position = math.MaxInt },
		"a position past the last": func(q *sequence) {
			q.Position = contextLength - 1
			q.PageTables = s.config.RepeatPageTable(make([]int32, 17)...)
		},
		"too few pages":              func(q *sequence) { q.Position = devices.PageTokens - 1 },
		"a page past the pool":       func(q *sequence) { q.PageTables[full] = []int32{pageCount} },
		"an absent page":             func(q *sequence) { q.PageTables[full] = []int32{devices.NoPage} },
		"an absent window page":      func(q *sequence) { q.PageTables[windowed] = []int32{devices.NoPage} },
		"too few page tables":        func(q *sequence) { q.PageTables = q.PageTables[:windowed] },
		"an absent slot":             func(q *sequence) { q.StateSlot = devices.NoSlot },
		"a slot past the pool":       func(q *sequence) { q.StateSlot = slotCount },
		"a checkpoint past the pool": func(q *sequence) { q.Checkpoints = []int32{slotCount} },
		"too many checkpoints":       func(q *sequence) { q.Checkpoints = make([]int32, 3) },
	} {
		bad := good
		bad.PageTables = slices.Clone(good.PageTables)
		corrupt(&bad)
		invalidBatches[name] = s.batch(s.entry, []sequence{bad})
	}
	for name, corrupt := range map[string]func(*batch){
		"an unknown entry":      func(b *batch) { b.Entry = "other" },
		"no sequences":          func(b *batch) { *b = *s.batch(s.entry, nil) },
		"too many sequences":    func(b *batch) { *b = *s.batch(s.entry, slices.Repeat(b.Sequences, s.config.MaxSequences+1)) },
		"a missing input":       func(b *batch) { b.Inputs = nil },
		"an unknown output":     func(b *batch) { b.Read = []string{"other"} },
		"too many settings":     func(b *batch) { b.Sampling = make([]devices.Sampling, 2) },
		"a short mask":          func(b *batch) { b.Sampling[0].Mask = []uint32{1} },
		"a bias past the last":  func(b *batch) { b.Sampling[0].Adjust = []devices.Adjustment{{Token: vocabulary, Penalty: 1}} },
		"a temperature of NaN":  func(b *batch) { b.Sampling[0].Temperature = float32(math.NaN()) },
		"a draw of 1":           func(b *batch) { b.Sampling[0].Draw = 1 },
		"a negative top-k":      func(b *batch) { b.Sampling[0].TopK = -1 },
		"negative top logprobs": func(b *batch) { b.Sampling[0].TopLogprobs = -1 },
	} {
		invalidBatches[name] = s.batch(s.entry, []sequence{good})
		corrupt(invalidBatches[name])
	}
	for name, bad := range invalidBatches {
		if _, err := s.device.Step(bad); err == nil {
			t.Errorf("Step accepted %s", name)
		}
	}
	for _, indices := range [][3]int32{{0, pageCount, 0}, {1, 0, -1}, {2, 0, slotCount}, {3, 0, 1}, {-1, 0, 1}} {
		if s.device.Copy(int(indices[0]), indices[1], indices[2]) == nil {
			t.Errorf("Copy accepted the group, target and source %v", indices)
		}
	}
	s.check("after the bad batches", s.entry, s.batch(s.entry, []sequence{good}))
	s.checkInvalidModels(device)
	s.checkEntryTokenLimit(device)
}

// checkEntryTokenLimit checks that EntryConfig.MaxTokens is enforced, and that steps within it still work.
func (s *harness) checkEntryTokenLimit(device devices.Device) {
	const limit = 5
	config := s.config
	config.Entries = map[string]devices.EntryConfig{s.Name: {MaxTokens: limit}}
	s.device = compile(s.t, device, s.model(), config)
	s.step("at an entry point's token limit", chunk{s.newSequence(), limit, limit, nil})
	if _, err := s.device.Step(s.batch(s.entry, s.prepareSequences(chunk{s.newSequence(), limit + 1, 1, nil}))); err == nil {
		s.t.Error("Step accepted more tokens than the entry point's limit")
	}
}

func (s *harness) checkInvalidModels(device devices.Device) {
	for name, corrupt := range map[string]func(*devices.Model, *devices.Config){
		"no cache groups":  func(_ *devices.Model, c *devices.Config) { c.CacheGroups = nil },
		"a missing weight": func(m *devices.Model, _ *devices.Config) { m.Weights = nil },
		"a weight of another shape": func(m *devices.Model, _ *devices.Config) {
			m.Weights = maps.Clone(m.Weights)
			m.Weights["weight0"] = m.Weights["weight1"]
		},
		"a node that reads itself": func(m *devices.Model, _ *devices.Config) {
			e := &m.Graph.Entries[0]
			e.Nodes = append(slices.Clip(e.Nodes), abi.Node{Op: abi.OpExp, Inputs: []int{len(e.Nodes)}})
		},
		"an unknown output":       func(_ *devices.Model, c *devices.Config) { c.Outputs = map[string][]string{abi.EntryMain: {"other"}} },
		"an unknown state format": func(_ *devices.Model, c *devices.Config) { c.KeyType = quant.Q4K },
	} {
		model, config := s.model(), s.config
		corrupt(&model, &config)
		if program, err := device.Compile(s.t.Context(), model, config); err == nil {
			s.t.Errorf("Compile accepted %s", name)
			_ = program.Close()
		}
	}
}
