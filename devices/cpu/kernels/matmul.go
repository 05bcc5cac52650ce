package kernels

import "github.com/archhost/archhost/devices/quant"

// Matrix is a contiguous row-major [Rows, K] matrix in a storage format.
type Matrix struct {
	Type    quant.Type
	Data    []byte
	Rows, K int
	// Next is the data that the caller reads next, for prefetching. Nil means the bytes after Data.
	Next []byte
}

func (m Matrix) stride() int { return m.Type.Bytes(m.K) }

// Slice returns the rows [first, end).
func (m Matrix) Slice(first, end int) Matrix {
	m.Data = m.Data[first*m.stride() : end*m.stride()]
	m.Rows = end - first
	return m
}

// prefetchAddress returns the address to prefetch while the start of m is read: Next, or distance bytes into Data.
func (m Matrix) prefetchAddress(distance int) uintptr {
	if m.Next != nil {
		return address(m.Next)
	}
	return address(m.Data) + uintptr(distance)
}

// Offsets holds one token's byte offsets: [0] of its input vector in x, and [1] of its output vector in y.
type Offsets = [2]int

// RowAlignment is a multiple of every Set's panel height. Row counts that are a multiple of it run fastest.
const RowAlignment = 32

const (
	floatKBlock  = 1024 // K block of the float GEMM, in elements
	rowBlockSize = 256  // rows whose outputs stay in cache from one K block to the next
	tailTokens   = 64
	// minPrefetchDistance is the shortest prefetch distance, in bytes, that hides memory latency.
	minPrefetchDistance = 4096
)

// Scratch is one thread's working memory. Allocated alone, it is aligned to a page.
type Scratch struct {
	panel       [192 << 10]byte
	staging     [66 * 1024]float32 // one KV cache page at the maximum head dimension, or decoded rows before packing
	tail        [tailTokens * RowAlignment]float32
	tailOffsets [tailTokens]Offsets
}

// MatMul computes y = w · x for each token in offsets, which are not bounds-checked. x must be in the
// ActivationFormat of w.Type. A few tokens use a GEMV kernel; more use packing and a GEMM microkernel.
func (s *Set) MatMul(scratch *Scratch, w Matrix, x []byte, y []float32, offsets []Offsets) {
	q := s.quantized[w.Type]
	if q == nil {
		s.MatMulF32(scratch, w, View[float32](x), y, offsets)
		return
	}
	p := matMulCall{s, scratch, x, offsets}
	if rows, stride := s.roundDownToLanes(w.Rows), w.stride(); len(offsets) <= len(q.gemv) && rows > 0 {
		q.gemv[len(offsets)-1](&w.Data[0], stride, (s.lanes-1)*stride, &tables()[w.Type][0], &x[0], &y[rows-1], &offsets[0], 4*rows, w.K,
			w.prefetchAddress(minPrefetchDistance+s.lanes*stride))
		w = w.Slice(rows, w.Rows)
		y = y[rows:]
	}
	p.multiplyPacked(w, y, matMulCall.multiplyQuantizedGEMM)
}

// MatMulF32 is MatMul for F32 activations, with any weight format.
func (s *Set) MatMulF32(scratch *Scratch, w Matrix, x, y []float32, offsets []Offsets) {
	const maxGEMVTokens = 64 // up to this, packing costs more than it saves
	p := matMulCall{s, scratch, View[byte](x), offsets}
	if s.lanes == 0 {
		p.multiplyPortable(w, y)
		return
	}
	if rows := w.Rows &^ 3; len(offsets) <= maxGEMVTokens && w.K%16 == 0 && rows > 0 {
		p.multiplyFloatGEMV(w.Slice(0, rows), y)
		w = w.Slice(rows, w.Rows)
		y = y[rows:]
	}
	if w.Rows < 4 {
		p.multiplyPortable(w, y)
		return
	}
	p.multiplyPacked(w, y, matMulCall.multiplyFloatGEMM)
}

// matMulCall holds the arguments of one MatMul call.
type matMulCall struct {
	*Set
	*Scratch
	x       []byte
	offsets []Offsets
}

// multiplyPortable decodes one row at a time and computes its dot product with each token.
func (p matMulCall) multiplyPortable(w Matrix, y []float32) {
	const kBlock = 4096
	for row := range w.Rows {
		for firstK := 0; firstK < w.K; firstK += kBlock {
			weights := p.staging[:min(kBlock, w.K-firstK)]
			p.Decode(w.Type, weights, w.Data[row*w.stride()+w.Type.Bytes(firstK):])
			for _, tokenOffsets := range p.offsets {
				out := &y[tokenOffsets[1]/4+row]
				if firstK == 0 {
					*out = 0
				}
				*out += p.Dot(weights, View[float32](p.x[tokenOffsets[0]:])[firstK:])
			}
		}
	}
}

// multiplyPacked runs gemm over row blocks. gemm writes whole panels of outputs, so a final partial
// panel is computed into scratch memory and copied.
func (p matMulCall) multiplyPacked(w Matrix, y []float32, gemm func(matMulCall, Matrix, []float32)) {
	alignedRows := w.Rows & -(2 * p.lanes)
	for firstRow := 0; firstRow < alignedRows; firstRow += rowBlockSize {
		gemm(p, w.Slice(firstRow, min(firstRow+rowBlockSize, alignedRows)), y[firstRow:])
	}
	for remaining := p.offsets; alignedRows < w.Rows && len(remaining) > 0; remaining = remaining[len(p.offsets):] {
		p.offsets = p.tailOffsets[:min(tailTokens, len(remaining))]
		for i := range p.offsets {
			p.offsets[i] = Offsets{remaining[i][0], 4 * RowAlignment * i}
		}
		gemm(p, w.Slice(alignedRows, w.Rows), p.tail[:])
		for i := range p.offsets {
			copy(y[remaining[i][1]/4+alignedRows:][:w.Rows-alignedRows], p.tail[RowAlignment*i:])
		}
	}
}

// getAccumulateMask returns the mask with which a microkernel overwrites its outputs (0) or adds to them (−1).
func getAccumulateMask(overwrite bool) int32 {
	if overwrite {
		return 0
	}
	return -1
}
