package conformance

import (
	"math"
	"slices"

	"github.com/archhost/archhost/devices"
)

// runScenarios runs every kind of step that the graph supports.
func (s *harness) runScenarios() {
	stateful := slices.Contains(s.usesGroup, true)
	if stateful && len(s.entries[0].fills) > 0 {
		s.fillCachesWithNaN()
	}
	if s.entries[0].WholeSequence() {
		s.runWholeSequences()
		return
	}
	long := s.newSequence()
	s.runLengths(long, stateful)
	s.runRaggedBatches(long)
	if stateful {
		s.runRollback(long)
		s.runFork(long)
	}
	s.runPartialRead(long)
}

// fillCachesWithNaN leaves NaN in every page and slot, as a failed request would.
func (s *harness) fillCachesWithNaN() {
	c := s.newSequence()
	sequences := s.prepareSequences(chunk{sequenceState: c, tokens: devices.PageTokens})
	for _, e := range s.entries {
		batch := s.batch(e, sequences)
		batch.Read = nil
		for _, x := range batch.Inputs {
			newChoiceFill(math.NaN())(s.rng, x)
		}
		s.run("NaN inputs", s.device, batch)
	}
	for group, freePages := range s.freePages {
		for _, page := range freePages {
			s.copyBlock(group, page, c.pages[group][0])
		}
	}
	for _, slot := range s.freeSlots {
		s.copySlot(slot, c.slot)
	}
	s.freeSequences(c)
}

// runLengths crosses the token counts at which devices switch kernels, then decodes with a long context.
func (s *harness) runLengths(c *sequenceState, stateful bool) {
	steps := [][2]int{{1, 1}, {2, 2}, {8, 8}, {31, 1}, {33, 33}, {255, 0}, {257, 257}, {1, 1}, {4, 3}}
	if s.small {
		steps = [][2]int{{1, 1}, {2, 0}, {17, 9}}
		if stateful {
			steps = append(steps, [2]int{47, 1}, [2]int{1, 1})
		}
	}
	for _, step := range steps {
		s.step("one sequence", chunk{sequenceState: c, tokens: step[0], outputs: step[1]})
	}
}

func (s *harness) runRaggedBatches(long *sequenceState) {
	a, b, c := s.newSequence(), s.newSequence(), s.newSequence()
	s.step("ragged batch", chunk{a, ternary(s.small, 3, 64), 2, nil}, chunk{long, 1, 1, nil}, chunk{b, 1, 0, nil}, chunk{c, ternary(s.small, 2, 7), 1, nil})
	s.step("decode of several", chunk{c, 1, 1, nil}, chunk{a, 1, 1, nil}, chunk{long, 1, 1, nil})
	s.freeSequences(a, b, c)
	if s.small {
		return
	}
	var manyChunks []chunk
	for range s.config.MaxSequences - 1 {
		manyChunks = append(manyChunks, chunk{s.newSequence(), 1 + s.rng.IntN(3), 1, nil})
	}
	s.step("new sequences in used pages and slots", manyChunks...)
	for i := range manyChunks {
		manyChunks[i].tokens = 1
	}
	s.step("decode of many", append(manyChunks, chunk{long, 1, 1, nil})...)
	for _, c := range manyChunks {
		s.freeSequences(c.sequenceState)
	}
}

// runRollback runs four draft tokens and rejects some, once by Copy and once by changing slots.
func (s *harness) runRollback(c *sequenceState) {
	first, third := allocateBlock(&s.freeSlots), allocateBlock(&s.freeSlots)
	other := s.newSequence()
	s.rollbackTokens = 4
	defer func() { s.rollbackTokens = 0 }()
	s.step("drafts with checkpoints", chunk{other, 2, 1, nil}, chunk{c, 4, 4, []int32{first, devices.NoSlot, third}})
	c.position--
	s.copySlot(c.slot, third)
	s.step("after restoring a checkpoint", chunk{c, 1, 1, []int32{third}})
	c.slot = third
	s.step("from the checkpoint of a last token", chunk{c, 1, 1, nil})
	c.position -= 4
	c.slot = first
	s.step("from an earlier checkpoint", chunk{c, 2, 2, nil}, chunk{other, 1, 1, nil})
	before, after := ternary(s.small, 19, 38), ternary(s.small, 7, 62)
	checkpoints := append(slices.Repeat([]int32{devices.NoSlot}, before-1), third)
	s.step("a prompt with a checkpoint", chunk{c, before + after, 1, checkpoints})
	c.position -= after
	c.slot = third
	s.step("from a checkpoint inside a prompt", chunk{c, 1, 1, nil})
}

// runFork continues a sequence twice in one step. The two share their full pages.
func (s *harness) runFork(c *sequenceState) {
	forked := s.newSequence()
	forked.position = c.position
	s.copySlot(forked.slot, c.slot)
	for group, pages := range c.pages {
		forked.pages[group] = slices.Clone(pages)
		isWindowed := s.config.CacheGroups[group].Kind == devices.SlidingWindow
		for i, page := range pages {
			if page != devices.NoPage && (isWindowed || i >= c.position/devices.PageTokens) {
				forked.pages[group][i] = allocateBlock(&s.freePages[group])
				s.copyBlock(group, forked.pages[group][i], page)
			}
		}
	}
	s.step("after a fork", chunk{forked, 2, 2, nil}, chunk{c, 1, 1, nil})
	s.step("decode after a fork", chunk{c, 1, 1, nil}, chunk{forked, 1, 1, nil})
}

// runPartialRead checks that a step which reads one output still updates every KV cache and recurrent state.
func (s *harness) runPartialRead(c *sequenceState) {
	sequences := s.prepareSequences(chunk{c, 1, 1, nil})
	for _, e := range s.entries {
		batch := s.batch(e, sequences)
		batch.Read = batch.Read[:1]
		batch.Sampling = nil
		s.check("reading one output", e, batch)
	}
	s.step("after reading one output", chunk{c, 1, 1, nil})
}

func (s *harness) runWholeSequences() {
	steps := [][]int{{1}, {2}, {8}, {31}, {33}, {255}, {257}, {5, 70, 1, 64, 9}}
	if s.small {
		steps = [][]int{{1}, {66}, {5, 1, 9}}
	}
	for _, lengths := range steps {
		var chunks []chunk
		for i, length := range lengths {
			chunks = append(chunks, chunk{s.newSequence(), length, min(length, (i+1)%3), nil})
		}
		s.step("whole sequences", chunks...)
		for _, c := range chunks {
			s.freeSequences(c.sequenceState)
		}
	}
}
