package kernels

// The blocking of a matmul of float weights in int16 arithmetic. Each K block of a vector has its own scale.
const (
	int16KBlock     = 576
	int16BlockBytes = 2*int16KBlock + 64 // of one K block of activations
	int16RowBlock   = 128                // rows whose packed K block fits in Scratch.panel
	int16TokenBlock = 48                 // tokens whose K block stays in cache for all panels
)

// Int16ActivationBytes returns the size of a vector of sizeK activations for MatMulAsInt16.
func Int16ActivationBytes(sizeK int) int {
	return (sizeK + int16KBlock - 1) / int16KBlock * int16BlockBytes
}

// QuantizeActivationsInt16 writes the vector x to dst, for MatMulAsInt16.
func (s *Set) QuantizeActivationsInt16(scratch *Scratch, dst []byte, x []float32) {
	for firstK := 0; firstK < len(x); firstK += int16KBlock {
		block := scratch.staging[:copy(scratch.staging[:int16KBlock], x[firstK:])]
		s.QuantizeInt16(block)
		copy(dst[firstK/int16KBlock*int16BlockBytes:], View[byte](block[:1+len(block)/2]))
	}
}

// MatMulAsInt16 is MatMul for many tokens at about the precision of F16, with twice the multiplies per instruction.
// It needs SupportsInt16(w.K), and x from QuantizeActivationsInt16.
func (s *Set) MatMulAsInt16(scratch *Scratch, w Matrix, x []byte, y []float32, offsets []Offsets) {
	matMulCall{s, scratch, x, offsets}.multiplyPacked(w, y, matMulCall.multiplyInt16GEMM)
}

func (p matMulCall) multiplyInt16GEMM(w Matrix, y []float32) {
	for firstRow := 0; firstRow < w.Rows; firstRow += int16RowBlock {
		rows := w.Slice(firstRow, min(firstRow+int16RowBlock, w.Rows))
		for firstK := 0; firstK < w.K; firstK += int16KBlock {
			packed := Int16Matrix{Data: p.panel[:], Outputs: rows.Rows, K: min(int16KBlock, w.K-firstK)}
			p.packRowsInt16(packed.Data, rows, firstK, packed.K)
			x := View[float32](p.x[firstK/int16KBlock*int16BlockBytes:])
			for first := 0; first < len(p.offsets); first += int16TokenBlock {
				p.MatMulInt16(packed, packed.K, x, y[firstRow:], p.offsets[first:min(first+int16TokenBlock, len(p.offsets))], firstK > 0)
			}
		}
	}
}
