package engine

import (
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
)

func TestAdjustments(t *testing.T) {
	s := &sequenceParameters{Request: Request{Prompt: []int32{9, 1, 2}}}
	s.Sampling = Sampling{
		RepeatPenalty: 2, PresencePenalty: 10, FrequencyPenalty: 1, PenaltyWindow: 5,
		LogitBias: map[int32]float32{3: 100, 7: -5},
	}
	expected := []devices.Adjustment{
		{Token: 1, Penalty: 2}, {Token: 2, Penalty: 2, Bias: -11}, {Token: 3, Penalty: 2, Bias: 88}, {Token: 7, Penalty: 1, Bias: -5},
	}
	a := newSamplingBuilder(vocabularySize)
	for range 2 {
		actual := a.buildRow(s, []int32{9, 1, 2, 2, 3, 3}).Adjust
		slices.SortFunc(actual, func(a, b devices.Adjustment) int { return int(a.Token - b.Token) })
		if !slices.Equal(actual, expected) {
			t.Errorf("got %v, expected %v", actual, expected)
		}
	}
}

func TestDrawsAreUniformAndIndependent(t *testing.T) {
	const side, draws = 8, 64_000
	tokens := make([]int32, 2*draws)
	a := newSamplingBuilder(vocabularySize)
	for name, pair := range map[string]func(i int) (x, y float32){
		"positions": func(i int) (x, y float32) {
			return a.buildRow(&sequenceParameters{}, tokens[:2*i]).Draw, a.buildRow(&sequenceParameters{}, tokens[:2*i+1]).Draw
		},
		"seeds": func(i int) (x, y float32) {
			return a.buildRow(&sequenceParameters{seed: uint64(2 * i)}, tokens[:5]).Draw, a.buildRow(&sequenceParameters{seed: uint64(2*i + 1)}, tokens[:5]).Draw
		},
	} {
		var cells [side * side]float64
		for i := range draws {
			x, y := pair(i)
			cells[int(x*side)*side+int(y*side)]++
		}
		chiSquared, expected := 0.0, float64(draws/len(cells))
		for _, n := range cells {
			chiSquared += (n - expected) * (n - expected) / expected
		}
		if chiSquared > 110 { // 63 degrees of freedom pass this once in 4,000
			t.Errorf("adjacent %s: χ² is %.0f", name, chiSquared)
		}
	}
}
