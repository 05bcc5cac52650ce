package kernels

// recurrenceKernel updates a tile of a recurrent state for one token; see gen/recurrence.go.
type recurrenceKernel = func(state, q, k, v, decay, y *float32, sizeK int, beta, keyDotQuery float32)

// RecurrenceInputs is one token's inputs to one head of a linear recurrence.
type RecurrenceInputs struct {
	Q, K, V []float32
	Decay   []float32 // one element, [len(K)] or [len(V)][len(K)]
	Beta    float32
	IsDelta bool
}

// RecurrenceBlockRows returns the fewest rows of a state that UpdateRecurrence processes at full speed.
func (s *Set) RecurrenceBlockRows() int { return max(4*s.lanes, 32) }

// UpdateRecurrence updates one head's state for one token, and writes its output to y. The state's layout is private
// to it: tiles of [len(K)][4×lanes], unless each row has its own decay, then [len(K)] for each remaining element of V.
func (s *Set) UpdateRecurrence(state, y []float32, in *RecurrenceInputs) {
	sizeK := len(in.K)
	q, k, v := in.Q[:sizeK], in.K, in.V
	state, y = state[:len(v)*sizeK], y[:len(v)]
	firstRow := 0
	switch {
	case s.lanes == 0:
	case len(in.Decay) <= sizeK:
		variant := min(len(in.Decay)-1, 1)
		kernel, keyDotQuery := s.scan[variant], float32(0)
		if in.IsDelta {
			kernel = s.deltaRule[variant]
			keyDotQuery = s.Dot(k, q)
		}
		for tileRows := 4 * s.lanes; firstRow+tileRows <= len(v); firstRow += tileRows {
			kernel(&state[firstRow*sizeK], &q[0], &k[0], &v[firstRow], &in.Decay[0], &y[firstRow], sizeK, in.Beta, keyDotQuery)
		}
	case !in.IsDelta && sizeK%s.lanes == 0:
		s.scanRows(&state[0], &q[0], &k[0], &v[0], &in.Decay[:len(state)][0], &y[0], len(v), sizeK, in.Beta)
		return
	}
	for i := firstRow; i < len(v); i++ {
		row := state[i*sizeK:][:sizeK]
		if len(in.Decay) == 1 {
			s.Scale(row, row, in.Decay[0])
		} else {
			s.Binary(Mul, row, row, in.Decay[i*sizeK%len(in.Decay):])
		}
		update := v[i]
		if in.IsDelta {
			update -= s.Dot(row, k)
		}
		s.AddScaled(row, k, in.Beta*update)
		y[i] = s.Dot(row, q)
	}
}
