package main

const (
	// panelVectors is the microkernel's tile size along the weight rows (NR), in vectors. A panel is
	// panelVectors×lanes rows, packed for reuse by many tokens. An item is one K step of a panel: panelVectors vectors.
	panelVectors = 2
	// tileTokens is the microkernel's maximum tile size along the tokens (MR).
	tileTokens = 6

	gemmSignature = "(panel, x *byte, y *float32, offsets *[2]int, tileCount, sizeK int, prefetch uintptr, prefetchStep int, accumulateMask int32)"
)

func (m machine) itemBytes() int { return panelVectors * m.vectorBytes() }

// maxQuantizedTileTokens is tileTokens for int8. pairwiseDot needs extra registers for its intermediate products.
func (m machine) maxQuantizedTileTokens() int {
	if m.dot == pairwiseDot {
		return 4
	}
	return tileTokens
}

// gemmPrefetchBytes returns the bytes that the microkernel prefetches per the given number of weights.
// The packing kernel prefetches the rest, so that both overlap with memory reads.
func (m machine) gemmPrefetchBytes(weights int) int {
	if m.dot == pairwiseDot { // the microkernel takes a larger fraction of the time
		return weights * 3 / 8
	}
	return weights / 4
}

// A packed block holds each group's codes and sub-scale, then the biases, then d. These methods count items.

func (s quantScheme) groupItems() int {
	if s.hasSubScales() {
		return s.steps() + 1
	}
	return s.steps()
}

func (s quantScheme) biasItem(g int) int { return s.groups()*s.groupItems() + g }

func (s quantScheme) dItem() int {
	if s.hasBias() {
		return s.biasItem(s.groups())
	}
	return s.biasItem(0)
}

func (s quantScheme) panelBytes(m machine) int { return (s.dItem() + 1) * m.itemBytes() }

// packPrefetchBytes returns the bytes that the packing kernel prefetches per quantization block.
func (f weightFormat) packPrefetchBytes(m machine) int {
	return max(0, f.format.BlockBytes()-m.gemmPrefetchBytes(f.format.BlockWeights()))
}

// emitPack emits the packing kernel: it decodes sizeK weights of one row per lane into a panel.
func (f weightFormat) emitPack(k *kernel) {
	s, b := f.scheme, k.newBlock(f, k.newRegister())
	panel := k.loadArgument("panel")
	sizeK := k.loadArgument("sizeK")
	prefetchAddress := k.loadArgument("prefetch")
	storeItem := func(block, loadItem int, v vec) {
		if v != nil {
			k.store(k, fullVector, at(panel, block*s.panelBytes(k.machine)+loadItem*k.itemBytes()), v)
		}
	}
	k.seek(b.rows, k.parameters["w"])
	k.loop(sizeK, f.format.BlockWeights(), func() {
		prefetch := k.newPrefetcher(prefetchAddress, k.lanes*f.packPrefetchBytes(k.machine), f.blocks()*s.groups())
		scales := make([]vec, f.blocks())
		b.group = func(index int, c codes, scale subScale, bias vec) {
			block, g := index/s.groups(), index%s.groups()
			prefetch()
			scales[block] = b.d
			storeItem(block, s.biasItem(g), bias)
			storeItem(block, g*s.groupItems()+s.steps(), k.prepareScale(scale))
			for i := range s.steps() {
				storeItem(block, g*s.groupItems()+i, k.prepareCodes(s, c(i)))
			}
		}
		f.decode(b)
		for block, d := range scales {
			storeItem(block, s.dItem(), d)
		}
		k.advance(panel, f.blocks()*s.panelBytes(k.machine))
		k.advanceAll(f.format.BlockBytes(), b.rows.bases...)
	})
}

// forEachTile emits the tile loop and the epilogue of a microkernel. offsets holds each token's byte
// offsets in x and y. body gets a tile's input pointers and returns its accumulators, which overwrite
// the outputs if accumulateMask is 0 and are added to them if it is all ones.
func (k *kernel) forEachTile(tokens int, body func(inputs []gpr) [][]vec) {
	offsets := k.loadArgument("offsets")
	tileCount := k.loadArgument("tileCount")
	pointers := k.newRegisters(tokens)
	loadPointer := func(token, operandIndex int) gpr {
		k.reload(pointers[token], [...]string{"x", "y"}[operandIndex])
		k.advance(pointers[token], at(offsets, 16*token+8*operandIndex))
		return pointers[token]
	}
	k.loop(tileCount, 1, func() {
		for token := range tokens {
			y := loadPointer(token, 1)
			for offset := 0; offset < k.itemBytes(); offset += cacheLine {
				k.prefetch(at(y, offset))
			}
			loadPointer(token, 0)
		}
		results := body(pointers)
		accumulateMask := k.broadcastArgument("accumulateMask")
		for token, row := range results {
			y := loadPointer(token, 1)
			for v, result := range row {
				to := at(y, v*k.vectorBytes())
				k.store(k, fullVector, to, k.do(add, result, k.do(and, k.load(k, fullVector, to), accumulateMask)))
			}
		}
		k.advance(offsets, 16*tokens)
	})
}

// emitGEMM emits the int8 microkernel: one panel times tileCount tiles of tokens. The prefetch address
// advances by prefetchStep bytes per group.
func (s quantScheme) emitGEMM(k *kernel, tokens int) {
	panel := k.newRegister()
	sizeK := k.newRegister()
	groups := k.newRegister()
	prefetchAddress := k.loadArgument("prefetch")
	loadItem := func(i int) func(int) vec {
		return func(v int) vec { return k.load(k, fullVector, at(panel, i*k.itemBytes()+v*k.vectorBytes())) }
	}
	k.forEachTile(tokens, func(inputs []gpr) [][]vec {
		t := newTile(k, s, panelVectors, inputs)
		group := func() {
			for offset := 0; offset < k.gemmPrefetchBytes(panelVectors*k.lanes*s.group); offset += cacheLine {
				k.prefetch(at(prefetchAddress, offset))
			}
			k.advance(prefetchAddress, k.parameters["prefetchStep"])
			scales := make([]vec, panelVectors)
			t.addGroup(0, func(v, step int) vec { return loadItem(step)(v) }, func(v int) vec {
				if scales[v] == nil {
					scales[v] = loadItem(s.steps())(v)
				}
				return scales[v]
			})
		}
		k.reload(panel, "panel")
		k.reload(sizeK, "sizeK")
		k.loop(sizeK, s.block, func() {
			t.beginBlock()
			advancedGroups := 0 // groups that the pointers have advanced past
			if s.hasSubScales() {
				advancedGroups = s.groups()
				t.sums = k.newAccumulators(tokens, panelVectors)
				k.applyScalar(moveScalar, groups, advancedGroups)
				k.loop(groups, 1, func() {
					group()
					k.advance(panel, s.groupItems()*k.itemBytes())
					k.advanceAll(s.inputGroupBytes(), inputs...)
				})
			} else {
				group()
			}
			itemOffset := advancedGroups * s.groupItems()
			inputOffset := advancedGroups * s.inputGroupBytes()
			for g := 0; s.hasBias() && g < s.groups(); g++ {
				t.addBias(g*s.inputGroupBytes()-inputOffset, loadItem(s.biasItem(g)-itemOffset))
			}
			t.addBlock(s.inputBytes()-4-inputOffset, loadItem(s.dItem()-itemOffset))
			k.advance(panel, s.panelBytes(k.machine)-itemOffset*k.itemBytes())
			k.advanceAll(s.inputBytes()-inputOffset, inputs...)
		})
		return t.totals
	})
}
