package reference

import (
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/scalar"
)

// sequence is one sequence of a step, with the indices of its first token row and first output row.
type sequence struct {
	*devices.Sequence
	firstToken, firstOutput int
}

// sequenceOps computes each op of the class abi.Sequence for one sequence.
var sequenceOps = map[abi.Op]func(s *step, node int, seq sequence){
	abi.OpStore:             (*step).writeKVCache,
	abi.OpAttention:         (*step).computeAttention,
	abi.OpAttentionRelative: (*step).computeAttention,
	abi.OpAttentionSpans:    (*step).computeAttention,
	abi.OpMergeRows:         (*step).computeMergeRows,
	abi.OpConv:              (*step).computeConv,
	abi.OpPick:              (*step).computePick,
	abi.OpPool:              (*step).computePool,
}

func (s *step) computeAttention(i int, seq sequence) {
	n := &s.Nodes[i]
	keyType, valueType := s.types[n.Inputs[1]], s.types[n.Inputs[2]]
	headCount, kvHeadCount, keyDim, valueDim := s.types[i].Shape[0], keyType.Shape[0], keyType.Last(), valueType.Last()
	end := seq.Position + len(seq.Tokens)
	window := end
	if keyType.Limit > 0 {
		window = keyType.Limit
	}
	keys, values := make([][]float64, end), make([][]float64, end) // by position
	for p := max(0, seq.Position-window+1); p < end; p++ {
		keys[p] = s.getCachedRow(n.Inputs[1], seq, p)
		values[p] = s.getCachedRow(n.Inputs[2], seq, p)
	}

	s.runParallel(len(seq.Tokens)*headCount, func(task int) {
		t, h := task/headCount, task%headCount
		position, kvHead := seq.Position+t, h/(headCount/kvHeadCount)
		firstVisible, endVisible := max(0, position-window+1), position+1
		switch n.Mode {
		case abi.Bidirectional:
			endVisible = min(end, position+window)
		case abi.Chunked:
			firstVisible = position / window * window
		}
		if n.Op == abi.OpAttentionSpans {
			endVisible = seq.FindSpanEnd(position)
		}
		q := s.row(n.Inputs[0], seq.firstToken+t)[h*keyDim:][:keyDim]
		scores := make([]float64, endVisible-firstVisible, endVisible-firstVisible+1)
		for j, key := range keys[firstVisible:endVisible] {
			scores[j] = n.Scale * scalar.Dot(q, key[kvHead*keyDim:])
			if n.SoftCap != 0 {
				scores[j] = n.SoftCap * math.Tanh(scores[j]/n.SoftCap)
			}
		}
		sinks := n.Inputs[3:]
		if n.Op == abi.OpAttentionRelative {
			offsetCount := s.types[n.Inputs[3]].Last()
			bias := s.row(n.Inputs[3], seq.firstToken+t)[h*offsetCount:][:offsetCount]
			for j := range scores {
				if column := firstVisible + j - position - n.Start; column >= 0 && column < offsetCount {
					scores[j] += bias[column]
				}
			}
			sinks = n.Inputs[4:]
		}
		if len(sinks) > 0 {
			scores = append(scores, s.row(sinks[0], seq.firstToken+t)[h])
		}
		scalar.Softmax(scores, scores)
		y := s.row(i, seq.firstToken+t)[h*n.Count:][:n.Count]
		for j, value := range values[firstVisible:endVisible] {
			addScaled(y, scores[j], value[kvHead*valueDim:])
		}
	})
}

// addScaled adds a x to y.
func addScaled(y []float64, a float64, x []float64) {
	for i, v := range x[:len(y)] {
		y[i] += a * v
	}
}

func (s *step) computeConv(i int, seq sequence) {
	n := &s.Nodes[i]
	kernel, stateLength := s.values[n.Inputs[1]], s.types[n.Inputs[1]].Last()-1
	s.runRecurrence(i, seq, func(state []float64, row int) { // state: [channels, kernel size − 1], oldest first
		y := s.row(i, row)
		for c, x := range s.row(n.Inputs[0], row) {
			previousInputs, w := state[c*stateLength:][:stateLength], kernel[c*(stateLength+1):]
			y[c] = scalar.Dot(previousInputs, w) + w[stateLength]*x
			copy(previousInputs, previousInputs[1:])
			previousInputs[stateLength-1] = x
		}
	})
}

func (s *step) computePick(i int, seq sequence) {
	firstSelected := seq.firstToken + len(seq.Tokens) - seq.Outputs
	for o := range seq.Outputs {
		copy(s.row(i, seq.firstOutput+o), s.row(s.Nodes[i].Inputs[0], firstSelected+o))
	}
}

func (s *step) computePool(i int, seq sequence) {
	n, rowCount := &s.Nodes[i], len(seq.Tokens)
	if n.Mode == abi.First {
		rowCount = 1
	}
	for o := range seq.Outputs {
		for t := range rowCount {
			addScaled(s.row(i, seq.firstOutput+o), 1/float64(rowCount), s.row(n.Inputs[0], seq.firstToken+t))
		}
	}
}

func (s *step) computeMergeRows(i int, seq sequence) {
	n, width := &s.Nodes[i], s.types[i].Last()
	for j := range seq.Outputs * n.Count {
		if t := len(seq.Tokens) - seq.Outputs*n.Count + j; t >= 0 {
			copy(s.row(i, seq.firstOutput+j/n.Count)[j%n.Count*width:], s.row(n.Inputs[0], seq.firstToken+t))
		}
	}
}
