package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/scalar"
)

// Sampling is checked against its definition and not against the reference device, because each
// device may order the tokens differently in the cumulative distribution.

const samplingRows = 32

// sampler is a program whose logits are its input.
type sampler struct {
	t       *testing.T
	program devices.Program
	input   string
}

// samplingRow is one row's logits and settings.
type samplingRow struct {
	logits []float32
	devices.Sampling
}

func (s sampler) sampleRows(rows []samplingRow) (choices []devices.Choice) {
	for part := range slices.Chunk(rows, samplingRows) {
		batch := &devices.Batch{
			Entry: abi.EntryMain, Inputs: map[string][]float32{},
			Sequences: []devices.Sequence{{Tokens: make([]int32, len(part)), Outputs: len(part)}},
		}
		for _, row := range part {
			batch.Inputs[s.input] = append(batch.Inputs[s.input], row.logits...)
			batch.Sampling = append(batch.Sampling, row.Sampling)
		}
		result, err := s.program.Step(batch)
		if err != nil || len(result.Choices) != len(part) {
			s.t.Fatalf("sampling %d rows: %+v, %v", len(part), result, err)
		}
		for _, choice := range result.Choices {
			choice.Top = slices.Clone(choice.Top)
			choices = append(choices, choice)
		}
	}
	return choices
}

// testSampling makes the given number of evenly spaced draws under each setting.
func testSampling(t *testing.T, device devices.Device, vocabulary, draws int) {
	b := newBuilder("sampling")
	b.input(vocabulary).pick().output(abi.OutputLogits, 0)
	s := sampler{t, compile(t, device, b.model(), devices.Config{
		Outputs: map[string][]string{abi.EntryMain: {abi.OutputLogits}},
		Context: contextLength, MaxTokens: samplingRows, MaxOutputs: samplingRows, MaxSequences: 1,
	}), b.Nodes[0].Name}

	logits := make([]float32, vocabulary)
	for i := range logits {
		logits[i] = 3 * float32(b.rng.NormFloat64())
	}
	logits[vocabulary-1] = slices.Max(logits) - 0.25 // makes the last, partial vector affect the result
	mask := make([]uint32, (vocabulary+31)/32)
	for i := range mask {
		mask[i] = b.rng.Uint32() & b.rng.Uint32()
	}
	s.checkDistributions(logits, mask, draws)
	s.checkDeterministicRows(logits, len(mask))
}

func (s sampler) checkDistributions(logits []float32, mask []uint32, draws int) {
	ranked := sortByLogit(logits)
	adjust := []devices.Adjustment{
		{Token: ranked[0], Penalty: 1, Bias: float32(math.Inf(-1))}, {Token: ranked[1], Penalty: 1.3},
		{Token: ranked[len(ranked)-1], Penalty: 1.5, Bias: logits[ranked[0]] - 1.5*logits[ranked[len(ranked)-1]]},
		{Token: ranked[50], Penalty: 0.8, Bias: 2},
	}
	var penalties []devices.Adjustment
	for _, token := range ranked[:300] {
		penalties = append(penalties, devices.Adjustment{Token: token, Penalty: 1.2, Bias: -float32(token % 5)})
	}
	settings := map[string]devices.Sampling{
		"greedy, many penalties":        {Adjust: penalties, Logprobs: true},
		"top-p, many penalties, a mask": {Temperature: 3, TopP: 0.7, Adjust: penalties, Mask: mask, Logprobs: true, TopLogprobs: 3},
		"greedy":                        {TopK: 5, Logprobs: true, TopLogprobs: 20},
		"greedy with a mask":            {Mask: mask, Logprobs: true},
		"greedy, adjusted":              {Adjust: adjust, Logprobs: true, TopLogprobs: 1},
		"plain":                         {Temperature: 1, TopP: 1},
		"cold":                          {Temperature: 1e-6},
		"warm":                          {Temperature: 0.6, TopK: len(logits) + 5},
		"top-k 1":                       {Temperature: 2, TopK: 1},
		"top-k":                         {Temperature: 5, TopK: 7},
		"large top-k":                   {Temperature: 9, TopK: 600},
		"top-p":                         {Temperature: 4, TopP: 0.6},
		"large top-p":                   {Temperature: 9, TopP: 0.97},
		"tiny top-p":                    {Temperature: 1, TopP: 1e-6},
		"top-k, top-p":                  {Temperature: 4, TopK: 6, TopP: 0.8},
		"min-p":                         {Temperature: 4, MinP: 0.1},
		"top-n-sigma":                   {Temperature: 9, TopNSigma: 1},
		"top-n-sigma, top-k":            {Temperature: 9, TopNSigma: 0.8, TopK: 40, Mask: mask, Adjust: adjust},
		"mask":                          {Temperature: 1, Mask: mask},
		"adjusted":                      {Temperature: 1, Adjust: adjust},
		"everything": {
			Adjust: adjust, Mask: mask, TopK: 40, TopP: 0.95, MinP: 0.05, Temperature: 0.8, Logprobs: true, TopLogprobs: 5,
		},
	}
	names := slices.Sorted(maps.Keys(settings))
	var rows []samplingRow // neighbours differ in their settings
	for i := range draws + 2 {
		for _, name := range names {
			row := samplingRow{logits, settings[name]}
			row.Draw = min(max((float32(i)-0.5)/float32(draws), 0), math.Nextafter32(1, 0)) // with both ends
			rows = append(rows, row)
		}
	}
	choices, raw := s.sampleRows(rows), computeDistribution(logits, devices.Sampling{Temperature: 1})
	for n, name := range names {
		expected, counts := computeDistribution(logits, settings[name]), map[int32]float64{}
		for i := range draws + 2 {
			row, choice := rows[i*len(names)+n], choices[i*len(names)+n]
			if expected[choice.Token] == 0 {
				s.t.Fatalf("%s: the draw %v chose token %d, which the settings exclude", name, row.Draw, choice.Token)
			}
			if err := checkLogprobs(choice, row.Sampling, raw, ranked); err != nil {
				s.t.Fatalf("%s: %v", name, err)
			}
			if i > 0 && i <= draws {
				counts[choice.Token]++
			}
		}
		// A token owns one interval of the draw, so its count is within one of the expected count.
		for _, token := range ranked {
			if expectedCount := expected[token] * float64(draws); math.Abs(counts[token]-expectedCount) > 1.01 {
				s.t.Fatalf("%s: %d even draws chose token %d %v times, expected %.2f ± 1", name, draws, token, counts[token], expectedCount)
			}
		}
	}
}

func checkLogprobs(choice devices.Choice, requested devices.Sampling, raw map[int32]float64, ranked []int32) error {
	if len(choice.Top) != requested.TopLogprobs {
		return fmt.Errorf("%d top log probabilities, expected %d", len(choice.Top), requested.TopLogprobs)
	}
	for i, top := range choice.Top {
		if top.Token != ranked[i] {
			return fmt.Errorf("top entry %d is token %d, expected %d", i, top.Token, ranked[i])
		}
	}
	if requested.Logprobs {
		choice.Top = append(choice.Top, devices.TokenLogprob{Token: choice.Token, Logprob: choice.Logprob})
	}
	for _, actual := range choice.Top {
		if expected := math.Log(raw[actual.Token]); !(math.Abs(float64(actual.Logprob)-expected) <= 1e-3) {
			return fmt.Errorf("token %d has log probability %v, expected %.6f", actual.Token, actual.Logprob, expected)
		}
	}
	return nil
}

// checkDeterministicRows checks the rows that have one correct result, in one batch so that interference between rows shows.
func (s sampler) checkDeterministicRows(logits []float32, maskWords int) {
	last, inf := int32(len(logits)-1), float32(math.Inf(1))
	with := func(x float32, tokens ...int32) []float32 {
		changed := slices.Clone(logits)
		for _, token := range tokens {
			changed[token] = x
		}
		return changed
	}
	none, only := make([]uint32, maskWords), make([]uint32, maskWords)
	only[last/32] = ^uint32(0) << (last % 32) // with the bits past the vocabulary
	hot := devices.Sampling{Temperature: 1, Draw: 0.5}
	tests := []struct {
		name     string
		row      samplingRow
		expected int32
	}{
		{"a tie", samplingRow{logits: with(99, last, 700, 65)}, 65},
		{"NaN", samplingRow{logits: with(inf-inf, last)}, devices.NonFinite},
		{"NaN when sampling", samplingRow{with(inf-inf, 0), hot}, devices.NonFinite},
		{"a huge logit", samplingRow{with(1e30, 9), hot}, 9},
		{"+∞", samplingRow{with(inf, 500), hot}, devices.NonFinite},
		{"−∞", samplingRow{logits: with(-inf, 33)}, devices.NonFinite},
		{"NaN under a mask", samplingRow{with(inf-inf, 1), devices.Sampling{Mask: only}}, devices.NonFinite},
		{"one token allowed", samplingRow{with(-200, last), devices.Sampling{Mask: only, Temperature: 1, TopK: 40, Draw: 0.99}}, last},
		{"an empty mask", samplingRow{logits, devices.Sampling{Mask: none}}, devices.NoneAllowed},
		{"an empty mask when sampling", samplingRow{logits, devices.Sampling{Mask: none, Temperature: 1}}, devices.NoneAllowed},
		{"the only token banned", samplingRow{logits, devices.Sampling{
			Mask: only, Adjust: []devices.Adjustment{{Token: last, Penalty: 1, Bias: -inf}},
		}}, devices.NoneAllowed},
		{"a tie at the top-p cutoff", samplingRow{with(99, last, 700, 65), devices.Sampling{Temperature: 1, TopP: 0.3, Draw: 0.99}}, 65},
		{"equal logits", samplingRow{logits: slices.Repeat([]float32{-7}, len(logits))}, 0},
	}
	var rows []samplingRow
	for _, test := range tests {
		rows = append(rows, test.row)
	}
	for i, choice := range s.sampleRows(rows) {
		if choice.Token != tests[i].expected {
			s.t.Errorf("%s: chose token %d, expected %d", tests[i].name, choice.Token, tests[i].expected)
		}
	}
}

func sortByLogit(logits []float32) []int32 {
	tokens := make([]int32, len(logits))
	for i := range tokens {
		tokens[i] = int32(i)
	}
	slices.SortStableFunc(tokens, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
	return tokens
}

// computeDistribution implements devices.Sampling literally, and returns the probability of each kept token.
func computeDistribution(raw []float32, s devices.Sampling) map[int32]float64 {
	logits := slices.Clone(raw)
	for _, a := range s.Adjust {
		x := logits[a.Token]
		logits[a.Token] = ternary(x > 0, x/a.Penalty, x*a.Penalty) + a.Bias
	}
	kept := slices.DeleteFunc(sortByLogit(logits), func(t int32) bool { return s.Mask != nil && s.Mask[t/32]>>(t%32)&1 == 0 })
	softmax := func(temperature float32) []float64 {
		p := make([]float64, len(kept))
		for i, token := range kept {
			p[i] = float64(logits[token]) / float64(temperature)
		}
		scalar.Softmax(p, p)
		return p
	}
	if s.Temperature == 0 {
		return map[int32]float64{kept[0]: 1}
	}
	if s.TopNSigma > 0 {
		kept = slices.DeleteFunc(kept, func(t int32) bool { return math.IsInf(float64(logits[t]), -1) })
		var mean, variance float64
		for _, token := range kept {
			mean += float64(logits[token]) / float64(len(kept))
		}
		for _, token := range kept {
			deviation := float64(logits[token]) - mean
			variance += deviation * deviation / float64(len(kept))
		}
		threshold := float64(logits[kept[0]]) - float64(s.TopNSigma)*math.Sqrt(variance)
		kept = slices.DeleteFunc(kept, func(t int32) bool { return float64(logits[t]) < threshold })
	}
	if s.TopK > 0 {
		kept = kept[:min(s.TopK, len(kept))]
	}
	p, reached, count := softmax(1), 0.0, 0
	for count < len(kept) && p[count] >= float64(s.MinP)*p[0] && (s.TopP == 0 || s.TopP == 1 || reached < float64(s.TopP)) {
		reached += p[count]
		count++
	}
	kept = kept[:count]
	probabilities := make(map[int32]float64, count)
	for i, p := range softmax(s.Temperature) {
		probabilities[kept[i]] = p
	}
	return probabilities
}
