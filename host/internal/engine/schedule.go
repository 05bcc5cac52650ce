package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/archhost/archhost/devices"
)

// schedule is the work of one step. It is valid until releaseSchedule.
type schedule struct {
	sequences         []scheduledSequence
	prefillTokenCount int // 0 in a decode-only step
}

// scheduledSequence is one sequence's part of a step, with all the state that lasts only for that step.
type scheduledSequence struct {
	*sequence
	position   int // of the first token to compute
	tokenCount int // to compute, draft tokens included
	// inputTokens is sequence.tokens, followed by the draft tokens.
	inputTokens []int32
	// checkpointSlots[i], unless noBlock, receives the recurrent state after token i of the step: for a
	// resume point in prefill, or for the rollback of rejected draft tokens in decode.
	checkpointSlots []int32
	proposal        draftProposal

	// The step's result.
	tokenRow  int              // of the first token, in the batch
	outputRow int              // of the first output, in the batch
	choices   []devices.Choice // the sampled tokens that the sequence keeps
	result    requestOutput
}

func (s *scheduledSequence) getDrafts() []int32 { return s.inputTokens[len(s.tokens):] }

func (s *scheduledSequence) addDraft(token int32) {
	s.inputTokens = append(s.inputTokens, token)
	s.tokenCount++
}

// countOutputs returns the number of output rows: none for a prefill chunk before the last, and
// otherwise one, plus one for each draft token.
func (s *scheduledSequence) countOutputs() int {
	if s.position+s.tokenCount < len(s.inputTokens) {
		return 0
	}
	return 1 + len(s.getDrafts())
}

const (
	// targetStepTime limits the prefill tokens of a step in which other sequences decode.
	targetStepTime = 200 * time.Millisecond
	// minChunkTokens is the prefill chunk size below which a device wastes most of a step.
	minChunkTokens = 32
)

// schedule selects the tokens of the next step and allocates their blocks: one token for each
// decoding sequence, and prefill chunks up to the token budget. It preempts sequences if pages run out.
func (sc *scheduler) schedule() schedule {
	sc.prepareImages()
	scheduled := sc.listRunnable()
	sc.assignTokenCounts(scheduled)
	for i := range scheduled {
		s := &scheduled[i]
		for s.status == statusRunning && !sc.kvCache.allocatePages(s.allocation, s.position+s.tokenCount) {
			sc.preempt(sc.findPreemptionVictim())
		}
	}
	plan := schedule{sequences: slices.DeleteFunc(scheduled, func(s scheduledSequence) bool {
		return s.status != statusRunning || s.tokenCount == 0
	})}
	for i := range plan.sequences {
		if s := &plan.sequences[i]; !s.isDecoding() {
			plan.prefillTokenCount += s.tokenCount
			sc.allocateCheckpointSlots(s)
		}
	}
	return plan
}

// listRunnable returns an element for each running sequence that is not waiting for its mask or an image.
func (sc *scheduler) listRunnable() []scheduledSequence {
	if len(sc.scheduleBuffer) < len(sc.running) {
		sc.scheduleBuffer = make([]scheduledSequence, 2*len(sc.running))
	}
	count := 0
	for _, s := range sc.running {
		if s.countRunnable() == 0 || s.constraint.isBusy() || s.constraint != nil && s.constraint.err != nil {
			continue
		}
		element := &sc.scheduleBuffer[count]
		element.sequence = s
		element.position = s.computedCount
		element.inputTokens = s.tokens
		count++
	}
	return sc.scheduleBuffer[:count]
}

// assignTokenCounts divides the step's token budget.
func (sc *scheduler) assignTokenCounts(scheduled []scheduledSequence) {
	budget := sc.maxBatchTokens
	prefilling := sc.prefillBuffer[:0]
	for i := range scheduled {
		if s := &scheduled[i]; s.isDecoding() {
			s.tokenCount = 1
			budget--
		} else {
			prefilling = append(prefilling, s)
		}
	}
	sc.prefillBuffer = prefilling
	if len(prefilling) == 0 {
		return
	}
	if len(prefilling) < len(scheduled) && sc.prefillSecondsPerToken > 0 {
		budget = min(budget, max(minChunkTokens, int(targetStepTime.Seconds()/sc.prefillSecondsPerToken)))
	}
	if sc.isPrefillChunked {
		assignChunks(prefilling, budget)
	} else {
		assignWholePrompts(prefilling, budget)
	}
	if sc.hasBidirectionalSpans {
		keepSpansWhole(scheduled, sc.maxBatchTokens)
	}
}

// assignChunks gives half of the budget to the oldest prompt, so that it cannot starve, and the rest
// to the shortest prompts first, so that they do not wait for a long one.
func assignChunks(prefilling []*scheduledSequence, budget int) {
	oldest := prefilling[0]
	oldest.tokenCount = min(oldest.countRunnable(), (budget+1)/2)
	budget -= oldest.tokenCount
	slices.SortStableFunc(prefilling, func(a, b *scheduledSequence) int { return a.countUncomputed() - b.countUncomputed() })
	for _, s := range prefilling {
		count := min(s.countRunnable()-s.tokenCount, budget)
		s.tokenCount += count
		budget -= count
	}
}

// assignWholePrompts schedules the prompts that fit in the budget, serving requests in round-robin order.
func assignWholePrompts(prefilling []*scheduledSequence, budget int) {
	slices.SortStableFunc(prefilling, func(a, b *scheduledSequence) int {
		return cmp.Compare(a.group.queueOrder, b.group.queueOrder)
	})
	for _, s := range prefilling {
		if count := s.countUncomputed(); count <= budget {
			s.tokenCount = count
			budget -= count
		}
	}
}

// allocateCheckpointSlots requests the recurrent state at each resume point within a prefill chunk.
// A point for which no slot is available gets noBlock, and is not cached.
func (sc *scheduler) allocateCheckpointSlots(s *scheduledSequence) {
	if sc.kvCache.slots == nil {
		return
	}
	for i := range s.resumePoints {
		point := &s.resumePoints[i]
		if point.position > s.position+s.tokenCount {
			return
		}
		for len(s.checkpointSlots) < point.position-s.position-1 {
			s.checkpointSlots = append(s.checkpointSlots, noBlock)
		}
		point.slot = sc.kvCache.allocateSlot()
		s.checkpointSlots = append(s.checkpointSlots, point.slot)
	}
}

// releaseSchedule releases the checkpoint slots of a step, and resets its elements for reuse.
func (sc *scheduler) releaseSchedule(plan schedule) {
	for i := range plan.sequences {
		s := &plan.sequences[i]
		sc.kvCache.slots.decRef(s.checkpointSlots...)
		s.result.reset()
		*s = scheduledSequence{
			checkpointSlots: s.checkpointSlots[:0],
			proposal:        draftProposal{expectedAccepted: s.proposal.expectedAccepted[:0]},
			result:          s.result,
		}
	}
}
