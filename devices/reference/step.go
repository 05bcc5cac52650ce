package reference

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/scalar"
)

// step is one run of an entry over a batch.
type step struct {
	*program
	*entry
	batch     *devices.Batch
	sequences []sequence
	positions []float64 // of each token row
	rowCounts [3]int    // by abi.Rows
	// values holds each node's concatenated rows, or a constant's decoded elements.
	values [][]float64
	fault  error // the first devices.ErrMemoryFault of a worker goroutine
}

func newStep(p *program, batch *devices.Batch) *step {
	s := &step{program: p, entry: p.entries[batch.Entry], batch: batch}
	s.values = make([][]float64, len(s.Nodes))
	for i := range batch.Sequences {
		seq := &batch.Sequences[i]
		s.sequences = append(s.sequences, sequence{seq, s.rowCounts[abi.TokenRows], s.rowCounts[abi.OutputRows]})
		s.rowCounts[abi.TokenRows] += len(seq.Tokens)
		s.rowCounts[abi.OutputRows] += seq.Outputs
		for t := range seq.Tokens {
			s.positions = append(s.positions, float64(seq.Position+t))
		}
	}
	return s
}

// run computes every live node, and frees each value after its last use.
func (s *step) run() {
	for i := range s.Nodes {
		if s.lastUse[i] == 0 || s.types[i].Rows == abi.Static {
			continue
		}
		s.computeNode(i)
		for _, input := range s.Nodes[i].Inputs {
			if s.lastUse[input] == i {
				s.values[input] = nil
			}
		}
	}
}

func (s *step) computeNode(i int) {
	n, t := &s.Nodes[i], s.types[i]
	if t.Kind != abi.History {
		s.values[i] = make([]float64, s.rowCounts[t.Rows]*t.Size())
	}
	y := s.values[i]
	switch class := n.Op.Class(); {
	case class == abi.Source:
		s.computeSource(n, y)
	case class == abi.MatMul:
		s.computeMatMul(n, y)
	case n.Op == abi.OpGather:
		s.computeGather(n, y)
	case class == abi.Sequence:
		if !n.Op.Has(abi.ReadsLargeTable) {
			s.decodeConstants(n)
		}
		for _, seq := range s.sequences {
			sequenceOps[n.Op](s, i, seq)
		}
	default:
		s.decodeConstants(n)
		s.runParallel(s.rowCounts[t.Rows], func(row int) {
			in := make([]scalar.Value, len(n.Inputs))
			for j, input := range n.Inputs {
				in[j] = scalar.Value{Shape: s.types[input].Shape, Data: s.row(input, row)}
			}
			copy(s.row(i, row), scalar.Eval(n, in, t, s.getRopePosition(n, row)))
		})
	}
}

func (s *step) getRopePosition(n *abi.Node, row int) scalar.Position {
	position := int(s.positions[row])
	for _, seq := range s.sequences {
		if n.Op == abi.OpRopeAxes && row < seq.firstToken+len(seq.Tokens) {
			return seq.Media.GetCoordinates(position + n.Start)
		}
	}
	return scalar.Position{int32(position)}
}

func (s *step) computeSource(n *abi.Node, y []float64) {
	switch n.Op {
	case abi.OpTokens:
		for _, seq := range s.sequences {
			copy(y[seq.firstToken:], convertSlice[float64](seq.Tokens))
		}
	case abi.OpPositions:
		copy(y, s.positions)
	case abi.OpInput:
		copy(y, convertSlice[float64](s.batch.Inputs[n.Name]))
	}
}

func (s *step) decodeConstants(n *abi.Node) {
	for _, input := range n.Inputs {
		if t := s.types[input]; t.Rows == abi.Static && s.values[input] == nil {
			s.values[input] = s.constants[input].decode(0, t.Size())
		}
	}
}

// row returns one row of a node's value. A constant is the same for every row.
func (s *step) row(node, row int) []float64 {
	t := s.types[node]
	if t.Rows == abi.Static {
		return s.values[node]
	}
	return s.values[node][row*t.Size():][:t.Size()]
}
