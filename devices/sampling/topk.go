package sampling

import (
	"cmp"
	"math"
)

type candidate struct {
	token         int32
	logit, weight float32
}

// compareCandidates orders by descending logit, then by ascending token id.
func compareCandidates(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.logit, a.logit), cmp.Compare(a.token, b.token))
}

// findTopPCutoff returns the lowest-probability token that top-p keeps. It builds a histogram of the weights
// by their leading bits, so that only the boundary bin needs a selection pass.
func (p *Sampler) findTopPCutoff(logits []float32, maxLogit, topP float32) candidate {
	const shift = 19 // 16 bins to a power of two
	mass := float64(topP) * p.computeWeights(logits, maxLogit, 1)
	var bins [1 << (31 - shift)]float64
	for _, w := range p.weights {
		bins[math.Float32bits(w)>>shift%uint32(len(bins))] += float64(w)
	}
	boundary, remainingMass := uint32(0), mass
	for bin := int(math.Float32bits(1) >> shift); bin >= 0 && remainingMass > 0; bin-- {
		if bins[bin] > 0 {
			boundary = uint32(bin)
			mass = remainingMass
			remainingMass = remainingMass - bins[bin]
		}
	}
	p.boundary = p.boundary[:0]
	for i, w := range p.weights {
		if math.Float32bits(w)>>shift == boundary {
			p.boundary = append(p.boundary, candidate{int32(i), logits[i], w})
		}
	}
	kept := selectByMass(p.boundary, mass)
	return kept[len(kept)-1]
}

// selectTopK returns the k allowed tokens with the largest logits, unsorted. It collects tokens above a threshold;
// at 2k candidates it keeps the top k and raises the threshold, so that most logits are only scanned.
func (p *Sampler) selectTopK(logits []float32, k int) []candidate {
	k = min(k, len(logits))
	kept, threshold := p.top[:0], float32(-math.MaxFloat32)
	for i := findNextAtLeast(logits, 0, threshold); i < len(logits); i = findNextAtLeast(logits, i+1, threshold) {
		kept = append(kept, candidate{int32(i), logits[i], 1})
		if len(kept) == 2*k {
			kept = selectByMass(kept, float64(k))
			threshold = math.Nextafter32(kept[k-1].logit, float32(math.Inf(1)))
		}
	}
	p.top = kept
	return selectByMass(kept, float64(k))
}

// selectByMass is a weighted quickselect: it reorders c and returns the smallest set of top candidates whose
// weights sum to at least mass, with the lowest-ranked one last.
func selectByMass(c []candidate, mass float64) []candidate {
	lo, hi := 0, len(c) // c[:lo] is selected, and c[hi:] is rejected
	for seed := uint32(1); hi-lo > 1; {
		seed = seed*1664525 + 1013904223
		pivotIndex := lo + int(uint64(seed)*uint64(hi-lo)>>32)
		pivot := c[pivotIndex]
		c[pivotIndex] = c[hi-1]
		split, massBefore := lo, 0.0
		for i := lo; i < hi-1; i++ {
			if x := c[i]; x.logit > pivot.logit || x.logit == pivot.logit && x.token < pivot.token {
				c[i] = c[split]
				c[split] = x
				massBefore += float64(x.weight)
				split++
			}
		}
		c[hi-1] = c[split]
		c[split] = pivot
		switch massThrough := massBefore + float64(pivot.weight); {
		case massBefore >= mass && split > lo:
			hi = split
		case massThrough >= mass:
			return c[:split+1]
		default:
			lo = split + 1
			mass = mass - massThrough
		}
	}
	return c[:hi]
}
