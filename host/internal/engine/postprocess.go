package engine

import (
	"math"
	"slices"
	"time"

	"github.com/archhost/archhost/devices"
)

// verifyOutputs sets each sequence's choices to the sampled tokens that it keeps: those that follow
// only correct draft tokens, and that its constraint allows.
func (sc *scheduler) verifyOutputs(plan schedule, result *devices.Result, stepLatency time.Duration) {
	var runners []*constraintRunner
	for i := range plan.sequences {
		s := &plan.sequences[i]
		if s.outputName == "" && s.countOutputs() > 0 {
			s.choices = sc.verifyDrafts(s, result.Choices[s.outputRow:s.outputRow+s.countOutputs()])
		}
		if s.constraint != nil && len(s.choices) > 0 {
			s.constraint.prepare(s.choices)
			runners = append(runners, s.constraint)
		}
	}
	if len(runners) == 0 {
		return
	}
	// A sequence whose mask is late misses a step. The limit bounds what waiting costs the others.
	sc.computeMasks(runners, max(sc.minMaskWait, stepLatency/4))
	for i := range plan.sequences {
		if s := &plan.sequences[i]; s.constraint != nil && len(s.choices) > 0 {
			s.choices = s.choices[:s.constraint.stopVerification()]
		}
	}
}

// verifyDrafts returns choices up to the first that differs from its draft token or finishes the
// sequence. A failed row is excluded; if it is not the first, the next step computes it again.
func (sc *scheduler) verifyDrafts(s *scheduledSequence, choices []devices.Choice) []devices.Choice {
	drafts := s.getDrafts()
	for i, choice := range choices {
		if choice.Token < 0 {
			return choices[:i]
		}
		if i < len(drafts) && (choice.Token != drafts[i] || sc.getFinishReason(s.sequence, choice.Token, len(s.tokens)+i+1) != "") {
			return choices[:i+1]
		}
	}
	return choices
}

// getFinishReason returns why s finishes if it has length tokens, of which lastToken is the last, or "".
func (sc *scheduler) getFinishReason(s *sequence, lastToken int32, length int) Finish {
	switch {
	case !s.IgnoreEOS && slices.Contains(sc.stopTokens, lastToken):
		return FinishStop
	case length == s.maxLength:
		return FinishLength
	}
	return ""
}

// commitOutput advances a sequence by its part of a step's result, and streams its new tokens.
// A final output stays in s.result for updateAfterStep. It returns the error that fails s, if any.
func (sc *scheduler) commitOutput(s *scheduledSequence, result *devices.Result, now time.Time) error {
	switch {
	case s.countOutputs() == 0:
		s.computedCount += s.tokenCount
	case s.outputName != "":
		s.computedCount += s.tokenCount
		_, outputRowCount := sc.runner.batch.CountRows()
		s.result = extractVector(result.Outputs[s.outputName], s.outputRow, outputRowCount)
	case len(s.choices) > 0:
		sc.appendTokens(s)
	case result.Choices[s.outputRow].Token == devices.NoneAllowed:
		s.result.err = ErrNoneAllowed
	default:
		s.result.err = ErrNonFinite
	}
	sc.speculator.drafter.saveHiddenStates(s.sequence, result, s.tokenRow, s.computedCount-s.position)
	s.updateProgress(s.computedCount, now)
	if !s.result.isFinal() {
		s.result.Usage = s.usage
		s.output.appendOutput(s.result)
	}
	return s.result.err
}

// appendTokens appends the verified tokens to a sequence, and rolls its recurrent state back to
// before the last of them if draft tokens were rejected.
func (sc *scheduler) appendTokens(s *scheduledSequence) {
	count := len(s.choices)
	if drafts := s.getDrafts(); len(drafts) > 0 {
		acceptedCount := count - 1
		if count <= len(drafts) && s.choices[count-1].Token == drafts[count-1] {
			acceptedCount++
		}
		if count <= len(s.checkpointSlots) {
			s.slot, s.checkpointSlots[count-1] = s.checkpointSlots[count-1], s.slot
		}
		sc.speculator.recordAcceptance(s, acceptedCount)
		s.usage.Drafted += len(drafts)
		s.usage.Accepted += acceptedCount
		sc.stats.DraftedTokens += int64(len(drafts))
		sc.stats.AcceptedTokens += int64(acceptedCount)
	}
	for _, choice := range s.choices {
		s.tokens = append(s.tokens, choice.Token)
		if s.drafts.lookup != nil {
			s.drafts.lookup.update(s.tokens)
		}
	}
	s.computedCount = len(s.tokens) - 1
	s.usage.Generated += count
	sc.stats.GeneratedTokens += int64(count)
	s.result.addChoices(s.choices, s.Logprobs)
	s.result.Finish = sc.getFinishReason(s.sequence, s.choices[count-1].Token, len(s.tokens))
}

// extractVector returns one row of an output of shape [rowCount, width] as a final output.
func extractVector(values []float32, row, rowCount int) requestOutput {
	width := len(values) / rowCount
	vector := slices.Clone(values[row*width : (row+1)*width])
	if slices.ContainsFunc(vector, func(x float32) bool { return math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) }) {
		return requestOutput{err: ErrNonFinite}
	}
	return requestOutput{Event: Event{Finish: FinishStop}, vector: vector}
}

// updateAfterStep caches the prefilled chunks and frees the finished sequences. isCacheCorrupt means
// that a shared prefix may hold non-finite values, so the prefix cache is reset.
func (sc *scheduler) updateAfterStep(plan schedule, isCacheCorrupt bool) error {
	drafter := sc.speculator.drafter
	var err error // after one, nothing more is cached, but final outputs are still delivered
	for i := range plan.sequences {
		s := &plan.sequences[i]
		if err == nil && s.result.err == nil {
			err = sc.cachePrefillChunk(s)
		}
		if !s.result.isFinal() {
			sc.kvCache.freeOutsideWindow(s.allocation, drafter.getFirstUncomputed(s.sequence))
			continue
		}
		if err == nil && s.result.err == nil {
			sc.cacheFinalState(s.sequence, hitCondition{})
		}
		sc.finishRequest(s.sequence, s.result)
		s.result = requestOutput{} // its buffers now belong to the final output
	}
	if isCacheCorrupt {
		sc.resetPrefixCache()
	}
	if err != nil {
		return err
	}
	return drafter.catchUp(sc.running)
}

// cachePrefillChunk adds the prompt tokens that a step computed to the prefix cache, for requests
// that arrive while s runs.
func (sc *scheduler) cachePrefillChunk(s *scheduledSequence) error {
	if !sc.usesPrefixCache(s.sequence) || s.position >= s.usage.Prompt && len(s.resumePoints) == 0 {
		return nil
	}
	if err := sc.speculator.drafter.completeMTPRows(s.sequence); err != nil {
		return err
	}
	var reached []resumePoint
	for len(s.resumePoints) > 0 && s.resumePoints[0].position <= s.computedCount {
		if point := s.resumePoints[0]; sc.kvCache.slots == nil || point.slot != noBlock {
			reached = append(reached, point)
		}
		s.resumePoints = s.resumePoints[1:]
	}
	sc.kvCache.cacheBlocks(s.allocation, s.getCacheKey(), reached...)
	return nil
}

// recordLatency adds a step to the stats and to the cost estimates.
func (sc *scheduler) recordLatency(plan schedule, latency time.Duration) {
	tokenCount, _ := sc.runner.batch.CountRows()
	prefillTime := latency * time.Duration(plan.prefillTokenCount) / time.Duration(tokenCount)
	sc.stats.Steps++
	sc.stats.PromptTokens += int64(plan.prefillTokenCount)
	sc.stats.PromptTime += prefillTime
	sc.stats.DecodeTime += latency - prefillTime
	if plan.prefillTokenCount == 0 {
		sc.speculator.costs.record(tokenCount, latency)
	} else if tokenCount >= minChunkTokens {
		sc.prefillSecondsPerToken = latency.Seconds() / float64(tokenCount)
	}
}
