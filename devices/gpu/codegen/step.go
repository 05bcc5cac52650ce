package codegen

import (
	"fmt"
	"sync"

	"github.com/archhost/archhost/devices"
)

// This file declares the step layout, for both the host's encoder and the kernels. A step is:
//
//	StepHeader, [TokenCount]Token, [SequenceCount]Sequence, [OutputCount]Output, variable-length data
//
// Fields named ...Offset count 32-bit words from the start of the step.

// StepHeader is the start of a step.
type StepHeader struct {
	TokenCount, OutputCount, SequenceCount int32
	SequencesOffset, OutputsOffset         int32
}

// Token describes one token row.
type Token struct {
	ID, Position   int32
	CheckpointSlot int32                        // receives the recurrent state after this token, or is devices.NoSlot
	Pages          [devices.MaxPageTables]int32 // the page that holds Position, by plan.State.PageTable

	// The rest is set only with plan.Entry.ReadsMediaLayout.
	SpanEnd int32 // see devices.Sequence.FindSpanEnd
	// Those of this token, and of the one at Position + plan.Entry.RopeStart.
	Coordinates, EarlierCoordinates devices.Coordinates
}

// Sequence describes one sequence's token rows.
type Sequence struct {
	FirstToken, TokenCount int32
	Position               int32 // of the first token
	Slot                   int32 // of the recurrent state
	PageTableOffsets       [devices.MaxPageTables]int32
}

// Output describes one output row, and what sampling needs from its logits.
type Output struct {
	Token, Sequence int32 // indices in the step
	CandidateCount  int32 // k of the top-k candidates; 0 for none
	NeedsSumExp     int32 // 1 if CandidateList.SumExp is needed, for log probabilities
	MaskOffset      int32 // of the bitmask of allowed tokens; 0 for none
	// The ids of the tokens with a penalty or a bias, which are always candidates.
	AdjustedOffset, AdjustedCount int32
	RequestOffset                 int32 // of a SamplingRequest; 0 if the host samples from the candidates
}

// ArgumentsHeader is the start of every kernel's parameter. The addresses of Launch.Args follow it.
type ArgumentsHeader struct {
	Step      uint64 `c:"const Step*"`
	Timestamp uint64 `c:"u64*"` // receives the time at which the kernel's inputs were ready; 0 unless profiling
	Splits    uint64 // the split-K count of a GEMM's last wave, the KV split count for merge_states, or the indexer's first tile
}

var formatStepLayout = sync.OnceValue(func() string {
	return fmt.Sprintf("constexpr int PAGE_TOKENS = %d;\nstruct Step;\n", devices.PageTokens) +
		formatStruct[StepHeader]() + formatStruct[Token]() + formatStruct[Sequence]() + formatStruct[Output]() + formatStruct[ArgumentsHeader]()
})
