package kernels

// The int16 format has one F32 scale per vector, which makes the vector's L2 norm just under 2¹⁵. The dot
// product of two vectors then fits in an int32, and its error is about that of F16.

// Int16Matrix is a packed [Outputs, K] matrix. Each panel of 2×lanes outputs holds their F32 scales, then
// their int16 elements in pairs along K.
type Int16Matrix struct {
	Data       []byte
	Outputs, K int
}

// SupportsInt16 reports whether the Set has int16 kernels for vectors of sizeK elements.
func (s *Set) SupportsInt16(sizeK int) bool { return s.int16GEMM != nil && sizeK%16 == 0 }

// Int16MatrixBytes returns the size of an Int16Matrix. outputs must be a multiple of RowAlignment.
func Int16MatrixBytes(outputs, sizeK int) int { return 4 * outputs * (1 + (sizeK+1)/2) }

// QuantizeInt16 quantizes x in place. len(x) must be a multiple of 16.
func (s *Set) QuantizeInt16(x []float32) { s.quantizeInt16(&x[0], len(x)) }

// PackRowsInt16 writes m to dst as an Int16Matrix with one output per row. m.Rows must be a multiple of RowAlignment.
func (s *Set) PackRowsInt16(scratch *Scratch, dst []byte, m Matrix) {
	matMulCall{Set: s, Scratch: scratch}.packRowsInt16(dst, m, 0, m.K)
}

// packRowsInt16 packs the columns [firstK, firstK+sizeK). The outputs that complete a partial panel are undefined.
func (p matMulCall) packRowsInt16(dst []byte, m Matrix, firstK, sizeK int) {
	transposed := p.staging[RowAlignment*(sizeK+16):]
	for firstRow := 0; firstRow < m.Rows; firstRow += 2 * p.lanes {
		p.packFloatPanel(View[byte](transposed), m.Slice(firstRow, min(firstRow+2*p.lanes, m.Rows)), firstK, sizeK)
		p.packInt16(&dst[Int16MatrixBytes(firstRow, sizeK)], &transposed[0], 8*p.lanes, sizeK/2)
	}
}

// PackColumnsInt16 writes src[:rows, :columns] to dst as an Int16Matrix with one output per column. After its
// rows, src needs capacity for RowAlignment elements, and for one more row if rows is odd.
func (s *Set) PackColumnsInt16(dst []byte, src []float32, rows, rowStride, columns int) Int16Matrix {
	clear(src[rows*rowStride:][:rows%2*rowStride])
	for firstColumn := 0; firstColumn < columns; firstColumn += 2 * s.lanes {
		s.packInt16(&dst[Int16MatrixBytes(firstColumn, rows)], &src[firstColumn], 4*rowStride, (rows+1)/2)
	}
	return Int16Matrix{dst, columns, rows}
}

// MatMulInt16 multiplies w[:, :sizeK] by each token's input, from QuantizeInt16, and overwrites its output or
// accumulates into it. Each output needs capacity for a multiple of RowAlignment elements.
func (s *Set) MatMulInt16(w Int16Matrix, sizeK int, x, y []float32, offsets []Offsets, accumulate bool) {
	tiles := splitIntoTiles(len(offsets), len(s.int16GEMM))
	for firstRow := 0; firstRow < w.Outputs; firstRow += 2 * s.lanes {
		tiles.forEachRun(func(first, size, count int) {
			s.int16GEMM[size-1](&w.Data[Int16MatrixBytes(firstRow, w.K)], &View[byte](x)[0], &y[firstRow], &offsets[first], count, sizeK, getAccumulateMask(!accumulate))
		})
	}
}
