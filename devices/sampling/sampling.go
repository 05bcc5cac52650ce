// Package sampling samples a token from a row of logits, with the parameters of devices.Sampling.
package sampling

import (
	"math"
	"math/bits"
	"slices"

	"github.com/archhost/archhost/devices"
)

var minusInf = float32(math.Inf(-1))

// Sampler holds scratch buffers. Its zero value is ready to use. It is not safe for concurrent use.
type Sampler struct {
	adjusted, topKLogits, weights []float32
	top, boundary                 []candidate
}

// Sample samples one token and does not modify logits. Once the scratch buffers have grown, it allocates only Choice.Top.
func (p *Sampler) Sample(logits []float32, s *devices.Sampling) devices.Choice {
	maxLogit, absMax := getKernels().MaxAndAbsMax(logits)
	if !(absMax <= math.MaxFloat32) {
		return devices.Choice{Token: devices.NonFinite}
	}
	choice := devices.Choice{Token: p.selectToken(logits, maxLogit, s)}
	if choice.Token < 0 || !s.Logprobs && s.TopLogprobs <= 0 {
		return choice
	}
	logTotal := float32(math.Log(p.computeWeights(logits, maxLogit, 1)))
	choice.Logprob = logits[choice.Token] - maxLogit - logTotal
	if s.TopLogprobs > 0 {
		top := p.selectTopK(logits, s.TopLogprobs)
		slices.SortFunc(top, compareCandidates)
		choice.Top = make([]devices.TokenLogprob, len(top))
		for i, c := range top {
			choice.Top[i] = devices.TokenLogprob{Token: c.token, Logprob: c.logit - maxLogit - logTotal}
		}
	}
	return choice
}

func (p *Sampler) selectToken(logits []float32, maxLogit float32, s *devices.Sampling) int32 {
	if len(s.Adjust) > 0 || s.Mask != nil {
		logits = p.applyAdjustments(logits, s)
		maxLogit, _ = getKernels().MaxAndAbsMax(logits)
		if !(maxLogit > minusInf) {
			return devices.NoneAllowed
		}
	}
	if !(s.Temperature > 0) || s.TopK == 1 {
		return int32(findNextAtLeast(logits, 0, maxLogit))
	}
	if s.TopNSigma > 0 {
		logits = p.applyTopNSigma(logits, maxLogit, s.TopNSigma)
	}
	if s.TopK <= 0 || s.TopK >= len(logits) {
		return p.drawToken(logits, maxLogit, s)
	}
	kept := p.selectTopK(logits, s.TopK)
	slices.SortFunc(kept, func(a, b candidate) int { return int(a.token - b.token) }) // ties go to the lower id
	p.topKLogits = p.topKLogits[:0]
	for _, c := range kept {
		p.topKLogits = append(p.topKLogits, c.logit)
	}
	return kept[p.drawToken(p.topKLogits, maxLogit, s)].token
}

// applyAdjustments returns a copy of the logits with the penalties, biases and mask applied.
func (p *Sampler) applyAdjustments(raw []float32, s *devices.Sampling) []float32 {
	logits := append(p.adjusted[:0], raw...)
	p.adjusted = logits
	for _, a := range s.Adjust {
		x := logits[a.Token]
		if x > 0 {
			x = min(x/a.Penalty, math.MaxFloat32)
		} else if x < 0 {
			x = max(x*a.Penalty, -math.MaxFloat32)
		}
		logits[a.Token] = min(x+a.Bias, math.MaxFloat32)
	}
	for start := 0; s.Mask != nil && start < len(logits); start += 32 {
		chunk := logits[start:min(start+32, len(logits))]
		for disallowed := ^s.Mask[start/32] & (1<<len(chunk) - 1); disallowed != 0; disallowed &= disallowed - 1 {
			chunk[bits.TrailingZeros32(disallowed)] = minusInf
		}
	}
	return logits
}

// applyTopNSigma returns a copy of the logits, with −∞ for those more than n standard deviations below maxLogit.
// The deviation is that of the finite logits. The argument may be p.adjusted.
func (p *Sampler) applyTopNSigma(logits []float32, maxLogit, n float32) []float32 {
	var count, sum, sumOfSquares float64
	for _, logit := range logits {
		if logit > minusInf {
			offset := float64(logit) - float64(maxLogit)
			count++
			sum += offset
			sumOfSquares += offset * offset
		}
	}
	mean := sum / count
	threshold := float64(maxLogit) - float64(n)*math.Sqrt(max(0, sumOfSquares/count-mean*mean))
	p.adjusted = append(p.adjusted[:0], logits...)
	for token, logit := range p.adjusted {
		if float64(logit) < threshold {
			p.adjusted[token] = minusInf
		}
	}
	return p.adjusted
}

// computeWeights sets p.weights to exp((logit − maxLogit) × inverseTemperature) and returns their sum.
func (p *Sampler) computeWeights(logits []float32, maxLogit, inverseTemperature float32) float64 {
	p.weights = slices.Grow(p.weights[:0], len(logits))[:len(logits)]
	return getKernels().ExpAndSum(p.weights, logits, maxLogit, inverseTemperature)
}

// drawToken applies top-p, min-p and the temperature, and returns the index that s.Draw selects.
func (p *Sampler) drawToken(logits []float32, maxLogit float32, s *devices.Sampling) int32 {
	cutoff := candidate{token: int32(len(logits)), logit: minusInf}
	if s.TopP > 0 && s.TopP < 1 {
		cutoff = p.findTopPCutoff(logits, maxLogit, s.TopP)
	}
	if threshold := maxLogit + float32(math.Log(float64(min(s.MinP, 1)))); threshold > cutoff.logit {
		cutoff = candidate{token: int32(len(logits)), logit: threshold}
	}
	total := p.computeWeights(logits, maxLogit, min(1/s.Temperature, math.MaxFloat32))
	if cutoff.logit > minusInf {
		split := min(int(cutoff.token)+1, len(logits))
		total = zeroBelow(p.weights[:split], logits, cutoff.logit) +
			zeroBelow(p.weights[split:], logits[split:], math.Nextafter32(cutoff.logit, -minusInf))
	}
	return int32(searchCumulative(p.weights, float64(s.Draw)*total))
}
