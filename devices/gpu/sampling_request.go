package gpu

import (
	"math"
	"unsafe"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
)

const (
	requestWords    = int(unsafe.Sizeof(codegen.SamplingRequest{}) / 4)
	adjustmentWords = int(unsafe.Sizeof(devices.Adjustment{}) / 4)
)

// countCandidates returns how many of the top allowed tokens serve a row, or 0 if it needs all logits.
func countCandidates(s *devices.Sampling) int {
	topK := s.CountCandidates()
	// Each adjusted token can drop out of the top k, and so admit another.
	count := max(topK+len(s.Adjust), s.TopLogprobs)
	if topK == 0 || topK > codegen.MaxCandidates || count > codegen.MaxCandidates || s.Mask != nil && s.TopLogprobs > 0 {
		return 0
	}
	return count
}

func needsLogprobs(s *devices.Sampling) bool { return s.Logprobs || s.TopLogprobs > 0 }

func isAllowed(mask []uint32, token int32) bool {
	return mask == nil || mask[token/32]>>(token%32)&1 == 1
}

func countMaskWords(vocabulary int) int { return (vocabulary + 31) / 32 }

// maxSamplingWords bounds the variable-length data of a step's output rows.
func maxSamplingWords(c *devices.Config, vocabulary int) int {
	return c.MaxOutputs*(countMaskWords(vocabulary)+max(requestWords, codegen.MaxCandidates)) + adjustmentWords*maxAdjustments(c)
}

// maxAdjustments bounds the adjustments in all SamplingRequests of a step.
func maxAdjustments(c *devices.Config) int { return 8192 * max(c.MaxSequences, 8) }

// requestSampling fills output's sampling fields. If a short list of candidates contains every token that can be
// sampled, the host samples from that list. Otherwise the GPU samples, and lists only the top tokens for log
// probabilities. A row that is beyond the limits of both requests nothing, and is downloaded.
func (e *encodedStep) requestSampling(output *codegen.Output, s *devices.Sampling, vocabulary int) {
	switch {
	case countCandidates(s) > 0:
		e.requestCandidates(output, s, vocabulary)
	case len(s.Adjust) <= e.adjustmentBudget && s.TopLogprobs <= codegen.MaxCandidates:
		e.adjustmentBudget -= len(s.Adjust)
		output.RequestOffset = e.appendSamplingRequest(s, vocabulary)
		if needsLogprobs(s) {
			output.CandidateCount = int32(max(s.TopLogprobs, 1))
		}
	default:
		return
	}
	e.needsCandidates = true
	if needsLogprobs(s) {
		output.NeedsSumExp = 1
	}
}

func (e *encodedStep) requestCandidates(output *codegen.Output, s *devices.Sampling, vocabulary int) {
	output.CandidateCount = int32(countCandidates(s))
	if s.Mask != nil {
		output.MaskOffset = e.appendMask(s.Mask, vocabulary)
	}
	output.AdjustedOffset = int32(e.wordCount)
	output.AdjustedCount = int32(len(s.Adjust))
	for _, a := range s.Adjust {
		e.appendWords(a.Token)
	}
}

// appendMask appends a bitmask of allowed tokens. A nil mask allows all.
func (e *encodedStep) appendMask(mask []uint32, vocabulary int) (offset int32) {
	if mask != nil {
		return e.appendWords(reinterpret[int32](mask)[:countMaskWords(vocabulary)]...)
	}
	offset = int32(e.wordCount)
	e.wordCount += countMaskWords(vocabulary)
	for i := int(offset); i < e.wordCount; i++ {
		e.words[i] = -1
	}
	return offset
}

func (e *encodedStep) appendSamplingRequest(s *devices.Sampling, vocabulary int) (offset int32) {
	request := codegen.SamplingRequest{
		TopK: int32(min(s.TopK, vocabulary)), TopNSigma: s.TopNSigma, TopP: s.TopP, Draw: s.Draw,
		LogMinP:            float32(math.Log(float64(min(s.MinP, 1)))),
		InverseTemperature: min(1/s.Temperature, math.MaxFloat32),
	}
	if !(s.Temperature > 0) {
		request.TopK = 1
	}
	if s.Mask != nil || len(s.Adjust) > 0 {
		request.MaskOffset = e.appendMask(s.Mask, vocabulary)
	}
	request.AdjustmentsOffset = int32(e.wordCount)
	for i, a := range s.Adjust {
		if isAllowed(s.Mask, a.Token) {
			e.words[request.MaskOffset+a.Token/32] &^= 1 << (a.Token % 32)
			e.appendWords(reinterpret[int32](s.Adjust[i : i+1])...)
			request.AdjustmentCount++
		}
	}
	offset = int32(e.wordCount)
	reinterpret[codegen.SamplingRequest](e.words[offset:])[0] = request
	e.wordCount += requestWords
	return offset
}
