package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// drafter produces draft tokens with a network: either the model's multi-token prediction (MTP) head,
// which is its draft entry point, or a draft model. An MTP head reads the model's hidden states, and
// its KV cache is part of the sequence's allocation. A draft model has its own kvCacheManager.
//
// It may lag behind a sequence by maxDraftLag tokens, so that it costs little while unused.
// The methods that the scheduler calls accept a nil drafter.
type drafter struct {
	kvCache        *kvCacheManager // the model's, for an MTP head
	hiddenSize     int             // 0 for a draft model
	vocabularySize int32           // the smaller of the two networks'
	contextLength  int
	maxBatchTokens int
	maxDepth       int // draft tokens for one sequence in a step
	now            func() time.Time
	latency        latencyEstimate

	// The batch being built.
	batch              devices.Batch
	tokens             []int32
	hiddenStates       []float32            // [len(tokens), hiddenSize]
	active, continuing []*scheduledSequence // buffers of generateDrafts
}

// maxDraftLag is the backlog, in tokens, at which catchUp runs the drafter for a sequence.
const maxDraftLag = 64

// drafterState is the drafter's state for one running sequence.
type drafterState struct {
	// allocation is nil if the sequence does not use the drafter. For an MTP head it is the sequence's own.
	allocation    *allocation
	computedCount int // tokens that the drafter has computed

	// hiddenStates has the model's hidden states from position computedCount-1 on: the MTP head's input.
	hiddenStates []float32
	// lastHiddenState is the MTP head's own output at its latest draft token.
	lastHiddenState []float32
	// scratchSlot is the copy of a draft model's recurrent state that draft tokens advance.
	scratchSlot int32
}

// newDrafter prefers a draft model to an MTP head. It returns nil if there is neither.
func newDrafter(options *Options, kvCache *kvCacheManager, now func() time.Time) *drafter {
	model := cmp.Or(options.Draft, &options.Model)
	if options.MaxDraft == 0 || options.Draft == nil && !model.hasOutput(abi.EntryDraft, abi.OutputLogits) {
		return nil
	}
	d := &drafter{
		kvCache:        kvCache,
		vocabularySize: int32(min(model.getVocabularySize(), options.Model.getVocabularySize())),
		contextLength:  model.Config.Context,
		maxBatchTokens: model.Config.GetMaxTokens(abi.EntryMain),
		maxDepth:       options.MaxDraft,
		now:            now,
		batch:          devices.Batch{Entry: abi.EntryMain, Inputs: map[string][]float32{}},
	}
	if options.Draft != nil {
		d.kvCache = newKVCacheManager(model)
		return d
	}
	d.batch.Entry = abi.EntryDraft
	d.maxBatchTokens = model.Config.GetMaxTokens(abi.EntryDraft)
	d.hiddenSize = getMTPHiddenSize(model.Graph)
	if !model.hasOutput(abi.EntryDraft, abi.OutputHidden) {
		d.maxDepth = 1 // a second draft token would need the head's own hidden state
	}
	return d
}

func (d *drafter) isMTP() bool        { return d != nil && d.hiddenSize > 0 }
func (d *drafter) isDraftModel() bool { return d != nil && d.hiddenSize == 0 }

// start sets up a sequence that was just admitted. If a draft model has no memory for it, it runs without.
func (d *drafter) start(s *sequence) error {
	state := &s.drafts.drafter
	*state = drafterState{scratchSlot: noBlock}
	if d.isMTP() {
		state.allocation = s.allocation
		state.computedCount = s.computedCount
		// The prefix cache has no hidden state for the previous position. Zeros only make drafts slightly worse.
		state.hiddenStates = make([]float32, d.hiddenSize)
		return nil
	}
	if d == nil || s.drafts.lookup == nil || len(s.tokens) >= d.contextLength {
		return nil
	}
	hit := &d.kvCache.root
	if !s.NoCache {
		hit, _ = d.kvCache.findLongestHit(s.getCacheKey(), s.serial)
	}
	var err error
	state.allocation, err = d.kvCache.allocateSequence(hit, len(s.tokens), 0)
	state.computedCount = hit.end
	if errors.Is(err, devices.ErrOutOfMemory) {
		return nil
	}
	return err
}

// cacheFinalState adds a draft model's blocks to its prefix cache, before stop.
func (d *drafter) cacheFinalState(s *sequence, condition hitCondition) {
	state := &s.drafts.drafter
	if d.isDraftModel() && state.allocation != nil && !s.NoCache && d.kvCache.isCachingEnabled() {
		// condition is for the position s.computedCount, and the draft model may lag behind that.
		backlog := s.tokens[min(state.computedCount, s.computedCount):s.computedCount]
		condition.suffix = slices.Concat(backlog, condition.suffix)
		state.allocation.computedCount = state.computedCount
		d.kvCache.cacheFinalState(state.allocation, s.getCacheKey(), condition)
	}
}

// stop frees the drafter's state for a sequence.
func (d *drafter) stop(s *sequence) {
	state := &s.drafts.drafter
	if d.isDraftModel() && state.allocation != nil {
		d.kvCache.slots.decRef(state.scratchSlot)
		d.kvCache.free(state.allocation)
	}
	*state = drafterState{}
}

func (d *drafter) resetPrefixCache() {
	if d.isDraftModel() {
		d.kvCache.evictAll()
	}
}

// saveHiddenStates keeps rowCount hidden states of a step's result, from firstRow on, for an MTP head.
func (d *drafter) saveHiddenStates(s *sequence, result *devices.Result, firstRow, rowCount int) {
	if d.isMTP() && rowCount > 0 {
		rows := result.Outputs[abi.OutputHidden][firstRow*d.hiddenSize : (firstRow+rowCount)*d.hiddenSize]
		s.drafts.drafter.hiddenStates = append(s.drafts.drafter.hiddenStates, rows...)
	}
}

// getFirstUncomputed returns the first position at which any step may still write the sequence's allocation.
func (d *drafter) getFirstUncomputed(s *sequence) int {
	if d.isMTP() {
		return min(s.computedCount, s.drafts.drafter.computedCount)
	}
	return s.computedCount
}

// canDraft reports whether the drafter can catch up with a sequence in one step.
func (d *drafter) canDraft(s *sequence) bool {
	lag := len(s.tokens) - s.drafts.drafter.computedCount
	return s.drafts.drafter.allocation != nil && lag > 0 && lag <= min(2*maxDraftLag, d.maxBatchTokens)
}

// completeMTPRows computes the MTP head's missing KV cache rows, before the prefix cache shares them.
func (d *drafter) completeMTPRows(s *sequence) error {
	for d.isMTP() && s.drafts.drafter.computedCount < s.computedCount {
		d.resetBatch()
		d.addBacklog(s, s.computedCount)
		if _, err := d.runBatch(); err != nil {
			return err
		}
	}
	return nil
}

// catchUp computes the backlog of the sequences that are too far ahead. A draft model runs at most one
// step here and the rest later, so that a long prompt stalls no other sequence.
func (d *drafter) catchUp(running []*sequence) error {
	for d != nil {
		d.resetBatch()
		for _, s := range running {
			state := &s.drafts.drafter
			if state.allocation != nil && s.computedCount-state.computedCount >= min(maxDraftLag, d.maxBatchTokens/2+1) {
				d.addBacklog(s, s.computedCount)
			}
		}
		if len(d.batch.Sequences) == 0 {
			break
		}
		if _, err := d.runBatch(); err != nil || d.isDraftModel() {
			return err
		}
	}
	return nil
}

// generateDrafts adds up to proposal.draftCount greedy draft tokens to each sequence, one a step.
func (d *drafter) generateDrafts(requests []*scheduledSequence) error {
	d.resetBatch()
	d.active = d.active[:0]
	for _, s := range requests {
		lag := len(s.tokens) - s.drafts.drafter.computedCount
		if len(d.tokens)+lag <= d.maxBatchTokens && d.addBacklog(s.sequence, len(s.tokens)) {
			d.requestDraft(s)
		}
	}
	for len(d.active) > 0 {
		if err := d.runDraftStep(); err != nil {
			return err
		}
		d.resetBatch()
		d.active = d.active[:0]
		for _, s := range d.continuing {
			if err := d.addLatestDraft(s); err != nil {
				return err
			}
		}
	}
	return nil
}

// requestDraft makes the last sequence of the batch, which is s, sample a token.
func (d *drafter) requestDraft(s *scheduledSequence) {
	d.batch.Sequences[len(d.batch.Sequences)-1].Outputs = 1
	d.batch.Sampling = append(d.batch.Sampling, devices.Sampling{})
	d.active = append(d.active, s)
}

// runDraftStep adds one draft token to each active sequence, and lists in continuing those that need more.
func (d *drafter) runDraftStep() error {
	if d.isMTP() && d.maxDepth > 1 {
		d.batch.Read = append(d.batch.Read, abi.OutputHidden)
	}
	startTime := d.now()
	result, err := d.runBatch()
	if err != nil {
		return err
	}
	if len(d.tokens) <= 4*len(d.active) { // a step with a long backlog is not representative
		d.latency.addSample(d.now().Sub(startTime))
	}
	d.continuing = d.continuing[:0]
	endRow := 0
	for i, s := range d.active {
		endRow += len(d.batch.Sequences[i].Tokens)
		token := result.Choices[i].Token
		if token < 0 || token >= d.vocabularySize {
			continue
		}
		s.addDraft(token)
		if len(s.getDrafts()) < s.proposal.draftCount {
			hiddenState := result.Outputs[abi.OutputHidden][(endRow-1)*d.hiddenSize : endRow*d.hiddenSize]
			s.drafts.drafter.lastHiddenState = append(s.drafts.drafter.lastHiddenState[:0], hiddenState...)
			d.continuing = append(d.continuing, s)
		}
	}
	return nil
}

func (d *drafter) resetBatch() {
	resetBatch(&d.batch)
	d.tokens = d.tokens[:0]
	d.hiddenStates = d.hiddenStates[:0]
}

func (d *drafter) runBatch() (*devices.Result, error) {
	if d.isMTP() {
		d.batch.Inputs[abi.OutputHidden] = d.hiddenStates
	}
	return d.kvCache.program.Step(&d.batch)
}

// addBacklog adds the tokens of s that the drafter has not computed, up to position end or until
// the batch is full. It reports whether it added any. A draft model that runs out of memory or of
// context stops serving s.
func (d *drafter) addBacklog(s *sequence, end int) bool {
	state := &s.drafts.drafter
	start := state.computedCount
	end = min(end, start+d.maxBatchTokens-len(d.tokens))
	if end == start {
		return false
	}
	if d.isDraftModel() {
		d.kvCache.freeOutsideWindow(state.allocation, start)
		if end > d.contextLength || !d.kvCache.allocatePages(state.allocation, end) {
			d.cacheFinalState(s, hitCondition{owner: s.serial})
			d.stop(s)
			return false
		}
	}
	valueCount := (end - start) * d.hiddenSize
	d.addTokens(state, s.tokens[start:end], start, state.hiddenStates[:valueCount])
	state.hiddenStates = slices.Delete(state.hiddenStates, 0, valueCount)
	state.computedCount = end
	return true
}

// addLatestDraft adds the latest draft token of s to the batch, if there is memory for it.
func (d *drafter) addLatestDraft(s *scheduledSequence) error {
	state, kvCache := &s.drafts.drafter, d.kvCache
	length := len(s.inputTokens)
	if d.isDraftModel() && (length > d.contextLength || !kvCache.allocatePages(state.allocation, length)) {
		return nil
	}
	isRecurrent := d.isDraftModel() && kvCache.slots != nil
	if isRecurrent && len(s.getDrafts()) == 1 {
		kvCache.slots.decRef(state.scratchSlot)
		state.scratchSlot = state.allocation.slot
		kvCache.slots.incRef(state.scratchSlot)
		if ok, err := kvCache.copyOnWrite(kvCache.slots, &state.scratchSlot, kvCache.allocateSlot()); !ok {
			return err
		}
	}
	run := d.addTokens(state, s.inputTokens[length-1:], length-1, state.lastHiddenState)
	if isRecurrent {
		run.StateSlot = state.scratchSlot
	}
	d.requestDraft(s)
	return nil
}

func (d *drafter) addTokens(state *drafterState, tokens []int32, position int, hiddenStates []float32) *devices.Sequence {
	firstRow := len(d.tokens)
	for _, token := range tokens {
		d.tokens = append(d.tokens, min(token, d.vocabularySize-1)) // the vocabularies can differ in padding
	}
	d.hiddenStates = append(d.hiddenStates, hiddenStates...)
	return d.kvCache.appendToBatch(&d.batch, state.allocation, d.tokens[firstRow:], position)
}
