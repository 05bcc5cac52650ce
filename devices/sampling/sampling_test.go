package sampling

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
)

func randomLogits(r *rand.Rand, n int) []float32 {
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(r.NormFloat64() * 2)
	}
	return logits
}

// computeExpectedDistribution is the reference implementation, based on a full sort.
func computeExpectedDistribution(logits []float32, s devices.Sampling) map[int32]float64 {
	var all []candidate
	for i, x := range logits {
		if s.Mask == nil || s.Mask[i/32]>>(i%32)&1 == 1 {
			all = append(all, candidate{token: int32(i), logit: x})
		}
	}
	slices.SortFunc(all, compareCandidates)
	weight := func(c candidate, t float32) float64 { return math.Exp(float64(c.logit-all[0].logit) / float64(t)) }
	total := func(t float32) (sum float64) {
		for _, c := range all {
			sum += weight(c, t)
		}
		return sum
	}
	if s.TopK > 0 {
		all = all[:min(s.TopK, len(all))]
	}
	for i, remainingMass := 0, float64(s.TopP)*total(1); s.TopP > 0 && i < len(all); i++ {
		remainingMass -= weight(all[i], 1)
		if remainingMass <= 0 {
			all = all[:i+1]
		}
	}
	for weight(all[len(all)-1], 1) < float64(s.MinP) {
		all = all[:len(all)-1]
	}
	probabilities, sum := map[int32]float64{}, total(s.Temperature)
	for _, c := range all {
		probabilities[c.token] = weight(c, s.Temperature) / sum
	}
	return probabilities
}

func TestDrawsFollowTheDistribution(t *testing.T) {
	const draws = 1000
	r := rand.New(rand.NewPCG(1, 2))
	var sampler Sampler
	for range 150 {
		logits := randomLogits(r, 1+r.IntN(200))
		for i := range logits[:r.IntN(2)*len(logits)] {
			logits[i] = float32(math.Round(float64(logits[i]))) // ties
		}
		s := devices.Sampling{
			TopK: r.IntN(2) * r.IntN(60), TopP: float32(r.IntN(2)) * r.Float32(),
			MinP: float32(r.IntN(2)) * r.Float32() / 4, Temperature: 0.2 + 2*r.Float32(),
		}
		for range r.IntN(2) * (len(logits) + 31) / 32 {
			s.Mask = append(s.Mask, r.Uint32()|1)
		}
		if len(s.Mask) == 0 {
			s.Mask = nil
		}
		expected := computeExpectedDistribution(logits, s)
		actual := map[int32]float64{}
		for i := range draws {
			s.Draw = float32(i) / draws
			token := sampler.Sample(logits, &s).Token
			if expected[token] == 0 {
				t.Fatalf("%+v drew token %d, which it excludes", s, token)
			}
			actual[token] += 1.0 / draws
		}
		for token, probability := range expected {
			if math.Abs(actual[token]-probability) > 1.5/draws {
				t.Fatalf("%+v: token %d has probability %g, expected %g", s, token, actual[token], probability)
			}
		}
	}
}

func TestGreedyAndFailures(t *testing.T) {
	nan := float32(math.NaN())
	for name, c := range map[string]struct {
		logits   []float32
		s        devices.Sampling
		expected int32
	}{
		"tie":              {[]float32{1, 3, 3}, devices.Sampling{}, 1},
		"positive penalty": {[]float32{2, 3}, devices.Sampling{Adjust: []devices.Adjustment{{Token: 1, Penalty: 2}}}, 0},
		"negative penalty": {[]float32{-2, -3}, devices.Sampling{Adjust: []devices.Adjustment{{Penalty: 2}}}, 1},
		"bias":             {[]float32{2, 3}, devices.Sampling{Adjust: []devices.Adjustment{{Penalty: 1, Bias: 2}}}, 0},
		"tiny temperature": {[]float32{2, 3, 1}, devices.Sampling{Temperature: 1e-44, Draw: 0.99}, 1},
		"banned":           {[]float32{2}, devices.Sampling{Adjust: []devices.Adjustment{{Penalty: 1, Bias: minusInf}}}, devices.NoneAllowed},
		"masked":           {[]float32{2, 3}, devices.Sampling{Mask: []uint32{4}}, devices.NoneAllowed},
		"NaN":              {append(make([]float32, 70), nan, 1), devices.Sampling{}, devices.NonFinite},
		"first NaN":        {append([]float32{nan}, make([]float32, 70)...), devices.Sampling{}, devices.NonFinite},
		"infinity":         {[]float32{1, minusInf}, devices.Sampling{}, devices.NonFinite},
	} {
		if actual := new(Sampler).Sample(c.logits, &c.s).Token; actual != c.expected {
			t.Errorf("%s: got %d, expected %d", name, actual, c.expected)
		}
	}
}

func TestLogprobsAreOfTheRawDistribution(t *testing.T) {
	probabilities := []float64{0.1, 0.4, 0.2, 0.3}
	var logits []float32
	for _, probability := range probabilities {
		logits = append(logits, float32(math.Log(probability)+5))
	}
	actual := new(Sampler).Sample(logits, &devices.Sampling{Mask: []uint32{1}, Temperature: 2, Logprobs: true, TopLogprobs: 3})
	all := append(actual.Top, devices.TokenLogprob{Token: actual.Token, Logprob: actual.Logprob})
	for i, token := range []int32{1, 3, 2, 0} {
		if all[i].Token != token || math.Abs(float64(all[i].Logprob)-math.Log(probabilities[token])) > 1e-5 {
			t.Errorf("entry %d is %+v, expected token %d with probability %g", i, all[i], token, probabilities[token])
		}
	}
}

func BenchmarkChoose(b *testing.B) {
	logits := randomLogits(rand.New(rand.NewPCG(1, 2)), 250_000)
	for name, s := range map[string]devices.Sampling{
		"greedy":      {},
		"defaults":    {TopK: 40, TopP: 0.95, MinP: 0.05, Temperature: 0.8, Draw: 0.5},
		"temperature": {Temperature: 1, Draw: 0.5},
		"top-p":       {TopP: 0.9, Temperature: 1, Draw: 0.5},
		"logprobs":    {Logprobs: true, TopLogprobs: 20},
	} {
		b.Run(name, func(b *testing.B) {
			var sampler Sampler
			for b.Loop() {
				sampler.Sample(logits, &s)
			}
		})
	}
}
