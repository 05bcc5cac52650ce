package engine

import (
	"time"

	"github.com/archhost/archhost/abi"
)

// speculator implements speculative decoding. It adds draft tokens to a decode step when their
// acceptance rate and the measured step latencies predict a higher throughput.
type speculator struct {
	kvCache   *kvCacheManager
	drafter   *drafter // nil if prompt lookup is the only source
	maxDrafts int      // for one sequence
	maxRows   int      // in one step
	costs     stepCosts

	drafterAcceptance acceptanceRate
	lastDrafterStep   int // the costs.stepCount at which the drafter was last used

	drafterRequests []*scheduledSequence // a buffer
}

// draftSources is one sequence's state in each source of draft tokens.
type draftSources struct {
	lookup  *promptLookup // nil if speculative decoding is disabled
	drafter drafterState
}

// draftProposal is what a sequence could draft in one step.
type draftProposal struct {
	usesDrafter bool // rather than prompt lookup
	// expectedAccepted[i] is the expected number of accepted tokens among the first i+1 drafts.
	expectedAccepted []float64
	draftCount       int // requested from the drafter
}

const (
	drafterAcceptancePrior = 0.7
	minAcceptance          = 0.2  // the probability below which a draft token is not proposed
	minSpeedup             = 1.05 // the predicted gain that justifies drafting
	baselineInterval       = 48   // steps between two non-speculative ones, which refresh the baseline latency
	drafterProbeInterval   = 128  // steps between two tries of a drafter that predicts no gain
)

func newSpeculator(options *Options, kvCache *kvCacheManager, now func() time.Time) speculator {
	maxRows := min(options.Model.Config.MaxOutputs, options.Model.Config.GetMaxTokens(abi.EntryMain))
	return speculator{
		kvCache:   kvCache,
		drafter:   newDrafter(options, kvCache, now),
		maxDrafts: options.MaxDraft,
		maxRows:   maxRows,
		costs:     stepCosts{byRows: make([]latencyEstimate, maxRows+1)},
	}
}

// proposeDrafts adds draft tokens to the sequences of a decode-only step.
func (sp *speculator) proposeDrafts(scheduled []scheduledSequence) error {
	costs := &sp.costs
	costs.stepCount++
	baseRows := len(scheduled)
	if sp.maxDrafts == 0 || !costs.isMeasured(baseRows) || costs.stepCount-costs.byRows[baseRows].lastStep > baselineInterval {
		return nil
	}
	isProbe := sp.drafter != nil && costs.stepCount-sp.lastDrafterStep > drafterProbeInterval
	maxDepth := 0
	for i := range scheduled {
		sp.makeProposal(&scheduled[i], isProbe)
		maxDepth = max(maxDepth, len(scheduled[i].proposal.expectedAccepted))
	}
	depth := sp.chooseDepth(scheduled, maxDepth)
	if isProbe {
		depth = max(depth, 1)
		sp.lastDrafterStep = costs.stepCount
	}
	freeRows := sp.maxRows - baseRows
	sp.drafterRequests = sp.drafterRequests[:0]
	for i := range scheduled {
		s := &scheduled[i]
		count := sp.allocateDraftBlocks(s, min(depth, len(s.proposal.expectedAccepted), freeRows))
		freeRows -= count
		if count > 0 && s.proposal.usesDrafter {
			s.proposal.draftCount = count
			sp.drafterRequests = append(sp.drafterRequests, s)
			continue
		}
		for offset := range count {
			s.addDraft(s.inputTokens[s.drafts.lookup.predictionIndex+offset]) // a match can overlap its own drafts
		}
	}
	return sp.runDrafter()
}

// runDrafter serves drafterRequests, and releases the rollback slots of the drafts that it did not produce.
func (sp *speculator) runDrafter() error {
	if len(sp.drafterRequests) == 0 {
		return nil
	}
	err := sp.drafter.generateDrafts(sp.drafterRequests)
	for _, s := range sp.drafterRequests {
		count := min(len(s.getDrafts()), len(s.checkpointSlots))
		sp.kvCache.slots.decRef(s.checkpointSlots[count:]...)
		s.checkpointSlots = s.checkpointSlots[:count]
	}
	return err
}

// makeProposal sets s.proposal from the source with the higher acceptance rate.
func (sp *speculator) makeProposal(s *scheduledSequence, isProbe bool) {
	proposal, lookup := &s.proposal, s.drafts.lookup
	if lookup == nil || s.constraint.getMask() != nil && !s.constraint.isGreedy {
		return
	}
	maxCount := min(sp.maxDrafts, s.maxLength-len(s.tokens)-1)
	drafterAcceptance := sp.drafterAcceptance.estimate(drafterAcceptancePrior)
	if isProbe {
		drafterAcceptance = max(drafterAcceptance, minAcceptance)
	}
	proposal.usesDrafter = drafterAcceptance > lookup.estimateAcceptance(0) && sp.drafter.canDraft(s.sequence)
	if proposal.usesDrafter {
		maxCount = min(maxCount, sp.drafter.maxDepth)
	}
	probability, expectedAccepted := 1.0, 0.0
	for i := range maxCount {
		if proposal.usesDrafter {
			probability *= drafterAcceptance
		} else {
			probability *= lookup.estimateAcceptance(i)
		}
		if probability < minAcceptance {
			return
		}
		expectedAccepted += probability
		proposal.expectedAccepted = append(proposal.expectedAccepted, expectedAccepted)
	}
}

// chooseDepth returns the limit on one sequence's draft tokens that maximizes the predicted throughput.
func (sp *speculator) chooseDepth(scheduled []scheduledSequence, maxDepth int) int {
	baseRows := len(scheduled)
	bestDepth := 0
	bestThroughput := minSpeedup * float64(baseRows) / sp.costs.byRows[baseRows].seconds
	for depth := 1; depth <= maxDepth; depth++ {
		rowCount := baseRows
		expectedTokens := float64(baseRows)
		drafterSteps := 0
		for i := range scheduled {
			proposal := &scheduled[i].proposal
			count := min(depth, len(proposal.expectedAccepted))
			if count == 0 {
				continue
			}
			rowCount += count
			expectedTokens += proposal.expectedAccepted[count-1]
			if proposal.usesDrafter {
				drafterSteps = max(drafterSteps, count)
			}
		}
		if rowCount > sp.maxRows {
			break
		}
		seconds := sp.costs.estimateSeconds(baseRows, rowCount)
		if drafterSteps > 0 && sp.drafter.latency.sampleCount > 1 {
			seconds += float64(drafterSteps) * sp.drafter.latency.seconds
		}
		if throughput := expectedTokens / seconds; throughput > bestThroughput {
			bestDepth = depth
			bestThroughput = throughput
		}
	}
	return bestDepth
}

// allocateDraftBlocks allocates the pages of up to maxCount draft tokens, and a rollback slot for
// each. It returns the number of drafts that fit.
func (sp *speculator) allocateDraftBlocks(s *scheduledSequence, maxCount int) int {
	for count := range maxCount {
		if !sp.kvCache.allocatePages(s.allocation, len(s.tokens)+count+1) {
			return count
		}
		if sp.kvCache.slots != nil {
			slot := sp.kvCache.allocateSlot()
			if slot == noBlock {
				return count
			}
			s.checkpointSlots = append(s.checkpointSlots, slot)
		}
	}
	return maxCount
}

// recordAcceptance updates the drafter's acceptance rate after verification. Prompt lookup keeps its own.
func (sp *speculator) recordAcceptance(s *scheduledSequence, acceptedCount int) {
	if !s.proposal.usesDrafter {
		return
	}
	for i := range min(len(s.choices), len(s.getDrafts())) {
		sp.drafterAcceptance.record(i < acceptedCount)
	}
	sp.lastDrafterStep = sp.costs.stepCount
	if acceptedCount > 0 && sp.drafterAcceptance.estimate(drafterAcceptancePrior) < drafterAcceptancePrior {
		sp.lastDrafterStep -= drafterProbeInterval // the rate may be recovering, so probe again at once
	}
}
