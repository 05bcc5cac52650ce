package kernels

import "github.com/archhost/archhost/devices/quant"

// multiplyFloatGEMV multiplies unpacked rows, one cache-sized row block at a time. w.Rows must be a
// multiple of 4, and w.K of 16.
func (p matMulCall) multiplyFloatGEMV(w Matrix, y []float32) {
	const rowBlockBytes = 16 << 10 // fits in L1; with many tiles, the activations stay there instead
	tiles := splitIntoTiles(len(p.offsets), len(p.floatGEMV[quant.F32]))
	readsInPlace := p.floatGEMV[w.Type] != nil
	rowBlock := max(4, min(tiles.count, 6)*rowBlockBytes/w.stride()&^3)
	prefetch := w.prefetchAddress(rowBlock * w.stride())
	if !readsInPlace {
		rowBlock = max(4, rowBlockBytes/(4*w.K)&^3)
		if rowBlock*w.K > len(p.staging) {
			p.multiplyPortable(w, y)
			return
		}
	} else if tiles.count == 1 {
		rowBlock = w.Rows
	}
	prefetchStep := 4 * w.stride() / (w.K / 16) / tiles.count
	for firstRow := 0; firstRow < w.Rows; firstRow += rowBlock {
		rows := w.Slice(firstRow, min(firstRow+rowBlock, w.Rows))
		prefetchBytesPerTile := uintptr(len(rows.Data) / tiles.count)
		if !readsInPlace {
			rows = p.decodeRows(rows, w.K)
		}
		tiles.forEachRun(func(first, size, count int) {
			for i := range count {
				p.floatGEMV[rows.Type][size-1](&rows.Data[0], rows.stride(), &p.x[0], &y[firstRow], &p.offsets[first+i*size], rows.Rows, w.K, prefetch, prefetchStep)
				prefetch += prefetchBytesPerTile
			}
		})
	}
}

// decodeRows returns m as F32 in scratch memory, with each row padded to sizeK by undefined values.
func (p matMulCall) decodeRows(m Matrix, sizeK int) Matrix {
	decoded := p.staging[:m.Rows*sizeK]
	if sizeK == m.K {
		p.Decode(m.Type, decoded, m.Data)
	} else {
		for row := range m.Rows {
			p.Decode(m.Type, decoded[row*sizeK:][:m.K], m.Data[row*m.stride():])
		}
	}
	return Matrix{Type: quant.F32, Data: View[byte](decoded), Rows: m.Rows, K: sizeK}
}

// packFloatPanel packs the columns [firstK, firstK+sizeK) of up to 2×lanes rows as F32 [sizeK][2×lanes].
func (p matMulCall) packFloatPanel(panel []byte, w Matrix, firstK, sizeK int) {
	rowStride := sizeK + 16 // keeps the rows in different cache sets
	for row := range w.Rows {
		p.Decode(w.Type, p.staging[row*rowStride:][:sizeK], w.Data[row*w.stride()+w.Type.Bytes(firstK):])
	}
	for half := range 2 {
		p.packF32(&panel[half*4*p.lanes], &View[byte](p.staging[half*p.lanes*rowStride:])[0], 4*rowStride, sizeK)
	}
}

// multiplyFloatGEMM packs one panel (2×lanes rows by one K block) at a time, and runs the microkernel on it
// for every tile of tokens.
func (p matMulCall) multiplyFloatGEMM(w Matrix, y []float32) {
	panelRows, floatGEMM := 2*p.lanes, p.floatGEMM[quant.F32]
	tiles := splitIntoTiles(len(p.offsets), len(floatGEMM))
	for firstK := 0; firstK < w.K; firstK += floatKBlock {
		sizeK := min(floatKBlock, w.K-firstK)
		for firstRow := 0; firstRow < w.Rows; firstRow += panelRows {
			p.packFloatPanel(p.panel[:], w.Slice(firstRow, min(firstRow+panelRows, w.Rows)), firstK, sizeK)
			prefetch := w.prefetchAddress(len(w.Data)) + uintptr(w.Rows*w.Type.Bytes(firstK)+firstRow*w.Type.Bytes(sizeK))
			prefetchStep := panelRows*w.Type.Bytes(sizeK)/(sizeK*tiles.count) + 1
			tiles.forEachRun(func(first, size, count int) {
				floatGEMM[size-1](&p.panel[0], 4*panelRows, &p.x[4*firstK], &y[firstRow], &p.offsets[first], count, sizeK,
					prefetch+uintptr(first/size*prefetchStep*sizeK), prefetchStep, getAccumulateMask(firstK == 0))
			})
		}
	}
}

// AccumulateValues is attention's P·V: for each token in offsets, y[:width] += Σ x[row] × v[row, :width].
// v must be at most one KV cache page. Each output needs capacity for width rounded up to RowAlignment;
// the elements past width become undefined.
func (s *Set) AccumulateValues(scratch *Scratch, v Matrix, width int, x, y []float32, offsets []Offsets) {
	p := matMulCall{s, scratch, View[byte](x), offsets}
	if s.lanes == 0 {
		for row := range v.Rows {
			values := p.staging[:v.K]
			s.Decode(v.Type, values, v.Data[row*v.stride():])
			for _, tokenOffsets := range offsets {
				s.AddScaled(y[tokenOffsets[1]/4:][:width], values, x[tokenOffsets[0]/4+row])
			}
		}
		return
	}
	tileWidth := 2 * s.lanes
	tiles := splitIntoTiles(len(offsets), len(s.floatGEMM[quant.F32]))
	columnTiles := (width + tileWidth - 1) / tileWidth
	prefetch := v.prefetchAddress(len(v.Data))
	prefetchStep := v.stride()/(columnTiles*tiles.count) + 1
	if s.floatGEMM[v.Type] == nil || columnTiles*tileWidth > v.K {
		v = p.decodeRows(v, max(v.K, columnTiles*tileWidth))
	}
	for column := 0; column < width; column += tileWidth {
		tiles.forEachRun(func(first, size, count int) {
			s.floatGEMM[v.Type][size-1](&v.Data[v.Type.Bytes(column)], v.stride(), &p.x[0], &y[column], &offsets[first], count, v.Rows, prefetch, prefetchStep, -1)
			prefetch += uintptr(count * v.Rows * prefetchStep)
		})
	}
}
