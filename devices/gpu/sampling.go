package gpu

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/sampling"
)

// candidateSampler holds the scratch space for sampling.
type candidateSampler struct {
	sampler    sampling.Sampler
	candidates []codegen.Candidate
	logits     []float32
	adjust     []devices.Adjustment
}

func (p *program) sampleRows(entry *plan.Entry, variant *codegen.Variant, outputs []codegen.Output, rows []devices.Sampling) error {
	c := &p.sampler
	lists := reinterpret[codegen.CandidateList](p.candidateLists.Bytes)
	p.result.Choices = p.result.Choices[:0]
	for i := range rows {
		s := &rows[i]
		list := &lists[i]
		isSampled := outputs[i].RequestOffset != 0
		hasOverflowed := int(list.Count) > len(list.Candidates) // many logits are equal
		switch {
		case !isSampled && outputs[i].CandidateCount > 0 && !hasOverflowed:
			p.result.Choices = append(p.result.Choices, c.sampleCandidates(list, *s))
			continue
		case isSampled && (s.TopLogprobs <= 0 || !hasOverflowed):
			p.result.Choices = append(p.result.Choices, c.readSampledToken(list, s))
			continue
		}
		size := entry.Outputs[abi.OutputLogits].Size()
		c.logits = slices.Grow(c.logits[:0], size)[:size]
		row := p.arena.Add(variant.Outputs[abi.OutputLogits].Offset + 4*i*size)
		if err := errors.Join(p.stream.Download(reinterpret[byte](c.logits), row), p.stream.Synchronize()); err != nil {
			return err
		}
		p.result.Choices = append(p.result.Choices, c.sampler.Sample(c.logits, s))
	}
	return nil
}

// readSampledToken returns the token that the GPU sampled.
func (c *candidateSampler) readSampledToken(list *codegen.CandidateList, s *devices.Sampling) devices.Choice {
	choice := devices.Choice{Token: list.Sampled.Token}
	if choice.Token < 0 || !needsLogprobs(s) {
		return choice
	}
	choice.Logprob = computeLogprob(list, list.Sampled)
	if s.TopLogprobs > 0 {
		choice.Top = c.sampleCandidates(list, devices.Sampling{TopLogprobs: s.TopLogprobs}).Top
	}
	return choice
}

// computeLogprob normalizes a logit over its whole row.
func computeLogprob(list *codegen.CandidateList, candidate codegen.Candidate) float32 {
	return candidate.Logit - list.MaxLogit - float32(math.Log(float64(list.SumExp)))
}

func (c *candidateSampler) sampleCandidates(list *codegen.CandidateList, s devices.Sampling) devices.Choice {
	if list.Finite == 0 {
		return devices.Choice{Token: devices.NonFinite}
	}
	// Sorted by token id, a candidate's index breaks ties as its token id would.
	compareTokens := func(a, b codegen.Candidate) int { return cmp.Compare(a.Token, b.Token) }
	c.candidates = append(c.candidates[:0], list.Candidates[:list.Count]...)
	slices.SortFunc(c.candidates, compareTokens)
	c.candidates = slices.DeleteFunc(slices.Compact(c.candidates), func(a codegen.Candidate) bool { return !isAllowed(s.Mask, a.Token) })
	if len(c.candidates) == 0 {
		return devices.Choice{Token: devices.NoneAllowed}
	}
	c.logits = c.logits[:0]
	for _, candidate := range c.candidates {
		c.logits = append(c.logits, candidate.Logit)
	}
	c.adjust = c.adjust[:0]
	for _, a := range s.Adjust {
		if index, found := slices.BinarySearchFunc(c.candidates, codegen.Candidate{Token: a.Token}, compareTokens); found {
			a.Token = int32(index)
			c.adjust = append(c.adjust, a)
		}
	}
	s.Adjust = c.adjust
	s.Mask = nil
	choice := c.sampler.Sample(c.logits, &s)
	if choice.Token < 0 {
		return choice
	}

	resolveIndex := func(index int32) devices.TokenLogprob {
		candidate := c.candidates[index]
		return devices.TokenLogprob{Token: candidate.Token, Logprob: computeLogprob(list, candidate)}
	}
	sampled := resolveIndex(choice.Token)
	choice.Token = sampled.Token
	if needsLogprobs(&s) {
		choice.Logprob = sampled.Logprob
	}
	for i, top := range choice.Top {
		choice.Top[i] = resolveIndex(top.Token)
	}
	return choice
}
