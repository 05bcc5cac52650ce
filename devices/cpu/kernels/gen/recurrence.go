package main

import "fmt"

// stateTileVectors is the width of a tile of a recurrent state, which has one row of the state in each lane.
const stateTileVectors = 4

func (l *library) addRecurrenceKernels() {
	const signature = "(state, q, k, v, decay, y *float32, sizeK int, beta, keyDotQuery float32)"
	for i, suffix := range []string{"ByHead", "ByChannel"} {
		r := recurrence{decaysByChannel: i == 1}
		l.assignField(fmt.Sprintf("deltaRule[%d]", i), "%s", l.compileKernel("DeltaRule"+suffix, signature, r.emitDeltaRule))
		l.assignField(fmt.Sprintf("scan[%d]", i), "%s", l.compileKernel("Scan"+suffix, signature, r.emitScan))
	}
	l.assignField("scanRows", "%s", l.compileKernel("ScanRows", "(state, q, k, v, decay, y *float32, rows, sizeK int, beta float32)", emitScanRows))
}

// recurrence emits the kernels that update a [sizeK][stateTileVectors×lanes] tile of a state A for one token. decay
// has one element, or sizeK.
type recurrence struct{ decaysByChannel bool }

// loopOverState calls body for each of the tile's sizeK channels, with a function that broadcasts the channel's
// element of q, k or decay, and one that returns the address of each of its vectors of the state.
func (r recurrence) loopOverState(k *kernel, body func(loadScalar func(name string) vec, stateAddress func(i int) address)) {
	firstFreeRegister := k.gprs
	state := k.loadArgument("state")
	pointers := map[string]gpr{"q": k.loadArgument("q"), "k": k.loadArgument("k"), "decay": k.loadArgument("decay")}
	headDecay := k.load(k, broadcast32, at(pointers["decay"], 0))
	loadScalar := func(name string) vec {
		if name == "decay" && !r.decaysByChannel {
			return headDecay
		}
		return k.load(k, broadcast32, at(pointers[name], 0))
	}
	k.loop(k.loadArgument("sizeK"), 1, func() {
		body(loadScalar, func(i int) address { return at(state, i*k.vectorBytes()) })
		k.advance(state, stateTileVectors*k.vectorBytes())
		k.advanceAll(4, pointers["q"], pointers["k"])
		if r.decaysByChannel {
			k.advance(pointers["decay"], 4)
		}
	})
	k.gprs = firstFreeRegister
}

// emitScan emits A = A decay + beta v kᵀ; y = A q.
func (r recurrence) emitScan(k *kernel) {
	v, y := k.loadArgument("v"), k.loadArgument("y")
	updates := makeVectors(stateTileVectors, func(i int) vec {
		return k.do(mul, k.load(k, fullVector, at(v, i*k.vectorBytes())), k.broadcastArgument("beta"))
	})
	sums := k.newAccumulators(1, stateTileVectors)[0]
	r.loopOverState(k, func(loadScalar func(string) vec, stateAddress func(int) address) {
		query, key, decay := loadScalar("q"), loadScalar("k"), loadScalar("decay")
		for i, sum := range sums {
			k.set(sum, k.do(fma, sum, k.updateState(stateAddress(i), decay, updates[i], key), query))
		}
	})
	for i, sum := range sums {
		k.store(k, fullVector, at(y, i*k.vectorBytes()), sum)
	}
}

// emitDeltaRule emits A = A decay; A = A + beta (v − A k) kᵀ; y = A q. Given k·q, the output follows from the old
// state, so one pass computes both A k and A q.
func (r recurrence) emitDeltaRule(k *kernel) {
	sums := k.newAccumulators(2, stateTileVectors)
	r.loopOverState(k, func(loadScalar func(string) vec, stateAddress func(int) address) {
		factors := []vec{loadScalar("k"), loadScalar("q")}
		if r.decaysByChannel {
			decay := loadScalar("decay")
			factors = makeVectors(2, func(j int) vec { return k.do(mul, factors[j], decay) })
		}
		for i := range stateTileVectors {
			a := k.load(k, fullVector, stateAddress(i))
			for j, factor := range factors {
				k.set(sums[j][i], k.do(fma, sums[j][i], a, factor))
			}
		}
	})
	v, y := k.loadArgument("v"), k.loadArgument("y")
	remainingDecay := k.float(1)
	if !r.decaysByChannel {
		remainingDecay = k.load(k, broadcast32, at(k.loadArgument("decay"), 0))
	}
	updates := makeVectors(stateTileVectors, func(i int) vec {
		residual := k.do(sub, k.load(k, fullVector, at(v, i*k.vectorBytes())), k.do(mul, sums[0][i], remainingDecay))
		update := k.do(mul, residual, k.broadcastArgument("beta"))
		k.store(k, fullVector, at(y, i*k.vectorBytes()), k.do(fma, k.do(mul, sums[1][i], remainingDecay), update, k.broadcastArgument("keyDotQuery")))
		return update
	})
	r.loopOverState(k, func(loadScalar func(string) vec, stateAddress func(int) address) {
		key, decay := loadScalar("k"), loadScalar("decay")
		for i, update := range updates {
			k.updateState(stateAddress(i), decay, update, key)
		}
	})
}

// updateState multiplies a vector of the state by decay, adds update × key, and returns the result.
func (k *kernel) updateState(state address, decay, update, key vec) vec {
	a := k.do(fma, k.do(mul, k.load(k, fullVector, state), decay), update, key)
	k.store(k, fullVector, state, a)
	return a
}

// emitScanRows is emitScan for a state and a decay that are both [rows][sizeK], with sizeK a multiple of the lane count.
func emitScanRows(k *kernel) {
	state, decay := k.loadArgument("state"), k.loadArgument("decay")
	v, y := k.loadArgument("v"), k.loadArgument("y")
	k.loop(k.loadArgument("rows"), 1, func() {
		q, key := k.loadArgument("q"), k.loadArgument("k")
		update := k.do(mul, k.load(k, broadcast32, at(v, 0)), k.broadcastArgument("beta"))
		sum := k.newVariable(k.float(0))
		k.loop(k.loadArgument("sizeK"), k.lanes, func() {
			a := k.updateState(at(state, 0), k.load(k, fullVector, at(decay, 0)), update, k.load(k, fullVector, at(key, 0)))
			k.set(sum, k.do(fma, sum, a, k.load(k, fullVector, at(q, 0))))
			k.advanceAll(k.vectorBytes(), state, decay, q, key)
		})
		k.store(k, broadcast32, at(y, 0), k.reduce(add, sum))
		k.advanceAll(4, v, y)
	})
}
