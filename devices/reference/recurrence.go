package reference

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/scalar"
)

func init() {
	sequenceOps[abi.OpDeltaRule] = (*step).computeLinearRecurrence
	sequenceOps[abi.OpLinearRecurrence] = (*step).computeLinearRecurrence
}

// computeLinearRecurrence also computes delta_rule, which has no attributes and equals the mode delta with a count of 1.
func (s *step) computeLinearRecurrence(i int, seq sequence) {
	n := &s.Nodes[i]
	keyType, headCount, valueDim := s.types[n.Inputs[1]], s.types[i].Shape[0], s.types[i].Last()
	keyHeadCount, keyDim := keyType.Shape[0], keyType.Last()
	decaySize := s.types[n.Inputs[3]].Size() / headCount     // of one head; it repeats over that head's state
	s.runRecurrence(i, seq, func(state []float64, row int) { // state: [heads, valueDim, keyDim]
		in := func(j int) []float64 { return s.row(n.Inputs[j], row) }
		s.runParallel(headCount, func(h int) {
			keyOffset := h / max(n.Count, 1) % keyHeadCount * keyDim
			q, k := in(0)[keyOffset:][:keyDim], in(1)[keyOffset:][:keyDim]
			decay, beta := in(3)[h*decaySize:], 1.0
			if len(n.Inputs) > 4 {
				beta = in(4)[h]
			}
			for r, v := range in(2)[h*valueDim:][:valueDim] {
				a := state[(h*valueDim+r)*keyDim:][:keyDim]
				for d := range a {
					a[d] *= decay[(r*keyDim+d)%decaySize]
				}
				if n.Mode != abi.Additive {
					v -= scalar.Dot(a, k)
				}
				addScaled(a, beta*v, k)
				s.row(i, row)[h*valueDim+r] = scalar.Dot(a, q)
			}
		})
	})
}
