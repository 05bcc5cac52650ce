package pooling

import (
	"errors"
	"slices"
	"testing"

	"github.com/archhost/archhost/host/internal/engine"
)

func newTestEncoder(maxTokens int) *Encoder {
	return &Encoder{maxTokens: maxTokens, truncates: true, prefix: []int32{-1}, separator: []int32{-2}, suffix: []int32{-3}, hasSegments: true}
}

func TestFitKeepsSpecialTokens(t *testing.T) {
	for _, c := range []struct {
		tokens, expected []int32
		left             bool
	}{
		{tokens: []int32{-1, 1, 2, -3}, expected: []int32{-1, 1, 2, -3}},
		{tokens: []int32{-1, 1, 2, 3, -3}, expected: []int32{-1, 1, 2, -3}},
		{tokens: []int32{-1, 1, 2, 3, -3}, expected: []int32{-1, 2, 3, -3}, left: true},
		{tokens: []int32{1, 2, 3, 4, 5}, expected: []int32{1, 2, 3, 4}},
	} {
		encoder := newTestEncoder(4)
		encoder.left = c.left
		if got, err := encoder.Fit(c.tokens); err != nil || !slices.Equal(got, c.expected) {
			t.Errorf("Fit(%v) = %v, %v; expected %v", c.tokens, got, err, c.expected)
		}
	}
}

// The expected lengths are those of longest_first in Hugging Face tokenizers, with max_length 10.
func TestJoinPairTruncatesTheLongestFirst(t *testing.T) {
	for lengths, expected := range map[[2]int][2]int{
		{3, 4}: {3, 4}, {2, 20}: {2, 5}, {20, 2}: {5, 2}, {9, 9}: {3, 4}, {9, 8}: {4, 3}, {4, 5}: {3, 4}, {20, 0}: {7, 0},
	} {
		pair, err := newTestEncoder(10).JoinPair(make([]int32, lengths[0]), make([]int32, lengths[1]))
		if got := [2]int{pair.QueryLength - 2, len(pair.Tokens) - pair.QueryLength - 1}; err != nil || got != expected {
			t.Errorf("lengths %v became %v, %v; expected %v", lengths, got, err, expected)
		}
	}
}

func TestAPairWithNoTokensLeftForTextOverflows(t *testing.T) {
	_, err := newTestEncoder(3).JoinPair([]int32{1}, []int32{2})
	if _, ok := errors.AsType[*engine.OverflowError](err); !ok {
		t.Errorf("got %v, expected an overflow", err)
	}
}
