package quant

import (
	"math"
	"math/bits"
)

// quantizer chooses the codes and scales of a format by least squares.
//
// It quantizes each group of weights with several candidate ranges. Three sums over the codes then give
// each candidate's optimal scale and minimum, and their squared error, without a second pass.
type quantizer struct {
	groupWeights int
	low, high    int32 // the codes' range
	// maxSubScale is the sub-scale of the group with the largest range. It is 0 for a format without sub-scales.
	maxSubScale float32
	candidates  []rangeMargin
	// Entry i of these is for the code q nearest to i − 128: a look-up clamps and converts without a branch.
	values     [256]float32
	packedSums [256]uint32 // q − low in the low half and q² in the high one, so that one addition sums both
}

func newQuantizer(groupWeights int, low, high int32, maxSubScale float32, candidates ...rangeMargin) *quantizer {
	f := &quantizer{groupWeights: groupWeights, low: low, high: high, maxSubScale: maxSubScale, candidates: candidates}
	for i := range int32(256) {
		q := min(max(i-128, low), high)
		f.values[i] = float32(q)
		f.packedSums[i] = uint32(q-low) | uint32(q*q)<<16
	}
	return f
}

func (f *quantizer) hasMinimums() bool { return f.low == 0 }

func (f *quantizer) hasSubScales() bool { return f.maxSubScale != 0 }

// rangeMargin is the distance, in quantization steps, by which a group's range extends past the first and the
// last code. A format without minimums maps the weight of largest magnitude to the first code.
type rangeMargin struct{ first, last float32 }

// The candidates of the K-quants were selected greedily, by their error reduction on a trained model's weights.
var quantizers = map[Type]*quantizer{
	Q40: newQuantizer(32, -8, 7, 0, rangeMargin{}),
	Q50: newQuantizer(32, -16, 15, 0, rangeMargin{}),
	Q41: newQuantizer(32, 0, 15, 0, rangeMargin{}),
	Q51: newQuantizer(32, 0, 31, 0, rangeMargin{}),
	Q4K: newQuantizer(32, 0, 15, 63, []rangeMargin{{0.2, 0.2}, {0.5, -0.1}, {-0.1, 0.4}, {-0.6, 0.3}, {0, -0.6}, {}}...),
	Q5K: newQuantizer(32, 0, 31, 63, []rangeMargin{{0.1, 0.1}, {0.3, -0.6}, {-0.2, 0.3}, {0.3, -0.1}, {-0.6, 0.1}}...),
	Q6K: newQuantizer(16, -32, 31, -128, []rangeMargin{{}, {-1, 0}, {-2, 0}, {-3, 0}}...),
}

// superBlockWeights is the number of weights quantized together: one block with sub-scales, or several without.
const superBlockWeights = 256

// superBlock holds quantized weights before packing. Weight i of group g is params[g].scale*(codes[i]+low) -
// params[g].min, where low is the smallest code. With sub-scales, scale is d*scales[g] and min is dmin*mins[g].
type superBlock struct {
	params       [16]affineParams
	codes        [superBlockWeights]uint8
	d, dmin      float32
	scales, mins [16]uint8
	groups       [16]groupSearch
}

// groupSearch is the search state of one group.
type groupSearch struct {
	first, last   float32     // the weights for the first and the last code
	mapping       codeMapping // of the current candidate
	current, best groupSums
	loss          float32 // of the best candidate
}

// codeMapping maps a weight x to the code nearest to inverseScale*x + offset.
type codeMapping struct{ inverseScale, offset float32 }

// affineParams maps a code q to the weight scale*q - min.
type affineParams struct{ scale, min float32 }

// groupSums holds the totals over a group of its weights x and codes q.
type groupSums struct{ n, x, q, qq, qx float32 }

// loss returns the squared error of the parameters, minus the constant Σ x².
func (s *groupSums) loss(params affineParams) float32 {
	return params.scale*(params.scale*s.qq-2*(s.qx+params.min*s.q)) + params.min*(s.n*params.min+2*s.x)
}

func (f *quantizer) fit(b *superBlock, x []float32) {
	f.searchParams(b, x)
	if !f.hasSubScales() {
		return // the codes of the only candidate are final
	}
	groups := len(x) / f.groupWeights
	var maxParams affineParams
	for _, params := range b.params[:groups] {
		if abs(params.scale) > abs(maxParams.scale) {
			maxParams.scale = params.scale
		}
		maxParams.min = max(maxParams.min, params.min)
	}
	b.d = roundF16(maxParams.scale / f.maxSubScale)
	b.dmin = roundF16(maxParams.min / f.maxSubScale)
	for g := range groups {
		b.params[g] = f.quantizeSubScale(b, g, b.params[g], &b.groups[g].best)
	}
	for g := range groups {
		f.roundToCodes(x[g*f.groupWeights:][:f.groupWeights], b.params[g], b.codes[g*f.groupWeights:])
	}
}

// searchParams finds the best parameters for each group, and leaves the last candidate's codes in b. Each
// phase loops over all the groups, so that their division latencies overlap.
func (f *quantizer) searchParams(b *superBlock, x []float32) {
	n := f.groupWeights
	groups := b.groups[:len(x)/n]
	for i := range groups {
		g := &groups[i]
		g.current.n = float32(n)
		if !f.hasMinimums() {
			g.first = findSignedAbsMax(x[i*n:][:n])
			continue
		}
		g.first, g.last, g.current.x = findMinMaxSum(x[i*n:][:n])
		if f.hasSubScales() {
			g.first = min(g.first, 0) // sub-minimums have no sign
		}
	}
	for candidateIndex, margin := range f.candidates {
		for i := range groups {
			g := &groups[i]
			if f.hasMinimums() {
				inverseScale := (float32(f.high) + margin.first + margin.last) * inverse(g.last-g.first)
				g.mapping = codeMapping{inverseScale, -g.first*inverseScale - margin.first}
			} else {
				g.mapping = codeMapping{inverseScale: (float32(f.low) - margin.first) * inverse(g.first)}
			}
		}
		for i := range groups {
			g := &groups[i]
			packedSum, qx := f.quantizeAndSum(x[i*n:][:n], g.mapping, b.codes[i*n:])
			g.current.q = float32(int32(packedSum&0xffff) + f.low*int32(n))
			g.current.qq = float32(int32(packedSum >> 16))
			g.current.qx = qx
		}
		for i := range groups {
			g := &groups[i]
			params := f.solveLeastSquares(&g.current)
			if loss := g.current.loss(params); candidateIndex == 0 || loss < g.loss {
				b.params[i] = params
				g.best = g.current
				g.loss = loss
			}
		}
	}
}

// findSignedAbsMax returns the weight of largest magnitude, the negative one on a tie. len(x) must be a multiple of 4.
func findSignedAbsMax(x []float32) float32 {
	key := func(v float32) uint32 { return bits.RotateLeft32(math.Float32bits(v), 1) } // the sign becomes the lowest bit
	var maxKey uint32
	for ; len(x) >= 4; x = x[4:] {
		maxKey = max(maxKey, max(max(key(x[0]), key(x[1])), max(key(x[2]), key(x[3]))))
	}
	return math.Float32frombits(bits.RotateLeft32(maxKey, -1))
}

// findMinMaxSum returns the minimum, the maximum and the sum of x.
func findMinMaxSum(x []float32) (minValue, maxValue, total float32) {
	low, high := int32(math.MaxInt32), int32(math.MinInt32)
	for _, v := range x {
		key := toOrderedInt(int32(math.Float32bits(v)))
		low = min(low, key)
		high = max(high, key)
		total = total + v
	}
	return math.Float32frombits(uint32(toOrderedInt(low))), math.Float32frombits(uint32(toOrderedInt(high))), total
}

// quantizeAndSum writes each weight's code, and returns the sum of their packedSums entries and Σ q x. The
// mapped weights must be within a few steps of the code range.
func (f *quantizer) quantizeAndSum(x []float32, g codeMapping, codes []uint8) (packedSum uint32, qx float32) {
	inverseScale, offset := g.inverseScale, g.offset+128.5 // truncating then rounds
	codes = codes[:len(x)]
	for i := 0; i < len(x)-1; i += 2 {
		u, v := x[i], x[i+1]
		a := uint8(int32(u*inverseScale + offset))
		b := uint8(int32(v*inverseScale + offset))
		s, t := f.packedSums[a], f.packedSums[b]
		packedSum = packedSum + s + t
		qx = qx + (u*f.values[a] + v*f.values[b])
		codes[i] = uint8(s)
		codes[i+1] = uint8(t)
	}
	return packedSum, qx
}

// solveLeastSquares returns the parameters that minimize the squared error for a group's codes.
func (f *quantizer) solveLeastSquares(s *groupSums) affineParams {
	if f.hasMinimums() {
		scale := (s.n*s.qx - s.q*s.x) * inverse(s.n*s.qq-s.q*s.q)
		if params := (affineParams{scale, (scale*s.q - s.x) / s.n}); params.min >= 0 || !f.hasSubScales() {
			return params
		}
	}
	return affineParams{scale: s.qx * inverse(s.qq)}
}

// quantizeSubScale selects the integer sub-scale and sub-minimum that minimize the error of group g's codes.
func (f *quantizer) quantizeSubScale(b *superBlock, g int, ideal affineParams, s *groupSums) (best affineParams) {
	lower := min(f.maxSubScale, 0)
	upper := max(f.maxSubScale, -f.maxSubScale-1)
	below := float32(math.Floor(float64(ideal.scale * inverse(b.d))))
	for i := range 2 {
		scale := min(max(below+float32(i), lower), upper)
		minimum := float32(0)
		if f.hasMinimums() {
			minimum = (b.d*scale*s.q - s.x) / s.n * inverse(b.dmin)
			minimum = min(max(float32(math.Floor(float64(minimum+0.5))), 0), upper)
		}
		if params := (affineParams{b.d * scale, b.dmin * minimum}); i == 0 || s.loss(params) < s.loss(best) {
			best = params
			b.scales[g] = uint8(int32(scale))
			b.mins[g] = uint8(int32(minimum))
		}
	}
	return best
}

// roundToCodes writes each weight's nearest code, as an offset from the smallest code.
func (f *quantizer) roundToCodes(x []float32, params affineParams, codes []uint8) {
	// Adding 1.5 × 2²³ leaves the nearest integer in the low bits, where it is cheap to clamp.
	const roundingBias, roundingBiasBits = 3 << 22, 0x4b400000
	inverseScale := inverse(params.scale)
	low := roundingBiasBits + f.low
	high := roundingBiasBits + f.high
	codes = codes[:len(x)]
	for i, v := range x {
		codes[i] = uint8(min(max(int32(math.Float32bits((v+params.min)*inverseScale+roundingBias)), low), high) - low)
	}
}

// toOrderedInt maps a float's bits to an integer of the same order, and back. Integers compare without branches.
func toOrderedInt(bits int32) int32 { return bits ^ bits>>31&math.MaxInt32 }

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

// inverse returns 0 for a number too small to divide by.
func inverse(x float32) float32 {
	if abs(x) < 1e-30 {
		return 0
	}
	return 1 / x
}
