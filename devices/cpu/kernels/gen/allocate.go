package main

import (
	"math"
	"slices"
)

// compile allocates registers and emits the kernel. One allocator serves every target, and unlike
// avo's it spills, so a kernel may use any number of vectors.
func (k *kernel) compile() {
	k.eliminateDeadCode()
	k.coalesceMoves()
	for _, c := range k.constants {
		if slices.ContainsFunc(k.code, func(i *instr) bool { return slices.Contains(i.in, c) }) {
			k.code = slices.Insert(k.code, 0, k.newMove(c, &value{constant: c.constant, inMemory: true}))
		}
	}
	for spillCandidate := k.allocate(); spillCandidate != nil; spillCandidate = k.allocate() {
		k.spill(spillCandidate)
	}
	k.begin(k)
	for _, i := range k.code {
		if i.traits&tied != 0 && i.out.register != i.in[0].register {
			k.move(i.out, i.in[0])
		}
		if i.traits&isMove == 0 || i.out.inMemory || i.in[0].inMemory || i.out.register != i.in[0].register {
			i.emit(i)
		}
	}
	k.end()
}

func (k *kernel) eliminateDeadCode() {
	used := map[vec]bool{}
	for index, i := range slices.Backward(k.code) {
		if i.out != nil && !i.out.mutable && !used[i.out] {
			k.code = slices.Delete(k.code, index, index+1)
			continue
		}
		for _, v := range i.in {
			used[v] = true
		}
	}
}

// coalesceMoves turns "t = op(…); variable = t" into "variable = op(…)".
func (k *kernel) coalesceMoves() {
	uses := map[vec]int{}
	for _, i := range k.code {
		for _, v := range i.in {
			uses[v]++
		}
	}
	for index := len(k.code) - 1; index > 0; index-- {
		move, previous := k.code[index], k.code[index-1]
		if move.traits&isMove != 0 && previous.out == move.in[0] && uses[previous.out] == 1 && !previous.out.mutable &&
			previous.traits&earlyClobber == 0 && (previous.traits&tied == 0 || !slices.Contains(previous.in[1:], move.out)) {
			previous.out = move.out
			k.code = slices.Delete(k.code, index, index+1)
		}
	}
}

// computeLiveIntervals sets each value's live interval and its spill weight: the sum of 8^loopDepth over its uses.
func (k *kernel) computeLiveIntervals() {
	var values []vec
	seen := map[vec]bool{}
	var loops []int
	for index, i := range k.code {
		for _, v := range append([]vec{i.out}, i.in...) {
			if v == nil || v.inMemory {
				continue
			}
			if !seen[v] {
				seen[v] = true
				v.first = index
				v.weight = 0
				values = append(values, v)
			}
			v.last = index
			v.weight += math.Pow(8, float64(len(loops)))
		}
		switch i.nesting {
		case 1:
			loops = append(loops, index)
		case -1:
			start := loops[len(loops)-1]
			loops = loops[:len(loops)-1]
			for _, v := range values {
				if v.first < start && v.last > start {
					v.last = index
				}
			}
		}
	}
}

// allocate runs linear-scan allocation. If it runs out of registers, it returns the value with the lowest spill cost.
func (k *kernel) allocate() (spillCandidate vec) {
	k.computeLiveIntervals()
	occupants := make([]vec, k.vectorRegs)
	for index, i := range k.code {
		if i.out == nil || i.out.inMemory || i.out.first != index {
			continue
		}
		isFree := func(v vec) bool {
			return v == nil || v.last < index || v.last == index && i.traits&earlyClobber == 0 && (i.traits&tied == 0 || v == i.in[0])
		}
		r := slices.IndexFunc(occupants, isFree)
		if i.traits&(tied|isMove) != 0 && !i.in[0].inMemory && isFree(i.in[0]) {
			r = i.in[0].register
		}
		if r < 0 {
			return slices.MinFunc(occupants, func(a, b vec) int { return int(math.Copysign(1, a.spillCost()-b.spillCost())) })
		}
		occupants[r] = i.out
		i.out.register = r
	}
	return nil
}

func (v *value) spillCost() float64 {
	if v.reload {
		return math.MaxFloat64
	}
	return v.weight / float64(v.last-v.first+1)
}

// spill moves v to memory for its whole live interval, and inserts the loads and stores.
func (k *kernel) spill(v vec) {
	v.inMemory = true
	if v.constant == nil {
		v.slot = k.slots
		k.slots++
	}
	var code []*instr
	for _, i := range k.code {
		if i.out == v && v.constant != nil {
			continue
		}
		last := len(i.in) - 1
		if i.traits&commutative != 0 && i.in[last-1] == v && !i.in[last].inMemory {
			i.in[last-1] = i.in[last]
			i.in[last] = v
		}
		for j, in := range i.in {
			if in == v && (j < last || i.traits&allowsMemoryOperand == 0 || i.traits&isMove != 0 && i.out.inMemory) {
				i.in[j] = &value{reload: true}
				code = append(code, k.newMove(i.in[j], v))
			}
		}
		code = append(code, i)
		if i.out == v && (i.traits&isMove == 0 || i.in[0].inMemory) {
			i.out = &value{reload: true}
			code = append(code, k.newMove(v, i.out))
		}
	}
	k.code = code
}
