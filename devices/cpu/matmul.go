package cpu

import (
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func init() {
	anchorCompilers[abi.OpMatMul] = (*compiler).compileMatMul
	anchorCompilers[abi.OpMatMulHeads] = (*compiler).compileMatMul
	anchorCompilers[abi.OpMatMulRouted] = (*compiler).compileMatMul
}

// matMulJob runs matmul, matmul_heads and matmul_routed as a grouped GEMM. It sorts the input and output offsets
// by weight matrix, so that each matrix is read once, however the tokens are routed.
type matMulJob struct {
	*program
	node                        *plan.Node
	x, y, expertIDs             *value
	matrix                      func(i int) []byte // nil if the weight is repacked in each step
	format                      quant.Type
	usesInt16                   bool // see kernels.Set.MatMulAsInt16
	matrixCount                 int  // in the weight
	sizeK                       int  // columns of each matrix
	inputsPerRow, outputsPerRow int  // vectors in a row

	offsets        *value
	ends           []int // end of each matrix's range in offsets
	activeMatrices []int // the matrices with at least one token

	// A task is one row block of one matrix, for one split of its tokens.
	rowBlockCount, tokenSplitCount int
}

// inputKey identifies quantized activations that several matmuls can share.
type inputKey struct {
	x *plan.Node
	kernels.ActivationFormat
	int16K int // the vector length with int16 arithmetic, or 0
}

func (c *compiler) compileMatMul(n *plan.Node) job {
	x, w := n.In[0], n.In[1]
	p := &matMulJob{
		program: c.program, node: n, x: c.getMatMulInput(n), y: c.allocateOutput(n),
		format: w.Constant.Type, matrixCount: abi.Size(w.Shape[:len(w.Shape)-2]), sizeK: w.Last(),
		inputsPerRow: x.Size() / x.Last(), outputsPerRow: n.Size() / n.Last(),
	}
	p.usesInt16 = c.multipliesAsInt16(n)
	if n.Op == abi.OpMatMulRouted && w.Constant.Repack != nil && !c.model.Config.CopyExperts {
		c.getOrAdd(w.Constant, formRepackedRows, w.Constant.Bytes())
		c.reserveTemp(ceilDiv(p.format.Bytes(kernels.RowAlignment*p.sizeK), 4))
	} else {
		p.matrix = c.getMatrices(w.Constant, p.matrixCount)
	}
	if n.Op == abi.OpMatMulRouted {
		p.expertIDs = c.getValue(n.In[2])
	}
	p.offsets = c.allocateTemporary(c.planned.MaxRows(n.Rows), p.outputsPerRow*int(unsafe.Sizeof(kernels.Offsets{})))
	p.ends = make([]int, p.matrixCount)
	p.activeMatrices = make([]int, 0, p.matrixCount)
	return p
}

func (c *compiler) quantizesInput(n *plan.Node) bool {
	return c.multipliesAsInt16(n) || c.kernels.ActivationFormat(n.In[1].Constant.Type) != kernels.ActivationFormat{}
}

func (c *compiler) allowsF16Activations() bool {
	return c.model.Config.Entries[c.planned.Name].AllowsF16Activations
}

func (c *compiler) multipliesAsInt16(n *plan.Node) bool {
	w := n.In[1]
	return c.allowsF16Activations() && (w.Constant.Type == quant.F16 || w.Constant.Type == quant.BF16) && c.kernels.SupportsInt16(w.Last())
}

// getInt16Input is getMatMulInput for a matmul in int16 arithmetic.
func (c *compiler) getInt16Input(n *plan.Node, x *value) *value {
	key := inputKey{x: n.In[0].ViewSource(), int16K: n.In[0].Last()}
	if c.quantizedInputs[key] == nil {
		vectorCount, vectorBytes := key.x.Size()/key.int16K, kernels.Int16ActivationBytes(key.int16K)
		quantized := c.allocateTemporary(c.planned.MaxRows(n.Rows), vectorCount*vectorBytes)
		c.appendOp(n.Rows, func(w *worker, row int) {
			for i := range vectorCount {
				w.QuantizeActivationsInt16(w.scratch, chunkAt(w.row(quantized, row), i, vectorBytes), chunkAt(w.floatRow(x, row), i, key.int16K))
			}
		})
		c.quantizedInputs[key] = quantized
	}
	return c.quantizedInputs[key]
}

// getMatMulInput returns n's input in the weight's activation format, and adds the row op that quantizes it.
func (c *compiler) getMatMulInput(n *plan.Node) *value {
	x, format := c.getValue(n.In[0]), n.In[1].Constant.Type
	if !c.quantizesInput(n) {
		return x
	}
	if c.multipliesAsInt16(n) {
		return c.getInt16Input(n, x)
	}
	key := inputKey{x: n.In[0].ViewSource(), ActivationFormat: c.kernels.ActivationFormat(format)}
	if c.quantizedInputs[key] == nil {
		quantized := c.allocateTemporary(c.planned.MaxRows(n.Rows), c.kernels.ActivationBytes(format, key.x.Size()))
		c.appendOp(n.Rows, func(w *worker, row int) { w.QuantizeActivations(format, w.row(quantized, row), w.floatRow(x, row)) })
		c.quantizedInputs[key] = quantized
	}
	return c.quantizedInputs[key]
}

// getMatrixIndex returns the weight matrix of an output vector, whose index counts across all rows.
func (p *matMulJob) getMatrixIndex(vector int) int {
	switch {
	case p.expertIDs != nil:
		return int(kernels.View[int32](p.expertIDs.data)[vector])
	case p.matrixCount > 1:
		return vector % p.matrixCount
	}
	return 0
}

// sortByMatrix fills offsets, ends and activeMatrices by counting sort.
func (p *matMulJob) sortByMatrix(vectorCount int) {
	clear(p.ends)
	for v := range vectorCount {
		p.ends[p.getMatrixIndex(v)]++
	}
	p.activeMatrices = p.activeMatrices[:0]
	start := 0
	for matrixIndex, count := range p.ends {
		if count > 0 {
			p.activeMatrices = append(p.activeMatrices, matrixIndex)
		}
		p.ends[matrixIndex] = start
		start += count
	}
	offsets := kernels.View[kernels.Offsets](p.offsets.data)
	outputsPerInput := p.outputsPerRow / p.inputsPerRow
	inputBytes := p.x.bytes / p.inputsPerRow
	outputBytes := p.y.bytes / p.outputsPerRow
	for v := range vectorCount {
		end := &p.ends[p.getMatrixIndex(v)]
		offsets[*end] = kernels.Offsets{v / outputsPerInput * inputBytes, v * outputBytes}
		*end++
	}
}

func (p *matMulJob) prepare() int {
	const minSplitTokens = 48 // amortizes packing the weights again for each split
	vectorCount := p.rows[p.node.Rows] * p.outputsPerRow
	if vectorCount == 0 {
		return 0
	}
	p.sortByMatrix(vectorCount)
	p.rowBlockCount = ceilDiv(p.node.Last(), kernels.RowAlignment)
	p.tokenSplitCount = max(1, min(vectorCount/len(p.activeMatrices)/minSplitTokens, 4*p.threadPool.Size()/(p.rowBlockCount*len(p.activeMatrices))))
	const maxSplitTokens = 1024 // of an encoder's long step, so that their activations stay in cache
	if p.batch.Entry == abi.EntryImage {
		p.tokenSplitCount = max(p.tokenSplitCount, ceilDiv(vectorCount, maxSplitTokens))
	}
	return len(p.activeMatrices) * p.tokenSplitCount * p.rowBlockCount
}

func (p *matMulJob) RunTasks(workerIndex, first, end int) {
	w := p.workers[workerIndex]
	for first < end {
		rowBlock := first % p.rowBlockCount
		tokenSplit := first / p.rowBlockCount % p.tokenSplitCount
		matrixIndex := p.activeMatrices[first/p.rowBlockCount/p.tokenSplitCount]
		rowBlockCount := min(end-first, p.rowBlockCount-rowBlock)
		first += rowBlockCount
		offsets := kernels.View[kernels.Offsets](p.offsets.data)[:p.ends[matrixIndex]]
		if matrixIndex > 0 {
			offsets = offsets[p.ends[matrixIndex-1]:]
		}
		offsets = offsets[len(offsets)*tokenSplit/p.tokenSplitCount : len(offsets)*(tokenSplit+1)/p.tokenSplitCount]
		if len(offsets) == 0 {
			continue
		}
		rowOffset := p.node.FirstRow
		firstRow := rowBlock * kernels.RowAlignment
		endRow := min((rowBlock+rowBlockCount)*kernels.RowAlignment, p.node.Last())
		if p.matrix == nil {
			p.multiplyRepackedRows(w, matrixIndex, firstRow, endRow, offsets)
			continue
		}
		weight := kernels.Matrix{Type: p.format, Data: p.matrix(matrixIndex), K: p.sizeK}
		p.multiplyRows(w, weight.Slice(rowOffset+firstRow, rowOffset+endRow), firstRow, offsets)
	}
}

// multiplyRows writes the outputs of some rows of a matrix, from index firstRow on.
func (p *matMulJob) multiplyRows(w *worker, rows kernels.Matrix, firstRow int, offsets []kernels.Offsets) {
	multiply := (*kernels.Set).MatMul
	if p.usesInt16 {
		multiply = (*kernels.Set).MatMulAsInt16
	}
	multiply(w.Set, w.scratch, rows, p.x.data, kernels.View[float32](p.y.data)[firstRow:], offsets)
}

// multiplyRepackedRows repacks one row block at a time into the worker's memory, and multiplies it while it is in cache.
func (p *matMulJob) multiplyRepackedRows(w *worker, matrixIndex, firstRow, endRow int, offsets []kernels.Offsets) {
	weight, rowBytes := p.node.In[1].Constant, p.format.Bytes(p.sizeK)
	rowOffset := matrixIndex*weight.Shape[len(weight.Shape)-2] + p.node.FirstRow
	for row := firstRow; row < endRow; row += kernels.RowAlignment {
		block := kernels.Matrix{Type: p.format, Rows: min(kernels.RowAlignment, endRow-row), K: p.sizeK}
		block.Data = kernels.View[byte](w.temp)[:block.Rows*rowBytes]
		weight.Repack(block.Data, (rowOffset+row)*rowBytes)
		p.multiplyRows(w, block, row, offsets)
	}
}
