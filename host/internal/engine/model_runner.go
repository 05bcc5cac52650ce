package engine

import (
	"cmp"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// modelRunner turns a schedule into a devices.Batch and runs it, in buffers that it reuses.
type modelRunner struct {
	kvCache      *kvCacheManager
	weightChecks []func() error // Model.CheckWeights of the model and the draft model
	// readsHidden requests the hidden states, which an MTP head takes as input.
	readsHidden    bool
	usesSegmentIDs bool

	batch      devices.Batch
	segmentIDs []float32 // by token row
	sampling   samplingBuilder
	media      mediaInputs
}

func newModelRunner(options *Options, kvCache *kvCacheManager, readsHidden bool) modelRunner {
	r := modelRunner{
		kvCache:        kvCache,
		readsHidden:    readsHidden,
		usesSegmentIDs: options.Model.usesSegmentIDs(),
		batch:          devices.Batch{Entry: abi.EntryMain, Inputs: map[string][]float32{}},
		sampling:       newSamplingBuilder(options.Model.getVocabularySize()),
	}
	if options.Model.Encoder != nil {
		r.media.rowSize = getOutputSize(options.Model.Graph.Entry(abi.EntryImage), abi.OutputMedia)
	}
	for _, model := range []*Model{&options.Model, options.Draft} {
		if model != nil && model.CheckWeights != nil {
			r.weightChecks = append(r.weightChecks, model.CheckWeights)
		}
	}
	return r
}

// execute runs a schedule, and sets each sequence's row indices in the result. The result is valid
// until the program's next step.
func (r *modelRunner) execute(plan schedule) (*devices.Result, error) {
	r.buildBatch(plan)
	result, err := r.kvCache.program.Step(&r.batch)
	return result, cmp.Or(r.checkWeights(), err)
}

func (r *modelRunner) buildBatch(plan schedule) {
	batch := &r.batch
	resetBatch(batch)
	r.segmentIDs = r.segmentIDs[:0]
	r.sampling.reset()
	tokenRow := 0
	needsSampling := false
	for i := range plan.sequences {
		s := &plan.sequences[i]
		s.tokenRow = tokenRow
		s.outputRow = len(batch.Sampling)
		tokenRow += s.tokenCount

		run := r.kvCache.appendToBatch(batch, s.allocation, s.inputTokens[s.position:s.position+s.tokenCount], s.position)
		run.Outputs = s.countOutputs()
		run.Checkpoints = s.checkpointSlots
		for row := range run.Outputs {
			batch.Sampling = append(batch.Sampling, r.sampling.buildRow(&s.sequenceParameters, s.inputTokens[:len(s.tokens)+row]))
		}
		switch {
		case run.Outputs == 0:
		case s.outputName == "":
			batch.Sampling[s.outputRow].Mask = s.constraint.getMask()
			needsSampling = true
		case !slices.Contains(batch.Read, s.outputName):
			batch.Read = append(batch.Read, s.outputName)
		}
		if r.usesSegmentIDs {
			r.appendSegmentIDs(s)
		}
	}
	if !needsSampling {
		batch.Sampling = batch.Sampling[:0]
	}
	if r.usesSegmentIDs {
		batch.Inputs[abi.InputSegment] = r.segmentIDs
	}
	if r.media.rowSize > 0 {
		r.media.fill(batch, plan)
	}
	if r.readsHidden {
		batch.Read = append(batch.Read, abi.OutputHidden)
	}
}

func resetBatch(batch *devices.Batch) {
	batch.Sequences = batch.Sequences[:0]
	batch.Sampling = batch.Sampling[:0]
	batch.Read = batch.Read[:0]
}

func (r *modelRunner) appendSegmentIDs(s *scheduledSequence) {
	for position := s.position; position < s.position+s.tokenCount; position++ {
		segmentID := float32(0)
		if position >= s.queryLength {
			segmentID = 1
		}
		r.segmentIDs = append(r.segmentIDs, segmentID)
	}
}

// probeDevice runs a step of one token. All blocks must be free.
func (r *modelRunner) probeDevice() error {
	allocation, err := r.kvCache.allocateSequence(&r.kvCache.root, 1, 0)
	if err != nil {
		return err
	}
	defer r.kvCache.free(allocation)
	r.kvCache.allocatePages(allocation, 1)
	batch := devices.Batch{Entry: abi.EntryMain}
	r.kvCache.appendToBatch(&batch, allocation, []int32{0}, 0)
	if r.usesSegmentIDs {
		batch.Inputs = map[string][]float32{abi.InputSegment: {0}}
	}
	_, err = r.kvCache.program.Step(&batch)
	return err
}

// changedWeightsError wraps an error of Model.CheckWeights.
type changedWeightsError struct{ error }

func (e changedWeightsError) Unwrap() error { return e.error }

func (r *modelRunner) checkWeights() error {
	for _, check := range r.weightChecks {
		if err := check(); err != nil {
			return changedWeightsError{err}
		}
	}
	return nil
}
