package kernels

import "github.com/archhost/archhost/devices/quant"

// quantized is the kernels of one quantized format.
type quantized struct {
	scheme       string // names the layout of the quantized activations; formats can share one
	zeroPoint    int32  // the code whose value is 0
	groupWeights int    // weights per sub-scale
	// Bytes per quantization block: of activations, of a packed panel, and of one row that pack prefetches.
	inputBytes, panelBytes, packPrefetchBytes int

	quantize func(dst *byte, x *float32, n int, negatedZeroPoint int32)
	gemv     []gemvKernel
	pack     func(w *byte, stride int, table, panel *byte, sizeK int, prefetch uintptr)
	gemm     []gemmKernel
}

// getKBlockBytes returns the packed size of a K block. With few tokens it fits in L1, and short K blocks
// spread the prefetches evenly. With many tokens, long ones amortize each tile's prologue and epilogue.
func (p matMulCall) getKBlockBytes() int {
	if len(p.offsets) <= 16 {
		return 12 << 10
	}
	return len(p.panel)
}

// multiplyQuantizedGEMM packs one panel (2×lanes rows by one K block) at a time, and runs the microkernel
// on it for every tile of tokens.
func (p matMulCall) multiplyQuantizedGEMM(w Matrix, y []float32) {
	q, panelRows := p.quantized[w.Type], 2*p.lanes
	blockBytes := w.Type.BlockBytes()
	blockWeights := w.Type.BlockWeights()
	blocks := w.K / blockWeights
	stride := w.stride()
	table := &tables()[w.Type][0]
	kTiling := splitIntoTiles(blocks, max(1, p.getKBlockBytes()/q.panelBytes))
	blocksPerKBlock := kTiling.size + min(1, kTiling.largerCount)
	tiles := splitIntoTiles(len(p.offsets), len(q.gemm))
	prefetchStep := panelRows * (blockBytes - q.packPrefetchBytes) * q.groupWeights / blockWeights / tiles.count

	prefetch := w.prefetchAddress(minPrefetchDistance + panelRows*stride)
	for firstRow := 0; firstRow < w.Rows; firstRow += panelRows {
		for block := 0; block < blocks; block += blocksPerKBlock {
			n := min(blocksPerKBlock, blocks-block)
			rows := w.Data[firstRow*stride+block*blockBytes:]
			stride := stride
			if w.Rows < panelRows {
				rows = p.padRows(rows, w.Rows, stride, n*blockBytes)
				stride = n * blockBytes
			}
			for half := range 2 {
				q.pack(&rows[half*p.lanes*stride], stride, table, &p.panel[half*4*p.lanes], n*blockWeights, prefetch)
				prefetch += uintptr(p.lanes * n * q.packPrefetchBytes)
			}
			tiles.forEachRun(func(first, size, count int) {
				q.gemm[size-1](&p.panel[0], &p.x[block*q.inputBytes], &y[firstRow], &p.offsets[first], count, n*blockWeights,
					prefetch+uintptr(first/size*prefetchStep*n*blockWeights/q.groupWeights), prefetchStep, getAccumulateMask(block == 0))
			})
			prefetch += uintptr(panelRows * n * (blockBytes - q.packPrefetchBytes))
		}
	}
}

// padRows copies the first bytes of count rows to scratch memory, and appends zero rows to fill a panel.
func (p matMulCall) padRows(rows []byte, count, stride, bytes int) []byte {
	padded := View[byte](p.staging[:])[:2*p.lanes*bytes]
	for row := range count {
		copy(padded[row*bytes:][:bytes], rows[row*stride:])
	}
	clear(padded[count*bytes:])
	return padded
}

// ActivationFormat identifies the format in which kernels take their input vectors. The zero value is F32.
// Weight formats with equal values can share quantized activations.
type ActivationFormat struct {
	scheme    string
	zeroPoint int32
}

// ActivationFormat returns the input format that MatMul takes with weights of format t.
func (s *Set) ActivationFormat(t quant.Type) ActivationFormat {
	if q := s.quantized[t]; q != nil {
		return ActivationFormat{q.scheme, q.zeroPoint}
	}
	return ActivationFormat{}
}

// ActivationBytes returns the size of n activations in t's ActivationFormat, which must not be F32.
func (s *Set) ActivationBytes(t quant.Type, n int) int {
	return n / t.BlockWeights() * s.quantized[t].inputBytes
}

// QuantizeActivations writes x to dst in t's ActivationFormat, which must not be F32.
func (s *Set) QuantizeActivations(t quant.Type, dst []byte, x []float32) {
	s.quantized[t].quantize(&dst[:s.ActivationBytes(t, len(x))][0], &x[0], len(x), -s.quantized[t].zeroPoint)
}
