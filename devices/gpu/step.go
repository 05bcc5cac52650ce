package gpu

import (
	"slices"
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/plan"
)

// The sizes of the step's structs, in 32-bit words.
const (
	headerWords   = int(unsafe.Sizeof(codegen.StepHeader{}) / 4)
	tokenWords    = int(unsafe.Sizeof(codegen.Token{}) / 4)
	sequenceWords = int(unsafe.Sizeof(codegen.Sequence{}) / 4)
	outputWords   = int(unsafe.Sizeof(codegen.Output{}) / 4)
)

// maxStepBytes bounds the size of an encoded step.
func maxStepBytes(m *plan.Model) int {
	vocabulary := 0
	for _, e := range m.Entries {
		if logits := e.Outputs[abi.OutputLogits]; logits != nil {
			vocabulary = max(vocabulary, logits.Size())
		}
	}
	c := m.Config
	pageTableWords := devices.MaxPageTables * (c.Context/devices.PageTokens + 1)
	return 4 * (headerWords + c.MaxTokens*tokenWords + c.MaxSequences*(sequenceWords+pageTableWords) +
		c.MaxOutputs*outputWords + maxSamplingWords(&c, vocabulary))
}

// encodedStep is a batch in the layout of codegen/step.go, with what the host needs to launch it.
type encodedStep struct {
	words     []int32
	wordCount int // in use

	// Views of words.
	tokens    []codegen.Token
	sequences []codegen.Sequence
	outputs   []codegen.Output

	shape codegen.Shape
	// One more than the largest index that the step uses: of the pages of each page table, and of the slots.
	pageExtents      [devices.MaxPageTables]int
	slotExtent       int
	needsCandidates  bool
	adjustmentBudget int // the adjustments that further SamplingRequests may have
}

// encodeStep writes a validated batch to words.
func encodeStep(words []int32, m *plan.Model, entry *plan.Entry, b *devices.Batch) encodedStep {
	tokenCount, outputCount := b.CountRows()
	sequencesOffset := headerWords + tokenCount*tokenWords
	outputsOffset := sequencesOffset + len(b.Sequences)*sequenceWords
	reinterpret[codegen.StepHeader](words)[0] = codegen.StepHeader{
		TokenCount: int32(tokenCount), OutputCount: int32(outputCount), SequenceCount: int32(len(b.Sequences)),
		SequencesOffset: int32(sequencesOffset), OutputsOffset: int32(outputsOffset),
	}
	e := encodedStep{
		words:     words,
		wordCount: outputsOffset + outputCount*outputWords,
		tokens:    reinterpret[codegen.Token](words[headerWords:])[:0:tokenCount],
		sequences: reinterpret[codegen.Sequence](words[sequencesOffset:])[:0:len(b.Sequences)],
		outputs:   reinterpret[codegen.Output](words[outputsOffset:])[:0:outputCount],
		shape:     codegen.Shape{Tokens: tokenCount, Outputs: outputCount, Sequences: len(b.Sequences), Pages: 1},

		adjustmentBudget: maxAdjustments(&m.Config),
	}
	for i := range b.Sequences {
		e.appendSequence(m, entry, &b.Sequences[i])
	}
	for i := range b.Sampling {
		e.requestSampling(&e.outputs[i], &b.Sampling[i], entry.Outputs[abi.OutputLogits].Size())
	}
	return e
}

// appendWords appends variable-length data and returns its offset.
func (e *encodedStep) appendWords(words ...int32) (offset int32) {
	offset = int32(e.wordCount)
	e.wordCount += copy(e.words[e.wordCount:], words)
	return offset
}

func (e *encodedStep) appendSequence(m *plan.Model, entry *plan.Entry, s *devices.Sequence) {
	sequence := codegen.Sequence{FirstToken: int32(len(e.tokens)), TokenCount: int32(len(s.Tokens)), Position: int32(s.Position), Slot: s.StateSlot}
	e.slotExtent = max(e.slotExtent, int(s.StateSlot)+1)
	for i, group := range entry.PagedGroups {
		// Only the pages in [first, end) are uploaded, so the offset is that of the table's virtual start.
		first, end := m.PageRange(s, group)
		pages := s.PageTables[group][first:end]
		sequence.PageTableOffsets[i] = e.appendWords(pages...) - int32(first)
		e.pageExtents[i] = max(e.pageExtents[i], int(slices.Max(pages))+1)
		e.shape.Pages = max(e.shape.Pages, end)
	}
	for i, id := range s.Tokens {
		token := codegen.Token{ID: id, Position: int32(s.Position + i), CheckpointSlot: devices.NoSlot}
		if i < len(s.Checkpoints) {
			token.CheckpointSlot = s.Checkpoints[i]
			e.slotExtent = max(e.slotExtent, int(token.CheckpointSlot)+1)
		}
		for table, group := range entry.PagedGroups {
			token.Pages[table] = s.PageTables[group][token.Position/devices.PageTokens]
		}
		if entry.ReadsMediaLayout {
			token.SpanEnd = int32(s.FindSpanEnd(s.Position + i))
			token.Coordinates = s.Media.GetCoordinates(s.Position + i)
			token.EarlierCoordinates = s.Media.GetCoordinates(s.Position + i + entry.RopeStart)
		}
		if i >= len(s.Tokens)-s.Outputs {
			e.outputs = append(e.outputs, codegen.Output{Token: int32(len(e.tokens)), Sequence: int32(len(e.sequences))})
		}
		e.tokens = append(e.tokens, token)
	}
	e.sequences = append(e.sequences, sequence)
}
