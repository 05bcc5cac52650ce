package codegen

import (
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
)

// MaxCandidates is the maximum of Output.CandidateCount.
const MaxCandidates = 256

// CandidateList is the result of top_k_candidates.cuh and sample_row.cuh for one row of logits.
type CandidateList struct {
	Sampled    Candidate // for a SamplingRequest; its token may be a sampling error
	Count      int32     // above len(Candidates) if the list overflowed, and is unusable
	Finite     int32     // 1 if every logit of the row is finite
	MaxLogit   float32
	SumExp     float32 // the row's sum of exp(logit - MaxLogit)
	Candidates [4 * MaxCandidates]Candidate
}

// Candidate is a token with its raw logit.
type Candidate struct {
	Token int32
	Logit float32
}

// SamplingRequest holds the fields of a devices.Sampling for sample_row.cuh.
type SamplingRequest struct {
	MaskOffset int32 // of the bitmask of the allowed tokens that have no adjustment; 0 if that is all tokens
	// The devices.Adjustment of each other allowed token.
	AdjustmentsOffset, AdjustmentCount int32

	TopK                                               int32 // 1 is greedy
	TopNSigma, TopP, LogMinP, InverseTemperature, Draw float32
}

func formatCandidateList() string {
	return fmt.Sprintf("constexpr int NON_FINITE = %d, NONE_ALLOWED = %d;\n", devices.NonFinite, devices.NoneAllowed) +
		formatStruct[Candidate]() + formatStruct[CandidateList]() + formatStruct[devices.Adjustment]() + formatStruct[SamplingRequest]()
}

func (g *generator) buildTopKCandidates(logits *plan.Node) (*Launch, error) {
	const threads = 1024
	w := g.newKernelWriter("sampling", threads, 1)
	w.includeHeader("top_k_candidates")
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("if (block_idx_x() >= step.output_count) return;")
	output := w.declareVariable("step.output(block_idx_x())")
	row := w.declareVariable("row_pointer<float, %d>(%s, block_idx_x())", logits.Size(), w.nodeAddress(logits))
	list := w.declareVariable("(CandidateList*)%s + block_idx_x()", w.addArgument(Arg{CandidateLists: true}))
	w.writeLine("if (%s.candidate_count > 0) top_k_candidates<%d>(step, %[1]s, %[3]s, %s, %s, %s, %s);", output, logits.Size(), row, list,
		w.allocateShared("float", 4*threads), w.allocateShared("float", 3*4*w.warpCount()), w.allocateShared("int", 4))
	selector := w.declareRadixSelector()
	w.includeHeader("sample_row")
	w.writeLine("if (%s.request_offset) RowSampler<%d>{step, *(const SamplingRequest*)step.words(%[1]s.request_offset), %[3]s, %s}.sample(&%s->sampled);",
		output, logits.Size(), row, selector, list)
	return w.build(gridPerRow(abi.OutputRows, 1))
}
