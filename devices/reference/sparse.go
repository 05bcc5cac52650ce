package reference

import (
	"maps"
	"math"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/scalar"
)

func init() {
	maps.Copy(sequenceOps, map[abi.Op]func(s *step, node int, seq sequence){
		abi.OpPoolBlocks:          (*step).computePoolBlocks,
		abi.OpStoreBlocks:         (*step).writeKVCache,
		abi.OpSelectBlocks:        (*step).computeSelectBlocks,
		abi.OpSparseAttention:     (*step).computeSparseAttention,
		abi.OpCompressedAttention: (*step).computeCompressedAttention,
		abi.OpNGramEmbedding:      (*step).computeNGramEmbedding,
	})
}

func (s *step) computePoolBlocks(i int, seq sequence) {
	n, channelCount := &s.Nodes[i], s.types[i].Size()
	span := s.types[n.Inputs[0]].Shape[0] * n.Stride
	for t := range seq.Tokens {
		end := seq.Position + t + 1
		if end%n.Stride != 0 {
			continue
		}
		var values, scores, biases [][]float64 // by pooled token
		for j := max(0, span-end); j < span; j++ {
			getHead := func(input int) []float64 {
				return s.getCachedRow(n.Inputs[input], seq, end-span+j)[j/n.Stride*channelCount:]
			}
			values = append(values, getHead(0))
			if len(n.Inputs) > 1 {
				scores = append(scores, getHead(1))
			}
			if len(n.Inputs) > 2 {
				biases = append(biases, s.values[n.Inputs[2]][j*channelCount:])
			}
		}
		y := s.row(i, seq.firstToken+t)
		for c := range y {
			weights := make([]float64, len(values))
			for j := range scores {
				weights[j] += scores[j][c]
			}
			for j := range biases {
				weights[j] += biases[j][c]
			}
			scalar.Softmax(weights, weights)
			for j, weight := range weights {
				y[c] += weight * values[j][c]
			}
		}
	}
}

// getBlockRows returns the rows of the history node i, by block, up to the sequence's last token. Those before
// the sliding window of its first token are nil.
func (s *step) getBlockRows(i int, seq sequence) [][]float64 {
	t := s.types[i]
	rows := make([][]float64, (seq.Position+len(seq.Tokens))/t.BlockTokens())
	for block := range rows {
		if t.Limit == 0 || block > seq.Position-t.Limit {
			rows[block] = s.getCachedRow(i, seq, (block+1)*t.BlockTokens()-1)
		}
	}
	return rows
}

func (s *step) computeSelectBlocks(i int, seq sequence) {
	n := &s.Nodes[i]
	keys, headDim := s.getBlockRows(n.Inputs[1], seq), s.types[n.Inputs[1]].Last()
	s.runParallel(len(seq.Tokens), func(t int) {
		row := seq.firstToken + t
		scores := make([]float64, (seq.Position+t+1)/s.types[i].BlockTokens())
		for h, q := range slices.Collect(slices.Chunk(s.row(n.Inputs[0], row), headDim)) {
			weight := 1.0
			if len(n.Inputs) > 2 {
				weight = s.row(n.Inputs[2], row)[h]
			}
			for block := range scores {
				scores[block] += weight * max(0, scalar.Dot(q, keys[block]))
			}
		}
		selected := s.getSelection(i, seq, t)
		scalar.SelectTopK(selected, scores)
		slices.Sort(selected)
	})
}

// getSelection returns the blocks that the selection node i has for token t of a sequence.
func (s *step) getSelection(i int, seq sequence, t int) []float64 {
	return s.row(i, seq.firstToken+t)[:s.types[i].CountSelected(seq.Position+t)]
}

// attendRows computes token t of the attention node i, whose first input is q, over the given rows. sinks may be nil.
func (s *step) attendRows(i int, seq sequence, t int, keys, values [][]float64, sinks []float64) {
	n := &s.Nodes[i]
	keyType, headCount, outputDim := s.types[n.Inputs[1]], s.types[i].Shape[0], s.types[i].Last()
	keyDim, valueDim := keyType.Last(), s.types[n.Inputs[2]].Last()
	for h := range headCount {
		kvHead := h / (headCount / keyType.Shape[0])
		q := s.row(n.Inputs[0], seq.firstToken+t)[h*keyDim:][:keyDim]
		scores := append(make([]float64, len(keys)), math.Inf(-1))
		for j, key := range keys {
			scores[j] = n.Scale * scalar.Dot(q, key[kvHead*keyDim:])
		}
		if sinks != nil {
			scores[len(keys)] = sinks[h]
		}
		scalar.Softmax(scores, scores)
		for j, value := range values {
			addScaled(s.row(i, seq.firstToken+t)[h*outputDim:][:outputDim], scores[j], value[kvHead*valueDim:])
		}
	}
}

func (s *step) computeSparseAttention(i int, seq sequence) {
	n := &s.Nodes[i]
	allKeys, allValues := s.getBlockRows(n.Inputs[1], seq), s.getBlockRows(n.Inputs[2], seq)
	stride := s.types[n.Inputs[3]].BlockTokens()
	s.runParallel(len(seq.Tokens), func(t int) {
		var keys, values [][]float64
		addPositions := func(first, end int) {
			keys = append(keys, allKeys[first:end]...)
			values = append(values, allValues[first:end]...)
		}
		for _, block := range s.getSelection(n.Inputs[3], seq, t) {
			addPositions(int(block)*stride, int(block+1)*stride)
		}
		end := seq.Position + t + 1
		addPositions(end-end%stride, end)
		s.attendRows(i, seq, t, keys, values, nil)
	})
}

func (s *step) computeCompressedAttention(i int, seq sequence) {
	n := &s.Nodes[i]
	recent, compressed := s.getBlockRows(n.Inputs[1], seq), s.getBlockRows(n.Inputs[2], seq)
	s.runParallel(len(seq.Tokens), func(t int) {
		end := seq.Position + t + 1
		rows := slices.Clone(recent[max(0, end-s.types[n.Inputs[1]].Limit):end])
		if len(n.Inputs) > 4 {
			for _, block := range s.getSelection(n.Inputs[4], seq, t) {
				rows = append(rows, compressed[int(block)])
			}
		} else {
			rows = append(rows, compressed[:end/s.types[n.Inputs[2]].Stride]...)
		}
		s.attendRows(i, seq, t, rows, rows, s.values[n.Inputs[3]])
	})
}

func (s *step) computeNGramEmbedding(i int, seq sequence) {
	n, rowSize := &s.Nodes[i], s.types[i].Last()
	headsPerOrder := len(n.Moduli) / (len(n.Multipliers) - 1)
	s.runRecurrence(i, seq, func(previous []float64, row int) { // previous: token ids, newest first
		tokens := []float64{float64(seq.Tokens[row-seq.firstToken])}
		isSeparated := false
		for j, token := range previous {
			isSeparated = isSeparated || j >= int(s.positions[row]) || int(token) == n.Separator
			tokens = append(tokens, token)
			if isSeparated {
				tokens[j+1] = float64(n.Separator)
			}
		}
		firstRow := 0
		for h, modulus := range n.Moduli {
			var hash uint64
			for j := range 2 + h/headsPerOrder {
				hash ^= uint64(n.Multipliers[j]) * uint64(tokens[j])
			}
			tableRow := firstRow + int(hash%uint64(modulus))
			copy(s.row(i, row)[h*rowSize:], s.constants[n.Inputs[0]].decode(tableRow*rowSize, rowSize))
			firstRow += modulus
		}
		copy(previous, tokens)
	})
}
